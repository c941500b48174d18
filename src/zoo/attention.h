/* Attention over a row's histories, which din and mmoe share. */
#ifndef MUSTER_ZOO_ATTENTION_H
#define MUSTER_ZOO_ATTENTION_H

#include "zoo/zoo.h"

/* What a row's own item finds in one of its histories. Both are zero if the history is empty. */
typedef struct {
    tensor_id summary; /* [rows][dim] a weighted mean of the events' embeddings */
    tensor_id match;   /* [rows][1] a multiple of the summary's dot product with the item */
} attended_history;

/* Attends to sequence number `sequence`. The weights' names begin with "attention.SEQUENCE". */
attended_history zoo_attend(graph_builder *g, size_t sequence);

#endif
