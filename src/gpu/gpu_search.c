#include "gpu/gpu_search.h"

#include "gpu/device.h"
#include "search/scan.h"

#define MOST_SCORES ((size_t)1 << 27) /* At once, unless one query has more. */
#define MOST_QUERIES ((size_t)1024)   /* At once. */
#define STRIPE_ITEMS 128              /* What a thread scans, within the two limits below. */
#define LEAST_STRIPES ((size_t)256)
#define MOST_STRIPES ((size_t)4096)
#define STRIPES_PER_HIT 4 /* So that few of the best items share a stripe. */
#define SEARCH_ADVICE "search on the CPU"

static_assert(GPU_SCAN_PANEL == CATALOGUE_PANEL, "the kernels read a catalogue's panels");

struct gpu_search {
    pthread_mutex_t lock; /* Guards the rest. */
    gpu_device device;
    gpu_block items;                 /* Holds the catalogue. */
    gpu_scan loaded;                 /* Has only the catalogue's fields. */
    gpu_block work;                  /* Holds the rest of a scan. */
    ARRAY(gpu_exclusion) exclusions; /* Scratch. */
    u64_array hits;                  /* Scratch. */
};

muster_status gpu_search_create(size_t device, gpu_search **out, muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    pthread_mutex_init(&(*out)->lock, NULL);
    return gpu_device_open(&(*out)->device, device, error);
}

muster_status gpu_search_load(gpu_search *self, const catalogue *items, muster_error *error)
{
    LOCK_SCOPE(&self->lock);
    const size_t panel_bytes = catalogue_floats(items->count, items->dim) * sizeof(float);
    const size_t item_bytes = items->lists > 0 ? items->count * sizeof(uint32_t) : 0;
    TRY(gpu_block_reserve(&self->items, &self->device, panel_bytes + item_bytes, SEARCH_ADVICE,
                          error));
    char *numbers = self->items.at + panel_bytes;
    self->loaded = (gpu_scan){.count = (uint32_t)items->count,
                              .dim = (uint32_t)items->dim,
                              .panels = (const float *)self->items.at,
                              .items = item_bytes > 0 ? (const uint32_t *)numbers : NULL};
    TRY(gpu_device_write(&self->device, self->items.at, items->panels, panel_bytes, error));
    return gpu_device_write(&self->device, numbers, items->items, item_bytes, error);
}

static uint32_t slot_of(const catalogue *items, uint32_t item)
{
    return item < items->count ? (uint32_t)catalogue_slot(items, item) : GPU_NONE;
}

static muster_status list_exclusions(gpu_search *self, const search_queries *queries,
                                     muster_error *error)
{
    self->exclusions.count = 0;
    for (uint32_t query = 0; queries->exclusions != NULL && query < queries->count; query++) {
        const search_exclusions own = queries->exclusions[query];
        for (size_t i = 0; i < own.count; i++) {
            const gpu_exclusion next = {.query = query,
                                        .slot = slot_of(queries->catalogue, own.items[i])};
            TRY(ARRAY_APPEND(&self->exclusions, &next, next.slot != GPU_NONE, error));
        }
    }
    return MUSTER_OK;
}

/* The arrays that must start as zeros come first, and it returns the bytes up to their end. */
static size_t lay_out(gpu_scan *job, block_cursor *block)
{
    const size_t queries = job->queries;
    BLOCK_TAKE(block, job->ranks, queries);
    BLOCK_TAKE(block, job->best_leaders, queries * job->k);
    BLOCK_TAKE(block, job->candidate_counts, queries);
    BLOCK_TAKE(block, job->best, queries * job->k);
    const size_t zero_bytes = block->used;
    BLOCK_TAKE(block, job->vectors, queries * job->dim);
    BLOCK_TAKE(block, job->exclusions, job->exclusion_count);
    BLOCK_TAKE(block, job->targets, queries);
    BLOCK_TAKE(block, job->scores, queries * job->count);
    BLOCK_TAKE(block, job->leaders, queries * job->stripes);
    BLOCK_TAKE(block, job->candidates, queries * job->candidate_room);
    return zero_bytes;
}

/* Uploads some queries for a scan that finds `k` items for each, or with 0 their ranks. */
static muster_status begin_scan(gpu_search *self, const search_queries *queries, size_t k,
                                gpu_scan *job, muster_error *error)
{
    gpu_device *device = &self->device;
    const size_t count = self->loaded.count;
    assert(queries->catalogue->count == count && count > 0);
    const size_t wanted = MAX(LEAST_STRIPES, MIN(count / STRIPE_ITEMS, MOST_STRIPES));
    const size_t stripes = MIN(count, MAX(wanted, STRIPES_PER_HIT * k));
    TRY(list_exclusions(self, queries, error));
    *job = self->loaded;
    job->queries = (uint32_t)queries->count;
    job->exclusion_count = self->exclusions.count;
    job->stripes = (uint32_t)stripes;
    job->k = (uint32_t)k;
    job->candidate_room = (uint32_t)MIN(count, k * divide_up(count, stripes));
    block_cursor measured = {0};
    const size_t zero_bytes = lay_out(job, &measured);
    TRY(gpu_block_grow(&self->work, device, measured.used, SEARCH_ADVICE, error));
    lay_out(job, &(block_cursor){.base = self->work.at});
    device->module->clear(device->lane, self->work.at, zero_bytes);
    TRY(gpu_device_write(device, job->vectors, queries->vectors,
                         queries->count * job->dim * sizeof(float), error));
    return gpu_device_write(device, job->exclusions, self->exclusions.at,
                            job->exclusion_count * sizeof(gpu_exclusion), error);
}

static size_t queries_at_once(const gpu_search *self)
{
    return MAX(1, MIN(MOST_QUERIES, MOST_SCORES / MAX(self->loaded.count, 1)));
}

muster_status gpu_search_top(gpu_search *self, const search_queries *queries, search_results out,
                             muster_error *error)
{
    assert(out.k > 0 && out.k <= GPU_SEARCH_MOST_HITS);
    LOCK_SCOPE(&self->lock);
    for (size_t first = 0; first < queries->count; first += queries_at_once(self)) {
        const search_queries part = scan_part(queries, first, queries_at_once(self));
        gpu_scan job;
        TRY(begin_scan(self, &part, out.k, &job, error));
        self->device.module->scan_top(self->device.lane, &job);
        TRY(ARRAY_RESERVE(&self->hits, part.count * out.k, error));
        TRY(gpu_device_read(&self->device, self->hits.at, job.best,
                            part.count * out.k * sizeof(uint64_t), error));
        for (size_t query = 0; query < part.count; query++) {
            const uint64_t *found = self->hits.at + query * out.k;
            search_hit *hits = out.hits + (first + query) * out.k;
            uint32_t count = 0;
            for (; count < out.k && found[count] != 0; count++) {
                hits[count] = (search_hit){.item = gpu_hit_item(found[count]),
                                           .score = gpu_hit_score(found[count])};
            }
            out.counts[first + query] = count;
        }
    }
    return MUSTER_OK;
}

muster_status gpu_search_ranks(gpu_search *self, const search_queries *queries,
                               const uint32_t *targets, uint32_t *ranks, muster_error *error)
{
    LOCK_SCOPE(&self->lock);
    for (size_t first = 0; first < queries->count; first += queries_at_once(self)) {
        const search_queries part = scan_part(queries, first, queries_at_once(self));
        const size_t size = part.count * sizeof(uint32_t);
        uint32_t slots[MOST_QUERIES];
        for (size_t i = 0; i < part.count; i++) {
            slots[i] = slot_of(queries->catalogue, targets[first + i]);
        }
        gpu_scan job;
        TRY(begin_scan(self, &part, 0, &job, error));
        TRY(gpu_device_write(&self->device, job.targets, slots, size, error));
        self->device.module->scan_ranks(self->device.lane, &job);
        TRY(gpu_device_read(&self->device, ranks + first, job.ranks, size, error));
    }
    for (size_t i = 0; i < queries->count; i++) {
        ranks[i] = ranks[i] > 0 ? ranks[i] : SEARCH_UNRANKED;
    }
    return MUSTER_OK;
}

void gpu_search_free(gpu_search *self)
{
    if (self == NULL) {
        return;
    }
    gpu_block_free(&self->items, &self->device);
    gpu_block_free(&self->work, &self->device);
    gpu_device_close(&self->device);
    pthread_mutex_destroy(&self->lock);
    free(self->exclusions.at);
    free(self->hits.at);
    free(self);
}
