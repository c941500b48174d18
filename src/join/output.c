#include "join/output.h"

#include "base/random.h"
#include "cell/cell.h"
#include "input/header.h"
#include "join/id_warnings.h"
#include "metrics/registry.h"

#define IDS_PER_REPORT 4096

/* The draw depends on the id and the row's place among its events, not on the file's order. */
static bool is_sampled(const join_output *self, size_t event)
{
    const id_index *ours = self->found.ours;
    const uint64_t draw =
        random_at(random_stream(self->found.settings->seed, RANDOM_NEGATIVE, ours->key.low), event);
    return self->found.settings->is_leader &&
           ldexp((double)(draw >> 11), -53) < self->negative_rate;
}

/* Writes the present id's joined rows, or else its negatives or its unjoined rows. */
static muster_status write_id(join_output *self, bool writes_joined, size_t *next_use,
                              muster_error *error)
{
    const id_index *ours = self->found.ours;
    const bool is_matched = bit_at(self->found.matched, ours->number);
    for (size_t event = 0; event < ours->rows.count; event++) {
        const id_index_row *row = ours->rows.at[event];
        const uint32_t uses =
            is_matched && self->uses.count > 0 ? self->uses.at[(*next_use)++] : is_matched;
        const bool is_negative = uses == 0 && is_sampled(self, event);
        const bool is_kept = is_negative || (uses == 0 && self->found.settings->keeps_unjoined);
        for (uint32_t i = 0; i < (writes_joined ? uses : is_kept); i++) {
            TRY(block_writer_add(&self->blocks, id_index_row_csv(row), error));
        }
        if (writes_joined) {
            const row_outcome if_unjoined = is_negative ? ROW_NEGATIVE : ROW_UNJOINED;
            const row_outcome outcome = uses > 0 ? ROW_JOINED : if_unjoined;
            TRY(join_stats_add(&self->stats, row, outcome, ours->key.low + event, error));
        }
    }
    return MUSTER_OK;
}

/* Sets *digest to a sum over the matched ids, which both parties must get alike. */
static muster_status write_pass(join_output *self, bool writes_joined, uint64_t *digest,
                                muster_error *error)
{
    const matching *found = &self->found;
    size_t next_use = 0;
    uint64_t joined_rows = 0;
    for (size_t i = 0; i < self->uses.count; i++) {
        joined_rows += self->uses.at[i];
    }
    id_spread spread = id_spread_make(joined_rows);
    *digest = self->matched_ids = 0;
    id_index_rewind(found->ours);
    for (uint64_t number = 0; number < found->ours->ids; number++) {
        if (number % IDS_PER_REPORT == 0) {
            job_events_progress(found->settings->events, "writing", number, found->ours->ids);
            TRY(job_events_check(found->settings->events, error));
            join_stats_record_totals(&self->stats);
        }
        TRY(id_index_next(found->ours, error));
        const uint64_t before = self->blocks.rows;
        TRY(write_id(self, writes_joined, &next_use, error));
        id_spread_add(&spread, id_index_row_id(found->ours->rows.at[0]),
                      writes_joined ? self->blocks.rows - before : 0);
        if (bit_at(found->matched, number)) {
            *digest += random_at(found->ours->key.low, self->matched_ids++);
        }
    }
    id_spread_report(&spread, "joined rows", id_columns_show(found->ours->id).text,
                     found->settings->events);
    return MUSTER_OK;
}

/* Counts the rows that have no id as unjoined, or else writes them. */
static muster_status visit_rows_without_id(join_output *self, bool writes, muster_error *error)
{
    sorter *rows = &self->found.ours->without_id;
    sorter_rewind(rows);
    do {
        TRY(job_events_check(self->found.settings->events, error));
        TRY(sorter_next(rows, error));
        for (size_t i = 0; i < rows->group.count; i++) {
            const id_index_row *row = (const id_index_row *)rows->group.at[i]->bytes;
            TRY(writes ? block_writer_add(&self->blocks, id_index_row_csv(row), error)
                       : join_stats_add(&self->stats, row, ROW_UNJOINED,
                                        rows->group.at[i]->key.low + i, error));
        }
    } while (rows->group.count > 0);
    return MUSTER_OK;
}

static muster_status write_unjoined(join_output *self, muster_error *error)
{
    uint64_t digest;
    TRY(block_writer_begin_unjoined(&self->blocks, error));
    TRY(write_pass(self, false, &digest, error));
    return visit_rows_without_id(self, true, error);
}

muster_status join_output_write(join_output *self, muster_error *error)
{
    uint64_t digest;
    json_auto_t *theirs = NULL;
    TRY(write_pass(self, true, &digest, error));
    TRY(visit_rows_without_id(self, false, error));
    job_events *events = self->found.settings->events;
    join_stats_record_totals(&self->stats);
    join_stats_record_by_column(&self->stats);
    registry_set(events->metrics, "join_rate", TAGS("side", "peer"),
                 (double)self->matched_ids / (double)self->found.their_ids);
    self->joined = self->blocks.rows;
    self->negatives = self->stats.counts[ROW_NEGATIVE];
    TRY(bridge_swap_json(self->found.bridge,
                         json_pack("{sI ss sI}", "joined", (json_int_t)self->joined, "digest",
                                   text_hex(digest).text, "negatives", (json_int_t)self->negatives),
                         &theirs, error));
    self->negatives =
        self->found.settings->is_leader ? self->negatives : json_count_at(theirs, "negatives");
    if (json_count_at(theirs, "joined") != self->joined ||
        json_hex_at(theirs, "digest") != digest) {
        return FAIL(error, MUSTER_IO,
                    "the two parties did not find the same rows; run both again with --fresh");
    }
    if (self->found.settings->keeps_unjoined) {
        return write_unjoined(self, error);
    }
    if (self->found.settings->is_leader && self->negatives > 0) {
        return write_pass(self, false, &digest, error);
    }
    for (uint64_t i = 0; i < self->negatives; i++) {
        TRY(job_events_check(events, error));
        TRY(block_writer_add(&self->blocks, self->filler, error));
    }
    return MUSTER_OK;
}

muster_status join_output_make_filler(const id_index *ours, const strings *fills, byte_array *out,
                                      muster_error *error)
{
    SCOPED(strings_free) strings names = {0};
    for (size_t i = 0; i < fills->count; i++) {
        const span name = {fills->items[i], strcspn(fills->items[i], "=")};
        TRY(cell_add_name(&names, name, error));
        if (name.data[name.size] != '=') {
            return FAIL(error, MUSTER_INVALID, "--negative-fill takes COL=VALUE, not \"%s\"",
                        name.data);
        }
        if (strings_find(&ours->columns, names.items[i]) == ours->columns.count) {
            return header_fail_absent("the input", &ours->columns, names.items[i],
                                      " for --negative-fill", error);
        }
    }
    for (size_t column = 0; column < ours->columns.count; column++) {
        const size_t fill = strings_find(&names, ours->columns.items[column]);
        const char *unfilled =
            column == ours->id_column ? "NA" : ""; /* Readers skip a wholly empty row. */
        TRY(csv_write_cell(
            out, span_of(fill < fills->count ? strchr(fills->items[fill], '=') + 1 : unfilled),
            error));
        TRY(ARRAY_APPEND(out, column + 1 < ours->columns.count ? "," : "\n", 1, error));
    }
    return MUSTER_OK;
}
