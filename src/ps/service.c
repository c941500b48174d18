#include "ps/service.h"

#include "checkpoint/checkpoint.h"
#include "checkpoint/shards.h"

#include <inttypes.h>

static muster_status fail_malformed(muster_error *error)
{
    return FAIL(error, MUSTER_IO, "a request was malformed");
}

static size_t dense_bytes(const store *held)
{
    return (held->dense.end - held->dense.begin) * sizeof(float);
}

void service_init(service *self, const service_settings *settings)
{
    *self = (service){.settings = *settings};
}

/* Drops all that it holds for a new store, which is empty or restored from a checkpoint. */
static muster_status replace_store(service *self, const Wire__Request *request,
                                   const store_plan *plan, range shards, size_t capacity,
                                   bool restores, muster_error *error)
{
    if (request->assignment_id <= self->newest_assignment) {
        return FAIL(error, MUSTER_LOST, "it has already been opened for a later term");
    }
    if (shards.begin >= shards.end || shards.end > SHARD_COUNT) {
        return fail_malformed(error);
    }
    self->assignment_id = 0;
    self->newest_assignment = request->assignment_id;
    store_close(&self->store);
    TRY(store_open(&self->store, plan, shards, capacity, self->settings.kernel, error));
    if (!restores) {
        return MUSTER_OK;
    }
    manifest from = {0};
    muster_status status = checkpoint_read(self->settings.run, request->step, &from, error);
    if (status == MUSTER_OK) {
        status = shards_load(&self->store, &from, true, self->settings.threads, error);
    }
    manifest_free(&from);
    return status;
}

static muster_status open_tables(service *self, const Wire__Request *request, muster_error *error)
{
    const Wire__OpenTables *asked = request->open_tables;
    TRY(replace_store(self, request, &(store_plan){.max_bytes = self->settings.max_bytes},
                      (range){asked->first_shard, asked->end_shard}, 0, asked->has_checkpoint,
                      error));
    self->assignment_id = request->assignment_id;
    return MUSTER_OK;
}

static muster_status open_model(service *self, const Wire__Request *request, span payload,
                                muster_error *error)
{
    const Wire__Open *asked = request->open;
    if (asked->width == 0 || asked->width > 1 + KERNEL_MAX_DIM || asked->optimizer > 3) {
        return fail_malformed(error);
    }
    const store_plan plan = {
        .rules = {.width = asked->width,
                  .optimizer = asked->optimizer % 2 == 1 ? MUSTER_FTRL : MUSTER_ADAGRAD,
                  .rates = {.rate = asked->rate, .l1 = asked->l1, .l2 = asked->l2},
                  .accumulator = asked->accumulator,
                  .deviation = asked->deviation,
                  .seed = asked->seed,
                  .average_share = asked->average_share,
                  .is_closed = asked->is_closed},
        .dense_count = asked->dense_count,
        .dense_rate = asked->dense_rate,
        .max_bytes = asked->max_bytes > 0 ? asked->max_bytes : self->settings.max_bytes,
    };
    TRY(replace_store(self, request, &plan, (range){asked->first_shard, asked->end_shard},
                      table_capacity_for(asked->expected_ids), asked->has_checkpoint, error));
    if (!asked->has_checkpoint) {
        if (payload.size != dense_bytes(&self->store) || request->step != 0) {
            return fail_malformed(error);
        }
        memcpy(self->store.weights, payload.data, payload.size);
    }
    self->applies_on_arrival = asked->applies_on_arrival;
    self->arrivals = (arrivals){.complete = request->step};
    self->assignment_id = request->assignment_id;
    return MUSTER_OK;
}

/* Points `out` into a payload of keys, `width` floats for each key, and `dense_size` more bytes.
 * The keys must be grouped by shard, and all of this store's. */
static muster_status parse_rows(const store *held, span payload, size_t width, size_t dense_size,
                                gradients *out, muster_error *error)
{
    const size_t row_size = sizeof(uint64_t) + width * sizeof(float);
    if (payload.size < dense_size || (payload.size - dense_size) % row_size != 0) {
        return fail_malformed(error);
    }
    const size_t count = (payload.size - dense_size) / row_size;
    uint64_t *keys = (uint64_t *)payload.data;
    float *floats = (float *)(keys + count);
    *out =
        (gradients){.list.keys = {.at = keys, .count = count},
                    .sparse = {.at = floats, .count = count * width},
                    .dense = {.at = floats + count * width, .count = dense_size / sizeof(float)}};
    size_t shard = held->shards.begin;
    for (size_t i = 0; i < count; i++) {
        if (shard_of(keys[i]) < shard || shard_of(keys[i]) >= held->shards.end) {
            return fail_malformed(error);
        }
        while (shard < shard_of(keys[i])) {
            out->list.starts[++shard] = (uint32_t)i;
        }
    }
    while (shard < SHARD_COUNT) {
        out->list.starts[++shard] = (uint32_t)count;
    }
    return MUSTER_OK;
}

static muster_status pull_rows(service *self, const table *from, pull_view view, span payload,
                               span *reply, muster_error *error)
{
    gradients asked;
    TRY(parse_rows(&self->store, payload, 0, 0, &asked, error));
    const size_t size = asked.list.keys.count * from->rules.width * sizeof(float);
    TRY(ARRAY_RESERVE(&self->reply, size, error));
    table_pull(from, self->settings.kernel, &asked.list, view, (float *)self->reply.at, NULL);
    *reply = (span){self->reply.at, size};
    return MUSTER_OK;
}

static muster_status push_slice(service *self, size_t keys, uint32_t index, span payload,
                                muster_error *error)
{
    store *held = &self->store;
    gradients pushed;
    TRY(parse_rows(held, payload, held->plan.rules.width, dense_bytes(held), &pushed, error));
    if (pushed.list.keys.count != keys) {
        return fail_malformed(error);
    }
    TRY(gradients_copy(&self->incoming, &pushed, error));
    return held->params.push(&held->params, (slice_tag){.step = held->step, .index = index},
                             &self->incoming, error);
}

/* A store that failed halfway through a step no longer belongs to its assignment. */
static muster_status apply(service *self, size_t slices, muster_error *error)
{
    const muster_status status = store_apply(&self->store, slices, self->settings.threads, error);
    self->assignment_id = status == MUSTER_OK ? self->assignment_id : 0;
    return status;
}

static muster_status push(service *self, const Wire__Request *request, span payload,
                          muster_error *error)
{
    if (!self->applies_on_arrival) {
        return push_slice(self, request->push->keys, request->push->slice, payload, error);
    }
    const arrival_kind kind = arrivals_classify(&self->arrivals, request->step);
    if (kind != ARRIVAL_FIRST) {
        return kind == ARRIVAL_REPEAT ? MUSTER_OK : fail_malformed(error);
    }
    TRY(push_slice(self, request->push->keys, 0, payload, error));
    TRY(apply(self, 1, error));
    arrivals_record(&self->arrivals, request->step);
    return MUSTER_OK;
}

static muster_status save(service *self, const Wire__Request *request, span reply[2],
                          muster_error *error)
{
    const char *directory = request->save->directory;
    const range shards = self->store.shards;
    if (directory[0] == '/' || strstr(path_format("/%s/", directory).text, "/../") != NULL) {
        return fail_malformed(error);
    }
    const path place = path_join(self->settings.run, directory);
    path_refresh(place.text);
    for (size_t i = 0; i < self->store.tables.count; i++) { /* Held pushes are saved as applied. */
        TRY(named_table_reach(self->store.tables.at[i], self->settings.kernel, request->step,
                              error));
    }
    TRY(shards_write(&self->store, place.text, self->settings.threads, self->records, NULL, error));
    reply[0] = (span){(char *)(self->records + shards.begin),
                      (shards.end - shards.begin) * sizeof(shard_record)};
    return MUSTER_OK;
}

/* The payload has a count for each of the store's shards. Lists so many keys of each. */
static muster_status list_keys(service *self, const table *rows, span payload, span *reply,
                               muster_error *error)
{
    const uint64_t *counts = (const uint64_t *)payload.data;
    if (payload.size != (rows->shards.end - rows->shards.begin) * sizeof *counts) {
        return fail_malformed(error);
    }
    self->reply.count = 0;
    for (size_t shard = rows->shards.begin; shard < rows->shards.end; shard++, counts++) {
        for (size_t i = 0; i < MIN(*counts, rows->counts[shard]); i++) {
            const uint64_t key = table_entry(rows, shard, i)->key;
            TRY(ARRAY_APPEND(&self->reply, (const char *)&key, sizeof key, error));
        }
    }
    *reply = (span){self->reply.at, self->reply.count};
    return MUSTER_OK;
}

static muster_status answer_table_call(service *self, const Wire__TableCall *call, uint64_t round,
                                       span payload, span *reply, muster_error *error)
{
    store *held = &self->store;
    named_table *found = store_find(held, call->name);
    if (call->verb == WIRE__TABLE_CALL__VERB__DEFINE && payload.size == sizeof(table_spec)) {
        return store_define(held, (const table_spec *)payload.data, &found, error);
    }
    if (found == NULL) {
        return fail_malformed(error);
    }
    TRY(named_table_reach(found, held->kernel, round, error));
    gradients rows;
    switch (call->verb) {
    case WIRE__TABLE_CALL__VERB__PULL:
        return payload.size / sizeof(uint64_t) * found->spec.width * sizeof(float) >
                       MUSTER_MAX_BYTES
                   ? fail_malformed(error)
                   : pull_rows(self, &found->rows, (pull_view){.starts = true}, payload, reply,
                               error);
    case WIRE__TABLE_CALL__VERB__PUSH:
        TRY(parse_rows(held, payload, found->spec.width, 0, &rows, error));
        return named_table_push(found, held->kernel, call->rank, &rows, error);
    case WIRE__TABLE_CALL__VERB__SET:
        TRY(parse_rows(held, payload, found->spec.width, 0, &rows, error));
        return named_table_set(found, &rows, error);
    case WIRE__TABLE_CALL__VERB__COUNT:
        *reply = (span){(char *)(found->rows.counts + held->shards.begin),
                        (held->shards.end - held->shards.begin) * sizeof(uint64_t)};
        return MUSTER_OK;
    case WIRE__TABLE_CALL__VERB__LIST:
        return list_keys(self, &found->rows, payload, reply, error);
    default:
        return fail_malformed(error);
    }
}

/* Refuses a request that is not for the assignment, the kind of store or the step that it holds. */
static muster_status check_request(const service *self, const Wire__Request *request,
                                   muster_error *error)
{
    if (self->assignment_id == 0 || request->assignment_id != self->assignment_id) {
        return FAIL(error, MUSTER_LOST, "it does not hold the shards of that term");
    }
    const bool is_table_call = request->body_case == WIRE__REQUEST__BODY_TABLE;
    if (!store_has_model(&self->store)) {
        return is_table_call || request->body_case == WIRE__REQUEST__BODY_SAVE
                   ? MUSTER_OK
                   : fail_malformed(error);
    }
    if (is_table_call) {
        return fail_malformed(error);
    }
    const bool is_slice = request->body_case == WIRE__REQUEST__BODY_PULL ||
                          request->body_case == WIRE__REQUEST__BODY_PUSH;
    if (self->applies_on_arrival && is_slice) {
        return MUSTER_OK;
    }
    /* Counting both ways proves that every step has been applied, and none twice. */
    if (request->step != self->store.step ||
        (self->applies_on_arrival && request->step != self->arrivals.complete)) {
        return FAIL(error, MUSTER_LOST,
                    "it was asked about step %" PRIu64 " after %" PRIu64 " steps", request->step,
                    self->store.step);
    }
    return MUSTER_OK;
}

muster_status service_answer(service *self, const Wire__Request *request, span payload,
                             span reply[2], muster_error *error)
{
    reply[0] = reply[1] = (span){NULL, 0};
    if (request->body_case == WIRE__REQUEST__BODY_OPEN) {
        return open_model(self, request, payload, error);
    }
    if (request->body_case == WIRE__REQUEST__BODY_OPEN_TABLES) {
        return open_tables(self, request, error);
    }
    TRY(check_request(self, request, error));
    const store *held = &self->store;
    switch (request->body_case) {
    case WIRE__REQUEST__BODY_PULL: {
        const pull_view view = store_view(held, request->pull->trains);
        reply[1] = (span){(const char *)store_dense(held, view),
                          request->pull->wants_dense ? dense_bytes(held) : 0};
        return pull_rows(self, store_table(held), view, payload, reply, error);
    }
    case WIRE__REQUEST__BODY_PUSH:
        return push(self, request, payload, error);
    case WIRE__REQUEST__BODY_APPLY:
        return self->applies_on_arrival ? MUSTER_OK : apply(self, request->apply->slices, error);
    case WIRE__REQUEST__BODY_SAVE:
        return save(self, request, reply, error);
    case WIRE__REQUEST__BODY_TABLE:
        return answer_table_call(self, request->table, request->step, payload, reply, error);
    default:
        return fail_malformed(error);
    }
}

void service_close(service *self)
{
    store_close(&self->store);
    gradients_free(&self->incoming);
    free(self->reply.at);
}
