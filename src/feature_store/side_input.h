/* Reads the files of --users and --items into a feature store. Their schemas are inferred before
 * the main one, whose "columns" event lists them. Their rows are read after it, since their ids get
 * the keys of the main columns. */
#ifndef MUSTER_FEATURE_STORE_SIDE_INPUT_H
#define MUSTER_FEATURE_STORE_SIDE_INPUT_H

#include "columns/column_flags.h"
#include "feature_store/feature_store.h"

/* Everything is borrowed. */
typedef struct {
    const char *names[SIDE_COUNT]; /* What each flag gives, or NULL. */
    input_settings input;          /* As the user gave them. */
    const column_flags *columns;   /* Of the whole run. */
    const feature_store *parent;   /* That of the model of --init-from, or NULL. */
    const char *directory;         /* For copies of pipes and tables. */
    uint64_t memory_bytes;         /* What both tables may take while they are read. */
} side_settings;

/* Starts as all zeros. */
typedef struct {
    side_settings settings;
    input inputs[SIDE_COUNT]; /* One that was not given has no paths. */
    strings names;            /* Of the columns of both tables, for the main `other_columns`. */
    json_t *shown;            /* Their entries for the "columns" event, or NULL. */
} side_input;

/* Gives the sides of `store` their schemas. A parent's are kept as they are. `main` is the main
 * input, which can be read again. Close `self` even after a failure. */
MUST_USE muster_status side_input_infer(side_input *self, const side_settings *settings,
                                        const input *main, feature_store *store,
                                        muster_error *error);

/* Gives the sides of the prepared `store` their rows: those of the files, and the parent's rows of
 * any other ids. */
MUST_USE muster_status side_input_read(const side_input *self, feature_store *store,
                                       muster_error *error);

/* Reads one table's file under the schema that it has in the settings' `parent`. `out` is all
 * zeros, and gets only rows: those of the file, and the parent's of any other ids. */
MUST_USE muster_status side_input_reread(const side_settings *settings, side_role role,
                                         side_data *out, muster_error *error);

void side_input_close(side_input *self);

#endif
