/* One step on a GPU that holds the table, as its kernels see it. The host fills these structs once
 * for each CUDA graph, which then freezes them. Whatever differs from one step to the next is in
 * the batch that the host uploads. Pointers are the device's unless they say otherwise.
 *
 * Timing decides where things are: a key's slot, its entry, and its place among a batch's keys. It
 * never decides a value. First weights follow from the seed and the key, and every sum to which
 * several blocks add is of integers, which add up the same in any order.
 *
 * The GPU module includes this header too, so it must stay valid C++. */
#ifndef MUSTER_GPU_STEP_H
#define MUSTER_GPU_STEP_H

#include "base/random.h"
#include "gpu/lineup.h"
#include "graph/graph.h"
#include "graph/pairs.h"
#include "kernel/optimizer_formulas.h"

#define GPU_NONE UINT32_MAX /* In place of a number: there is no such thing. */
#define GPU_MAX_LAYERS 8    /* Of a fused perceptron. */
#define GPU_MAX_TERMS 8     /* That the head adds up. */

/* An entry is as in table/entry.h. These are offsets in it, counted in words of four bytes. */
#define GPU_ENTRY_AGE 2 /* Its idle runs or its last period. */
#define GPU_ENTRY_FLOATS 3

/* A sum of gradients in two's complement. */
typedef unsigned long long gpu_fixed;
#define GPU_FIXED_UNIT 0x1p-32f
#define GPU_FIXED_LIMIT 0x1p24f /* A term that is not below this means that training diverged. */
#define GPU_MOST_TERMS (1ull << 31) /* That a step may add to one sum. */
#define GPU_LOSS_SCALE 0x1p-12f /* A loss is multiplied by this first, since it may be larger. */

/* One slot of the table's index. All zeros is a free one. */
typedef struct __attribute__((aligned(16))) {
    unsigned long long key; /* The key 0 cannot be stored here, and has a slot of its own. */
    uint32_t entry;         /* 1 more than the number of the key's entry. */
    uint32_t place;         /* Within a step, 1 more than the key's place. It is 0 between steps. */
} gpu_slot;

/* The counters that outlive a step. */
typedef struct {
    uint32_t entries;      /* In the table. */
    uint32_t collected;    /* The changed entries that `collect_changes` has met. */
    uint32_t has_diverged; /* Not 0 once a gradient, a loss or a sum was huge or not a number. */
} gpu_counters;

/* The model's table. */
typedef struct {
    gpu_slot *slots;    /* [slot_mask + 2] for linear probing. The last is the key 0's. */
    uint32_t slot_mask; /* 1 less than a power of two. At most half of the slots are in use. */
    uint32_t *entries;  /* [capacity][stride] in order of arrival. They may be in pinned memory. */
    uint8_t *changed;   /* [capacity] 1 for each entry that has changed since the last snapshot. */
    gpu_counters *counters; /* There is one. */

    uint32_t stride;         /* Words in an entry. */
    uint32_t width;          /* Weights in an entry. */
    uint32_t average_offset; /* Among an entry's floats, or 0 if no average is kept. */
    bool is_ftrl;            /* Otherwise the optimizer is Adagrad. */
    bool is_closed;          /* Training adds no entries. */
    kernel_rates rates;      /* Of the optimizer, before a step's header lowers them. */
    float ceiling;           /* As aging_ceiling(). */
    float accumulator;       /* What a new entry's accumulators start with. */
    float deviation;         /* Of a new entry's embedding. */
    uint64_t seed;           /* With the key, it decides that embedding. */
} gpu_table;

/* The dense weights. Each node's begin at a multiple of 256 bytes, also when they are rounded. */
typedef struct {
    size_t count;     /* Of each vector below, with the gaps between the nodes. */
    float *weights;   /* As they stand. */
    float *means;     /* Adam's first moments. */
    float *squares;   /* Adam's second moments. */
    float *averages;  /* NULL if no average is kept. */
    float *gradients; /* The part of each gradient that a matrix product writes. */
    gpu_fixed *sums;  /* The part that threads add up. It is zero between steps. */
    void *rounded;    /* In bf16, the weights that the current step reads. */
} gpu_dense;

/* The start of an uploaded batch. */
typedef struct {
    uint64_t dropout_stream; /* As in dropout_draws. */
    double mass;             /* Of the steps so far (table/average.h). */
    float kept;              /* The share of the dense weights' average that those steps keep. */
    kernel_adam adam;        /* For the dense weights. */
    bool wants_sample;       /* The result is to have the first rows' labels and logits. */
    kernel_rates rates;      /* For the entries. */
    uint32_t age;    /* What an entry gets when it is trained: aging_mark_of(), or else 0. */
    uint32_t places; /* Starts at zero, and counts the batch's distinct keys. */
    gpu_fixed loss;  /* Starts at zero, and sums the rows' losses. */
} gpu_batch_header;

/* What a step that trains writes into pinned memory. */
typedef struct {
    gpu_fixed loss;                       /* As in the header. */
    gpu_counters counters;                /* After the step. */
    uint64_t row_headers[PAIRS_MAX_ROWS]; /* The first word of each row of the sample. */
    float logits[PAIRS_MAX_ROWS];         /* Of the same rows. */
} gpu_step_result;

typedef enum {
    GPU_MEMBER_KEY,    /* The word is the key. */
    GPU_MEMBER_SMOOTH, /* It is one of a smooth number's. */
    GPU_MEMBER_VECTOR, /* It is one place of a vector. */
} gpu_member_kind;

/* How to find one member (features/members.h) in the part of a row that has a fixed length. */
typedef struct {
    gpu_member_kind kind; /* What the cell is. */
    uint32_t field;       /* Whose member it is. */
    uint32_t word;        /* Where the field's cell begins in the row. */
    uint32_t index;       /* Among the cell's members. */
    uint64_t seed;        /* The hash of the column's name, unless the word is the key. */
} gpu_member_rule;

typedef struct {
    uint32_t first_member; /* Among a row's. */
    uint32_t member_count; /* 0 for a listed field. */
    float scale;           /* As in graph.field_scales. */
} gpu_field;

/* One of the batch's distinct keys. */
typedef struct {
    uint32_t slot;  /* In the index. */
    uint32_t entry; /* Its number. */
    float kept;     /* The share of the entry's average that its earlier steps keep. */
} gpu_place;

/* The members of the rows' fixed parts, and the distinct keys of the whole batch. */
typedef struct {
    uint32_t per_row;             /* Of the members. */
    uint32_t room;                /* For places. */
    const gpu_member_rule *rules; /* [per_row] */
    const gpu_field *fields;      /* [fields] */
    uint32_t *slots;   /* [rows][per_row] each one's slot, or GPU_NONE if it has no entry */
    float *weights;    /* [rows][per_row] each one's weight in its cell */
    gpu_place *places; /* [room] */
    gpu_fixed *sums;   /* [places][width] the keys' gradients; zero between steps */
} gpu_members;

/* The members of one listed value. */
typedef struct {
    const uint64_t *keys; /* [count] */
    const float *weights; /* [count], or NULL if they weigh as in members_add_keys() */
    uint32_t count;       /* It is 0 for a spare event. */
} gpu_pool;

/* The members of each item of --items, as members_add_item() lists them. */
typedef struct {
    uint32_t count;          /* Of the items. It is 0 if there is no such table. */
    const uint64_t *keys;    /* [count] ascending */
    const uint64_t *starts;  /* [count + 1] where each item's members begin */
    const uint64_t *members; /* The key of each member. */
    const float *weights;    /* The weight of each member. */
} gpu_item_members;

/* One sequence. Its values are those of the rows' own items, and then those of its events. */
typedef struct {
    const uint32_t *starts; /* [rows + 1] as in event_list */
    uint32_t first_value;   /* Among the listed values. */
} gpu_sequence;

/* The values of the rows' lists: first of the multi cells, as [rows][multis], and then of each
 * sequence. An item has a value for each time that it occurs. */
typedef struct {
    uint32_t first_word;                   /* Where the first list begins in a row. */
    uint32_t multis;                       /* In a row. */
    uint32_t sequence_count;               /* In a row. */
    uint32_t fields;                       /* The last so many of a row's fields come of lists. */
    uint32_t count;                        /* Of the values, with those of spare events. */
    gpu_sequence sequences[MAX_SEQUENCES]; /* Those that the rows have. */
    gpu_item_members items;                /* What an item brings along. */
    gpu_pool *pools;                       /* [count] */
    uint32_t *rows;                        /* [count] each value's row */
    uint32_t *refs;                        /* [count] each value's own number, for an event_list */
    float *values;                         /* [count][width] */
    float *gradients; /* [count][dim] what the ops give the embeddings; zero between steps */
} gpu_listed;

/* The lookup, and the sums over fields that are fused with it. A tensor that no node reads is NULL,
 * and so is its gradient. */
typedef struct {
    bool is_fm;               /* The op is fm_lookup. */
    float *weights;           /* [rows][fields] the lookup's first output */
    const float *dweights;    /* What the nodes that are not fused give it. */
    float *embeddings;        /* [rows][fields][dim] its second */
    const float *dembeddings; /* What the nodes that are not fused give it. */
    float *linear;            /* [rows] the sum of `weights` */
    const float *dlinear;     /* Its gradient. */
    float *summed;            /* [rows][dim] the sum of `embeddings` */
    const float *dsummed;     /* NULL also if only the head reads `summed`. */
} gpu_bottom;

/* A linear layer with its bias, ReLU and dropout. */
typedef struct {
    uint32_t inputs;  /* The width of the layer below. */
    uint32_t units;   /* Its own width. */
    uint32_t ordinal; /* Of its bias_relu node, which dropout depends on. */
    size_t weights;   /* The offset of [inputs][units] among the dense weights. */
    size_t biases;    /* The offset of [units]. */
    void *y;          /* [rows][units] */
    void *dy;         /* Its gradient. */
} gpu_layer;

/* Layers that lead from the embeddings to one term of the logit. */
typedef struct {
    uint32_t layer_count;             /* 0 if the model has no such layers. */
    bool is_bf16;                     /* The type of its matrices, which are otherwise of floats. */
    float dropout;                    /* The chance that a unit is dropped. */
    void *x;                          /* [rows][fields * dim] the embeddings */
    void *dx;                         /* Their gradient. */
    gpu_layer layers[GPU_MAX_LAYERS]; /* From the embeddings up. */
    size_t output_weights; /* The offset of the weights from the last layer to the logit. */
} gpu_perceptron;

/* The sum that makes the logits, and their loss. */
typedef struct {
    uint32_t heads;                    /* 0 for two towers. */
    uint32_t term_count;               /* Of tensors that are added as they are. */
    const float *terms[GPU_MAX_TERMS]; /* [rows][heads] each */
    float *dterms[GPU_MAX_TERMS];      /* Their gradients. */
    bool squares_summed;               /* It adds half the squared norm of bottom.summed. */
    bool has_bias;                     /* It adds a bias. */
    size_t bias;                       /* The offset of [heads] among the dense weights. */
    head_rule rules[MAX_HEADS];        /* As in compute_plan. */
    float flip;                        /* As in compute_plan. */
    uint32_t centred_rows; /* The rows of a slice if the plan centres, and otherwise 0. */
    float *logits;         /* [rows][heads] */
    float *dlogits;        /* Their gradients. */
    float *truths; /* [rows][1 + heads] each scored row's weight, and its truth for each head */
} gpu_head;

/* What the host has read of one row for the loss of two towers (graph/slice_softmax.h). A slice's
 * scores have a row and a column for each of its rows. Only each user's first row and each
 * candidate's first column count. */
typedef struct {
    uint32_t user_rows; /* How many rows the user has if this is the first, and otherwise 0. */
    uint32_t mask_word; /* Where the mask begins in a user's first row. */
    uint32_t target;    /* The column of the row's item. */
    uint32_t candidate; /* The item's number if this is its first row, and otherwise GPU_NONE. */
    float log_chance;   /* Of that candidate. */
} gpu_tower_row;

/* What the softmax finds for one row. */
typedef struct {
    float own_gradient;    /* Of the score of the row's own item. */
    float largest;         /* In a user's first row, what is subtracted from each logit. */
    float negatives_scale; /* There too: turns a negative's exponential into its gradient. */
} gpu_tower_share;

/* The loss of two towers. */
typedef struct {
    uint32_t width;            /* Of a vector, or 0 if the model has no towers. */
    uint32_t slice_rows;       /* The rows that are each other's negatives. */
    const gpu_tower_row *rows; /* [rows] */
    const float *vectors;      /* [rows][2 * width] */
    float *gradients;          /* Of the vectors. */
    float *scores;             /* [rows][slice_rows], and then their gradients */
    gpu_tower_share *shares;   /* [rows] */
} gpu_towers;

/* Two towers' events, where the batch refers to them. */
typedef struct {
    const lineup_row *rows; /* [rows], or NULL if the rows have their own histories and masks. */
    const uint32_t *items;  /* The number of each event's item. */
    const uint64_t *keys;   /* The key of each item. */
    /* [slices][slot_mask + 1] finds an item's first column in a slice, with linear probing from
     * gpu_first_slot(). A slot is 1 more than the column, or 0 if it is free. */
    const uint32_t *columns;
    uint32_t slot_mask; /* 1 less than a power of two. */
} gpu_lineup;

/* Where the search for an item begins in gpu_lineup.columns, before the mask. */
ANYWHERE static inline uint32_t gpu_first_slot(uint32_t item)
{
    return (uint32_t)random_at(0, item);
}

typedef struct {
    bool trains;                   /* Otherwise the step ends with the model's output. */
    bool averages;                 /* It scores with the averages of the weights. */
    bool keeps_rows_apart;         /* No bit of a row's output depends on the other rows. */
    uint32_t rows;                 /* Of the batch. */
    uint32_t fields;               /* Of a row. */
    uint32_t dim;                  /* The floats in an embedding. */
    float weight_scale;            /* Multiplies each row's weight. */
    gpu_batch_header *header;      /* Of the uploaded batch. */
    const uint64_t *const *row_at; /* [rows] where each encoded row is */
    gpu_step_result *result;       /* In pinned memory. */
    gpu_table table;               /* The ids' parameters. */
    gpu_dense dense;               /* The nodes' own weights. */
    gpu_members members;           /* The batch's keys. */
    gpu_listed listed;             /* Its multi cells and sequences. */
    gpu_bottom bottom;             /* The lookup. */
    gpu_perceptron perceptron;     /* The fused layers. */
    gpu_head head;                 /* The logits and their loss. */
    gpu_towers towers;             /* The loss of two towers. */
    gpu_lineup lineup;             /* Their events. */
} gpu_step;

#endif
