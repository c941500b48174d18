/* How a job stands for rows that its worker is to read itself (shared_order.h). */
#ifndef MUSTER_EPOCH_ORDER_PLACE_H
#define MUSTER_EPOCH_ORDER_PLACE_H

#include <stdint.h>

typedef struct shared_order shared_order;

/* What it takes to open an order's file. All zeros for none. */
typedef struct {
    char name[256];    /* Its path within the run. */
    uint64_t checksum; /* Of its bytes. */
} order_label;

/* Where some consecutive rows begin. All zeros stands for rows that are not in a shared order. */
typedef struct {
    const shared_order *order; /* Borrowed. */
    uint64_t epoch;            /* Two towers ignore it. */
    uint64_t position;         /* The rows of the epoch that come before. */
} order_place;

#endif
