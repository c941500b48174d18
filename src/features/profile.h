/* What the training data of one column looked like. The schema keeps it, so that other data can be
 * compared with it (columns/drift.h). It depends on what the cells mean, and not on how a file was
 * saved. */
#ifndef MUSTER_FEATURES_PROFILE_H
#define MUSTER_FEATURES_PROFILE_H

#include "base/json.h"
#include "base/text.h"

#define PROFILE_MOST_HASHES 64
#define PROFILE_CLASSES 10    /* Of characters; profile.c lists them. */
#define PROFILE_FEW_ZEROS 0.5 /* A fraction up to this is not stored. */

/* The hashes of a few texts, in ascending order. */
typedef struct {
    size_t count; /* One more than PROFILE_MOST_HASHES if there were too many to keep. */
    uint32_t at[PROFILE_MOST_HASHES];
} hash_set;

/* Starts as all zeros. */
typedef struct {
    bool is_present; /* Release 0.1 stored no profiles. */
    double missing;  /* The fraction of rows without a value. */

    bool has_range; /* Set for a column of numbers that had some. */
    double low;     /* Nearly all numbers were at least this. */
    double high;    /* Nearly all numbers were at most this. */
    double far;     /* The fraction of the numbers that did not fit the range. */
    double zeros;   /* The fraction of the numbers in the bins at 0. */

    unsigned usual_classes;  /* A bit for each class of characters that was not rare. */
    unsigned needed_classes; /* A bit for each class that nearly every value had. */
    size_t width;      /* The length of every value, if they are codes of fixed length, or 0. */
    hash_set prefixes; /* What came before a value's first digit. Empty if that varied. */
    hash_set words;    /* All the values, if they are a few words. Otherwise empty. */
} profile;

/* Gathers the values of a category or multi column. Starts as all zeros. */
typedef struct {
    uint64_t values;                      /* How many were added. */
    uint64_t with_class[PROFILE_CLASSES]; /* How many had each class of characters. */
    size_t shortest;                      /* In bytes. */
    size_t longest;                       /* In bytes. */
    size_t longest_code;                  /* The most bytes that a value had after its prefix. */
    hash_set prefixes;                    /* What came before each value's first digit. */
    hash_set words;                       /* The values themselves. */
} profile_builder;

/* Adds a value that is spelled as it is hashed. */
void profile_add(profile_builder *self, span value);

/* Whether the values so far are a few words, as opposed to many values or codes with digits. */
bool profile_may_be_words(const profile_builder *self);

/* Describes the spelling of those values in `out`. New values are expected where they `are_ids`. */
void profile_set_spelling(profile *out, const profile_builder *from, bool are_ids);

/* Sets the range of `out` from finite `values` in ascending order. */
void profile_set_range(profile *out, const double *values, size_t count);

/* Whether a value, spelled as it is hashed, has the form of the training data's. */
bool profile_fits_spelling(const profile *self, span value);

/* Whether the values of `later` have a new word for each old one that they lack, as a respelled
 * column does. */
bool profile_has_words_replaced(const profile *self, const profile_builder *later);

/* Whether the column had a few words, and `value` is among them. */
bool profile_has_word(const profile *self, span value);

/* Whether a number is in or near the range. */
bool profile_fits_range(const profile *self, double value);

/* Fills the object `out`. Returns 0 on success, as Jansson does. */
int profile_to_json(const profile *self, json_t *out);

/* `from` may be NULL or hold anything. What it lacks is not compared. */
profile profile_from_json(const json_t *from);

#endif
