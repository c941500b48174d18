/* Finds the wanted names among a file's columns and its partition folders, for input/header.h.
 *
 * `matches` is a JSON object that has, for each wanted name, the array of the file's columns of
 * that name. */
#ifndef MUSTER_INPUT_HEADER_COLUMNS_H
#define MUSTER_INPUT_HEADER_COLUMNS_H

#include "input/header.h"

/* Gives each wanted name an empty array. */
MUST_USE muster_status header_list_wanted(json_t *matches, const wanted_columns *wanted,
                                          muster_error *error);

/* Counts the file's own columns, which are all of `names` so far, and fills those arrays. */
MUST_USE muster_status header_index_names(header *self, json_t *matches, muster_error *error);

/* Adds to `names` those of `shared` that the file's folders give and its own columns lack. */
MUST_USE muster_status header_add_folder_names(header *self, const strings *shared,
                                               muster_error *error);

/* Sets `positions`. Fails if two columns have a wanted name, or none has a required one. */
MUST_USE muster_status header_place_wanted(header *self, const json_t *matches,
                                           const wanted_columns *wanted, rules_version rules,
                                           muster_error *error);

#endif
