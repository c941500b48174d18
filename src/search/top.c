/* The search for each query's best items. While it runs, a query's row of the results is a heap
 * with the worst hit first. Once the heap is full, that hit's score is the threshold that a new
 * item must reach, and few do. */
#include "search/scan.h"

#include <math.h>
#include <string.h>

/* A query that needs more lists than this scans the whole catalogue. */
#define MAX_PROBES ((size_t)2048)

/* Puts `hit` in place of the worst hit of a heap of `count`. */
static void replace_worst(search_hit *heap, size_t count, search_hit hit)
{
    size_t at = 0;
    for (size_t child = 1; child < count; child = 2 * at + 1) {
        child += child + 1 < count && scan_is_better(heap[child], heap[child + 1]);
        if (!scan_is_better(hit, heap[child])) {
            break;
        }
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = hit;
}

/* Adds `hit` to a heap of `count`, which has room for it. */
static void push(search_hit *heap, size_t count, search_hit hit)
{
    size_t at = count;
    for (; at > 0 && scan_is_better(heap[(at - 1) / 2], hit); at = (at - 1) / 2) {
        heap[at] = heap[(at - 1) / 2];
    }
    heap[at] = hit;
}

/* Turns a heap into a list with the best hit first. */
static void sort_heap(search_hit *heap, size_t count)
{
    while (count > 1) {
        const search_hit worst = heap[0];
        count--;
        replace_worst(heap, count, heap[count]);
        heap[count] = worst;
    }
}

/* The results from those of query number `first` on. */
static search_results results_from(search_results whole, size_t first)
{
    return (search_results){
        .k = whole.k, .hits = whole.hits + first * whole.k, .counts = whole.counts + first};
}

/* The lowest score that may still enter a query's heap. */
static float threshold_of(search_results out, size_t query)
{
    return out.counts[query] < out.k ? -INFINITY : out.hits[query * out.k].score;
}

/* Adds a hit to a query's heap, if it is among the best so far and the query allows it. */
static void offer(const search_queries *block, search_results out, size_t query, search_hit hit)
{
    search_hit *heap = out.hits + query * out.k;
    const bool is_full = out.counts[query] == out.k;
    if ((is_full && !scan_is_better(hit, heap[0])) || scan_excludes(block, query, hit.item)) {
        return;
    }
    if (is_full) {
        replace_worst(heap, out.k, hit);
    } else {
        push(heap, out.counts[query]++, hit);
    }
}

/* Offers the items in slots `start` up to `end` to each query of a block. */
static void scan_slots(const search_queries *block, size_t start, size_t end, search_results out)
{
    _Alignas(64) float scores[SCAN_BLOCK * CATALOGUE_PANEL];
    float thresholds[SCAN_BLOCK];
    uint32_t marks[SCAN_BLOCK];
    const size_t count = block->count;
    for (size_t query = 0; query < count; query++) {
        thresholds[query] = threshold_of(out, query);
    }
    for (size_t base = start - start % CATALOGUE_PANEL; base < end; base += CATALOGUE_PANEL) {
        scan_panel(block, base, scores);
        block->kernel->mark_above(scores, thresholds, count, true, marks);
        const uint32_t inside = scan_slots_below(base, end) & ~scan_slots_below(base, start);
        for (size_t query = 0; query < count; query++) {
            for (uint32_t left = marks[query] & inside; left != 0; left &= left - 1) {
                const size_t column = (size_t)__builtin_ctz(left);
                offer(block, out, query,
                      (search_hit){.item = catalogue_item(block->catalogue, base + column),
                                   .score = scores[query * CATALOGUE_PANEL + column]});
                thresholds[query] = threshold_of(out, query);
            }
        }
    }
}

/* Searches the whole catalogue for a block of queries. */
static void search_exactly(const search_queries *block, search_results out)
{
    assert(out.k > 0);
    memset(out.counts, 0, block->count * sizeof *out.counts);
    scan_slots(block, 0, block->catalogue->count, out);
    for (size_t query = 0; query < block->count; query++) {
        sort_heap(out.hits + query * out.k, out.counts[query]);
    }
}

/* The number of lists to probe first. More items lie in more lists, so it grows with `k`. */
static size_t first_probes(const catalogue *items, size_t k)
{
    const double growth = sqrt((double)MAX(k, SEARCH_TUNED_K) / (double)SEARCH_TUNED_K);
    return (size_t)((double)items->probes * growth);
}

/* Searches the lists whose centroids are nearest to one query. While they hold fewer than `k` items
 * that the query allows, it doubles their number. */
static void search_lists(const search_queries *query, search_results out)
{
    const catalogue *items = query->catalogue;
    const catalogue centroids = catalogue_of_centroids(items);
    const search_queries for_lists = {
        .catalogue = &centroids, .kernel = query->kernel, .count = 1, .vectors = query->vectors};
    search_hit lists[MAX_PROBES];
    size_t scanned = 0;
    out.counts[0] = 0;
    for (size_t probes = first_probes(items, out.k); probes < MIN(items->lists, MAX_PROBES);
         probes *= 2) {
        uint32_t found = 0;
        search_exactly(&for_lists, (search_results){.k = probes, .hits = lists, .counts = &found});
        for (; scanned < found; scanned++) {
            const uint32_t *starts = items->list_starts + lists[scanned].item;
            scan_slots(query, starts[0], starts[1], out);
        }
        if (out.counts[0] == out.k) {
            sort_heap(out.hits, out.k);
            return;
        }
    }
    search_exactly(query, out);
}

void search_top(const search_queries *queries, search_results out)
{
    if (out.k == 0) {
        memset(out.counts, 0, queries->count * sizeof *out.counts);
        return;
    }
    const unsigned mode = float_mode_enter();
    const bool uses_index = !queries->is_exact && queries->catalogue->lists > 0;
    const size_t step = uses_index ? 1 : SCAN_BLOCK;
    for (size_t first = 0; first < queries->count; first += step) {
        const search_queries part = scan_part(queries, first, step);
        if (uses_index) {
            search_lists(&part, results_from(out, first));
        } else {
            search_exactly(&part, results_from(out, first));
        }
    }
    float_mode_leave(mode);
}

/* A call of search_top_parallel(), as its tasks see it. */
typedef struct {
    const search_queries *queries; /* All of the call's queries. */
    search_results out;            /* All of the call's results. */
    size_t task_size;              /* The number of queries in a task. */
} top_job;

static muster_status top_task(void *context, size_t task, size_t thread, muster_error *error)
{
    const top_job *job = context;
    const size_t first = task * job->task_size;
    const search_queries part = scan_part(job->queries, first, job->task_size);
    search_top(&part, results_from(job->out, first));
    return MUSTER_OK;
}

muster_status search_top_parallel(const search_queries *queries, search_results out, pool *threads,
                                  muster_error *error)
{
    top_job job = {.queries = queries, .out = out, .task_size = scan_task_size(queries, threads)};
    return pool_run(threads, divide_up(queries->count, job.task_size), top_task, &job, error);
}
