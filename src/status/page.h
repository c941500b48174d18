/* The page as one file: its markup, style and script from page/, and the state that it draws. */
#ifndef MUSTER_STATUS_PAGE_H
#define MUSTER_STATUS_PAGE_H

#include "base/array.h"
#include "base/json.h"

MUST_USE muster_status page_write(const json_t *state, byte_array *out, muster_error *error);

#endif
