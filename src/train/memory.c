#include "train/memory.h"

#include "base/machine.h"
#include "model/model.h"

/* Code, libraries, and the buffers for the start of a file. */
#define PROCESS_BYTES ((uint64_t)16 << 20)
/* Rows go straight to disk unless reading has this much. It gets half of what there is beyond. */
#define ROOMY_READING_BYTES ((uint64_t)32 << 20)
/* Reading gets this much under any limit, so that a refusal can say what the whole run needs. */
#define LEAST_READING_BYTES ((uint64_t)10 << 20)

static uint64_t model_bytes(const char *name)
{
    SCOPED(model_layers_close) model_layers files = {0};
    muster_error ignored; /* Opening the model will say what is wrong. */
    const uint64_t bytes =
        model_layers_open(&files, name, &ignored) == MUSTER_OK ? layer_list_bytes(&files.list) : 0;
    return bytes + bytes / 8; /* With the index of its keys. */
}

memory_settings memory_divide(uint64_t max_memory, const char *init_from)
{
    const uint64_t machine = machine_memory() / 10 * 9;
    const uint64_t limit = MIN(machine, max_memory);
    const uint64_t parent = init_from != NULL ? model_bytes(init_from) : 0;
    const uint64_t left = limit - MIN(limit, PROCESS_BYTES + parent);
    const uint64_t rows = (left - MIN(left, ROOMY_READING_BYTES)) / 2;
    return (memory_settings){
        .limit = limit,
        .limit_name = limit == max_memory ? "--max-memory is" : "this machine allows",
        .parent_bytes = parent,
        .least_bytes = PROCESS_BYTES + parent + LEAST_READING_BYTES,
        .rows_bytes = rows,
        .reading_bytes = MAX(LEAST_READING_BYTES, left - rows),
    };
}
