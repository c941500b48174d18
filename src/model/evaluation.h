/* How good some scores are: the loss, the errors of targets, and exact measures of the order of
 * labels' probabilities. Memory is bounded, and no figure depends on that bound. */
#ifndef MUSTER_MODEL_EVALUATION_H
#define MUSTER_MODEL_EVALUATION_H

#include "base/json.h"
#include "features/head.h"
#include "kernel/logistic.h"
#include "model/pair_sorter.h"

/* The memory that an evaluator takes at most, unless it is told otherwise. */
#define EVALUATOR_USUAL_BYTES ((uint64_t)32 << 20)

/* The figures of one head, over the rows that observe it. A figure that the head or the rows do not
 * define, such as AUC with one class, is NaN. A soft label of y counts as a positive row of y times
 * its weight, and a negative row of the rest. */
typedef struct {
    uint64_t rows;      /* That observe the head. */
    double weight;      /* The sum of their weights. */
    double loss;        /* The mean of the loss that training lowers (graph/loss.h). */
    double calibration; /* The mean prediction over the mean label or target. */

    double logloss;
    double auc;    /* Of the probabilities as floats; a tie counts half. */
    double pr_auc; /* Average precision: the mean precision at each positive row's probability. */
    double ks;     /* The largest gap between the true and false positive rates at any threshold. */
    double gauc;   /* The mean of the groups' AUCs by weight, over those with both classes. */
    uint64_t groups; /* How many groups have both classes. */

    double rmse; /* The root of a target's mean squared error. */
    double mae;  /* A target's mean absolute error. */
} head_evaluation;

/* How well the first few recommendations find the item that a user had next. */
typedef struct {
    double recall; /* The share of the cases whose item is among them. */
    double ndcg;   /* The mean of 1 / log2(1 + its rank), or of 0 where it is not among them. */
} top_figures;

typedef struct {
    uint64_t rows;
    double weight; /* The sum of the rows' weights. */
    double loss;   /* The sum of the heads' losses, over those that are observed. NaN if none is. */
    head_evaluation heads[MAX_HEADS];
    top_figures top;         /* Only the validation of two towers has it, in place of heads. */
    top_figures popular_top; /* The same for recommending the most popular items to everyone. */
} evaluation;

/* The pointers are borrowed. */
typedef struct {
    const head_rule *heads; /* Their negative rates are not applied: logits are taken as given. */
    size_t head_count;
    float flip;            /* The chance that each label was flipped. */
    bool has_groups;       /* Whether `gauc` is wanted. */
    bool has_segments;     /* Whether each segment's figures are wanted too. */
    const char *directory; /* For a scratch file, or NULL for temporary_directory(). */
    /* 0 means EVALUATOR_USUAL_BYTES, or all that it takes if no scratch file can be made. */
    uint64_t max_bytes;
    pool *threads; /* To sort on, or NULL for the calling thread. */
} evaluator_settings;

/* Which subsets of the rows a row belongs to. */
typedef struct {
    uint64_t group; /* A hash. */
    size_t segment; /* Segments are few, and are numbered from 0. */
} row_place;

/* Gathers scored rows, and sums them in the order in which they are added. Starts as all zeros. */
typedef struct {
    evaluator_settings settings;
    ARRAY(struct subset_sums) subsets; /* Of all the rows, and then of each segment. */
    pair_sorter ranked;                /* The labels' probabilities. */
    ARRAY(evaluation) segments;        /* Set by evaluator_finish(). */
} evaluator;

/* A `max_bytes` that suits so many rows: enough to keep labels of 0 and 1 in memory, up to the
 * usual bound. */
static inline uint64_t evaluator_bytes(uint64_t rows, size_t heads)
{
    return MIN(rows * heads * PAIR_SORTER_BYTES_PER_PAIR, EVALUATOR_USUAL_BYTES);
}

/* Drops any rows, and prepares for new ones. */
void evaluator_reset(evaluator *self, const evaluator_settings *settings);

/* `row` is an encoded row, of which only the weight and the labels are read. `logits` has one for
 * each head. */
MUST_USE muster_status evaluator_add(evaluator *self, const uint64_t *row, const float *logits,
                                     row_place place, muster_error *error);

/* The costly half of evaluator_add(), which any threads may do at once. Sets out[heads]. */
void evaluator_find_losses(const evaluator *self, const uint64_t *row, const float *logits,
                           row_loss *out);

/* The other half, which must take the rows in order. */
MUST_USE muster_status evaluator_add_losses(evaluator *self, const uint64_t *row,
                                            const row_loss *losses, row_place place,
                                            muster_error *error);

/* Evaluates the rows that were added, and frees their memory. Reset `self` before adding more. */
MUST_USE muster_status evaluator_finish(evaluator *self, evaluation *out, muster_error *error);

void evaluator_free(evaluator *self);

/* The fields that `eval --json` gives for one head, without `rows`. */
json_t *head_evaluation_to_json(const head_evaluation *self, const head_rule *rule,
                                bool has_groups);

/* The fields that `eval --json` gives beside `rows`. Several heads are put in "heads", under their
 * `names`, and one whose name is NULL is left out. */
json_t *evaluation_to_json(const evaluation *self, const head_rule *rules, const char *const *names,
                           size_t head_count, bool has_groups);

#endif
