/* Turns cells into encoded rows under a schema. Training and prediction share it. */
#ifndef MUSTER_FEATURES_ENCODE_H
#define MUSTER_FEATURES_ENCODE_H

#include "features/hasher.h"
#include "input/scan.h"

#define ENCODE_MAX_WEIGHT 1e12
#define ENCODE_NO_TIME INT64_MAX /* The time of a row that has none. It is after every event. */

/* What is read beside the features. */
typedef enum {
    ENCODE_FEATURES,    /* Nothing. Every label is 0 and every weight 1. */
    ENCODE_LABELS,      /* Labels and targets. */
    ENCODE_WEIGHTS,     /* Labels, targets and weights. */
    ENCODE_ANY_WEIGHTS, /* Labels, targets, and weights from the files that have that column. */
} encode_scope;

/* Changes the labels and weights of rows once they are encoded. All zeros changes nothing. */
typedef struct {
    const strings *columns; /* Those that it reads, or NULL. They must be the encoder's extras. */
    const void *context;    /* NULL if no row needs a change. */
    /* Called on many threads at once. Its columns are the chunk's from `first_column` on. */
    muster_status (*edit)(const void *context, scan_chunk *chunk, size_t row, size_t first_column,
                          uint64_t *head, muster_error *error);
} row_editor;

typedef struct {
    encode_scope scope;
    const strings *extras; /* Further columns that the caller will read, or NULL. */
    row_editor editor;
    bool needs_times; /* A row without the schema's time is bad, as it is in training. */
    /* A cell of a file that should be a number or a time, and is not, is read as missing. */
    bool forgives_text;
} encoder_settings;

/* Shared by all threads. Only encoder_commit() changes it. */
typedef struct {
    const schema *schema;
    row_layout layout;
    row_editor editor;
    bool needs_times;
    wanted_columns wanted; /* The fields in order, the extras, the heads and the weight. */
    size_t first_extra;    /* Its place in `wanted`, which is also the number of fields. */
    size_t first_head;     /* Its place in `wanted`, or SCAN_NO_COLUMN. */
    size_t weight;         /* Its place in `wanted`, or SCAN_NO_COLUMN. */
    size_t history;        /* Its place in `wanted`, or SCAN_NO_COLUMN. */
    bool writes_labels; /* Every row has a section of labels, and not only one with a soft label. */
    field_hasher *hashers; /* One for each field. */
    uint64_t *small_words; /* What the hashers of the smooth numbers point to. */
    /* For each head and negative label, whether the chunks committed so far have it. */
    bool has_seen[MAX_HEADS][LABEL_MINUS_ONE + 1];
    bool forgives_text; /* As in its settings. */
} encoder;

/* What it takes to look up a row's history, beside the keys of its user and item. */
typedef struct {
    int64_t time; /* In microseconds since 1970, or ENCODE_NO_TIME. */
    /* The row came with a history, even an empty one. If not, its cell has only the row's item. */
    bool has_history;
} row_event;

/* A cell that was read as missing under `forgives_text`. */
typedef struct {
    size_t row;   /* Of the chunk. */
    size_t field; /* Its place among the schema's fields. */
} forgiven_cell;

/* One thread's encoded rows. Starts as all zeros, and can be reused. */
typedef struct {
    u64_array words;         /* The rows, one after another. */
    size_t count;            /* Of the rows. */
    ARRAY(row_event) events; /* One for each row, if the schema has a time or a history. */
    /* The fast path's words. While no row is longer than those, they are in `words` instead. */
    u64_array usual;
    bool has_usual_apart;   /* They are in `usual`. */
    byte_array has_unusual; /* For each row, whether the fast path left a cell undone. */
    cell_scratch scratch;
    /* For each head and label, the first row of the chunk that has it, or SIZE_MAX. */
    size_t first_with_label[MAX_HEADS][LABEL_UNKNOWN + 1];
    ARRAY(forgiven_cell) forgiven; /* In the order of the rows. */
} encoded;

/* The time of row number `row`, or 0 if the rows have no events. */
static inline int64_t encoded_time(const encoded *self, size_t row)
{
    return self->events.count > 0 ? self->events.at[row].time : 0;
}

/* Borrows `layout`. Close `self` even after a failure. */
MUST_USE muster_status encoder_open(encoder *self, const schema *layout, encoder_settings settings,
                                    muster_error *error);
void encoder_close(encoder *self);

/* For a sink's `work`: encodes the rows that are not bad, and marks those that turn out to be. */
MUST_USE muster_status encoder_work(const encoder *self, scan_chunk *chunk, encoded *out,
                                    muster_error *error);

/* For a sink's `commit`: refuses labels of both 0 and -1, which would be three classes. */
MUST_USE muster_status encoder_commit(encoder *self, scan_chunk *chunk, const encoded *rows,
                                      muster_error *error);

/* Appends one row of features, given each field's text, or NULL where it is missing. Numbers are in
 * STYLE_POINT. A history that is NULL is not given, and one that is "" is empty. A failure names
 * the column. To start again, set the counts of `out` and of its words to 0. */
MUST_USE muster_status encoder_add_cells(const encoder *self, const char *const *cells,
                                         encoded *out, muster_error *error);

void encoded_free(encoded *self);

#endif
