/* Joined directories among a command's input, and what they mean for its rows. */
#ifndef MUSTER_PARTY_JOINED_INPUT_H
#define MUSTER_PARTY_JOINED_INPUT_H

#include "features/encode.h"
#include "net/key.h"

/* Consecutive blocks of one join, as rows of the whole input. */
typedef struct {
    uint64_t first_negative; /* From here on, the rows are a sample of the unjoined ones. */
    uint64_t first_unjoined; /* From here on, the rows are those of --keep-unjoined. */
    uint64_t end;            /* One past the last row. */
    float weight;            /* How many unjoined rows each negative stands for. */
    rules_version rules;     /* Those under which the join matched its ids. */
} joined_part;

typedef struct {
    rules_version rules;      /* Under RULES_1, only a directory that is named itself is a join. */
    bool leaves_out_unjoined; /* Only the rows that the other party has too are read. */
    double flip;              /* The chance that a label is flipped. */
    /* Borrowed. Decides which labels are flipped, and may be NULL if none is. */
    const secret_key *secret;
} joined_settings;

typedef struct {
    joined_settings settings;
    json_t *joins; /* [{"id", "role", "rows"}] for each part that both parties have, in order. */
    char *first_plain;      /* The first input that is not of a join, or NULL. */
    uint64_t rows;          /* Of the joins, without any that are left out. */
    uint64_t unjoined_rows; /* Those of them that the other party does not have. */

    /* The first join's --id, and any --normalize and --missing, as lists under "columns",
     * "normalize" and "missing". NULL if there is no join. */
    json_t *id;
    strings row_name;  /* The columns that tell rows apart: the first join's id, and its time. */
    size_t id_columns; /* How many of those are the id's. */
    /* The columns that joins matched on or added, which are not meant as features. */
    strings own_columns;
    strings left_out;         /* The paths of the blocks that are not to be read. */
    ARRAY(joined_part) parts; /* In the order of the input. */
    bool has_negatives;       /* Some rows are negatives. */
    bool keeps_unjoined;      /* Some join was made with --keep-unjoined. */
    bool is_sampled;          /* Some negatives have a weight above 1. */
} joined_input;

/* Finds the joins among `names`: joined directories at any depth, and blocks that are named as
 * files. Refuses one that is unfinished or damaged, or has no manifest. Free `self` even after a
 * failure. */
MUST_USE muster_status joined_input_open(joined_input *self, const strings *names,
                                         joined_settings settings, muster_error *error);

/* Whether row number `row` of the input is one that the other party does not have. Such rows have
 * blocks of their own, so a chunk has only them or none of them. */
bool joined_input_is_unjoined(const joined_input *self, uint64_t row);

/* Whether row number `row` of the input is one that --negatives added. */
bool joined_input_is_negative(const joined_input *self, uint64_t row);

/* Sets *out to what weighs negatives and flips labels, for rows that are read with their labels. */
MUST_USE muster_status joined_input_editor(const joined_input *self, row_editor *out,
                                           muster_error *error);

/* Refuses input that two parties could not line up. */
MUST_USE muster_status joined_input_require(const joined_input *self, bool skips_bad_rows,
                                            muster_error *error);

/* After reading `rows`: fails if a directory had other files than its blocks. */
MUST_USE muster_status joined_input_check_count(const joined_input *self, uint64_t rows,
                                                muster_error *error);

/* Accepts one that is all zeros. */
void joined_input_free(joined_input *self);

#endif
