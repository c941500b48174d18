#include "online/lookup.h"

#include <sodium.h>

const char *lookup_outcome_name(lookup_outcome outcome)
{
    static const char *const names[OUTCOME_COUNT] = {
        [OUTCOME_FOUND] = "found",         [OUTCOME_UNKNOWN_ID] = "unknown_id",
        [OUTCOME_OVER_RATE] = "over_rate", [OUTCOME_OTHER_MODEL] = "other_model",
        [OUTCOME_LATE] = "late",           [OUTCOME_DOWN] = "down",
        [OUTCOME_NO_ID] = "no_id"};
    return names[outcome];
}

id_hash id_hash_of(span id)
{
    id_hash out;
    crypto_generichash((uint8_t *)&out, sizeof out, (const uint8_t *)id.data, id.size, NULL, 0);
    return out;
}

muster_status lookup_prepare(lookup *self, muster_error *error)
{
    TRY(ARRAY_RESERVE(&self->cuts, self->ids.count * self->width, error));
    TRY(ARRAY_RESERVE(&self->outcomes, self->ids.count, error));
    self->cuts.count = self->ids.count * self->width;
    self->outcomes.count = self->ids.count;
    memset(self->cuts.at, 0, self->cuts.count * sizeof(float));
    return MUSTER_OK;
}

void lookup_end_all(lookup *self, lookup_outcome outcome)
{
    memset(self->outcomes.at, (int)outcome, self->outcomes.count);
}

muster_status lookup_read_ids(lookup *self, span payload, muster_error *error)
{
    const size_t count = payload.size / sizeof(id_hash);
    if (count == 0 || count > LOOKUP_MAX_IDS || payload.size % sizeof(id_hash) != 0) {
        return FAIL(error, MUSTER_DAMAGED, "it sent a malformed list of ids");
    }
    TRY(ARRAY_RESERVE(&self->ids, count, error));
    memcpy(self->ids.at, payload.data, payload.size);
    self->ids.count = count;
    return MUSTER_OK;
}

void lookup_reply_parts(const lookup *self, span out[2])
{
    out[0] = (span){(const char *)self->cuts.at, self->cuts.count * sizeof(float)};
    out[1] = (span){self->outcomes.at, self->outcomes.count};
}

muster_status lookup_read_reply(lookup *self, span payload, muster_error *error)
{
    if (payload.size == 0) {
        lookup_end_all(self, OUTCOME_OTHER_MODEL);
        return MUSTER_OK;
    }
    const size_t cut_bytes = self->cuts.count * sizeof(float);
    bool is_sound = payload.size == cut_bytes + self->outcomes.count;
    for (size_t i = cut_bytes; is_sound && i < payload.size; i++) {
        is_sound = (uint8_t)payload.data[i] <= OUTCOME_OVER_RATE;
    }
    if (!is_sound) {
        return FAIL(error, MUSTER_DAMAGED,
                    "it sent a reply that does not fit the ids or the model");
    }
    memcpy(self->cuts.at, payload.data, cut_bytes);
    memcpy(self->outcomes.at, payload.data + cut_bytes, self->outcomes.count);
    return MUSTER_OK;
}

void lookup_free(lookup *self)
{
    free(self->ids.at);
    free(self->cuts.at);
    free(self->outcomes.at);
}
