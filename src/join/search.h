/* Finds the joins among the files and directories that a command is given to read. */
#ifndef MUSTER_JOIN_SEARCH_H
#define MUSTER_JOIN_SEARCH_H

#include "base/file.h"
#include "base/json.h"
#include "cell/rules.h"

/* Blocks of one join that the input has one after another. */
typedef struct {
    json_t *manifest;   /* Owned. Every block of the directory has been checked against it. */
    size_t first_block; /* The number of the first block that is read. */
    size_t end_block;   /* One past the number of the last. */
} join_range;

typedef struct {
    ARRAY(join_range) ranges; /* In the order in which the input is read. */
    char *first_plain;        /* Owned. The first input that is not of a join, or NULL. */
    strings unjoined_files;   /* The input's paths that are blocks of unjoined rows. */
    path last_directory;      /* The joined directory of the last range. */
} join_search;

/* Refuses a join that is unfinished or damaged, has no manifest, or has other tables in it. Free
 * `self` even after a failure. Under RULES_1, only a directory that is named itself is a join. */
MUST_USE muster_status join_search_input(join_search *self, const strings *operands,
                                         rules_version rules, muster_error *error);

void join_search_free(join_search *self);

#endif
