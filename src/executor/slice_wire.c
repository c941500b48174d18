#include "executor/slice_wire.h"

#include "cluster/wire.h"
#include "epoch/shared_order.h"
#include "executor/slices.pb-c.h"
#include "graph/graph_json.h"
#include "input/csv.h"

static muster_status fail_malformed(const char *what, muster_error *error)
{
    return FAIL(error, MUSTER_IO, "%s is malformed", what);
}

static_assert(sizeof(numeric_field) == 2 * sizeof(uint64_t), "it is sent as it lies in memory");

static Wire__RowLayout wire_layout(const row_layout *from)
{
    return (Wire__RowLayout){.base = PROTOBUF_C_MESSAGE_INIT(&wire__row_layout__descriptor),
                             .singles = (uint32_t)from->singles,
                             .smooths = (uint32_t)from->smooths,
                             .vectors = (uint32_t)from->vectors,
                             .multis = (uint32_t)from->multis,
                             .sequences = (uint32_t)from->sequences,
                             .has_towers = from->has_towers};
}

static muster_status append_words(byte_array *to, const void *words, size_t count,
                                  muster_error *error)
{
    return count > 0 ? ARRAY_APPEND(to, (const char *)words, count * sizeof(uint64_t), error)
                     : MUSTER_OK;
}

static muster_status write_layout_payload(const row_layout *from, byte_array *out,
                                          muster_error *error)
{
    const side_table *items = from->items;
    out->count = 0;
    TRY(append_words(out, from->numerics, 2 * (from->smooths + from->vectors), error));
    if (items == NULL) {
        return MUSTER_OK;
    }
    const row_layout *of_items = &items->layout;
    TRY(append_words(out, of_items->numerics, 2 * (of_items->smooths + of_items->vectors), error));
    TRY(append_words(out, items->keys, items->count, error));
    TRY(append_words(out, items->starts, items->count + 1, error));
    if (items->starts[items->count] >
        (FRAME_MAX_PAYLOAD - MIN(out->count, FRAME_MAX_PAYLOAD)) / sizeof(uint64_t)) {
        return FAIL(error, MUSTER_INVALID,
                    "the rows of --items take over %s, which is the most that workers can be sent",
                    text_size(FRAME_MAX_PAYLOAD).text);
    }
    return append_words(out, items->words, items->starts[items->count], error);
}

muster_status worker_config_write(const worker_config *from, byte_array *body, byte_array *payload,
                                  muster_error *error)
{
    const side_table *items = from->plan.layout.items;
    TRY(write_layout_payload(&from->plan.layout, payload, error));
    Wire__RowLayout layout = wire_layout(&from->plan.layout);
    Wire__RowLayout item_layout = wire_layout(items != NULL ? &items->layout : &(row_layout){0});
    Wire__Head heads[MAX_HEADS];
    Wire__Head *listed_heads[MAX_HEADS];
    for (size_t i = 0; i < MAX_HEADS; i++) {
        const head_rule *rule = &from->plan.heads[i];
        heads[i] = (Wire__Head){.base = PROTOBUF_C_MESSAGE_INIT(&wire__head__descriptor),
                                .loss = rule->loss,
                                .mean = rule->mean,
                                .deviation = rule->deviation};
        listed_heads[i] = &heads[i];
    }
    Wire__Address addresses[SHARD_COUNT];
    Wire__Server servers[SHARD_COUNT];
    Wire__Server *listed[SHARD_COUNT];
    for (size_t i = 0; i < from->team.count; i++) {
        addresses[i] = wire_address(&from->team.addresses[i]);
        servers[i] = (Wire__Server){.base = PROTOBUF_C_MESSAGE_INIT(&wire__server__descriptor),
                                    .name = (char *)from->team.names[i].text,
                                    .address = &addresses[i]};
        listed[i] = &servers[i];
    }
    json_t *network = graph_to_json(&from->plan.graph);
    char *graph_text = json_dumps(network, JSON_COMPACT);
    json_decref(network);
    const Wire__SliceWorkerConfig message = {
        .base = PROTOBUF_C_MESSAGE_INIT(&wire__slice_worker_config__descriptor),
        .assignment_id = from->team.assignment_id,
        .n_servers = from->team.count,
        .servers = listed,
        .is_exact = from->is_exact,
        .layout = &layout,
        .item_layout = items != NULL ? &item_layout : NULL,
        .item_count = items != NULL ? items->count : 0,
        .n_heads = graph_heads(&from->plan.graph),
        .heads = listed_heads,
        .graph = graph_text,
        .seed = from->plan.seed,
        .dropout = from->plan.dropout,
        .weight_scale = from->plan.weight_scale,
        .flip = from->plan.flip,
        .centres = from->plan.centres,
        .history_dropout = from->plan.history_dropout,
    };
    const muster_status status =
        graph_text != NULL ? message_pack(body, &message.base, error) : FAIL_MEMORY(error);
    free(graph_text);
    return status;
}

/* The words of a payload that have not been read. */
typedef struct {
    const uint64_t *at;
    size_t count;
} unread_words;

/* NULL if there are not so many. */
static const uint64_t *take_words(unread_words *from, uint64_t count)
{
    if (count > from->count) {
        return NULL;
    }
    from->count -= count;
    from->at += count;
    return from->at - count;
}

static bool take_layout(const Wire__RowLayout *from, unread_words *words, row_layout *out)
{
    if (from == NULL) {
        return false;
    }
    const size_t numerics = (size_t)from->smooths + from->vectors;
    *out = (row_layout){.singles = from->singles,
                        .smooths = from->smooths,
                        .vectors = from->vectors,
                        .multis = from->multis,
                        .sequences = from->sequences,
                        .has_towers = from->has_towers,
                        .numerics = (const numeric_field *)take_words(words, 2 * numerics)};
    bool is_sound = out->numerics != NULL && out->sequences <= MAX_SEQUENCES &&
                    row_fields(out) <= (size_t)4 * CSV_MAX_COLUMNS;
    for (size_t i = 0; is_sound && i < numerics; i++) {
        const size_t length = out->numerics[i].length;
        is_sound = (length == 0) == (i < out->smooths) && length <= CSV_MAX_CELL;
        out->vector_words += row_float_words(length);
    }
    return is_sound;
}

static bool take_items(const Wire__SliceWorkerConfig *from, unread_words *words, side_table *out)
{
    if (!take_layout(from->item_layout, words, &out->layout) || out->layout.sequences > 0) {
        return false;
    }
    out->count = from->item_count;
    out->keys = take_words(words, out->count);
    out->starts = out->keys != NULL ? take_words(words, out->count + 1) : NULL;
    out->words = words->at;
    return out->starts != NULL && side_table_is_whole(out, words->count);
}

static bool take_heads(const Wire__SliceWorkerConfig *from, compute_plan *out)
{
    out->layout.heads = graph_heads(&out->graph);
    bool is_sound =
        from->n_heads == out->layout.heads &&
        (!graph_has_towers(&out->graph) || (out->layout.has_towers && out->layout.sequences == 1));
    for (size_t i = 0; is_sound && i < from->n_heads; i++) {
        const Wire__Head *head = from->heads[i];
        is_sound = head->loss < LOSS_COUNT;
        out->heads[i] = (head_rule){.loss = is_sound ? (loss_kind)head->loss : LOSS_LOGISTIC,
                                    .mean = head->mean,
                                    .deviation = head->deviation};
    }
    return is_sound;
}

static bool take_worker_config(const Wire__SliceWorkerConfig *from, span payload,
                               const char *same_host, worker_config *out)
{
    static const uint64_t none;
    unread_words words = {.at = payload.size > 0 ? (const uint64_t *)payload.data : &none,
                          .count = payload.size / sizeof(uint64_t)};
    out->is_exact = from->is_exact;
    out->plan = (compute_plan){.seed = from->seed,
                               .dropout = from->dropout,
                               .history_dropout = from->history_dropout,
                               .weight_scale = from->weight_scale,
                               .flip = from->flip,
                               .centres = from->centres};
    if (from->n_servers == 0 || from->n_servers > SHARD_COUNT ||
        !take_layout(from->layout, &words, &out->plan.layout) ||
        (from->item_layout != NULL && !take_items(from, &words, &out->items))) {
        return false;
    }
    out->plan.layout.items = from->item_layout != NULL ? &out->items : NULL;
    json_t *network = json_loads(from->graph, 0, NULL);
    const muster_status read = graph_from_json(&out->plan.graph, network,
                                               row_fields(&out->plan.layout), &(muster_error){{0}});
    json_decref(network);
    if (read != MUSTER_OK || !take_heads(from, &out->plan)) {
        return false;
    }
    out->team.assignment_id = from->assignment_id;
    out->team.width = 1 + out->plan.graph.dim;
    out->team.dense_count = out->plan.graph.dense_count;
    out->team.count = from->n_servers;
    for (size_t i = 0; i < from->n_servers; i++) {
        if (from->servers[i]->address == NULL) {
            return false;
        }
        out->team.names[i] = text_excerpt(span_of(from->servers[i]->name));
        out->team.addresses[i] = wire_endpoint(from->servers[i]->address, same_host);
    }
    return true;
}

muster_status worker_config_read(span body, span payload, const char *same_host, worker_config *out,
                                 muster_error *error)
{
    Wire__SliceWorkerConfig *message =
        wire__slice_worker_config__unpack(NULL, body.size, (const uint8_t *)body.data);
    const bool is_sound = message != NULL && take_worker_config(message, payload, same_host, out);
    wire__slice_worker_config__free_unpacked(message, NULL);
    return is_sound ? MUSTER_OK : fail_malformed("the coordinator's configuration", error);
}

/* Its bytes are sent. */
typedef struct {
    uint64_t step;
    uint32_t index;
    uint32_t count;
    uint32_t first_row;
    uint32_t rows;
    uint64_t position; /* In a shared order. */
} slice_header;

static muster_status append_rows(byte_array *payload, const slice_job *from, const graph *of,
                                 muster_error *error)
{
    for (size_t i = 0; i < from->count; i++) {
        __builtin_prefetch(from->rows[MIN(i + 8, from->count - 1)]);
        TRY(append_words(payload, from->rows[i], row_words(from->rows[i]), error));
    }
    const size_t made =
        from->count * slice_made_width(from->kind, from->tag.trains, of) * sizeof(float);
    if (from->received != NULL) {
        TRY(ARRAY_APPEND(payload, (const char *)from->received,
                         from->count * slice_received_width(from->kind, of) * sizeof(float),
                         error));
    }
    if (MAX(payload->count, made) > FRAME_MAX_PAYLOAD) {
        return FAIL(error, MUSTER_INVALID, "a job's rows take over %s; lower --slice or --batch",
                    text_size(FRAME_MAX_PAYLOAD).text);
    }
    return MUSTER_OK;
}

muster_status job_draft_add(job_draft *self, const slice_job *added, const graph *of,
                            order_place batch, muster_error *error)
{
    assert(slice_is_whole(added->kind) || batch.order == NULL);
    assert(self->headers.count == 0 || (self->order == batch.order && self->epoch == batch.epoch));
    TRY(batch.order == NULL ? append_rows(&self->payload, added, of, error) : MUSTER_OK);
    self->trains = added->tag.trains;
    self->kind = added->kind;
    self->order = batch.order;
    self->epoch = batch.epoch;
    const slice_header listed = {.step = added->tag.step,
                                 .index = added->tag.index,
                                 .count = added->tag.count,
                                 .first_row = (uint32_t)added->first_row,
                                 .rows = (uint32_t)added->count,
                                 .position = batch.position + added->first_row};
    return ARRAY_APPEND(&self->headers, (const char *)&listed, sizeof listed, error);
}

muster_status job_draft_pack(const job_draft *self, byte_array *body, muster_error *error)
{
    assert(self->headers.count <= JOB_MAX_SLICES * sizeof(slice_header));
    Wire__SharedOrder shared = WIRE__SHARED_ORDER__INIT;
    if (self->order != NULL) {
        shared.name = (char *)self->order->label.name;
        shared.checksum = self->order->label.checksum;
        shared.epoch = self->epoch;
    }
    const Wire__SliceJob message = {.base = PROTOBUF_C_MESSAGE_INIT(&wire__slice_job__descriptor),
                                    .trains = self->trains,
                                    .kind = self->kind,
                                    .order = self->order != NULL ? &shared : NULL,
                                    .slices = wire_bytes(&self->headers),
                                    .spans_steps = self->spans_steps};
    return message_pack(body, &message.base, error);
}

/* The name must stay within the run. */
static bool take_order(const Wire__SharedOrder *from, received_job *out)
{
    const size_t size = strlen(from->name);
    out->order.checksum = from->checksum;
    out->epoch = from->epoch;
    memcpy(out->order.name, from->name, MIN(size, sizeof out->order.name - 1));
    return size > 0 && size < sizeof out->order.name && strstr(from->name, "../") == NULL;
}

static span take_bytes(span *from, size_t size)
{
    *from = (span){from->data + size, from->size - size};
    return (span){from->data - size, size};
}

/* Takes so many rows by their lengths. The rest of each is checked when its slice is computed. */
static bool take_data(span *from, size_t rows, span *out)
{
    const uint64_t *words = (const uint64_t *)from->data;
    const size_t available = from->size / sizeof *words;
    size_t taken = 0;
    for (; rows > 0 && taken < available && row_words(words + taken) > 0; rows--) {
        taken += row_words(words + taken);
    }
    if (rows > 0 || taken > available) {
        return false;
    }
    *out = take_bytes(from, taken * sizeof *words);
    return true;
}

static bool take_slices(const Wire__SliceJob *from, span payload, received_slice *out, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        slice_header listed;
        memcpy(&listed, from->slices.data + i * sizeof listed, sizeof listed);
        if (listed.rows == 0 || (i > 0 && listed.step < out[i - 1].job.tag.step)) {
            return false;
        }
        out[i] = (received_slice){.job = {.tag = {.step = listed.step,
                                                  .index = listed.index,
                                                  .count = listed.count,
                                                  .trains = from->trains},
                                          .count = listed.rows,
                                          .first_row = listed.first_row,
                                          .kind = (slice_kind)from->kind},
                                  .position = listed.position};
    }
    const bool has_rows = payload.size > 0;
    for (size_t i = 0; has_rows && i + 1 < count; i++) {
        if (!take_data(&payload, out[i].job.count, &out[i].data)) {
            return false;
        }
    }
    out[count - 1].data = payload;
    return true;
}

static muster_status take_job(const Wire__SliceJob *from, span payload, received_job *out,
                              muster_error *error)
{
    const size_t count = from->slices.len / sizeof(slice_header);
    const bool is_sound =
        count > 0 && from->kind < SLICE_FIRST_STAGED &&
        (from->kind < SLICE_PARTNER_BACKWARD || from->trains) &&
        (from->spans_steps ? from->trains && from->kind == SLICE_WHOLE : count == 1) &&
        (from->order == NULL || take_order(from->order, out));
    TRY(is_sound ? ARRAY_RESERVE(&out->slices, count, error) : MUSTER_OK);
    if (!is_sound || !take_slices(from, payload, out->slices.at, count)) {
        return fail_malformed("a job", error);
    }
    out->slices.count = count;
    out->spans_steps = from->spans_steps;
    return MUSTER_OK;
}

muster_status slice_job_read(span body, span payload, received_job *out, muster_error *error)
{
    *out = (received_job){0};
    Wire__SliceJob *message = wire__slice_job__unpack(NULL, body.size, (const uint8_t *)body.data);
    const muster_status status =
        message != NULL ? take_job(message, payload, out, error) : fail_malformed("a job", error);
    wire__slice_job__free_unpacked(message, NULL);
    return status;
}

muster_status slice_job_take_rows(slice_job *job, span data, const compute_plan *of, row_list *rows,
                                  muster_error *error)
{
    const size_t received =
        job->count * slice_received_width(job->kind, &of->graph) * sizeof(float);
    if (received > data.size || (data.size - received) % sizeof(uint64_t) != 0) {
        return fail_malformed("a job", error);
    }
    const uint64_t *row = (const uint64_t *)data.data;
    rows->count = 0;
    for (size_t left = (data.size - received) / sizeof *row; left > 0;
         left -= row_words(row), row += row_words(row)) {
        if (!row_is_whole(row, left, &of->layout)) {
            return fail_malformed("a job's row", error);
        }
        TRY(ARRAY_APPEND(rows, &row, 1, error));
    }
    job->rows = rows->at;
    job->received = (const float *)row;
    return rows->count == job->count ? MUSTER_OK : fail_malformed("a job", error);
}

void slice_write_truths(const slice_job *job, const compute_plan *of, float *out)
{
    const size_t heads = graph_heads(&of->graph);
    for (size_t i = 0; i < job->count; i++) {
        *out++ = row_weight(job->rows[i]);
        for (size_t head = 0; head < heads; head++) {
            *out++ = row_truth(job->rows[i], heads, head);
        }
    }
}

muster_status slice_result_write(const slice_result *from, size_t rows, byte_array *out,
                                 muster_error *error)
{
    const Wire__SliceResult message = {.base =
                                           PROTOBUF_C_MESSAGE_INIT(&wire__slice_result__descriptor),
                                       .rows = (uint32_t)rows,
                                       .loss = from->loss,
                                       .n_phase_ns = PHASE_COUNT,
                                       .phase_ns = (uint64_t *)from->phase_ns,
                                       .pairs = from->pairs.all,
                                       .ordered_pairs = from->pairs.ordered};
    return message_pack(out, &message.base, error);
}

muster_status slice_result_add(span bytes, step_report *to, muster_error *error)
{
    Wire__SliceResult *message =
        wire__slice_result__unpack(NULL, bytes.size, (const uint8_t *)bytes.data);
    const bool is_sound = message != NULL && message->n_phase_ns == PHASE_COUNT;
    if (is_sound) {
        slice_result result = {.loss = message->loss,
                               .pairs = {message->pairs, message->ordered_pairs}};
        memcpy(result.phase_ns, message->phase_ns, sizeof result.phase_ns);
        step_report_add(to, &result, message->rows);
    }
    wire__slice_result__free_unpacked(message, NULL);
    return is_sound ? MUSTER_OK : fail_malformed("a worker's result", error);
}
