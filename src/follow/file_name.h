/* The names of followed files, which may be any bytes, in memory and in JSON. */
#ifndef MUSTER_FOLLOW_FILE_NAME_H
#define MUSTER_FOLLOW_FILE_NAME_H

#include "base/json.h"

/* Whether `name` comes after `other` in the order of listing_compare(). NULL is before all. */
bool file_name_is_after(const char *name, const char *other);

/* Frees *owned, and sets it to a copy of `name`, which may be NULL or *owned itself. */
MUST_USE muster_status file_name_set(char **owned, const char *name, muster_error *error);

/* A string, or an array of the bytes if they are not UTF-8, or null for NULL. */
json_t *file_name_to_json(const char *name);

/* As file_name_set(), for what file_name_to_json() gave. Anything else gives NULL. */
MUST_USE muster_status file_name_from_json(char **owned, const json_t *from, muster_error *error);

#endif
