/* Which columns a model reads and how, and what it predicts. It is stored in the model file. */
#ifndef MUSTER_FEATURES_SCHEMA_H
#define MUSTER_FEATURES_SCHEMA_H

#include "cell/timestamp.h"
#include "features/head.h"
#include "features/list.h"
#include "features/profile.h"
#include "features/row.h"
#include "features/smooth.h"
#include "input/input.h"

#define SCHEMA_MAX_EDGES 255
#define VECTOR_MAX_LENGTH 4096
/* The name of the sequence that a schema has if it has a user, an item and a time. */
#define SCHEMA_HISTORY "history"

typedef enum {
    FIELD_CATEGORY, /* A key for each value. */
    FIELD_NUMBER,   /* A key for each bin or, with knots, the word of a smooth number. */
    FIELD_MULTI,    /* A key for each of a|b|c. */
    FIELD_TIME,     /* A multi cell with the keys of the hour, the weekday and perhaps one more. */
    FIELD_VECTOR,   /* Floats of one length. */
    FIELD_SEQUENCE, /* A list of another column's values, with the oldest first. */
    FIELD_KIND_COUNT,
} field_kind;

/* The sections of a row (features/row.h) that hold fields, in their order. */
typedef enum {
    SECTION_SINGLES,
    SECTION_SMOOTHS,
    SECTION_VECTORS,
    SECTION_MULTIS,
    SECTION_SEQUENCES,
} row_section;

#define SCHEMA_MAX_PERIODS 16

/* Divides the days into periods, so that a model sees a trend over too many days to learn each. */
typedef struct {
    size_t count; /* Of the periods, or 0. */
    /* Ascending: the day since 1970 on which each but the first begins. */
    float starts[SCHEMA_MAX_PERIODS - 1];
} time_periods;

/* A row holds (value - centre) * scale for each of a vector's values, so its norm is about 1. */
typedef struct {
    size_t length;
    float *centre; /* [length] */
    float scale;
} vector_scaling;

typedef struct {
    char *name; /* As cell_add_name() spells it. */
    field_kind kind;
    bool is_boolean;   /* Every spelling of false is read as 0, and every spelling of true as 1. */
    bool is_undecided; /* It has been empty or one number, so --init-from may infer it anew. */
    size_t edge_count;
    double edges[SCHEMA_MAX_EDGES]; /* Ascending. A number's bin is the count of edges <= it. */
    smooth_knots knots;             /* A number that has any is smooth. */
    time_format time_format;        /* How the cells of a time are written. */
    bool keeps_day;                 /* A time has its day as a third key. */
    time_periods periods;           /* A time that has any has its period as a third key. */
    vector_scaling vector;          /* All zeros unless it is a vector. */
    char *space; /* The category whose values a sequence lists. NULL for other kinds. */
    profile profile;
} field;

/* A column that the model predicts. */
typedef struct {
    char *name; /* As cell_add_name() spells it. */
    head_rule rule;
    strings positives; /* A label's positive values from --positives, or empty. */
} schema_head;

/* Owns everything in it. Starts as all zeros. */
typedef struct {
    rules_version rules;
    /* Release 0.1 began the run. Its schema is then written as that release wrote it, with no
     * version and no profiles, so that the run ends with the same bytes. */
    bool is_unversioned;
    strings missing;      /* From --missing, or empty. */
    char *list_separator; /* From --list-separator, or NULL. */
    /* Keeps a side table's keys apart from those of other tables' columns of the same names. It is
     * 0 for the main input. It is not stored: set it before inference or schema_from_json(). */
    uint64_t key_salt;

    /* By section and then by name, so the order of a file's columns does not matter. */
    ARRAY(field) fields;
    ARRAY(numeric_field) numerics; /* One for each smooth number and vector. */
    row_layout layout;             /* Of the fields. schema_row_layout() adds the heads. */

    /* The labels and then the targets, each in the order given. A side table has none, and neither
     * has the party that does not hold the label. */
    ARRAY(schema_head) heads;
    const char *label; /* The name of the first head, be it a target, or NULL if there is none. */
    char *positive;    /* From --positive, or NULL. It overrides the first head's `positives`. */
    char *weight;      /* The column of --weight, or NULL. */
    char *user;        /* The column of --user, which is a category field, or NULL. */
    char *item;        /* The column of --item, which is a category field, or NULL. */
    char *time;        /* The column of --time, which is a time field, or NULL. */
    /* It is a two-tower model's. It has no heads, and its fields are the user, the item and perhaps
     * the time. */
    bool is_retrieval;
} schema;

const char *field_kind_name(field_kind kind);
row_section field_section(const field *self);

/* The name that --loss and a stored schema use. */
const char *loss_kind_name(loss_kind loss);
/* LOSS_COUNT if no loss has that name. */
loss_kind loss_kind_named(const char *name);

/* Sets one of a schema's strings to a copy of `text`. NULL leaves it as it is. */
MUST_USE muster_status schema_set_text(char **owned, const char *text, muster_error *error);

/* Takes --missing and --list-separator from `given`, and what is not given from `earlier`, which
 * may be NULL. `self` has neither yet. */
MUST_USE muster_status schema_set_spellings(schema *self, const input_settings *given,
                                            const schema *earlier, muster_error *error);

/* Makes `settings` read files as `self` needs. They then borrow from it. */
void schema_direct_input(const schema *self, input_settings *settings);

/* The layout of the rows that the encoder makes. It borrows from `self`. */
static inline row_layout schema_row_layout(const schema *self)
{
    row_layout layout = self->layout;
    layout.heads = self->heads.count;
    return layout;
}

/* Writes each head's rule, and all zeros after the last. Returns the number of heads. */
size_t schema_head_rules(const schema *self, head_rule out[MAX_HEADS]);

static inline cell_rules schema_cell_rules(const schema *self)
{
    return (cell_rules){.version = self->rules,
                        .missing = &self->missing,
                        .list_separator = self->list_separator != NULL ? self->list_separator
                                                                       : LIST_USUAL_SEPARATOR};
}

/* The seed of the keys of the column `name`. */
uint64_t schema_seed(const schema *self, const char *name);

/* Whether it has the sequence SCHEMA_HISTORY, which is built from the log where it is not given. A
 * retrieval model is trained without that field. */
static inline bool schema_has_history(const schema *self)
{
    return self->user != NULL && self->item != NULL && self->time != NULL && !self->is_retrieval;
}

/* The sequence that takes the place of a user's stored events in a row that has it, or NULL. A
 * retrieval model's schema gets one when the model is opened to score. */
const field *schema_history_field(const schema *self);

/* Whether rows that are scored may lack the field's column. The time and the history are such. */
bool schema_is_optional(const schema *self, const field *of);

/* Whether any field's cells are lists, which --list-separator splits. */
bool schema_has_lists(const schema *self);

/* Whether its heads are what release 0.1 knew: none, or one label that has neither --positives nor
 * a negative rate. */
bool schema_has_plain_label(const schema *self);

/* Whether release 0.1 could not use a model with this schema. Side tables are not in a schema, so
 * the caller must ask about them too. */
bool schema_needs_format_2(const schema *self);

/* Copies `added` and all that it points to. Call schema_finish() after the last. */
MUST_USE muster_status schema_add(schema *self, const field *added, muster_error *error);
/* Puts the fields in order, and works out their layout. */
MUST_USE muster_status schema_finish(schema *self, muster_error *error);
/* Copies `added` and all that it points to. */
MUST_USE muster_status schema_add_head(schema *self, const schema_head *added, muster_error *error);

/* NULL if there is none. */
const field *schema_find(const schema *self, const char *name);
/* NULL if there is none. */
const schema_head *schema_find_head(const schema *self, const char *name);

/* Where a row has the key of the category field `name`, which must exist. */
static inline size_t schema_key_word(const schema *self, const char *name)
{
    return 1 + (size_t)(schema_find(self, name) - self->fields.at);
}

void schema_free(schema *self);

/* features/schema_json.c has the functions below. */

/* NULL if memory runs out. */
json_t *schema_to_json(const schema *self);
/* Sets only `rules` and `is_unversioned`. Rules newer than this Muster's are MUSTER_INVALID. */
MUST_USE muster_status schema_read_rules(schema *self, const json_t *from, muster_error *error);
/* Sets all of `self`. A schema that could not encode rows is MUSTER_DAMAGED. */
MUST_USE muster_status schema_from_json(schema *self, const json_t *from, muster_error *error);

#endif
