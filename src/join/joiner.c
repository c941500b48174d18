#include "join/joiner.h"

#include "join/blinded_set.h"
#include "join/journal.h"
#include "join/output.h"
#include "listing/join_files.h"

#include <sys/stat.h>
#include <unistd.h>

/* Finds what the directory holds of this join: a record of work in progress, or its manifest. */
static muster_status recover(joiner *self, const join_directory *found, muster_error *error)
{
    if (found->has_work) {
        TRY(join_work_read(self->settings->directory, &self->work, error));
    }
    if (!self->work.replaces) {
        TRY(joined_read(self->settings->directory, CHECK_BLOCKS, &self->manifest, error));
    }
    if (self->manifest != NULL) {
        self->work.rules = joined_rules(self->manifest);
        self->is_finished = !found->has_work;
    }
    return MUSTER_OK;
}

muster_status joiner_open(joiner *self, const join_settings *settings, muster_error *error)
{
    const char *directory = settings->directory;
    *self = (joiner){.settings = settings,
                     .has_made_directory = !path_exists(directory),
                     .work = {.rules = RULES_LATEST}};
    join_directory found;
    TRY(directory_make(directory, error));
    if (settings->blinded_set != NULL) {
        TRY(blinded_set_check(settings->blinded_set, directory, error));
    }
    TRY(claim_probe(directory, settings->claim_timeout_ms, settings->events, &self->generation,
                    error));
    TRY(join_directory_check_writable(directory, &found, settings->is_fresh, error));
    if (settings->is_fresh) {
        self->work.replaces = found.has_manifest || found.blocks > 0;
        return MUSTER_OK;
    }
    const muster_status status = recover(self, &found, error);
    return status == MUSTER_DAMAGED
               ? FAIL(error, MUSTER_INVALID, "%s; both parties can join again with --fresh",
                      error->text)
               : status;
}

/* A join reads the blocks of an earlier one as any table, so a damaged manifest is no error. */
static void warn_of_lost_weights(const char *earlier, job_events *events)
{
    json_auto_t *manifest = NULL;
    muster_error ignored;
    if (joined_read(earlier, CHECK_MANIFEST, &manifest, &ignored) == MUSTER_OK &&
        json_count_at(json_object_get(manifest, "report"), "negatives") > 0 &&
        json_real_at(manifest, "negative_rate") < 1) {
        job_events_warn(events,
                        "%s has negatives that were sampled at the rate %g, and a join does not "
                        "keep their weights; to get true probabilities, give --negatives only in "
                        "the last join",
                        earlier, json_real_at(manifest, "negative_rate"));
    }
}

muster_status joiner_open_input(joiner *self, const strings *names, input_settings reading,
                                muster_error *error)
{
    const char *directory = self->settings->directory;
    reading.rules = self->work.rules;
    reading.output = directory;
    reading.is_joined = false; /* Its rows are not lined up yet, so bad ones may be skipped. */
    TRY(input_open(&self->input, names, reading, error));
    for (size_t i = 0; i < self->input.paths.count; i++) {
        const char *name = self->input.paths.items[i];
        join_block_place block;
        if (!join_block_find(name, &block)) {
            continue;
        }
        /* The join would replace a block of its own, and could then never be run again. */
        if (path_is_same(block.directory.text, directory)) {
            return FAIL(error, MUSTER_INVALID,
                        "the input includes %s, a block of the join in --out; name the input's "
                        "own files, or choose another --out",
                        name);
        }
        if (block.index == 0) {
            warn_of_lost_weights(block.directory.text, reading.events);
        }
    }
    return input_make_rereadable(&self->input, directory, error);
}

/* The first member of `one` that `other` lacks or has another value for, or NULL. */
static const char *find_difference(json_t *one, const json_t *other)
{
    const char *key;
    json_t *value;
    json_object_foreach (one, key, value) {
        if (!json_equal(value, json_object_get(other, key))) {
            return key;
        }
    }
    return NULL;
}

static muster_status check_same_join(const joiner *self, muster_error *error)
{
    json_t *stored = json_object_get(self->manifest, "identity");
    const char *key = find_difference(self->identity, stored);
    key = key != NULL ? key : find_difference(stored, self->identity);
    return key == NULL ? MUSTER_OK
                       : FAIL(error, MUSTER_INVALID,
                              "%s holds a different join: its %s differs. Choose another --out, or "
                              "replace it with --fresh",
                              self->settings->directory, key);
}

muster_status joiner_read_rows(joiner *self, muster_error *error)
{
    assert(self->input.settings.events != NULL); /* The input is open. */
    const join_settings *settings = self->settings;
    TRY(id_index_read(&self->ours, &self->input, &settings->index, error));
    const strings *columns = &self->ours.columns;
    if (settings->keeps_unjoined && strings_find(columns, JOINED_MARK) < columns->count) {
        return FAIL(error, MUSTER_INVALID,
                    "--keep-unjoined adds a column " JOINED_MARK
                    ", and the input has one already; give that another name");
    }
    TRY(join_output_make_filler(&self->ours, settings->negative_fill, &self->filler, error));
    json_t *stats_by = json_array();
    for (size_t i = 0; i < settings->stats_by->count; i++) {
        json_array_append_new(stats_by, json_string(settings->stats_by->items[i]));
    }
    self->identity = json_pack(
        "{ss so ss ss* sI sf sI ss% so so* so*}", "data", text_hex(self->ours.fingerprint).text,
        "--id", id_columns_to_json(settings->index.id), "--role", join_role(settings), "--time",
        settings->index.time, "--within", (json_int_t)settings->window_ms, "--negatives",
        settings->negative_rate, "--seed", (json_int_t)settings->seed, "--negative-fill",
        self->filler.at, self->filler.count, "--stats-by", stats_by, "--normalize",
        id_columns_steps_to_json(settings->index.id), "--keep-unjoined",
        settings->keeps_unjoined ? json_true() : NULL);
    if (self->identity == NULL) {
        return FAIL(error, MUSTER_INVALID, "--time and --negative-fill must be UTF-8 text");
    }
    return self->manifest != NULL ? check_same_join(self, error) : MUSTER_OK;
}

muster_status joiner_claim(joiner *self, muster_error *error)
{
    assert(self->identity != NULL && !self->is_finished);
    return claim_take(&self->owner, self->settings->directory, self->generation, error);
}

static muster_status fail_empty(joiner *join, const join_output *self, muster_error *error)
{
    const claim *owner = &join->owner;
    /* An earlier join stays. Only the blocks of one that was never committed go. */
    if (!join->work.replaces && !path_exists(path_join(owner->run.text, JOIN_MANIFEST_NAME).text)) {
        TRY(joined_clear(owner, error));
    }
    TRY(join_work_end(owner, error)); /* There is nothing to resume. */
    join->is_failure_mutual = true;
    if (self->matched_ids > 0) {
        return FAIL(error, MUSTER_INVALID,
                    "the join is empty: %s ids match, but no follower event is within --within "
                    "after a leader event of its id; are the roles and the times right?",
                    text_count(self->matched_ids).text);
    }
    return FAIL(error, MUSTER_INVALID,
                "the join is empty: none of the %s ids here, such as \"%s\", is among the other "
                "party's %s; are they spelled alike, letter case too%s? --normalize may help",
                text_count(join->ours.ids).text,
                json_string_value(json_array_get(self->stats.examples, 0)),
                text_count(self->found.their_ids).text,
                join->ours.id->names.count > 1 ? ", with --id in the same order" : "");
}

/* The join's id comes from both sides' content, so it is the same on every run. */
static muster_status name_join(join_output *self, short_text *id, muster_error *error)
{
    uint64_t contents[2];
    const size_t own = !self->found.settings->is_leader;
    TRY(block_writer_finish(&self->blocks, &contents[own], error));
    json_t *theirs;
    TRY(bridge_swap_json(self->found.bridge,
                         json_pack("{ss}", "content", text_hex(contents[own]).text), &theirs,
                         error));
    contents[!own] = json_hex_at(theirs, "content");
    json_decref(theirs);
    *id = text_hex(XXH3_64bits(contents, sizeof contents));
    return MUSTER_OK;
}

static json_t *make_report(const join_output *self, const char *id)
{
    const id_index *ours = self->found.ours;
    const uint64_t *counts = self->stats.counts;
    json_t *report = json_pack(
        "{ss sI sI sI sI sI sI sI sI sI sf}", "join_id", id, "rows", (json_int_t)self->blocks.rows,
        "joined", (json_int_t)self->joined, "negatives", (json_int_t)self->negatives, "input_rows",
        (json_int_t)ours->rows_read, "skipped_rows", (json_int_t)ours->skipped_rows, "duplicates",
        (json_int_t)(ours->rows_read - counts[ROW_JOINED] - counts[ROW_UNJOINED] -
                     counts[ROW_NEGATIVE]),
        "ids", (json_int_t)ours->ids, "peer_ids", (json_int_t)self->found.their_ids, "matched_ids",
        (json_int_t)self->matched_ids, "peer_join_rate",
        (double)self->matched_ids / (double)self->found.their_ids);
    json_object_update_new(report, join_stats_report(&self->stats));
    return report;
}

static muster_status commit(joiner *join, const char *drafts, json_t *manifest, muster_error *error)
{
    const claim *owner = &join->owner;
    join_work *work = &join->work;
    TRY(joined_prepare(owner, drafts, manifest, error));
    TRY(joined_clear(owner, error));
    if (work->replaces) {
        work->replaces = false;
        TRY(join_work_write(owner, *work, error));
    }
    return joined_commit(owner, drafts, json_array_size(json_object_get(manifest, "blocks")),
                         error);
}

/* The words of --missing, or NULL if the flag was not given. */
static json_t *list_missing(const joiner *join)
{
    const strings *words = join->input.settings.missing;
    json_t *list = words != NULL && words->count > 0 ? json_array() : NULL;
    for (size_t i = 0; list != NULL && i < words->count; i++) {
        json_array_append_new(list, json_string(words->items[i]));
    }
    return list;
}

static muster_status write_and_commit(joiner *join, join_output *self, json_t **report,
                                      muster_error *error)
{
    const path drafts = claim_draft(&join->owner, "blocks");
    if (mkdir(drafts.text, 0777) != 0) {
        return FAIL_SYSTEM(error, "create the directory", drafts.text);
    }
    TRY(block_writer_open(&self->blocks, drafts.text, &join->ours.columns,
                          join->settings->keeps_unjoined, join->settings->events->metrics, error));
    TRY(join_output_write(self, error));
    if (self->joined == 0) {
        return fail_empty(join, self, error);
    }

    short_text id;
    TRY(name_join(self, &id, error));
    *report = make_report(self, id.text);
    json_auto_t *manifest =
        json_pack("{ss si so so* sf sO sO sO}", "join_id", id.text, "rules", (int)join->ours.rules,
                  "id_column", id_columns_to_json(join->ours.id), "missing", list_missing(join),
                  "negative_rate", self->negative_rate, "identity", join->identity, "report",
                  *report, "blocks", self->blocks.written);
    return manifest != NULL ? commit(join, drafts.text, manifest, error) : FAIL_MEMORY(error);
}

static muster_status run(joiner *join, join_output *self, json_t **report, muster_error *error)
{
    const join_settings *settings = join->settings;
    const path work = path_join(settings->directory, JOINED_WORK);
    if (settings->is_fresh && !join->has_begun) {
        journal_forget(work.text);
    }
    TRY(join_work_write(&join->owner, join->work, error));
    join->has_begun = true;
    TRY(ALLOCATE(&self->found.matched, divide_up(join->ours.ids, 8), error));
    TRY(settings->is_private ? match_private(&self->found, work.text, error)
                             : match_plain(&self->found, error));
    match_set_gauges(&self->found, "join_read_index", join->ours.ids, self->found.their_ids);
    if (settings->window_ms >= 0) {
        TRY(attribution_find(&self->found, settings->window_ms * 1000, &self->uses, error));
    }
    return write_and_commit(join, self, report, error);
}

muster_status joiner_run_session(joiner *self, bridge *link, join_agreement agreed, json_t **report,
                                 muster_error *error)
{
    assert(self->owner.run.text[0] != '\0'); /* The directory is claimed. */
    join_output current = {.found = {.settings = self->settings,
                                     .ours = &self->ours,
                                     .their_ids = agreed.their_ids,
                                     .curve = agreed.curve,
                                     .is_peer_release_0_1 = agreed.is_peer_release_0_1,
                                     .bridge = link},
                           .negative_rate = agreed.negative_rate,
                           .filler = {self->filler.at, self->filler.count},
                           .stats = join_stats_make(self->settings)};
    *report = NULL;
    const muster_status status = run(self, &current, report, error);
    self->reused_points += current.found.reused_points;
    block_writer_close(&current.blocks);
    path_remove(path_join(self->owner.directory.text, "blocks").text);
    join_stats_free(&current.stats);
    free(current.found.matched);
    free(current.found.message.at);
    free(current.uses.at);
    return status;
}

void joiner_close(joiner *self, muster_status outcome)
{
    claim_release(&self->owner);
    id_index_free(&self->ours);
    input_close(&self->input);
    json_decref(self->manifest);
    json_decref(self->identity);
    free(self->filler.at);
    if (self->has_made_directory && outcome != MUSTER_OK) {
        rmdir(self->settings->directory);
    }
}
