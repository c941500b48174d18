#include "party/final_record.h"

#include "base/document.h"
#include "base/hash.h"
#include "checkpoint/shards.h"
#include "net/secret.h"

static const document_format FORMAT = {.name = "muster-party",
                                       .title = "party",
                                       .version = 1,
                                       .max_bytes = (size_t)64 << 20,
                                       .may_lack_checksum = true};

/* Each party sends {key: 64 bits in hexadecimal}. */
static muster_status swap_word(bridge *link, const char *key, uint64_t ours, uint64_t *theirs,
                               muster_error *error)
{
    json_t *answer;
    const muster_status status =
        bridge_swap_json(link, json_pack("{ss}", key, text_hex(ours).text), &answer, error);
    const bool has_key = json_text_at(answer, key)[0] != '\0';
    *theirs = json_hex_at(answer, key);
    json_decref(answer);
    return status != MUSTER_OK || has_key ? status : bridge_fail_malformed(error);
}

static muster_status digest(const peer *other, const char *run, const store_plan *plan,
                            uint64_t step, uint64_t *out, muster_error *error)
{
    SCOPED(manifest_free) manifest best = {0};
    uint64_t checksums[SHARD_COUNT];
    TRY(checkpoint_read(run, step, &best, error));
    TRY(shards_checksums(&best, plan, checksums, error));
    const span parts[] = {{(const char *)checksums, sizeof checksums},
                          span_of(json_text_at(other->ours, "mark"))};
    *out = secret_hash(&other->secret, "model", parts, COUNT_OF(parts));
    return MUSTER_OK;
}

muster_status final_record_reach(json_t **record, peer *other, const char *run,
                                 const store_plan *plan, uint64_t step, uint64_t best_step,
                                 json_t *stopping, muster_error *error)
{
    bridge *link = other->exchange.bridge;
    uint64_t their_best;
    TRY(swap_word(link, "best_step", best_step, &their_best, error));
    best_step = other->has_labels ? best_step : their_best;
    uint64_t digests[2]; /* The label holder's comes second. */
    uint64_t *ours = &digests[other->has_labels];
    TRY(digest(other, run, plan, best_step, ours, error));
    TRY(swap_word(link, "digest", *ours, &digests[!other->has_labels], error));
    json_decref(*record);
    *record = json_pack("{sO sO sI sI sO* ss sb}", "ours", other->ours, "theirs", other->theirs,
                        "step", (json_int_t)step, "best_step", (json_int_t)best_step, "stopping",
                        stopping, "model_id", text_hex(XXH3_64bits(digests, sizeof digests)).text,
                        "is_mutual", false);
    return *record != NULL ? MUSTER_OK : FAIL_MEMORY(error);
}

void final_record_add_input(json_t *record, const strings *names)
{
    json_auto_t *paths = json_array();
    for (size_t i = 0; i < names->count; i++) {
        AUTO_FREE char *absolute = realpath(names->items[i], NULL);
        if (json_array_append_new(paths, json_string(absolute)) != 0) {
            return;
        }
    }
    json_object_set(record, FINAL_RECORD_INPUT, paths);
}

muster_status final_record_write(json_t *record, const claim *owner, muster_error *error)
{
    const path draft = claim_draft(owner, FINAL_RECORD_FILE_NAME);
    TRY(document_save(&FORMAT, draft.text, json_incref(record), error));
    return claim_commit(owner, draft.text, FINAL_RECORD_FILE_NAME, error);
}

muster_status final_record_read(json_t **record, const char *run, muster_error *error)
{
    const path name = path_join(run, FINAL_RECORD_FILE_NAME);
    const muster_status status = document_load(&FORMAT, name.text, record, error);
    if (status == MUSTER_OK && !json_is_object(json_object_get(*record, "theirs"))) {
        json_decref(*record);
        *record = NULL;
        return FAIL(error, MUSTER_DAMAGED, "%s is not whole", name.text);
    }
    return status == MUSTER_DAMAGED && !path_exists(name.text) ? MUSTER_OK : status;
}
