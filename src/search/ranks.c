/* The search for the rank of one item, the target, for each query. It counts all the items that
 * come before the target, and then takes away those that the query leaves out. */
#include "base/exponential.h"
#include "search/scan.h"

#include <math.h>

/* Scores single items for one query. Items that share a panel share one product. */
typedef struct {
    search_queries query;          /* The one query. */
    size_t base;                   /* The first slot of the panel in `scores`, or SIZE_MAX. */
    float scores[CATALOGUE_PANEL]; /* The scores of the panel that was needed last. */
} item_scorer;

static search_hit score_item(item_scorer *self, uint32_t item)
{
    const size_t slot = catalogue_slot(self->query.catalogue, item);
    const size_t base = slot - slot % CATALOGUE_PANEL;
    if (base != self->base) {
        scan_panel(&self->query, base, self->scores);
        self->base = base;
    }
    return (search_hit){.item = item, .score = self->scores[slot - base]};
}

float search_score(const catalogue *items, const cpu_kernel *kernel, const float *vector,
                   uint32_t item)
{
    item_scorer scorer = {
        .query = {.catalogue = items, .kernel = kernel, .count = 1, .vectors = vector},
        .base = SIZE_MAX};
    return score_item(&scorer, item).score;
}

double search_rank_gain(uint32_t rank)
{
    return M_LN2 / repeatable_log(1 + (double)rank);
}

/* The number of different items that the scorer's query leaves out and that come
 * before `target`. */
static uint32_t count_excluded_before(item_scorer *scorer, search_hit target)
{
    if (scorer->query.exclusions == NULL) {
        return 0;
    }
    const search_exclusions list = scorer->query.exclusions[0];
    uint32_t count = 0;
    for (size_t i = 0; i < list.count && list.items[i] < scorer->query.catalogue->count; i++) {
        if (i == 0 || list.items[i] != list.items[i - 1]) {
            count += scan_is_better(score_item(scorer, list.items[i]), target);
        }
    }
    return count;
}

/* Adds to counts[query] the number of items that come before its target, whose score is given. */
static void count_before(const search_queries *block, const uint32_t *targets,
                         const float *target_scores, uint32_t *counts)
{
    _Alignas(64) float scores[SCAN_BLOCK * CATALOGUE_PANEL];
    uint32_t above[SCAN_BLOCK];
    uint32_t above_or_tied[SCAN_BLOCK];
    const catalogue *items = block->catalogue;
    const size_t count = block->count;
    for (size_t base = 0; base < items->count; base += CATALOGUE_PANEL) {
        scan_panel(block, base, scores);
        block->kernel->mark_above(scores, target_scores, count, false, above);
        block->kernel->mark_above(scores, target_scores, count, true, above_or_tied);
        const uint32_t inside = scan_slots_below(base, items->count);
        for (size_t query = 0; query < count; query++) {
            counts[query] += (uint32_t)__builtin_popcount(above[query] & inside);
            uint32_t tied = above_or_tied[query] & ~above[query] & inside;
            for (; tied != 0; tied &= tied - 1) {
                const size_t slot = base + (size_t)__builtin_ctz(tied);
                counts[query] += catalogue_item(items, slot) < targets[query];
            }
        }
    }
}

/* Does search_ranks() for at most SCAN_BLOCK queries. */
static void rank_block(const search_queries *block, const uint32_t *targets, uint32_t *ranks)
{
    float target_scores[SCAN_BLOCK] = {0}; /* NaN for a target that has no rank. */
    uint32_t excluded_before[SCAN_BLOCK];
    const size_t count = block->count;
    for (size_t query = 0; query < count; query++) {
        item_scorer scorer = {.query = scan_part(block, query, 1), .base = SIZE_MAX};
        search_hit target = {.item = targets[query], .score = NAN};
        if (target.item < block->catalogue->count && !scan_excludes(block, query, target.item)) {
            target = score_item(&scorer, target.item);
        }
        target_scores[query] = target.score;
        excluded_before[query] = count_excluded_before(&scorer, target);
        ranks[query] = 1;
    }
    count_before(block, targets, target_scores, ranks);
    for (size_t query = 0; query < count; query++) {
        ranks[query] =
            isnan(target_scores[query]) ? SEARCH_UNRANKED : ranks[query] - excluded_before[query];
    }
}

void search_ranks(const search_queries *queries, const uint32_t *targets, uint32_t *ranks)
{
    const unsigned mode = float_mode_enter();
    for (size_t first = 0; first < queries->count; first += SCAN_BLOCK) {
        const search_queries block = scan_part(queries, first, SCAN_BLOCK);
        rank_block(&block, targets + first, ranks + first);
    }
    float_mode_leave(mode);
}

/* A call of search_ranks_parallel(), as its tasks see it. */
typedef struct {
    const search_queries *queries; /* All of the call's queries. */
    const uint32_t *targets;       /* Each query's target. */
    uint32_t *ranks;               /* Where each target's rank goes. */
    size_t task_size;              /* The number of queries in a task. */
} ranks_job;

static muster_status ranks_task(void *context, size_t task, size_t thread, muster_error *error)
{
    const ranks_job *job = context;
    const size_t first = task * job->task_size;
    const search_queries part = scan_part(job->queries, first, job->task_size);
    search_ranks(&part, job->targets + first, job->ranks + first);
    return MUSTER_OK;
}

muster_status search_ranks_parallel(const search_queries *queries, const uint32_t *targets,
                                    uint32_t *ranks, pool *threads, muster_error *error)
{
    ranks_job job = {.queries = queries,
                     .targets = targets,
                     .ranks = ranks,
                     .task_size = scan_task_size(queries, threads)};
    return pool_run(threads, divide_up(queries->count, job.task_size), ranks_task, &job, error);
}
