/* The rounds of the private join. In each, both parties send a part of their shuffled list,
 * blinded, and return the other's part blinded again, in the same order. Then each holds both lists
 * under both exponents, and compares them alone. */
#include "join/match.h"

#include "base/machine.h"
#include "join/blinded_set.h"
#include "join/journal.h"
#include "net/secret.h"
#include "table/params.h"

#include <sodium.h>

#define IDS_PER_ROUND ((uint64_t)2048) /* Of the longer list. */
#define SAVE_EVERY_MS 500
#define NOT_OURS UINT64_MAX
#define X25519_FINGERPRINT UINT64_C(0x2551925519255193) /* Any number that is far from 0. */

/* An entry of our shuffled list. */
typedef struct {
    uint64_t number; /* The id's number in the id index. */
    id_digest digest;
} listed_id;

typedef struct {
    matching *match;
    journal journal;
    blinding keys;
    blinded_set set; /* Open if this party keeps one. */
    uint64_t rounds;
    uint64_t durable[LIST_COUNT]; /* The rounds that each party has saved. */
    sorter shuffled;              /* Our ids, in the order in which they are sent. */
    sorter blinded;               /* Both parties' ids, under both exponents. */
    id_digest digests[IDS_PER_ROUND];
    curve_point points[IDS_PER_ROUND];
    wide_key twice_blinded[IDS_PER_ROUND]; /* Ids under both exponents. */
} private_match;

/* Both lists are spread evenly over the rounds, so that neither party waits long for the other. */
static range part_of(const private_match *self, list_side side, uint64_t round)
{
    const __uint128_t count = side == LIST_OURS ? self->match->ours->ids : self->match->their_ids;
    return (range){.begin = (size_t)(count * round / self->rounds),
                   .end = (size_t)(count * (round + 1) / self->rounds)};
}

static muster_status save(private_match *self, muster_error *error)
{
    const uint64_t counts[] = {part_of(self, LIST_OURS, self->journal.rounds).begin,
                               part_of(self, LIST_THEIRS, self->journal.rounds).begin};
    TRY(journal_save(&self->journal, counts, error));
    self->durable[LIST_OURS] = self->journal.rounds;
    return MUSTER_OK;
}

static void show_progress(const private_match *self)
{
    const size_t ours = part_of(self, LIST_OURS, self->journal.rounds).begin;
    const size_t theirs = part_of(self, LIST_THEIRS, self->journal.rounds).begin;
    job_events_progress(self->match->settings->events, "matching", ours, self->match->ours->ids);
    match_set_gauges(self->match, "join_read_index", ours, theirs);
    match_set_gauges(self->match, "durable_index", self->durable[LIST_OURS],
                     self->durable[LIST_THEIRS]);
}

/* Only so that each party can show how far the other has saved. */
static muster_status send_durable(const private_match *self, muster_error *error)
{
    return bridge_send(self->match->bridge,
                       (span){(const char *)&self->durable[LIST_OURS], sizeof(uint64_t)}, error);
}

static muster_status shuffle(private_match *self, muster_error *error)
{
    id_index *ours = self->match->ours;
    id_index_rewind(ours);
    for (uint64_t number = 0; number < ours->ids; number++) {
        TRY(id_index_next(ours, error));
        TRY(job_events_check(self->match->settings->events, error));
        const span id = id_index_row_id(ours->rows.at[0]);
        const listed_id listed = {.number = number, .digest = blinding_digest(id)};
        TRY(sorter_add(&self->shuffled, blinding_place(&self->keys, id, &listed.digest),
                       (span){(const char *)&listed, sizeof listed}, error));
    }
    return MUSTER_OK;
}

static muster_status next_listed(private_match *self, const listed_id **out, muster_error *error)
{
    TRY(sorter_next(&self->shuffled, error));
    assert(self->shuffled.group.count == 1);
    *out = (const listed_id *)self->shuffled.group.at[0]->bytes;
    return MUSTER_OK;
}

/* Both go back to the last round that both have, if each has it under the other's
 * present secret. */
static muster_status agree_on_round(private_match *self, muster_error *error)
{
    journal *kept = &self->journal;
    json_t *theirs;
    TRY(bridge_swap_json(self->match->bridge,
                         json_pack("{ss ss sI}", "attempt", kept->attempt.text, "peer_attempt",
                                   kept->peer_attempt.text, "rounds", (json_int_t)kept->rounds),
                         &theirs, error));
    const bool is_same = strcmp(json_text_at(theirs, "attempt"), kept->peer_attempt.text) == 0 &&
                         strcmp(json_text_at(theirs, "peer_attempt"), kept->attempt.text) == 0;
    kept->rounds = is_same ? MIN(kept->rounds, json_count_at(theirs, "rounds")) : 0;
    kept->peer_attempt = text_excerpt(span_of(json_text_at(theirs, "attempt")));
    json_decref(theirs);
    if (kept->rounds > 0) {
        job_events_note(self->match->settings->events, "resuming the match after %s of %s rounds",
                        text_count(kept->rounds).text, text_count(self->rounds).text);
    }
    self->durable[LIST_THEIRS] = kept->rounds;
    return save(self, error);
}

/* Sets `points` to the products of `count` inputs. */
static muster_status blind(private_match *self, list_side side, const void *inputs, size_t count,
                           muster_error *error)
{
    pool *threads = self->match->settings->threads;
    const blinding_batch batch = {
        .is_ours = side == LIST_OURS, .inputs = inputs, .count = count, .out = self->points};
    return self->set.file.is_open
               ? blinded_set_apply(&self->set, &self->keys, batch, threads, error)
               : blinding_apply(&self->keys, batch, threads, error);
}

static muster_status send_ours(private_match *self, uint64_t round, muster_error *error)
{
    const range part = part_of(self, LIST_OURS, round);
    const size_t count = part.end - part.begin;
    for (size_t i = 0; i < count; i++) {
        const listed_id *next;
        TRY(next_listed(self, &next, error));
        self->digests[i] = next->digest;
    }
    TRY(blind(self, LIST_OURS, self->digests, count, error));
    return bridge_send(self->match->bridge,
                       (span){(char *)self->points, count * sizeof(curve_point)}, error);
}

static muster_status receive_durable(private_match *self, muster_error *error)
{
    TRY(match_receive(self->match, sizeof(uint64_t), error));
    memcpy(&self->durable[LIST_THEIRS], self->match->message.at, sizeof(uint64_t));
    return MUSTER_OK;
}

static muster_status answer_theirs(private_match *self, uint64_t round, muster_error *error)
{
    const range part = part_of(self, LIST_THEIRS, round);
    const span answer = {(char *)self->twice_blinded, (part.end - part.begin) * sizeof(wide_key)};
    TRY(match_receive(self->match, (part.end - part.begin) * sizeof(curve_point), error));
    TRY(blind(self, LIST_THEIRS, self->match->message.at, part.end - part.begin, error));
    for (size_t i = 0; i < part.end - part.begin; i++) {
        self->twice_blinded[i] = blinding_shorten(&self->points[i]);
    }
    TRY(file_write_at(&self->journal.lists[LIST_THEIRS].file, part.begin * sizeof(wide_key),
                      answer.data, answer.size, error));
    return bridge_send(self->match->bridge, answer, error);
}

static muster_status keep_answer(private_match *self, uint64_t round, muster_error *error)
{
    const range part = part_of(self, LIST_OURS, round);
    TRY(match_receive(self->match, (part.end - part.begin) * sizeof(wide_key), error));
    self->journal.rounds = round + 1;
    return file_write_at(&self->journal.lists[LIST_OURS].file, part.begin * sizeof(wide_key),
                         self->match->message.at, self->match->message.count, error);
}

/* A part is sent in one turn, answered in the next and kept in the third, so that both always have
 * work. Messages come in the order in which they are taken here. */
static muster_status run_rounds(private_match *self, muster_error *error)
{
    const uint64_t first = self->journal.rounds;
    for (size_t i = 0; i < part_of(self, LIST_OURS, first).begin; i++) {
        const listed_id *done;
        TRY(next_listed(self, &done, error));
    }
    uint64_t saved_ns = clock_ns();
    for (uint64_t turn = first; turn < self->rounds + 2; turn++) {
        TRY(job_events_check(self->match->settings->events, error));
        show_progress(self);
        if (turn < self->rounds) {
            TRY(send_ours(self, turn, error));
            TRY(send_durable(self, error));
        }
        if (turn > first && turn <= self->rounds) {
            TRY(answer_theirs(self, turn - 1, error));
            TRY(receive_durable(self, error));
        }
        if (turn > first + 1) {
            TRY(keep_answer(self, turn - 2, error));
        }
        if (clock_ns() - saved_ns >= SAVE_EVERY_MS * NS_PER_MS) {
            TRY(save(self, error));
            saved_ns = clock_ns();
        }
    }
    TRY(save(self, error));
    TRY(send_durable(self, error));
    TRY(receive_durable(self, error));
    show_progress(self);
    return MUSTER_OK;
}

static muster_status add_list(private_match *self, list_side side, muster_error *error)
{
    sorter_rewind(&self->shuffled);
    for (uint64_t round = 0; round < self->rounds; round++) {
        const range part = part_of(self, side, round);
        TRY(file_read_at(&self->journal.lists[side].file, part.begin * sizeof(wide_key),
                         self->twice_blinded, (part.end - part.begin) * sizeof(wide_key), error));
        for (size_t i = 0; i < part.end - part.begin; i++) {
            const listed_id *owner = &(listed_id){.number = NOT_OURS};
            if (side == LIST_OURS) {
                TRY(next_listed(self, &owner, error));
            }
            TRY(sorter_add(&self->blinded, self->twice_blinded[i],
                           (span){(const char *)&owner->number, sizeof owner->number}, error));
        }
    }
    return MUSTER_OK;
}

static muster_status compare_lists(private_match *self, muster_error *error)
{
    const sorter *both = &self->blinded;
    TRY(add_list(self, LIST_OURS, error));
    TRY(add_list(self, LIST_THEIRS, error));
    do {
        TRY(sorter_next(&self->blinded, error));
        const uint64_t number =
            both->group.count > 1 ? *(const uint64_t *)both->group.at[0]->bytes : NOT_OURS;
        if (number != NOT_OURS) {
            bit_set(self->match->matched, number);
        }
    } while (both->group.count > 0);
    return MUSTER_OK;
}

static muster_status open_set(private_match *self, muster_error *error)
{
    const join_settings *settings = self->match->settings;
    if (settings->blinded_set == NULL) {
        return MUSTER_OK;
    }
    if (self->match->curve != CURVE_X25519) {
        job_events_warn(settings->events,
                        "--blinded-set is not used in a join with the protocol of release 0.1");
        return MUSTER_OK;
    }
    /* It has the memory that `blinded` needs only after the rounds. */
    self->set.next = self->blinded;
    return blinded_set_open(&self->set, settings->blinded_set, settings->events, error);
}

/* Opens the journal, and takes the secret from it or from the blinded set. */
static muster_status open_journal(private_match *self, const char *work, muster_error *error)
{
    const id_index *ours = self->match->ours;
    const bool has_set = self->set.file.is_open;
    /* A hash of all that the saved rounds depend on. The terms that release 0.1 lacked are 0 in a
     * join that it began. */
    const uint64_t fingerprint = ours->fingerprint + ours->id_column + ours->expanded_ids +
                                 id_columns_hash(ours->id) +
                                 (self->match->curve == CURVE_X25519 ? X25519_FINGERPRINT : 0) +
                                 (has_set ? secret_hash(&self->set.secret, "journal", NULL, 0) : 0);
    TRY(journal_open(&self->journal, work, fingerprint, self->match->settings->events, error));
    return blinding_derive(has_set ? &self->set.secret : &self->journal.secret, self->match->curve,
                           &self->keys, error);
}

static muster_status run(private_match *self, const char *work, muster_error *error)
{
    self->rounds = divide_up(MAX(self->match->ours->ids, self->match->their_ids), IDS_PER_ROUND);
    TRY(open_set(self, error));
    TRY(open_journal(self, work, error));
    if (self->keys.accelerator != NULL) {
        job_events_note(self->match->settings->events, "blinding with crypto_mb");
    }
    TRY(agree_on_round(self, error));
    const uint64_t resumed_rounds = self->journal.rounds;
    TRY(shuffle(self, error));
    TRY(run_rounds(self, error));
    if (self->set.file.is_open && resumed_rounds < self->rounds) {
        TRY(blinded_set_save(&self->set, resumed_rounds > 0, error));
    }
    return compare_lists(self, error);
}

muster_status match_private(matching *self, const char *work, muster_error *error)
{
    private_match *state;
    TRY(ALLOCATE(&state, 1, error));
    state->match = self;
    state->shuffled = state->blinded =
        sorter_make(self->settings->directory, self->settings->index.max_bytes / 2);
    const muster_status status = run(state, work, error);
    self->reused_points = state->set.reused;
    blinded_set_close(&state->set);
    journal_close(&state->journal);
    sorter_free(&state->shuffled);
    sorter_free(&state->blinded);
    sodium_memzero(&state->keys, sizeof state->keys);
    free(state);
    return status;
}
