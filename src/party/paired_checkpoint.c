#include "party/paired_checkpoint.h"

#include <inttypes.h>

/* The checkpoints that a party has. Only the newest has been checked. */
typedef struct {
    u64_array steps;
    bool may_start_over;
} checkpoint_steps;

static void steps_free(checkpoint_steps *self)
{
    free(self->steps.at);
}

static muster_status list_own(const paired_checkpoint_search *search, manifest *newest,
                              checkpoint_steps *out, muster_error *error)
{
    manifest_free(newest);
    if (!search->ignores_own) {
        TRY(checkpoint_recover(search->owner, search->threads, search->events, newest, error));
        TRY(checkpoint_list(search->owner->run.text, &out->steps, error));
    }
    out->may_start_over =
        search->may_start_over || json_count_at(newest->state, PAIRED_PREVIOUS_STEP) == 0;
    return MUSTER_OK;
}

static muster_status swap(bridge *link, const checkpoint_steps *ours, checkpoint_steps *theirs,
                          muster_error *error)
{
    json_t *steps = json_array();
    for (size_t i = 0; i < ours->steps.count; i++) {
        json_array_append_new(steps, json_integer((json_int_t)ours->steps.at[i]));
    }
    json_auto_t *answer = NULL;
    TRY(bridge_swap_json(
        link, json_pack("{so sb}", "steps", steps, "may_start_over", ours->may_start_over), &answer,
        error));
    steps = json_object_get(answer, "steps");
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const uint64_t step = (uint64_t)json_integer_value(json_array_get(steps, i));
        TRY(ARRAY_APPEND(&theirs->steps, &step, 1, error));
    }
    theirs->may_start_over = json_is_true(json_object_get(answer, "may_start_over"));
    return MUSTER_OK;
}

/* One past the newest step, or 0 if there is none. */
static uint64_t end_of(const checkpoint_steps *held)
{
    return held->steps.count > 0 ? held->steps.at[held->steps.count - 1] + 1 : 0;
}

/* One past the newest step that both have, or 0 if there is none. */
static uint64_t end_of_common(const checkpoint_steps *ours, const checkpoint_steps *theirs)
{
    size_t i = ours->steps.count;
    size_t j = theirs->steps.count;
    while (i > 0 && j > 0 && ours->steps.at[i - 1] != theirs->steps.at[j - 1]) {
        --*(ours->steps.at[i - 1] > theirs->steps.at[j - 1] ? &i : &j);
    }
    return i > 0 && j > 0 ? ours->steps.at[i - 1] + 1 : 0;
}

static short_text describe(const checkpoint_steps *held)
{
    short_text out = {""};
    text_append(out.text, sizeof out.text, end_of(held) > 0 ? "step %" PRIu64 : "none",
                end_of(held) - 1);
    return out;
}

static muster_status compare(const paired_checkpoint_search *search, const checkpoint_steps *ours,
                             const checkpoint_steps *theirs, bool *is_found, bool *is_mutual,
                             muster_error *error)
{
    const uint64_t end = end_of_common(ours, theirs);
    *is_found = end == end_of(ours) && end == end_of(theirs);
    /* A checkpoint at step 0 is no training: a party that has lost the rest has only that. */
    if (!*is_found && end <= 1 && !(ours->may_start_over && theirs->may_start_over)) {
        *is_mutual = true;
        return FAIL(error, MUSTER_INVALID,
                    "the parties have no checkpoint in common: the newest is %s here and %s at the "
                    "other party. Check each --out. To go on, neither gives --fresh; to start "
                    "over, both do",
                    describe(ours).text, describe(theirs).text);
    }
    return checkpoint_clear(search->owner, end, error);
}

muster_status paired_checkpoint_find(const paired_checkpoint_search *search, manifest *out,
                                     bool *is_mutual, muster_error *error)
{
    /* Going back brings a checkpoint to the top that is yet to be checked. */
    for (bool is_found = false; !is_found;) {
        SCOPED(steps_free) checkpoint_steps ours = {0};
        SCOPED(steps_free) checkpoint_steps theirs = {0};
        TRY(list_own(search, out, &ours, error));
        TRY(swap(search->bridge, &ours, &theirs, error));
        TRY(compare(search, &ours, &theirs, &is_found, is_mutual, error));
    }
    return MUSTER_OK;
}
