/* A model file, which then scores two rows. */
#include "support.h"

#include <muster/model.h>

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

muster_status fuzz_one(span bytes, muster_error *error)
{
    muster_model *opened = NULL;
    muster_status status =
        muster_model_open(fuzz_save("model.safetensors", bytes).text, &opened, error);
    if (status == MUSTER_OK) {
        status = score(opened, error);
    }
    muster_model_free(opened);
    return status;
}
