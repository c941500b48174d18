#include "ps/service.h"

#include "base/machine.h"

#include <inttypes.h>
#include <sys/resource.h>

#define WRITER_NICENESS 10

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
    /* A step must not wait for as long as pulls keep coming. */
    *self =
        (service){.settings = *settings, .lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
}

void service_reply_free(service_reply *self)
{
    free(self->payload.at);
    gradients_free(&self->incoming);
}

static void give_up_write(service *self)
{
    self->write.progress.is_cancelled = true;
    background_discard(&self->write.thread);
    self->write.may_start = false;
}

/* Drops all that it holds for a new store, which is empty or restored from a checkpoint. */
static muster_status replace_store(service *self, const Wire__Request *request,
                                   const store_plan *plan, range shards, size_t capacity,
                                   bool restores, muster_error *error)
{
    if (request->assignment_id <= self->newest_assignment) {
        return FAIL(error, MUSTER_LOST, "it has already been opened for a later assignment");
    }
    if (shards.begin >= shards.end || shards.end > SHARD_COUNT) {
        return fail_malformed(error);
    }
    self->assignment_id = 0;
    self->newest_assignment = request->assignment_id;
    self->failure = MUSTER_OK;
    give_up_write(self);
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

static muster_status touch_part(void *context, size_t part, size_t thread, muster_error *error)
{
    const service *self = context;
    table_touch(store_table(&self->store), part);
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
        /* A page that is first cleared within a step keeps every worker waiting. */
        TRY(pool_run(self->settings.threads, SHARD_COUNT, touch_part, self, error));
    }
    memset(self->has_kept_pull, 0, sizeof self->has_kept_pull);
    self->applies_on_arrival = asked->applies_on_arrival;
    self->arrivals = (arrivals){.complete = request->step};
    self->is_halted = false;
    memset(&self->log, 0, sizeof self->log);
    self->log.applied_at_ns = clock_ns();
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

/* Lists the entries that it finds in `kept`, unless that is NULL. */
static muster_status pull_rows(service *self, const table *from, pull_view view, span payload,
                               entry_list *kept, byte_array *reply, muster_error *error)
{
    gradients asked;
    TRY(parse_rows(&self->store, payload, 0, 0, &asked, error));
    const size_t size = asked.list.keys.count * from->rules.width * sizeof(float);
    TRY(ARRAY_RESERVE(reply, size, error));
    if (kept != NULL) {
        TRY(ARRAY_RESERVE(kept, asked.list.keys.count, error));
        kept->count = asked.list.keys.count;
    }
    table_pull(from, self->settings.kernel, &asked.list, view, (float *)reply->at,
               kept != NULL ? kept->at : NULL);
    reply->count = size;
    return MUSTER_OK;
}

static muster_status push_slice(service *self, size_t keys, uint32_t index, span payload,
                                gradients *copy, muster_error *error)
{
    store *held = &self->store;
    gradients pushed;
    TRY(parse_rows(held, payload, held->plan.rules.width, dense_bytes(held), &pushed, error));
    if (pushed.list.keys.count != keys) {
        return fail_malformed(error);
    }
    TRY(gradients_copy(copy, &pushed, error));
    return held->params.push(&held->params, (slice_tag){.step = held->step, .index = index}, copy,
                             error);
}

/* Whether applying can use the entries that the pulls found, and so spare looking them up again. */
static bool has_kept_all_pulls(const service *self, size_t slices)
{
    const store *held = &self->store;
    bool has_all = slices <= STORE_MAX_SLICES;
    for (size_t i = 0; has_all && i < slices; i++) {
        has_all =
            self->has_kept_pull[i] && held->pulled[i].count == held->pushed[i].list.keys.count;
    }
    return has_all;
}

/* A store that failed halfway through a step no longer belongs to its assignment. */
static muster_status apply(service *self, size_t slices, muster_error *error)
{
    store *held = &self->store;
    const uint64_t start_ns = clock_ns();
    held->trusts_pulls = has_kept_all_pulls(self, slices);
    memset(self->has_kept_pull, 0, sizeof self->has_kept_pull);
    self->failure = store_apply(held, slices, self->settings.threads, error);
    if (self->failure != MUSTER_OK) {
        self->failure_text = *error;
        self->assignment_id = 0;
        return self->failure;
    }
    step_log_end_step(&self->log, held->step - 1, slices, table_count(store_table(held)), start_ns,
                      clock_ns());
    return MUSTER_OK;
}

static muster_status apply_if_confirmed(service *self, muster_error *error)
{
    return self->assignment_id != 0 && step_log_is_complete(&self->log)
               ? apply(self, self->log.slices, error)
               : MUSTER_OK;
}

static muster_status apply_as_asked(service *self, const Wire__Request *request,
                                    service_reply *reply, muster_error *error)
{
    store *held = &self->store;
    held->aging = (aging){.period = request->apply->period,
                          .expire_after = request->apply->expire_after,
                          .rate_cut = request->apply->rate_cut};
    size_t slices = request->apply->slices;
    while (request->apply->catches_up && slices < STORE_MAX_SLICES && held->has_pushed[slices]) {
        slices++;
    }
    reply->has_applied = !self->applies_on_arrival && request->step == held->step;
    TRY(reply->has_applied ? apply(self, slices, error) : MUSTER_OK);
    reply->ids = table_count(store_table(held));
    return MUSTER_OK;
}

static muster_status confirm(service *self, const Wire__Confirm *asked, span payload,
                             service_reply *reply, muster_error *error)
{
    if (self->applies_on_arrival || payload.size != sizeof(slice_outcome) ||
        asked->slice >= asked->slices || asked->slices > STORE_MAX_SLICES) {
        return fail_malformed(error);
    }
    const slice_tag tag = {.index = asked->slice, .count = asked->slices};
    reply->completes_step =
        !self->is_halted && step_log_confirm(&self->log, tag, (const slice_outcome *)payload.data);
    return MUSTER_OK;
}

static muster_status tell_progress(service *self, const Wire__Request *request, byte_array *reply,
                                   muster_error *error)
{
    const uint64_t records = request->progress->records;
    if (records > request->step ||
        (records > 0 && self->store.step - (request->step - records) > STEP_LOG_STEPS)) {
        return fail_malformed(error);
    }
    if (request->progress->halts) {
        self->is_halted = true;
        TRY(apply_if_confirmed(self, error));
    }
    step_progress now = {.step = self->store.step};
    for (size_t i = 0; i < STORE_MAX_SLICES; i++) {
        now.is_confirmed[i] = self->log.is_confirmed[i];
    }
    TRY(ARRAY_APPEND(reply, (const char *)&now, sizeof now, error));
    for (uint64_t step = request->step - records; step < request->step; step++) {
        TRY(ARRAY_APPEND(reply, (const char *)&self->log.records[step % STEP_LOG_STEPS],
                         sizeof(step_record), error));
    }
    return MUSTER_OK;
}

static muster_status push(service *self, const Wire__Request *request, span payload,
                          gradients *copy, muster_error *error)
{
    if (!self->applies_on_arrival) {
        return push_slice(self, request->push->keys, request->push->slice, payload, copy, error);
    }
    const arrival_kind kind = arrivals_classify(&self->arrivals, request->step);
    if (kind != ARRIVAL_FIRST) {
        return kind == ARRIVAL_REPEAT ? MUSTER_OK : fail_malformed(error);
    }
    TRY(push_slice(self, request->push->keys, 0, payload, copy, error));
    TRY(apply(self, 1, error));
    arrivals_record(&self->arrivals, request->step);
    return MUSTER_OK;
}

static muster_status find_within_run(const service *self, const char *directory, path *out,
                                     muster_error *error)
{
    if (directory[0] == '/' || strstr(path_format("/%s/", directory).text, "/../") != NULL) {
        return fail_malformed(error);
    }
    *out = path_join(self->settings.run, directory);
    return MUSTER_OK;
}

/* A write that is still under way is for a save that has failed elsewhere. */
static muster_status take_snapshot(service *self, const Wire__Request *request, byte_array *reply,
                                   muster_error *error)
{
    path place;
    TRY(find_within_run(self, request->snapshot->spill_directory, &place, error));
    path_refresh(place.text);
    give_up_write(self);
    for (size_t i = 0; i < self->store.tables.count; i++) { /* Held pushes are saved as applied. */
        TRY(named_table_reach(self->store.tables.at[i], self->settings.kernel, request->step,
                              error));
    }
    snapshot_sizes sizes;
    TRY(shards_snapshot(&self->store, place.text, &sizes, error));
    self->write.may_start = true;
    return ARRAY_APPEND(reply, (const char *)&sizes, sizeof sizes, error);
}

static muster_status write_layer(void *context, muster_error *error)
{
    service *self = context;
    service_write *write = &self->write;
    /* Every request wakes a thread, which must not have to wait for this one's turn to end. On
     * Linux, this lowers the priority of the calling thread alone. */
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + WRITER_NICENESS);
    path_refresh(write->directory.text);
    return shards_write(&self->store, &write->job, NULL, &write->progress, write->records, error);
}

static muster_status start_or_follow_write(service *self, const Wire__Request *request,
                                           service_reply *reply, muster_error *error)
{
    static const shard_record none[SHARD_COUNT];
    service_write *write = &self->write;
    path place;
    TRY(find_within_run(self, request->write->directory, &place, error));
    if (write->may_start) {
        *write = (service_write){.directory = place,
                                 .job = {.run = self->settings.run,
                                         .directory = write->directory.text,
                                         .step = request->step,
                                         .layer = request->write->layer}};
        TRY(background_start(&write->thread, write_layer, self, error));
    }
    if (!write->thread.is_started || strcmp(place.text, write->directory.text) != 0) {
        return FAIL(error, MUSTER_LOST, "it has no snapshot to write there");
    }
    reply->is_writing = background_is_busy(&write->thread);
    reply->written_bytes = write->progress.written_bytes;
    /* The thread stays started after it is done, since other servers may be slower. */
    if (!reply->is_writing && write->thread.status != MUSTER_OK) {
        return FAIL(error, write->thread.status, "%s", write->thread.error.text);
    }
    const range shards = self->store.shards;
    return ARRAY_APPEND(&reply->payload,
                        (const char *)(reply->is_writing ? none : write->records + shards.begin),
                        (shards.end - shards.begin) * sizeof(shard_record), error);
}

/* The payload has a count for each of the store's shards. Lists so many keys of each. */
static muster_status list_keys(const table *rows, span payload, byte_array *reply,
                               muster_error *error)
{
    const uint64_t *counts = (const uint64_t *)payload.data;
    if (payload.size != (rows->shards.end - rows->shards.begin) * sizeof *counts) {
        return fail_malformed(error);
    }
    for (size_t shard = rows->shards.begin; shard < rows->shards.end; shard++, counts++) {
        for (size_t i = 0; i < MIN(*counts, rows->counts[shard]); i++) {
            const uint64_t key = table_entry(rows, shard, i)->key;
            TRY(ARRAY_APPEND(reply, (const char *)&key, sizeof key, error));
        }
    }
    return MUSTER_OK;
}

/* Takes the table's lock, for writing only if the call may change it. */
static void lock_table(named_table *called, const Wire__TableCall *call, uint64_t round)
{
    if (call->verb != WIRE__TABLE_CALL__VERB__PUSH && call->verb != WIRE__TABLE_CALL__VERB__SET) {
        pthread_rwlock_rdlock(&called->lock);
        if (round <= called->round) {
            return;
        }
        pthread_rwlock_unlock(&called->lock);
    }
    pthread_rwlock_wrlock(&called->lock);
}

static muster_status answer_table_call(service *self, const Wire__TableCall *call, uint64_t round,
                                       span payload, byte_array *reply, muster_error *error)
{
    store *held = &self->store;
    named_table *found = store_find(held, call->name);
    if (call->verb == WIRE__TABLE_CALL__VERB__DEFINE && payload.size == sizeof(table_spec)) {
        return store_define(held, (const table_spec *)payload.data, &found, error);
    }
    if (found == NULL) {
        return fail_malformed(error);
    }
    lock_table(found, call, round);
    RW_UNLOCK_AT_SCOPE_END(&found->lock);
    TRY(round > found->round ? named_table_reach(found, held->kernel, round, error) : MUSTER_OK);
    gradients rows;
    switch (call->verb) {
    case WIRE__TABLE_CALL__VERB__PULL:
        return payload.size / sizeof(uint64_t) * found->spec.width * sizeof(float) >
                       MUSTER_MAX_BYTES
                   ? fail_malformed(error)
                   : pull_rows(self, &found->rows, (pull_view){.starts = true}, payload, NULL,
                               reply, error);
    case WIRE__TABLE_CALL__VERB__PUSH:
        TRY(parse_rows(held, payload, found->spec.width, 0, &rows, error));
        return named_table_push(found, held->kernel, call->rank, &rows, error);
    case WIRE__TABLE_CALL__VERB__SET:
        TRY(parse_rows(held, payload, found->spec.width, 0, &rows, error));
        return named_table_set(found, &rows, error);
    case WIRE__TABLE_CALL__VERB__COUNT:
        return ARRAY_APPEND(reply, (const char *)(found->rows.counts + held->shards.begin),
                            (held->shards.end - held->shards.begin) * sizeof(uint64_t), error);
    case WIRE__TABLE_CALL__VERB__LIST:
        return list_keys(&found->rows, payload, reply, error);
    default:
        return fail_malformed(error);
    }
}

/* Whether a request is also answered after its step has passed. */
static bool may_be_late(const Wire__Request *request)
{
    return request->body_case == WIRE__REQUEST__BODY_PROGRESS ||
           (request->body_case == WIRE__REQUEST__BODY_APPLY && request->apply->catches_up);
}

static bool waits_for_its_step(const Wire__Request *request)
{
    return request->body_case == WIRE__REQUEST__BODY_PROGRESS ||
           (request->body_case == WIRE__REQUEST__BODY_PULL && request->pull->waits);
}

/* Refuses a request that is not for the assignment, the kind of store or the step that it holds. */
static muster_status check_request(const service *self, const Wire__Request *request,
                                   service_reply *reply, muster_error *error)
{
    if (self->failure != MUSTER_OK && request->assignment_id == self->newest_assignment) {
        return FAIL(error, self->failure, "%s", self->failure_text.text);
    }
    if (self->assignment_id == 0 || request->assignment_id != self->assignment_id) {
        return FAIL(error, MUSTER_LOST, "it does not hold the shards of that assignment");
    }
    if (request->body_case == WIRE__REQUEST__BODY_WRITE) {
        return MUSTER_OK; /* The store has gone on from the snapshot's step. */
    }
    const bool is_table_call = request->body_case == WIRE__REQUEST__BODY_TABLE;
    if (!store_has_model(&self->store)) {
        return is_table_call || request->body_case == WIRE__REQUEST__BODY_SNAPSHOT
                   ? MUSTER_OK
                   : fail_malformed(error);
    }
    if (is_table_call) {
        return fail_malformed(error);
    }
    const bool is_slice = request->body_case == WIRE__REQUEST__BODY_PULL ||
                          request->body_case == WIRE__REQUEST__BODY_PUSH;
    if ((self->applies_on_arrival && is_slice) ||
        (request->step < self->store.step && may_be_late(request))) {
        return MUSTER_OK;
    }
    /* Counting both ways proves that every step has been applied, and none twice. */
    if (request->step != self->store.step ||
        (self->applies_on_arrival && request->step != self->arrivals.complete)) {
        reply->step = self->store.step;
        reply->is_early = request->step > self->store.step && waits_for_its_step(request);
        return FAIL(error, MUSTER_LOST,
                    "it was asked about step %" PRIu64 " after %" PRIu64 " steps", request->step,
                    self->store.step);
    }
    return MUSTER_OK;
}

static muster_status pull(service *self, const Wire__Pull *asked, span payload, byte_array *reply,
                          muster_error *error)
{
    const store *held = &self->store;
    const pull_view view = store_view(held, asked->trains);
    entry_list *kept = NULL;
    if (asked->waits && asked->slice < STORE_MAX_SLICES &&
        !atomic_exchange(&self->has_kept_pull[asked->slice], true)) {
        kept = &held->pulled[asked->slice];
        kept->count = 0;
    }
    TRY(pull_rows(self, store_table(held), view, payload, kept, reply, error));
    return ARRAY_APPEND(reply, (const char *)store_dense(held, view),
                        asked->wants_dense ? dense_bytes(held) : 0, error);
}

static muster_status answer(service *self, const Wire__Request *request, span payload,
                            service_reply *reply, muster_error *error)
{
    if (request->body_case == WIRE__REQUEST__BODY_OPEN) {
        return open_model(self, request, payload, error);
    }
    if (request->body_case == WIRE__REQUEST__BODY_OPEN_TABLES) {
        return open_tables(self, request, error);
    }
    TRY(check_request(self, request, reply, error));
    switch (request->body_case) {
    case WIRE__REQUEST__BODY_PULL:
        return pull(self, request->pull, payload, &reply->payload, error);
    case WIRE__REQUEST__BODY_PUSH:
        return push(self, request, payload, &reply->incoming, error);
    case WIRE__REQUEST__BODY_CONFIRM:
        return confirm(self, request->confirm, payload, reply, error);
    case WIRE__REQUEST__BODY_APPLY:
        return apply_as_asked(self, request, reply, error);
    case WIRE__REQUEST__BODY_PROGRESS:
        return tell_progress(self, request, &reply->payload, error);
    case WIRE__REQUEST__BODY_SNAPSHOT:
        return take_snapshot(self, request, &reply->payload, error);
    case WIRE__REQUEST__BODY_WRITE:
        return start_or_follow_write(self, request, reply, error);
    case WIRE__REQUEST__BODY_TABLE:
        return answer_table_call(self, request->table, request->step, payload, &reply->payload,
                                 error);
    default:
        return fail_malformed(error);
    }
}

static bool may_share_store(const service *self, const Wire__Request *request)
{
    switch (request->body_case) {
    case WIRE__REQUEST__BODY_PULL:
    case WIRE__REQUEST__BODY_CONFIRM:
        return true;
    case WIRE__REQUEST__BODY_PROGRESS:
        return !request->progress->halts;
    case WIRE__REQUEST__BODY_PUSH:
        return !self->applies_on_arrival;
    case WIRE__REQUEST__BODY_TABLE:
        return request->table->verb != WIRE__TABLE_CALL__VERB__DEFINE;
    default:
        return false;
    }
}

muster_status service_answer(service *self, const Wire__Request *request, span payload,
                             service_reply *reply, muster_error *error)
{
    *reply = (service_reply){.payload = reply->payload, .incoming = reply->incoming};
    reply->payload.count = 0;
    pthread_rwlock_rdlock(&self->lock);
    if (!may_share_store(self, request)) {
        pthread_rwlock_unlock(&self->lock);
        pthread_rwlock_wrlock(&self->lock);
    }
    RW_UNLOCK_AT_SCOPE_END(&self->lock);
    return answer(self, request, payload, reply, error);
}

void service_end_step(service *self)
{
    pthread_rwlock_wrlock(&self->lock);
    RW_UNLOCK_AT_SCOPE_END(&self->lock);
    const muster_status kept_for_later_requests = apply_if_confirmed(self, &(muster_error){{0}});
    (void)kept_for_later_requests;
}

void service_close(service *self)
{
    give_up_write(self);
    store_close(&self->store);
}
