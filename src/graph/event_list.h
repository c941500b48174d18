/* One sequence of a slice, as the ops see it. An event is one of a row's earlier items. The events
 * are numbered row by row, with each row's oldest first. */
#ifndef MUSTER_GRAPH_EVENT_LIST_H
#define MUSTER_GRAPH_EVENT_LIST_H

#include "features/row.h"

/* The weight of a history's latest item as a field. At 1, a model soon memorises each row by it. */
#define LATEST_WEIGHT 0.25f

/* Everything is borrowed. */
typedef struct event_list {
    const uint32_t *starts;    /* [rows + 1] where each row's events begin. A row may have none. */
    const uint32_t *items;     /* [events] the number of each event's value in the slice */
    const uint32_t *rows;      /* [events] each event's row */
    const uint32_t *positions; /* [events] how many events of the same row are later */
    const uint32_t *own_items; /* [rows] the number of the value of each row's own item */
} event_list;

#endif
