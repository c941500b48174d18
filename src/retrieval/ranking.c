#include "retrieval/ranking.h"

#include "base/sort.h"
#include "search/popularity.h"

#define CASES_AT_ONCE ((size_t)1024)
#define EVENTS_AT_ONCE ((size_t)1 << 18) /* Long histories end a group of cases early. */
#define ITEMS_AT_ONCE (64 * CATALOGUE_PANEL)

/* The state of one validation. Starts as all zeros, but for `job` and `width`. */
typedef struct {
    const ranking_job *job;
    size_t width;             /* Of a vector. */
    float *panels;            /* The items' vectors, as a catalogue has them. */
    float *vectors;           /* Of the items or the users that are computed at once. */
    popular_order popular;    /* The items by their counts of known events. */
    ARRAY(user_event) events; /* The histories of the current cases. */
    u32_array seen;           /* The same items by number, with each case's in ascending order. */
    tower_user users[CASES_AT_ONCE];
    search_exclusions exclusions[CASES_AT_ONCE];
    uint32_t targets[CASES_AT_ONCE];
    uint32_t ranks[CASES_AT_ONCE];
} ranker;

static void ranker_free(ranker **owned)
{
    ranker *self = *owned;
    if (self != NULL) {
        free(self->panels);
        free(self->vectors);
        popular_order_free(&self->popular);
        free(self->events.at);
        free(self->seen.at);
        free(self);
    }
}

uint64_t ranking_bytes(const interactions *log, size_t width)
{
    if (log->cases.count == 0) {
        return 0;
    }
    const uint64_t items = interactions_item_count(log);
    return (catalogue_floats(items, width) + 3 * ITEMS_AT_ONCE * width) * sizeof(float) +
           items * (2 * sizeof(sort_pair) + 2 * sizeof(uint64_t)) +
           MIN(EVENTS_AT_ONCE, interactions_count(log)) * 2 * sizeof(user_event);
}

static muster_status fill_panels(ranker *self, muster_error *error)
{
    const id_names *items = &self->job->log->store->names[SIDE_ITEMS];
    self->panels = catalogue_allocate(items->count, self->width);
    TRY(self->panels != NULL ? MUSTER_OK : FAIL_MEMORY(error));
    for (size_t first = 0; first < items->count; first += ITEMS_AT_ONCE) {
        const size_t count = MIN(ITEMS_AT_ONCE, items->count - first);
        TRY(towers_of_items(self->job->vectors, items->keys + first, count, self->vectors, error));
        catalogue_pack(self->vectors, count, self->width, NULL, self->panels + first * self->width);
    }
    return MUSTER_OK;
}

static muster_status rank_by_popularity(ranker *self, muster_error *error)
{
    const interactions *log = self->job->log;
    AUTO_FREE uint64_t *counts = NULL;
    TRY(ALLOCATE(&counts, interactions_item_count(log), error));
    for (size_t i = 0; i < interactions_count(log); i++) {
        counts[log->items[i]] += interactions_is_known(log, i);
    }
    return popular_order_make(&self->popular, counts, interactions_item_count(log), error);
}

/* Makes `asked` case number `index` of the current ones. `events` and `seen` have room for it. */
static void add_case(ranker *self, ranking_case asked, size_t index)
{
    const interactions *log = self->job->log;
    const event_log *stored = &log->store->events;
    user_event *history = self->events.at + self->events.count;
    uint32_t *seen = self->seen.at + self->events.count;
    size_t count = 0;
    for (size_t i = interactions_start(log, asked.user); i < asked.end; i++) {
        if (interactions_is_known(log, i)) {
            history[count] = stored->events[i];
            seen[count++] = log->items[i];
        }
    }
    if (interactions_have_times(log)) { /* Otherwise they are in order already. */
        sort_u32(seen, count);
    }
    self->events.count += count;
    self->users[index] =
        (tower_user){.key = stored->users[asked.user], .history = {.at = history, .count = count}};
    self->exclusions[index] = (search_exclusions){.items = seen, .count = count};
    self->targets[index] = asked.item;
}

/* Makes the cases from number `first` on the current ones, and sets *count to how many it took. */
static muster_status take_cases(ranker *self, size_t first, size_t *count, muster_error *error)
{
    const interactions *log = self->job->log;
    const ranking_case *cases = log->cases.at + first;
    const size_t most = MIN(CASES_AT_ONCE, log->cases.count - first);
    size_t events = 0;
    for (*count = 0; *count < most && events < EVENTS_AT_ONCE; ++*count) {
        events += cases[*count].end - interactions_start(log, cases[*count].user);
    }
    TRY(ARRAY_RESERVE(&self->events, events, error));
    TRY(ARRAY_RESERVE(&self->seen, events, error));
    self->events.count = 0;
    for (size_t i = 0; i < *count; i++) {
        add_case(self, cases[i], i);
    }
    return MUSTER_OK;
}

static void add_rank(top_figures *sums, uint32_t rank)
{
    sums->recall += rank <= RANKING_TOP;
    sums->ndcg += rank <= RANKING_TOP ? search_rank_gain(rank) : 0;
}

static top_figures mean_of(top_figures sums, size_t count)
{
    return (top_figures){.recall = sums.recall / (double)count, .ndcg = sums.ndcg / (double)count};
}

muster_status ranking_evaluate(const ranking_job *job, evaluation *out, muster_error *error)
{
    SCOPED(ranker_free) ranker *self = NULL;
    TRY(ALLOCATE(&self, 1, error));
    self->job = job;
    self->width = graph_tower_width(&job->vectors->plan->graph);
    TRY(ALLOCATE(&self->vectors, MAX(ITEMS_AT_ONCE, CASES_AT_ONCE) * self->width, error));
    TRY(fill_panels(self, error));
    TRY(rank_by_popularity(self, error));
    const catalogue items = {
        .count = interactions_item_count(job->log), .dim = self->width, .panels = self->panels};
    TRY(job->gpu != NULL ? gpu_search_load(job->gpu, &items, error) : MUSTER_OK);
    const size_t cases = job->log->cases.count;
    top_figures of_model = {0};
    top_figures of_popularity = {0};
    double gain = 0;
    for (size_t first = 0, count; first < cases; first += count) {
        TRY(take_cases(self, first, &count, error));
        TRY(towers_of_users(job->vectors, self->users, count, self->vectors, error));
        const search_queries queries = {.catalogue = &items,
                                        .kernel = job->kernel,
                                        .count = count,
                                        .vectors = self->vectors,
                                        .exclusions = self->exclusions};
        TRY(job->gpu != NULL
                ? gpu_search_ranks(job->gpu, &queries, self->targets, self->ranks, error)
                : search_ranks_parallel(&queries, self->targets, self->ranks, job->threads, error));
        for (size_t i = 0; i < count; i++) {
            add_rank(&of_model, self->ranks[i]);
            add_rank(&of_popularity,
                     popular_order_rank(&self->popular, self->exclusions[i], self->targets[i]));
            gain += search_rank_gain(self->ranks[i]);
        }
    }
    out->rows = cases;
    out->loss = 1 - gain / (double)cases;
    out->top = mean_of(of_model, cases);
    out->popular_top = mean_of(of_popularity, cases);
    return MUSTER_OK;
}
