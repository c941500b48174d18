/* The partner's rows, ready for lookups: the cut of each under one half of a model, found by the
 * hash of its id. The cuts are computed once, so neither the half nor any cell stays in memory. */
#ifndef MUSTER_ONLINE_PARTNER_TABLE_H
#define MUSTER_ONLINE_PARTNER_TABLE_H

#include "base/sort.h"
#include "input/input.h"
#include "model/model.h"
#include "online/lookup.h"
#include "online/online_ids.h"

/* Everything is borrowed. */
typedef struct {
    const strings *files;
    input_settings input;
    id_flags id;
    bool keeps_first; /* An id's first row stands for it. Otherwise a repeat is refused. */
} partner_table_settings;

/* Starts as all zeros. */
typedef struct {
    uint64_t model;     /* The id that both halves carry. */
    size_t width;       /* The floats in the cut of one row. */
    ARRAY(id_hash) ids; /* In the order of the rows. */
    f32_array cuts;     /* [ids][width] */
    pair_array order;   /* The first word of each hash and its place in `ids`, ascending. */
} partner_table;

/* Reads the rows, and runs `half` on them. Free `self` even after a failure. */
MUST_USE muster_status partner_table_read(partner_table *self, const model *half,
                                          const partner_table_settings *settings,
                                          muster_error *error);

/* Fills `order` from `ids`. */
MUST_USE muster_status partner_table_index(partner_table *self, muster_error *error);

/* Sets the cuts and outcomes of a lookup. Ids after the first `allowed` are over the rate. */
MUST_USE muster_status partner_table_answer(const partner_table *self, lookup *asked,
                                            size_t allowed, muster_error *error);

/* Leaves it as all zeros. */
void partner_table_free(partner_table *self);

#endif
