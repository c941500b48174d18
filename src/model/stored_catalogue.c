#include "model/stored_catalogue.h"

#define PANELS "catalogue.panels"
#define CENTROIDS "catalogue.centroids"
#define LIST_STARTS "catalogue.list_starts"
#define ITEMS "catalogue.items"
#define SLOTS "catalogue.slots"

muster_status catalogue_tensors(const catalogue *stored, tensor_list *out, muster_error *error)
{
    const catalogue_lengths lengths = catalogue_lengths_of(stored);
    const named_tensor all[] = {
        {.name = PANELS, .type = TENSOR_F32, .rows = lengths.panels, .data = stored->panels},
        {.name = CENTROIDS,
         .type = TENSOR_F32,
         .rows = lengths.centroids,
         .data = stored->centroids},
        {.name = LIST_STARTS,
         .type = TENSOR_U32,
         .rows = lengths.list_starts,
         .data = stored->list_starts},
        {.name = ITEMS, .type = TENSOR_U32, .rows = lengths.items, .data = stored->items},
        {.name = SLOTS, .type = TENSOR_U32, .rows = lengths.slots, .data = stored->slots},
    };
    return ARRAY_APPEND(out, all, stored->lists > 0 ? COUNT_OF(all) : 1, error);
}

json_t *catalogue_describe(const catalogue *stored, const inverted_file *built)
{
    if (built == NULL) {
        return json_object();
    }
    return json_pack("{s{sb sI sI sf sf}}", "index", "used", stored->lists > 0, "lists",
                     (json_int_t)built->catalogue.lists, "probes",
                     (json_int_t)built->catalogue.probes, "recall", built->recall, "scanned",
                     built->scanned);
}

/* The data of a tensor of one axis, or NULL if there is none. Sets *length. */
static const void *find_data(const tensor_list *tensors, const char *name, tensor_type type,
                             size_t *length)
{
    const named_tensor *found = tensor_list_find(tensors, name, type, 0);
    *length = found != NULL ? found->rows : 0;
    return found != NULL ? found->data : NULL;
}

muster_status catalogue_load(catalogue *out, const json_t *description, const tensor_list *tensors,
                             muster_error *error)
{
    const json_t *index = json_object_get(description, "index");
    if (json_is_true(json_object_get(index, "used"))) {
        out->lists = json_count_at(index, "lists");
        out->probes = json_count_at(index, "probes");
    }
    catalogue_lengths found;
    out->panels = find_data(tensors, PANELS, TENSOR_F32, &found.panels);
    out->centroids = find_data(tensors, CENTROIDS, TENSOR_F32, &found.centroids);
    out->list_starts = find_data(tensors, LIST_STARTS, TENSOR_U32, &found.list_starts);
    out->items = find_data(tensors, ITEMS, TENSOR_U32, &found.items);
    out->slots = find_data(tensors, SLOTS, TENSOR_U32, &found.slots);
    return catalogue_check(out, found, error);
}
