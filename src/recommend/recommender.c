#include "recommend/recommender.h"

#include "base/sort.h"
#include "gpu/gpu.h"
#include "search/scan.h"

#define MOST_HITS_IN_BLOCK ((size_t)1 << 16)

muster_status recommender_check(const model *of, muster_error *error)
{
    return of->schema.is_retrieval
               ? MUSTER_OK
               : FAIL(
                     error, MUSTER_INVALID,
                     "%s scores the rows that it is given, and cannot recommend; train with --user "
                     "and --item, and with no --label or --target, for a two-tower model",
                     of->name.text);
}

muster_status recommender_open(recommender *self, tower_model of, muster_error *error)
{
    self->of = of;
    return popular_order_make(&self->popular, of.model->store.popularity,
                              tower_model_names(of, SIDE_ITEMS)->count, error);
}

muster_status recommender_use_gpu(recommender *self, recommend_settings settings,
                                  job_events *events, muster_error *error)
{
    if (recommender_list_size(self, settings) > GPU_SEARCH_MOST_HITS) {
        return FAIL(error, MUSTER_INVALID,
                    "--gpu finds up to %s items for a user; lower --top, or leave out --gpu",
                    text_count(GPU_SEARCH_MOST_HITS).text);
    }
    TRY(gpu_count(1, &(size_t){0}, error));
    TRY(gpu_search_create(0, &self->gpu, error));
    TRY(gpu_search_load(self->gpu, &self->of.model->catalogue, error));
    const gpu_scorer_settings scoring = {
        .model = self->of.model, .plan = self->of.plan, .events = events};
    return gpu_scorer_create(&scoring, &self->gpu_towers, error);
}

void recommender_close(recommender *self)
{
    gpu_scorer_free(self->gpu_towers);
    gpu_search_free(self->gpu);
    popular_order_free(&self->popular);
}

size_t recommend_block_size(size_t count, size_t list_size, const pool *threads)
{
    const size_t share = divide_up(count, pool_threads(threads));
    return MAX(1, MIN(MIN(share, SCAN_BLOCK), MOST_HITS_IN_BLOCK / MAX(list_size, 1)));
}

/* Appends the numbers of the items that a query has seen to `seen`: ascending, and each once. */
static muster_status add_seen(tower_model of, const user_query *query, u32_array *seen,
                              muster_error *error)
{
    const id_names *items = tower_model_names(of, SIDE_ITEMS);
    event_span stored;
    TRY(tower_model_events(of, query, &stored, error));
    const size_t count = stored.count + query->history_count;
    TRY(ARRAY_RESERVE(seen, seen->count + count, error));
    uint32_t *numbers = seen->at + seen->count;
    for (size_t i = 0; i < count; i++) {
        const uint64_t key =
            i < stored.count ? stored.at[i].item : query->history[i - stored.count];
        numbers[i] = (uint32_t)id_names_find(items, key);
    }
    sort_u32(numbers, count);
    size_t kept = 0;
    for (size_t i = 0; i < count && numbers[i] < items->count; i++) {
        if (kept == 0 || numbers[i] != numbers[kept - 1]) {
            numbers[kept++] = numbers[i];
        }
    }
    seen->count += kept;
    return MUSTER_OK;
}

static bool is_zero(const float *vector, size_t dim)
{
    size_t zeros = 0;
    while (zeros < dim && vector[zeros] == 0) {
        zeros++;
    }
    return zeros == dim;
}

static bool has_known_item(tower_model of, event_span history)
{
    const id_names *items = tower_model_names(of, SIDE_ITEMS);
    for (size_t i = 0; i < history.count; i++) {
        if (id_names_find(items, history.at[i].item) < items->count) {
            return true;
        }
    }
    return false;
}

/* Gives each query its slot, with its vector and the items that it leaves out. */
static muster_status fill_slots(tower_model of, bool includes_seen, rank_request request,
                                recommend_workspace *work, muster_error *error)
{
    const size_t dim = tower_model_dim(of);
    const size_t count = request.count;
    TRY(tower_model_users(of, request.queries, request.histories, count, &work->towers, error));
    TRY(ARRAY_RESERVE(&work->slots, count, error));
    TRY(ARRAY_RESERVE(&work->exclusions, count, error));
    TRY(ARRAY_RESERVE(&work->counts, count, error));
    TRY(ARRAY_RESERVE(&work->seen, 0, error));
    work->searched = work->seen.count = 0;
    float *vectors = work->towers.vectors.at;
    for (size_t i = 0, last_free = count - 1; i < count; i++) {
        const bool is_searched = !is_zero(vectors + i * dim, dim) &&
                                 has_known_item(of, work->towers.users.at[i].history);
        const size_t slot = is_searched ? work->searched++ : last_free--;
        if (is_searched) {
            memmove(vectors + slot * dim, vectors + i * dim, dim * sizeof *vectors);
        }
        const size_t start = work->seen.count;
        TRY(includes_seen ? MUSTER_OK : add_seen(of, &request.queries[i], &work->seen, error));
        work->slots.at[i] = (uint32_t)slot;
        work->exclusions.at[slot].count = work->seen.count - start;
    }
    const uint32_t *next = work->seen.at; /* The array has stopped moving. */
    for (size_t i = 0; i < count; i++) {
        search_exclusions *own = &work->exclusions.at[work->slots.at[i]];
        own->items = next;
        next += own->count;
    }
    return MUSTER_OK;
}

/* The first `count` slots, as a search. */
static search_queries search_of(tower_model of, const recommend_workspace *work, size_t count,
                                bool is_exact)
{
    return (search_queries){.catalogue = &of.model->catalogue,
                            .kernel = of.kernel,
                            .count = count,
                            .vectors = work->towers.vectors.at,
                            .exclusions = work->exclusions.at,
                            .is_exact = is_exact};
}

muster_status recommend_searches(tower_model of, const user_query *queries, size_t count,
                                 recommend_workspace *work, search_queries *out,
                                 muster_error *error)
{
    const rank_request request = {.count = count, .queries = queries, .histories = queries};
    const unsigned mode = float_mode_enter();
    const muster_status status = fill_slots(of, false, request, work, error);
    float_mode_leave(mode);
    *out = search_of(of, work, work->searched, false);
    return status;
}

/* Fills the lists of `count` slots. */
static muster_status fill_lists(const recommender *self, recommend_settings settings, size_t count,
                                recommend_workspace *work, muster_error *error)
{
    const size_t top = work->top = recommender_list_size(self, settings);
    TRY(ARRAY_RESERVE(&work->hits, count * top, error));
    const search_queries searched = search_of(self->of, work, work->searched, settings.is_exact);
    const search_results found = {.k = top, .hits = work->hits.at, .counts = work->counts.at};
    if (self->gpu != NULL) {
        TRY(gpu_search_top(self->gpu, &searched, found, error));
    } else {
        search_top(&searched, found);
    }
    for (size_t slot = work->searched; slot < count; slot++) {
        work->counts.at[slot] = popular_order_top(&self->popular, work->exclusions.at[slot], top,
                                                  work->hits.at + slot * top);
    }
    return MUSTER_OK;
}

muster_status recommend_top(const recommender *self, recommend_settings settings,
                            const user_query *queries, size_t count, recommend_workspace *work,
                            muster_error *error)
{
    const rank_request request = {.count = count, .queries = queries, .histories = queries};
    if (self->gpu_towers != NULL) {
        towers *vectors = &work->towers.towers;
        vectors->run = gpu_scorer_run;
        vectors->context = self->gpu_towers;
        vectors->batch_rows = count;
    }
    const unsigned mode = float_mode_enter();
    const muster_status status = fill_slots(self->of, settings.includes_seen, request, work, error);
    float_mode_leave(mode);
    TRY(status);
    return fill_lists(self, settings, count, work, error);
}

muster_status recommend_like(const recommender *self, recommend_settings settings, uint64_t key,
                             span name, recommend_workspace *work, muster_error *error)
{
    const catalogue *items = &self->of.model->catalogue;
    const uint32_t item = (uint32_t)id_names_find(tower_model_names(self->of, SIDE_ITEMS), key);
    if (item == items->count) {
        return FAIL(error, MUSTER_INVALID,
                    "the model has no item \"%s\"; it knows those of its events and of --items",
                    text_excerpt(name).text);
    }
    TRY(ARRAY_RESERVE(&work->towers.vectors, items->dim, error));
    catalogue_vector(items, item, work->towers.vectors.at);
    work->towers.vectors.at[items->dim - 1] = 0; /* The biases have no part in a likeness. */
    if (is_zero(work->towers.vectors.at, items->dim)) {
        return FAIL(error, MUSTER_INVALID, "the model has learned nothing of item \"%s\"",
                    text_excerpt(name).text);
    }
    work->slots.count = work->exclusions.count = work->seen.count = 0;
    TRY(ARRAY_APPEND(&work->slots, &(uint32_t){0}, 1, error));
    TRY(ARRAY_APPEND(&work->seen, &item, 1, error));
    const search_exclusions itself = {.items = work->seen.at, .count = 1};
    TRY(ARRAY_APPEND(&work->exclusions, &itself, 1, error));
    TRY(ARRAY_RESERVE(&work->counts, 1, error));
    work->searched = 1;
    settings.is_exact = true; /* The index's probes were chosen for users, and may miss far more. */
    return fill_lists(self, settings, 1, work, error);
}

recommend_list recommend_list_at(const recommend_workspace *work, size_t query)
{
    const size_t slot = work->slots.at[query];
    return (recommend_list){.hits = work->hits.at + slot * work->top,
                            .count = work->counts.at[slot],
                            .is_popular = slot >= work->searched};
}

/* A call of recommend_ranks(), as its tasks see it. */
typedef struct {
    const recommender *with;
    recommend_settings settings;
    rank_request request;
    size_t block_size; /* The queries in a task. */
    item_rank *out;
} ranks_job;

static muster_status rank_block(void *context, size_t task, size_t thread, muster_error *error)
{
    const ranks_job *job = context;
    const size_t first = task * job->block_size;
    const rank_request block = {.count = MIN(job->block_size, job->request.count - first),
                                .queries = job->request.queries + first,
                                .histories = job->request.histories + first,
                                .items = job->request.items + first};
    SCOPED(recommend_workspace_free) recommend_workspace work = {0};
    TRY(fill_slots(job->with->of, job->settings.includes_seen, block, &work, error));
    TRY(ARRAY_RESERVE(&work.targets, block.count, error));
    for (size_t i = 0; i < block.count; i++) {
        work.targets.at[work.slots.at[i]] = block.items[i];
    }
    const search_queries searched = search_of(job->with->of, &work, work.searched, true);
    search_ranks(&searched, work.targets.at, work.counts.at);
    for (size_t i = 0; i < block.count; i++) {
        const size_t slot = work.slots.at[i];
        item_rank *rank = &job->out[first + i];
        rank->is_popular = slot >= work.searched;
        rank->by_popularity =
            popular_order_rank(&job->with->popular, work.exclusions.at[slot], block.items[i]);
        rank->by_model = rank->is_popular ? rank->by_popularity : work.counts.at[slot];
    }
    return MUSTER_OK;
}

muster_status recommend_ranks(const recommender *self, recommend_settings settings,
                              rank_request request, pool *threads, item_rank *out,
                              muster_error *error)
{
    ranks_job job = {.with = self,
                     .settings = settings,
                     .request = request,
                     .block_size = recommend_block_size(request.count, 1, threads),
                     .out = out};
    return pool_run(threads, divide_up(request.count, job.block_size), rank_block, &job, error);
}

void recommend_workspace_free(recommend_workspace *self)
{
    tower_workspace_free(&self->towers);
    free(self->slots.at);
    free(self->seen.at);
    free(self->exclusions.at);
    free(self->hits.at);
    free(self->counts.at);
    free(self->targets.at);
}
