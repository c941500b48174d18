/* A model file, which then scores two rows, and recommends if it can. */
#include "support.h"

#include <muster/recommend.h>

static muster_status score(const muster_model *opened, muster_error *error)
{
    const size_t columns = muster_model_column_count(opened);
    const char **cells;
    float probabilities[2];
    TRY(ALLOCATE(&cells, 2 * columns, error));
    for (size_t i = 0; i < columns; i++) {
        cells[i] = "1";
    }
    const muster_status status = muster_model_score(opened, cells, 2, probabilities, error);
    free(cells);
    return status;
}

static muster_status recommend(const muster_model *opened, muster_error *error)
{
    const char *first_item = muster_model_item_at(opened, 0);
    const muster_query queries[] = {
        {.user = "1"},
        {.user = "nobody"},
        {.history = &first_item, .history_count = 1, .exact = true},
        {.like = "1"},
    };
    for (size_t i = 0; i < COUNT_OF(queries); i++) {
        muster_recommendation found[2];
        muster_query query = queries[i];
        query.size = sizeof query;
        query.top = COUNT_OF(found);
        size_t count;
        TRY(muster_model_recommend(opened, &query, found, &count, error));
    }
    return MUSTER_OK;
}

muster_status fuzz_one(span bytes, muster_error *error)
{
    muster_model *opened = NULL;
    muster_status status =
        muster_model_open(fuzz_save("model.safetensors", bytes).text, &opened, error);
    if (status == MUSTER_OK) {
        status = score(opened, error);
    }
    if (status == MUSTER_OK && muster_model_recommends(opened)) {
        status = recommend(opened, error);
    }
    muster_model_free(opened);
    return status;
}
