#include "search/inverted_file.h"

#include "base/array.h"
#include "search/kmeans.h"

#include <math.h>

/* The number of lists, as a multiple of the square root of the number of items. */
#define LISTS_PER_ROOT 4
/* How many times longer a score takes through the index than in an exact scan of many queries. The
 * index reads each vector from memory for one query, where the scan reads it once for a block. */
#define INDEX_SLOWDOWN 10

/* The working arrays of inverted_file_build(). */
typedef struct {
    const inverted_file_input *input; /* The caller's input. */
    uint32_t *item_lists;             /* [count] the list of each item */
    search_results exact;             /* The sample queries' best items. */
    search_results found;             /* The items that the index finds for the sample queries. */
    uint32_t *wanted_lists;           /* [query_count] the list of one of a query's best items */
    uint32_t *list_ranks;             /* [query_count] the place of that list among its probes */
    size_t *hits_by_rank;             /* [lists + 1] the best items that each probe reaches */
    search_hit *probed;               /* [probes] the lists that one query probes */
} builder;

/* Divides the items into lists, and fills all of the catalogue but its number of probes. */
static muster_status fill_lists(builder *self, catalogue *out, muster_error *error)
{
    const inverted_file_input *input = self->input;
    float *panels = catalogue_allocate(out->count, out->dim);
    float *centroids = catalogue_allocate(out->lists, out->dim);
    uint32_t *starts = calloc(out->lists + 1, sizeof *starts);
    uint32_t *items = calloc(out->count, sizeof *items);
    uint32_t *slots = calloc(out->count, sizeof *slots);
    out->panels = panels;
    out->centroids = centroids;
    out->list_starts = starts;
    out->items = items;
    out->slots = slots;
    if (panels == NULL || centroids == NULL || starts == NULL || items == NULL || slots == NULL) {
        return FAIL_MEMORY(error);
    }
    TRY(ALLOCATE(&self->item_lists, out->count, error));
    const kmeans_problem problem = {.vectors = input->vectors,
                                    .count = out->count,
                                    .dim = out->dim,
                                    .clusters = out->lists,
                                    .seed = input->seed,
                                    .kernel = input->kernel,
                                    .threads = input->threads};
    TRY(kmeans_fit(&problem, centroids, self->item_lists, error));

    /* A counting sort. An item's slot is first its place within its list. */
    for (size_t item = 0; item < out->count; item++) {
        slots[item] = starts[self->item_lists[item] + 1]++;
    }
    for (size_t list = 0; list < out->lists; list++) {
        starts[list + 1] += starts[list];
    }
    for (size_t item = 0; item < out->count; item++) {
        slots[item] += starts[self->item_lists[item]];
        items[slots[item]] = (uint32_t)item;
    }
    catalogue_pack(input->vectors, out->count, out->dim, items, panels);
    return MUSTER_OK;
}

/* The sample queries, as a search of `items` that leaves nothing out. */
static search_queries sample_for(const inverted_file_input *input, const catalogue *items)
{
    return (search_queries){.catalogue = items,
                            .kernel = input->kernel,
                            .count = input->query_count,
                            .vectors = input->queries};
}

/* Allocates `out`, and fills it with the sample queries' top 10. */
static muster_status search_sample(const inverted_file_input *input, const catalogue *items,
                                   bool is_exact, search_results *out, muster_error *error)
{
    out->k = SEARCH_TUNED_K;
    TRY(ALLOCATE(&out->hits, input->query_count * out->k, error));
    TRY(ALLOCATE(&out->counts, input->query_count, error));
    search_queries queries = sample_for(input, items);
    queries.exclusions = input->exclusions;
    queries.is_exact = is_exact;
    return search_top_parallel(&queries, *out, input->threads, error);
}

/* Sets the fewest probes that reach the wanted recall. A query finds one of its best items if the
 * rank of that item's list, among all lists, is at most the number of probes. */
static muster_status choose_probes(builder *self, catalogue *items, muster_error *error)
{
    const catalogue centroids = catalogue_of_centroids(items);
    const search_queries queries = sample_for(self->input, &centroids);
    TRY(ALLOCATE(&self->wanted_lists, queries.count, error));
    TRY(ALLOCATE(&self->list_ranks, queries.count, error));
    TRY(ALLOCATE(&self->hits_by_rank, items->lists + 1, error));
    size_t total = 0;
    for (size_t place = 0; place < SEARCH_TUNED_K; place++) {
        for (size_t query = 0; query < queries.count; query++) {
            const uint32_t item = self->exact.hits[query * SEARCH_TUNED_K + place].item;
            const bool has_hit = place < self->exact.counts[query];
            self->wanted_lists[query] = has_hit ? self->item_lists[item] : UINT32_MAX;
        }
        TRY(search_ranks_parallel(&queries, self->wanted_lists, self->list_ranks,
                                  self->input->threads, error));
        for (size_t query = 0; query < queries.count; query++) {
            if (self->list_ranks[query] != SEARCH_UNRANKED) {
                self->hits_by_rank[self->list_ranks[query]]++;
                total++;
            }
        }
    }
    size_t reached = 0;
    do {
        reached += self->hits_by_rank[++items->probes];
    } while ((double)reached < INVERTED_FILE_RECALL * (double)total);
    return MUSTER_OK;
}

/* The share of the items in `exact` that are also in `found`. It is 1 if there are none. */
static double recall_of(search_results exact, search_results found, size_t queries)
{
    size_t total = 0;
    size_t shared = 0;
    for (size_t query = 0; query < queries; query++) {
        const size_t row = query * SEARCH_TUNED_K;
        total += exact.counts[query];
        for (size_t i = 0; i < exact.counts[query]; i++) {
            for (size_t j = 0; j < found.counts[query]; j++) {
                shared += exact.hits[row + i].item == found.hits[row + j].item;
            }
        }
    }
    return total > 0 ? (double)shared / (double)total : 1;
}

/* Sets `scanned` and `is_faster` from the sizes of the lists that the sample queries probe. */
static muster_status measure_work(builder *self, inverted_file *out, muster_error *error)
{
    const catalogue *items = &out->catalogue;
    const catalogue centroids = catalogue_of_centroids(items);
    TRY(ALLOCATE(&self->probed, items->probes, error));
    search_queries query = sample_for(self->input, &centroids);
    query.count = 1;
    size_t scores = 0;
    for (size_t i = 0; i < self->input->query_count; i++, query.vectors += items->dim) {
        uint32_t count = 0;
        search_top(&query,
                   (search_results){.k = items->probes, .hits = self->probed, .counts = &count});
        scores += items->lists;
        for (size_t j = 0; j < count; j++) {
            const uint32_t *starts = items->list_starts + self->probed[j].item;
            scores +=
                round_up(starts[1], CATALOGUE_PANEL) - starts[0] + starts[0] % CATALOGUE_PANEL;
        }
    }
    out->scanned = (double)scores / (double)self->input->query_count / (double)items->count;
    out->is_faster = out->scanned * INDEX_SLOWDOWN < 1;
    return MUSTER_OK;
}

/* Does inverted_file_build(), and leaves the working arrays for it to free. */
static muster_status build(builder *self, inverted_file *out, muster_error *error)
{
    const inverted_file_input *input = self->input;
    for (size_t i = 0; i < input->count * input->dim; i++) {
        if (!isfinite(input->vectors[i])) {
            return FAIL(error, MUSTER_INVALID, "cannot index item %zu: its vector is not finite",
                        i / input->dim);
        }
    }
    TRY(fill_lists(self, &out->catalogue, error));
    TRY(search_sample(input, &out->catalogue, true, &self->exact, error));
    TRY(choose_probes(self, &out->catalogue, error));
    TRY(search_sample(input, &out->catalogue, false, &self->found, error));
    out->recall = recall_of(self->exact, self->found, input->query_count);
    return measure_work(self, out, error);
}

static size_t lists_for(size_t count)
{
    return MIN(count, LISTS_PER_ROOT * (size_t)sqrt((double)count));
}

uint64_t inverted_file_bytes(size_t count, size_t dim)
{
    const size_t lists = lists_for(count);
    return (catalogue_floats(count, dim) + catalogue_floats(lists, dim)) * sizeof(float) +
           3 * count * sizeof(uint32_t) + kmeans_bytes(count, dim, lists);
}

muster_status inverted_file_build(const inverted_file_input *input, inverted_file *out,
                                  muster_error *error)
{
    assert(input->count > 0 && input->count <= CATALOGUE_MAX_ITEMS && input->query_count > 0);
    assert(input->dim > 0 && input->dim <= CATALOGUE_MAX_DIM);
    *out = (inverted_file){
        .catalogue = {.count = input->count, .dim = input->dim, .lists = lists_for(input->count)}};
    builder self = {.input = input};
    const unsigned mode = float_mode_enter();
    const muster_status status = build(&self, out, error);
    float_mode_leave(mode);
    free(self.item_lists);
    free(self.exact.hits);
    free(self.exact.counts);
    free(self.found.hits);
    free(self.found.counts);
    free(self.wanted_lists);
    free(self.list_ranks);
    free(self.hits_by_rank);
    free(self.probed);
    return status;
}

void inverted_file_free(inverted_file *self)
{
    free((void *)self->catalogue.panels);
    free((void *)self->catalogue.centroids);
    free((void *)self->catalogue.list_starts);
    free((void *)self->catalogue.items);
    free((void *)self->catalogue.slots);
    *self = (inverted_file){0};
}
