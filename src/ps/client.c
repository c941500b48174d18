#include "ps/client.h"

#include "base/machine.h"

#define CHECK_MS 20

static range shards_of(const ps_team *team, size_t server)
{
    return (range){SHARD_COUNT * server / team->count, SHARD_COUNT * (server + 1) / team->count};
}

static range dense_of(const ps_team *team, size_t server)
{
    return shard_dense_range(shards_of(team, server), team->dense_count);
}

static range keys_of(const ps_team *team, size_t server, const key_list *list)
{
    const range shards = shards_of(team, server);
    return (range){list->starts[shards.begin], list->starts[shards.end]};
}

static span part_of(const void *items, range part, size_t item_size)
{
    return (span){(const char *)items + part.begin * item_size,
                  (part.end - part.begin) * item_size};
}

/* Stops awaiting a link, and keeps the failure if it is the first of the call. */
static void end_request(ps_link *link, muster_status status, const char *why)
{
    ps_client *self = link->client;
    if (link->is_awaited && status != MUSTER_OK && self->status == MUSTER_OK) {
        self->status =
            FAIL(&self->error, status, "%s: %s", self->team.names[link - self->links].text, why);
    }
    self->awaited -= link->is_awaited;
    link->is_awaited = false;
}

static void on_reply(channel *from, const ProtobufCMessage *message, span payload)
{
    ps_link *link = channel_user(from);
    const Wire__Reply *reply = (const Wire__Reply *)message;
    if (reply->status != MUSTER_OK) {
        link->client->servers_step = MAX(link->client->servers_step, reply->step);
        end_request(link, (muster_status)reply->status, reply->failure);
    } else if (!link->is_awaited || payload.size != link->into[0].size + link->into[1].size) {
        end_request(link, MUSTER_IO, "its reply is malformed");
    } else {
        for (size_t i = 0; i < COUNT_OF(link->into); payload.data += link->into[i++].size) {
            if (link->into[i].size > 0) {
                memcpy((char *)link->into[i].data, payload.data, link->into[i].size);
            }
        }
        link->client->ids += reply->ids;
        link->client->waited_ns = MAX(link->client->waited_ns, reply->waited_ns);
        link->client->written_bytes += reply->written_bytes;
        link->client->writing = reply->is_writing ? link : link->client->writing;
        end_request(link, MUSTER_OK, "");
    }
}

static void on_close(channel *from, muster_status status, const char *why)
{
    ps_link *link = channel_user(from);
    muster_error located;
    error_format(&located, "at %s, %s", channel_peer(from), why);
    link->channel = NULL;
    link->client->met_silence |= channel_fell_silent(from);
    end_request(link, MUSTER_LOST, located.text);
}

muster_status ps_client_init(ps_client *self, const ps_client_settings *settings,
                             muster_error *error)
{
    *self = (ps_client){.timeout_ms = settings->timeout_ms,
                        .check = settings->check,
                        .while_pulling = settings->while_pulling,
                        .context = settings->context,
                        .rules = {.key = *settings->key,
                                  .incoming = &wire__reply__descriptor,
                                  .max_payload = FRAME_MAX_PAYLOAD,
                                  .on_message = on_reply,
                                  .on_close = on_close}};
    return event_loop_open(&self->loop, error);
}

static void disconnect(ps_client *self)
{
    for (size_t i = 0; i < SHARD_COUNT; i++) {
        if (self->links[i].channel != NULL) {
            channel_close(self->links[i].channel);
        }
        self->links[i] = (ps_link){.client = self};
    }
    self->awaited = 0;
}

void ps_client_close(ps_client *self)
{
    disconnect(self);
    event_loop_close(&self->loop);
}

void ps_client_use(ps_client *self, const ps_team *team)
{
    disconnect(self);
    self->team = *team;
}

/* Starts one server's part of a call. Its reply has no payload unless the link's `into` is set. */
static void send_request(ps_client *self, size_t server, Wire__Request *request, const span *parts,
                         size_t count)
{
    ps_link *link = &self->links[server];
    *link = (ps_link){.client = self, .channel = link->channel, .is_awaited = true};
    self->awaited++;
    muster_error error;
    if (link->channel == NULL &&
        channel_dial(&self->loop.uv, &self->team.addresses[server], &self->rules, link,
                     &link->channel, &error) != MUSTER_OK) {
        end_request(link, MUSTER_NO_MEMORY, error.text);
        return;
    }
    request->assignment_id = self->team.assignment_id;
    channel_send(link->channel, &request->base, parts, count);
}

static muster_status await(ps_client *self, muster_error *error)
{
    const uint64_t deadline_ns = clock_ns() + self->timeout_ms * NS_PER_MS;
    while (self->awaited > 0 && self->status == MUSTER_OK) {
        TRY(self->check(self->context, error));
        for (size_t i = 0; i < self->team.count && clock_ns() >= deadline_ns; i++) {
            self->has_timed_out = true;
            end_request(&self->links[i], MUSTER_LOST, "it does not answer");
        }
        event_loop_turn(&self->loop);
    }
    return self->status == MUSTER_OK ? MUSTER_OK
                                     : FAIL(error, self->status, "%s", self->error.text);
}

static muster_status finish_call(ps_client *self, muster_error *error)
{
    self->ids = self->written_bytes = self->servers_step = 0;
    self->has_timed_out = false;
    self->writing = NULL;
    event_loop_tick(&self->loop, CHECK_MS);
    const muster_status status = await(self, error);
    event_loop_tick(&self->loop, 0);
    self->status = MUSTER_OK;
    if (status != MUSTER_OK) { /* Replies still on their way must not answer the next call. */
        disconnect(self);
    }
    return status;
}

#define REQUEST(CASE, member, body, at_step)                                                       \
    (Wire__Request)                                                                                \
    {                                                                                              \
        .base = PROTOBUF_C_MESSAGE_INIT(&wire__request__descriptor), .step = (at_step),            \
        .body_case = WIRE__REQUEST__BODY_##CASE, .member = (body)                                  \
    }

muster_status ps_client_assign(ps_client *self, const store_plan *plan, uint64_t expected_ids,
                               bool applies_on_arrival, const uint64_t *from_step,
                               const float *first_dense, muster_error *error)
{
    const entry_rules *rules = &plan->rules;
    Wire__Open open = {
        .base = PROTOBUF_C_MESSAGE_INIT(&wire__open__descriptor),
        .applies_on_arrival = applies_on_arrival,
        .has_checkpoint = from_step != NULL,
        .expected_ids = expected_ids,
        .max_bytes = plan->max_bytes,
        .dense_count = plan->dense_count,
        .dense_rate = plan->dense_rate,
        .width = (uint32_t)rules->width,
        .optimizer =
            (rules->optimizer == MUSTER_FTRL ? 1U : 0) + (rules->average_share > 0 ? 2U : 0),
        .average_share = rules->average_share,
        .rate = rules->rates.rate,
        .l1 = rules->rates.l1,
        .l2 = rules->rates.l2,
        .accumulator = rules->accumulator,
        .deviation = rules->deviation,
        .seed = rules->seed,
        .is_closed = rules->is_closed,
    };
    for (size_t i = 0; i < self->team.count; i++) {
        open.first_shard = (uint32_t)shards_of(&self->team, i).begin;
        open.end_shard = (uint32_t)shards_of(&self->team, i).end;
        const span dense = from_step == NULL
                               ? part_of(first_dense, dense_of(&self->team, i), sizeof(float))
                               : span_of("");
        send_request(self, i, &REQUEST(OPEN, open, &open, from_step != NULL ? *from_step : 0),
                     &dense, 1);
    }
    return finish_call(self, error);
}

/* Makes the same request of every server, whose reply has no payload. */
static muster_status ask_all(ps_client *self, Wire__Request *request, span payload,
                             muster_error *error)
{
    for (size_t i = 0; i < self->team.count; i++) {
        send_request(self, i, request, &payload, 1);
    }
    return finish_call(self, error);
}

muster_status ps_client_apply(ps_client *self, uint64_t step, size_t slices, aging now,
                              uint64_t *ids, muster_error *error)
{
    Wire__Apply apply = WIRE__APPLY__INIT;
    apply.slices = (uint32_t)slices;
    apply.period = now.period;
    apply.expire_after = now.expire_after;
    apply.rate_cut = now.rate_cut;
    TRY(ask_all(self, &REQUEST(APPLY, apply, &apply, step), span_of(""), error));
    *ids = self->ids;
    return MUSTER_OK;
}

muster_status ps_client_catch_up(ps_client *self, uint64_t step, muster_error *error)
{
    assert(step > 0);
    Wire__Apply apply = WIRE__APPLY__INIT;
    apply.catches_up = true;
    return ask_all(self, &REQUEST(APPLY, apply, &apply, step - 1), span_of(""), error);
}

/* Fills each[servers], and records[servers][count] with those of the steps before `end_step`. */
static muster_status ask_progress(ps_client *self, bool halts, uint64_t end_step, size_t count,
                                  step_progress *each, step_record *records, muster_error *error)
{
    Wire__Progress progress = WIRE__PROGRESS__INIT;
    progress.records = (uint32_t)count;
    progress.halts = halts;
    for (size_t i = 0; i < self->team.count; i++) {
        send_request(self, i, &REQUEST(PROGRESS, progress, &progress, end_step), NULL, 0);
        self->links[i].into[0] = (span){(const char *)&each[i], sizeof *each};
        if (count > 0) {
            self->links[i].into[1] =
                part_of(records, (range){i * count, (i + 1) * count}, sizeof *records);
        }
    }
    return finish_call(self, error);
}

muster_status ps_client_progress(ps_client *self, step_progress *out, muster_error *error)
{
    step_progress each[SHARD_COUNT] = {0};
    TRY(ask_progress(self, false, 0, 0, each, NULL, error));
    out->step = UINT64_MAX;
    for (const step_progress *next = each; next < each + self->team.count; next++) {
        if (next->step < out->step) {
            *out = *next;
        }
        for (size_t i = 0; next->step == out->step && i < STORE_MAX_SLICES; i++) {
            out->is_confirmed[i] &= next->is_confirmed[i];
        }
    }
    return MUSTER_OK;
}

muster_status ps_client_halt(ps_client *self, uint64_t *step, muster_error *error)
{
    step_progress each[SHARD_COUNT] = {0};
    TRY(ask_progress(self, true, 0, 0, each, NULL, error));
    *step = 0;
    for (size_t i = 0; i < self->team.count; i++) {
        *step = MAX(*step, each[i].step);
    }
    return *step > 0 ? ps_client_catch_up(self, *step, error) : MUSTER_OK;
}

muster_status ps_client_records(ps_client *self, uint64_t end_step, size_t count, step_record *out,
                                muster_error *error)
{
    step_progress each[SHARD_COUNT] = {0};
    AUTO_FREE step_record *all = NULL;
    TRY(ALLOCATE(&all, self->team.count * count, error));
    TRY(ask_progress(self, false, end_step, count, each, all, error));
    memcpy(out, all, count * sizeof *out);
    for (size_t i = count; i < self->team.count * count; i++) {
        step_record *sum = &out[i % count];
        /* One that had to catch up lacks some slices, but the first to apply the step had all. */
        sum->slices = all[i].slices.rows > sum->slices.rows ? all[i].slices : sum->slices;
        sum->ids += all[i].ids;
        sum->apply_ns = MAX(sum->apply_ns, all[i].apply_ns);
    }
    return MUSTER_OK;
}

muster_status ps_client_snapshot(ps_client *self, uint64_t step, const char *spill_directory,
                                 snapshot_sizes *out, muster_error *error)
{
    Wire__Snapshot snapshot = WIRE__SNAPSHOT__INIT;
    snapshot.spill_directory = (char *)spill_directory;
    snapshot_sizes each[SHARD_COUNT] = {0};
    for (size_t i = 0; i < self->team.count; i++) {
        send_request(self, i, &REQUEST(SNAPSHOT, snapshot, &snapshot, step), NULL, 0);
        self->links[i].into[0] = (span){(const char *)&each[i], sizeof each[i]};
    }
    TRY(finish_call(self, error));
    *out = each[0];
    for (size_t i = 1; i < self->team.count; i++) {
        out->base_bytes += each[i].base_bytes;
        out->delta_bytes += each[i].delta_bytes;
        if (each[i].parent_step != out->parent_step) {
            out->parent_step = MANIFEST_NO_STEP;
        }
    }
    return MUSTER_OK;
}

static muster_status ask_to_write(ps_client *self, const layer_job *job, shard_record *records,
                                  muster_error *error)
{
    Wire__Write write = WIRE__WRITE__INIT;
    write.directory = (char *)job->directory;
    write.layer = (uint32_t)job->layer;
    for (size_t i = 0; i < self->team.count; i++) {
        send_request(self, i, &REQUEST(WRITE, write, &write, job->step), NULL, 0);
        self->links[i].into[0] = part_of(records, shards_of(&self->team, i), sizeof *records);
    }
    return finish_call(self, error);
}

muster_status ps_client_write(ps_client *self, const layer_job *job, shard_record *records,
                              muster_error *error)
{
    const uint64_t start_ns = clock_ns();
    uint64_t progress_ns = start_ns;
    for (uint64_t written_bytes = 0;; written_bytes = self->written_bytes) {
        TRY(ask_to_write(self, job, records, error));
        if (self->writing == NULL) {
            return MUSTER_OK;
        }
        const uint64_t now_ns = clock_ns();
        progress_ns = self->written_bytes > written_bytes ? now_ns : progress_ns;
        if (now_ns - progress_ns >= self->timeout_ms * NS_PER_MS) {
            return FAIL(error, MUSTER_LOST, "%s: it gets no further with writing its shards",
                        self->team.names[self->writing - self->links].text);
        }
        /* The end of a short save is seen soon, and a long one is seldom asked about. */
        clock_sleep_ms(MIN(CHECK_MS, 1 + (now_ns - start_ns) / NS_PER_MS / 8));
    }
}

muster_status ps_client_pull(ps_client *self, slice_tag tag, const key_list *list, float *values,
                             float *dense, muster_error *error)
{
    const ps_team *team = &self->team;
    Wire__Pull pull = WIRE__PULL__INIT;
    pull.trains = tag.trains;
    pull.wants_dense = dense != NULL;
    pull.waits = self->pulls_wait;
    pull.slice = tag.index;
    for (size_t i = 0; i < team->count; i++) {
        const range keys = keys_of(team, i, list);
        const span asked = part_of(list->keys.at, keys, sizeof(uint64_t));
        send_request(self, i, &REQUEST(PULL, pull, &pull, tag.step), &asked, 1);
        self->links[i].into[0] = part_of(values, keys, team->width * sizeof(float));
        if (dense != NULL) {
            self->links[i].into[1] = part_of(dense, dense_of(team, i), sizeof(float));
        }
    }
    if (self->while_pulling != NULL) {
        self->while_pulling(self->context);
    }
    return finish_call(self, error);
}

muster_status ps_client_push(ps_client *self, slice_tag tag, const gradients *pushed,
                             muster_error *error)
{
    const ps_team *team = &self->team;
    Wire__Push push = WIRE__PUSH__INIT;
    push.slice = tag.index;
    for (size_t i = 0; i < team->count; i++) {
        const range keys = keys_of(team, i, &pushed->list);
        const span parts[] = {part_of(pushed->list.keys.at, keys, sizeof(uint64_t)),
                              part_of(pushed->sparse.at, keys, team->width * sizeof(float)),
                              part_of(pushed->dense.at, dense_of(team, i), sizeof(float))};
        push.keys = (uint32_t)(keys.end - keys.begin);
        send_request(self, i, &REQUEST(PUSH, push, &push, tag.step), parts, COUNT_OF(parts));
    }
    return finish_call(self, error);
}

muster_status ps_client_confirm(ps_client *self, slice_tag tag, const slice_outcome *outcome,
                                muster_error *error)
{
    Wire__Confirm confirm = WIRE__CONFIRM__INIT;
    confirm.slice = tag.index;
    confirm.slices = tag.count;
    return ask_all(self, &REQUEST(CONFIRM, confirm, &confirm, tag.step),
                   (span){(const char *)outcome, sizeof *outcome}, error);
}

muster_status ps_client_assign_tables(ps_client *self, uint64_t step, muster_error *error)
{
    Wire__OpenTables open = WIRE__OPEN_TABLES__INIT;
    open.has_checkpoint = step > 0;
    for (size_t i = 0; i < self->team.count; i++) {
        open.first_shard = (uint32_t)shards_of(&self->team, i).begin;
        open.end_shard = (uint32_t)shards_of(&self->team, i).end;
        send_request(self, i, &REQUEST(OPEN_TABLES, open_tables, &open, step), NULL, 0);
    }
    return finish_call(self, error);
}

static span items_of(const ps_team *team, size_t server, ps_items all)
{
    const range shards = shards_of(team, server);
    if (all.items == NULL) {
        return span_of("");
    }
    return part_of(all.items,
                   all.starts != NULL ? (range){all.starts[shards.begin], all.starts[shards.end]}
                                      : (range){0, 1},
                   all.item_size);
}

muster_status ps_client_call(ps_client *self, Wire__TableCall *call, uint64_t round,
                             const ps_items sent[2], ps_items received, muster_error *error)
{
    for (size_t i = 0; i < self->team.count; i++) {
        const span parts[] = {items_of(&self->team, i, sent[0]), items_of(&self->team, i, sent[1])};
        const span reply = items_of(&self->team, i, received);
        if (parts[0].size + reply.size > 0) {
            send_request(self, i, &REQUEST(TABLE, table, call, round), parts, COUNT_OF(parts));
            self->links[i].into[0] = reply;
        }
    }
    return finish_call(self, error);
}
