#include "runtime/tables.h"

#include "base/sort.h"
#include "base/thread.h"
#include "net/frame.h"
#include "runtime/payload.h"

muster_status tables_open(tables *self, run_session *joined, const _Atomic uint64_t *round,
                          muster_error *error)
{
    *self = (tables){
        .session = joined, .round = round, .lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP};
    const ps_client_settings settings = {
        .key = &joined->key,
        /* A server may be busy with a large checkpoint. One that is gone fails the run sooner. */
        .timeout_ms = MAX(joined->config.start_timeout_ms, 2 * joined->timeout_ms),
        .check = run_session_wait_check,
        .context = &self->wait};
    TRY(ps_client_init(&self->servers, &settings, error));
    ps_client_use(&self->servers, &joined->config.team);
    return MUSTER_OK;
}

static muster_status call(tables *self, const muster_table *which, Wire__TableCall__Verb verb,
                          const ps_items sent[2], ps_items received, muster_error *error)
{
    run_session *joined = self->session;
    Wire__TableCall request = WIRE__TABLE_CALL__INIT;
    request.verb = verb;
    request.name = (char *)which->spec.name;
    request.rank = (uint32_t)joined->rank;
    TRY(run_session_check(joined, error));
    self->wait = (run_session_wait){.session = joined,
                                    .grace_ms = MAX(joined->timeout_ms, RUN_SESSION_GRACE_MS)};
    const bool holds_signal = sigpipe_hold(joined->sigpipe);
    const muster_status status =
        ps_client_call(&self->servers, &request, *self->round, sent, received, error);
    sigpipe_drop(holds_signal);
    return status == MUSTER_LOST ? run_session_explain(joined, RUN_SESSION_GRACE_MS, error)
                                 : status;
}

muster_status tables_define(tables *self, const muster_table *wanted, muster_table **out,
                            muster_error *error)
{
    TRY(run_session_lock(self->session, &self->lock, error));
    UNLOCK_AT_SCOPE_END(&self->lock);
    const ps_items sent[2] = {{.items = &wanted->spec, .item_size = sizeof wanted->spec}};
    TRY(call(self, wanted, WIRE__TABLE_CALL__VERB__DEFINE, sent, (ps_items){0}, error));
    for (size_t i = 0; i < self->handles.count; i++) {
        if (strcmp(self->handles.at[i]->spec.name, wanted->spec.name) == 0) {
            *out = self->handles.at[i];
            return MUSTER_OK;
        }
    }
    TRY(ARRAY_RESERVE(&self->handles, self->handles.count + 1, error));
    TRY(ALLOCATE(out, 1, error));
    **out = *wanted;
    self->handles.at[self->handles.count++] = *out;
    return MUSTER_OK;
}

/* A counting sort, which keeps the order of an id's repeats. With no `ids`, they count from 0. */
static muster_status group(tables *self, const uint64_t *ids, size_t count, muster_error *error)
{
    TRY(ARRAY_RESERVE(&self->keys, count, error));
    TRY(ARRAY_RESERVE(&self->places, count, error));
    size_t ends[SHARD_COUNT] = {0};
    for (size_t i = 0; i < count; i++) {
        ends[shard_of(key_of_id(ids != NULL ? ids[i] : i))]++;
    }
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        self->starts[shard + 1] = self->starts[shard] + ends[shard];
        ends[shard] = self->starts[shard];
    }
    for (size_t i = 0; i < count; i++) {
        const uint64_t key = key_of_id(ids != NULL ? ids[i] : i);
        self->places.at[i] = (uint32_t)ends[shard_of(key)]++;
        self->keys.at[self->places.at[i]] = key;
    }
    return MUSTER_OK;
}

muster_status tables_transfer(tables *self, const muster_table *which, Wire__TableCall__Verb verb,
                              const uint64_t *ids, size_t count, float *floats, muster_error *error)
{
    TRY(run_session_lock(self->session, &self->lock, error));
    UNLOCK_AT_SCOPE_END(&self->lock);
    const size_t width = which->spec.width;
    const size_t total = ids != NULL ? count * width : count; /* A dense table's last row is cut. */
    const size_t rows = divide_up(total, width);
    TRY(group(self, ids, rows, error));
    TRY(ARRAY_RESERVE(&self->rows, rows * width, error));
    const ps_items keys = {
        .items = self->keys.at, .item_size = sizeof(uint64_t), .starts = self->starts};
    const ps_items grouped = {
        .items = self->rows.at, .item_size = width * sizeof(float), .starts = self->starts};
    const bool pulls = verb == WIRE__TABLE_CALL__VERB__PULL;
    if (pulls) {
        TRY(call(self, which, verb, (ps_items[2]){keys}, grouped, error));
    }
    for (size_t i = 0; i < rows; i++) {
        float *own = self->rows.at + self->places.at[i] * width;
        const size_t size = MIN(width, total - i * width);
        memcpy(pulls ? floats + i * width : own, pulls ? own : floats + i * width,
               size * sizeof(float));
        if (size < width) {
            memset(own + size, 0, (width - size) * sizeof(float));
        }
    }
    return pulls ? MUSTER_OK
                 : call(self, which, verb, (ps_items[2]){keys, grouped}, (ps_items){0}, error);
}

static muster_status sort_as_ids(uint64_t *keys, size_t count, muster_error *error)
{
    AUTO_FREE sort_pair *pairs = NULL;
    TRY(ALLOCATE(&pairs, count, error));
    for (size_t i = 0; i < count; i++) {
        pairs[i].key = id_of_key(keys[i]);
    }
    TRY(sort_pairs(pairs, count, error));
    for (size_t i = 0; i < count; i++) {
        keys[i] = pairs[i].key;
    }
    return MUSTER_OK;
}

/* Rows are only ever added, so those that were counted are still there to be listed. */
muster_status tables_list(tables *self, const muster_table *which, muster_bytes *out,
                          muster_error *error)
{
    TRY(run_session_lock(self->session, &self->lock, error));
    UNLOCK_AT_SCOPE_END(&self->lock);
    size_t each[SHARD_COUNT + 1];
    uint64_t counts[SHARD_COUNT];
    for (size_t shard = 0; shard <= SHARD_COUNT; shard++) {
        each[shard] = shard;
    }
    const ps_items counted = {.items = counts, .item_size = sizeof *counts, .starts = each};
    TRY(call(self, which, WIRE__TABLE_CALL__VERB__COUNT, (ps_items[2]){{0}}, counted, error));
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        if (counts[shard] > FRAME_MAX_PAYLOAD / sizeof(uint64_t)) {
            return FAIL(error, MUSTER_IO,
                        "a server counts %s rows in one shard of the table \"%s\", which is more "
                        "than it can list",
                        text_count(counts[shard]).text, which->spec.name);
        }
        self->starts[shard + 1] = self->starts[shard] + counts[shard];
    }
    const size_t total = self->starts[SHARD_COUNT];
    SCOPED(byte_array_free) byte_array listed = {0};
    TRY(ARRAY_RESERVE(&listed, total * sizeof(uint64_t) + 1, error));
    uint64_t *ids = (uint64_t *)listed.at;
    TRY(call(self, which, WIRE__TABLE_CALL__VERB__LIST, (ps_items[2]){counted},
             (ps_items){.items = ids, .item_size = sizeof *ids, .starts = self->starts}, error));
    TRY(sort_as_ids(ids, total, error));
    listed.count = total * sizeof *ids;
    return bytes_adopt(&listed, out, error);
}

void tables_close(tables *self)
{
    ps_client_close(&self->servers);
    for (size_t i = 0; i < self->handles.count; i++) {
        free(self->handles.at[i]);
    }
    free(self->handles.at);
    free(self->keys.at);
    free(self->places.at);
    free(self->rows.at);
}
