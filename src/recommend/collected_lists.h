/* The lists of a "recommend" job that keeps them in memory, for a caller in this process. */
#ifndef MUSTER_RECOMMEND_COLLECTED_LISTS_H
#define MUSTER_RECOMMEND_COLLECTED_LISTS_H

#include <muster/recommend.h>

#include "base/array.h"

/* Starts as all zeros. */
typedef struct {
    muster_recommendations view; /* What the caller gets. It points to the arrays below. */
    u32_array users;
    u32_array items;
    f32_array scores;
} collected_lists;

static inline void collected_lists_free(collected_lists *self)
{
    free(self->users.at);
    free(self->items.at);
    free(self->scores.at);
}

#endif
