/* What a model file says of itself if it is one party's half. */
#ifndef MUSTER_PARTY_HALF_H
#define MUSTER_PARTY_HALF_H

#include "forest/scoring.h"
#include "graph/cut.h"
#include "model/model.h"

/* The member of a half's "party" metadata that says on which columns its rows were joined. */
#define HALF_JOINED_ON "joined_on"
#define HALF_USUAL_ID "id" /* The column that a half without that member is taken to have. */

/* Whether it is the label holder's. */
static inline bool half_has_labels(const model *half)
{
    return half->schema.label != NULL;
}

/* The id that both halves of one model carry. */
static inline uint64_t half_model_id(const model *half)
{
    return json_hex_at(json_object_get(half->metadata, "party"), "id");
}

/* As party/joined_input.h describes it. NULL if the half does not say. */
static inline const json_t *half_joined_on(const model *half)
{
    return json_object_get(json_object_get(half->metadata, "party"), HALF_JOINED_ON);
}

/* The floats that the partner sends for each row that is scored. */
static inline size_t half_cut_width(const model *half)
{
    return half->has_trees ? forest_cut_width(&half->forest, half_has_labels(half))
                           : cut_width(&half->graph);
}

#endif
