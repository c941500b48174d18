/* The shared orders that one worker has open, for all its threads. */
#ifndef MUSTER_EPOCH_ORDER_CACHE_H
#define MUSTER_EPOCH_ORDER_CACHE_H

#include "epoch/shared_order.h"

/* Set the first two fields, and leave the rest zero. */
typedef struct {
    const char *run;              /* The run's directory, which is borrowed. */
    pthread_mutex_t lock;         /* Guards the list. */
    struct cached_order *entries; /* A list, newest first. */
} order_cache;

/* Points *held at the order of `label`, which it opens if need be. *held is NULL, or what an
 * earlier call gave. That is let go, and is closed when a new one is opened while no thread holds
 * it. */
MUST_USE muster_status order_cache_hold(order_cache *self, const order_label *label,
                                        const shared_order **held, muster_error *error);

/* Closes them all, held or not. */
void order_cache_close(order_cache *self);

#endif
