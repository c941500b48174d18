/* A split is some consecutive rows of an input that can be read without the rest: whole files, or a
 * range of a plain file's bytes. Only a pass over all the input can tell where rows begin and what
 * their numbers are, so splits are chosen from the marks that such a pass has left.
 *
 * Reading by splits is only ever a faster way to the same result. It fails on anything that the
 * user should hear of, even a warning, and the caller then reads the whole input in order. So
 * messages never depend on how the input was divided. */
#ifndef MUSTER_SPLITS_SPLIT_H
#define MUSTER_SPLITS_SPLIT_H

#include "input/scan.h"

typedef struct {
    input_mark begin; /* Of its first row. */
    input_mark end;   /* Of the row after its last. That may be past the last file. */
} input_split;

typedef ARRAY(input_split) split_list;

static inline void split_list_free(split_list *self)
{
    free(self->at);
}

/* Appends at most `most` splits of about equally many rows, which cover the `rows` of `whole`. */
MUST_USE muster_status split_choose(const input *whole, uint64_t rows, size_t most, split_list *out,
                                    muster_error *error);

/* An input of just that split. It borrows from `whole`, and must not be closed. */
input split_view(const input *whole, const input_split *which);

/* Reads split number `number`, as the input `part`. */
typedef muster_status (*split_reader)(void *context, size_t number, const input *part,
                                      muster_error *error);

/* Calls `read`, and fails if that has sent a note or a warning. No event is passed on. */
MUST_USE muster_status split_read(input part, size_t number, split_reader read, void *context,
                                  muster_error *error);

/* How many of the input's threads could each expand a compressed file of their own, within its
 * memory. It is 1 unless that is worth the extra passes. */
size_t split_count_lanes(const input *whole);

/* Does split_read() for each split, so many at once, each on one thread. */
MUST_USE muster_status split_read_in_lanes(const input *whole, const split_list *splits,
                                           const char *stage, split_reader read, void *context,
                                           muster_error *error);

/* Counts the rows of each file in lanes, and appends a split for each. It fails unless the files
 * have one header row, since a later file's other columns call for a warning. It sets the files'
 * `rows`, and leaves the marks that a scan would. */
MUST_USE muster_status split_by_files(const input *whole, const wanted_columns *wanted,
                                      split_list *out, muster_error *error);

#endif
