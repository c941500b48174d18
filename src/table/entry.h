/* One id's parameters and optimizer state, as they lie in a table and in a checkpoint. */
#ifndef MUSTER_TABLE_ENTRY_H
#define MUSTER_TABLE_ENTRY_H

#include "kernel/kernel.h"

#include <muster/run.h>

/* What all entries of one table have in common. */
typedef struct {
    size_t width; /* Weights in each entry. */
    muster_optimizer optimizer;
    kernel_rates rates;
    float accumulator; /* The sum of squares that Adagrad and FTRL start with. */
    float deviation;   /* Of the weights that start at random. */
    uint64_t seed;
    float average_share; /* See table/average.h. With 0, no average is kept. */
    bool is_closed; /* Training adds no entries: the ids that may have one were chosen before. */
    /* All weights start at random, as in a program's table. Otherwise the first is a model's linear
     * weight, which starts at zero. */
    bool is_all_embedding;
    const char *name; /* Of a program's table, for messages. A model's table has none. */
} entry_rules;

typedef struct __attribute__((packed, aligned(4))) {
    uint64_t key;
    union {
        uint32_t idle_runs;   /* Runs of --init-from in a row that have not trained it. */
        uint32_t last_period; /* With its top bit set, in a table that ages (table/aging.h). */
        uint32_t adam_steps;  /* Under Adam, which no model's table uses. */
        uint32_t occurrences; /* In a table that only counts keys. */
    };
    /* `width` weights, then as many accumulators, and for FTRL as many duals. Adam has its two
     * moments after the weights. SGD has accumulators that it never uses. Last comes the average,
     * if the table keeps one: `width` floats, and its mass as a double. */
    float floats[];
} entry;

/* The most that entry_bytes() is for a model's table. */
#define ENTRY_MAX_BYTES (sizeof(entry) + sizeof(float[4][1 + KERNEL_MAX_DIM]) + sizeof(double))

/* The floats of an entry's weights and its optimizer, which is where its average begins. */
static inline size_t entry_optimizer_floats(const entry_rules *rules)
{
    const bool has_three = rules->optimizer == MUSTER_FTRL || rules->optimizer == MUSTER_ADAM;
    return (has_three ? 3 : 2) * rules->width;
}

static inline size_t entry_bytes(const entry_rules *rules)
{
    const size_t average =
        rules->average_share > 0 ? rules->width * sizeof(float) + sizeof(double) : 0;
    return sizeof(entry) + entry_optimizer_floats(rules) * sizeof(float) + average;
}

/* The weights that a key starts with. They depend on the seed and the key alone. */
void entry_first_weights(const entry_rules *rules, uint64_t key, float *weights);

/* Makes the entry of a key that has never been trained. */
void entry_start(const entry_rules *rules, uint64_t key, entry *out);

/* A model file keeps a summary of an entry's accumulators, so that training can go on from it under
 * either optimizer: that of the linear weight and, if there is an embedding, the mean of
 * the rest. */
static inline size_t entry_summary_width(size_t width)
{
    return MIN(width, 2);
}

void entry_summarise(const entry_rules *rules, const entry *from, float *summary);

/* Gives an entry these weights, and an optimizer that goes on from a summary. */
void entry_resume(const entry_rules *rules, const float *weights, const float *summary, entry *out);

#endif
