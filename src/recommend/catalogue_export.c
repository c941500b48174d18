#include "recommend/catalogue_export.h"

#include "model/model_writer.h"
#include "model/stored_catalogue.h"
#include "recommend/recommender.h"

#define SAMPLED_USERS ((size_t)1000)

/* Starts as all zeros but for `request`. */
typedef struct {
    const catalogue_request *request;
    model draft;
    compute_plan plan;
    float *vectors;      /* [items][dim] */
    inverted_file index; /* Its catalogue has no lists if none was built. */
    float *panels;       /* Of a catalogue that has no index. */
    model_writer writer;
} exporter;

static void exporter_free(exporter *self)
{
    model_close(&self->draft);
    free(self->vectors);
    inverted_file_free(&self->index);
    free(self->panels);
    file_close(&self->writer.file);
}

/* The index's probes are chosen for some of the model's own users. Keys are hashes, so the first
 * users are a fair sample. */
static muster_status build_index(exporter *self, tower_model of, muster_error *error)
{
    const id_names *users = tower_model_names(of, SIDE_USERS);
    const size_t count = MIN(users->count, SAMPLED_USERS);
    user_query queries[SAMPLED_USERS];
    for (size_t i = 0; i < count; i++) {
        queries[i] = (user_query){.user = users->keys[i], .time = ENCODE_NO_TIME};
    }
    SCOPED(recommend_workspace_free) recommend_workspace work = {0};
    search_queries sample;
    TRY(recommend_searches(of, queries, count, &work, &sample, error));
    const inverted_file_input indexed = {.vectors = self->vectors,
                                         .count = tower_model_names(of, SIDE_ITEMS)->count,
                                         .dim = tower_model_dim(of),
                                         .queries = sample.vectors,
                                         .query_count = sample.count,
                                         .exclusions = sample.exclusions,
                                         .kernel = of.kernel,
                                         .threads = self->request->threads};
    if (sample.count == 0) {
        return MUSTER_OK;
    }
    job_events *events = self->request->events;
    job_events_note(events, "indexing %s items", text_count(indexed.count).text);
    TRY(inverted_file_build(&indexed, &self->index, error));
    job_events_note(events,
                    "the index has a recall@10 of %.3f on %s users, and scores %.1f%% of the items "
                    "for each; %s",
                    self->index.recall, text_count(sample.count).text, 100 * self->index.scanned,
                    self->index.is_faster
                        ? "--exact turns it off in recommend and serve"
                        : "that would save no time, so the model has none and searches are exact");
    return MUSTER_OK;
}

static muster_status write_again(exporter *self, const catalogue *stored, muster_error *error)
{
    model *draft = &self->draft;
    const inverted_file *built = self->index.catalogue.lists > 0 ? &self->index : NULL;
    json_auto_t *metadata = json_copy(self->request->metadata);
    if (json_object_set_new(metadata, CATALOGUE_METADATA, catalogue_describe(stored, built)) != 0) {
        return FAIL_MEMORY(error);
    }
    TRY(catalogue_tensors(stored, &draft->extras, error));
    TRY(model_writer_open(&self->writer, self->request->draft, &draft->graph, draft->ids,
                          &draft->extras, metadata, error));
    TRY(model_writer_id_tensors(&self->writer, draft->learned.tensors.at, error));
    TRY(model_writer_dense(&self->writer, 0, draft->dense, draft->graph.dense_count, error));
    return model_writer_finish(&self->writer, error);
}

uint64_t catalogue_export_bytes(const graph *of, uint64_t ids, const tensor_list *extras,
                                size_t items)
{
    const size_t dim = graph_tower_width(of);
    /* An open model has the file's tensors, and an index of its keys. */
    const uint64_t draft = model_layout_of(of, ids, extras).size + ids * sizeof(uint32_t);
    const uint64_t arranged = items > INVERTED_FILE_MIN_ITEMS
                                  ? inverted_file_bytes(items, dim)
                                  : catalogue_floats(items, dim) * sizeof(float);
    return draft + items * dim * sizeof(float) + arranged;
}

muster_status catalogue_export(const catalogue_request *request, muster_error *error)
{
    SCOPED(exporter_free) exporter self = {.request = request};
    TRY(model_open_for(&self.draft, request->draft, MODEL_TRAINING, error));
    self.plan = (compute_plan){.graph = self.draft.graph, .layout = self.draft.layout};
    const tower_model of = {.model = &self.draft, .plan = &self.plan, .kernel = request->kernel};
    catalogue plain = {.count = tower_model_names(of, SIDE_ITEMS)->count,
                       .dim = tower_model_dim(of)};
    TRY(ALLOCATE(&self.vectors, plain.count * plain.dim, error));
    TRY(tower_model_items(of, request->threads, self.vectors, error));
    TRY(plain.count > INVERTED_FILE_MIN_ITEMS ? build_index(&self, of, error) : MUSTER_OK);
    if (self.index.is_faster) {
        return write_again(&self, &self.index.catalogue, error);
    }
    plain.panels = self.panels = catalogue_allocate(plain.count, plain.dim);
    if (self.panels == NULL) {
        return FAIL_MEMORY(error);
    }
    catalogue_pack(self.vectors, plain.count, plain.dim, NULL, self.panels);
    return write_again(&self, &plain, error);
}
