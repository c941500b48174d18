#include "training_data/holdout.h"

#include "dataset/latest_rows.h"
#include "training_data/aggregation.h"

static muster_status mark_latest(const holdout_settings *settings, const holdout_source *from,
                                 bool *is_marked, muster_error *error)
{
    const char *time = from->schema->time;
    if (from->has_peer) {
        job_events_warn(from->events,
                        "the other party cannot see --time %s, so the holdout is a random sample; "
                        "to validate on later rows, join them apart and give them to --valid",
                        time);
        return MUSTER_OK;
    }
    TRY(latest_rows_mark(from->rows, settings->fraction, is_marked, error));
    if (*is_marked) {
        job_events_note(from->events, "holding out the latest rows by column \"%s\"", time);
    } else {
        job_events_warn(from->events,
                        "too many rows have the same time in column \"%s\" to hold out the latest "
                        "%g%%, so the holdout is a random sample",
                        time, 100 * settings->fraction);
    }
    return MUSTER_OK;
}

/* Sets *is_marked if the rows are aggregated. Counts are then divided between the two sets. */
static muster_status mark_pairs(const holdout_settings *settings, const holdout_source *from,
                                row_set *train, row_set *valid, bool *is_marked,
                                muster_error *error)
{
    pairing found = PAIRS_NONE;
    bool are_counts = false;
    TRY(aggregation_detect(from->rows, &found, &are_counts, error));
    if (found == PAIRS_NONE) {
        return MUSTER_OK;
    }
    static const char *const FINDING =
        "the rows look aggregated: the same features come once with each label";
    /* A run that release 0.1 began keeps the holdout that it had. */
    if (from->has_peer || from->schema->is_unversioned) {
        job_events_warn(from->events,
                        "%s, and --weight %s counts the events. A random holdout parts those rows, "
                        "which stops training too early; validate on other events with --valid, or "
                        "give --holdout 0 and --epochs or --trees",
                        FINDING, from->schema->weight);
        return MUSTER_OK;
    }
    *is_marked = true;
    if (are_counts) {
        job_events_note(from->events,
                        "%s, so the holdout takes %g%% of the events that each row counts", FINDING,
                        100 * settings->fraction);
        return aggregation_divide_counts(from->rows, settings->fraction, train, valid, error);
    }
    job_events_note(from->events, "%s, so the holdout keeps such rows together", FINDING);
    return aggregation_mark(from->rows, found, settings->fraction, settings->seed, error);
}

muster_status holdout_choose(const holdout_settings *settings, const holdout_source *from,
                             row_set *train, row_set *valid, muster_error *error)
{
    const uint64_t rows = from->rows->rows;
    *train = *valid = (row_set){.data = from->rows, .end = rows, .seed = settings->seed};
    if (settings->kind == HOLDOUT_FILES) {
        valid->data = from->valid_rows;
        valid->end = from->valid_rows->rows;
        return MUSTER_OK;
    }
    if (settings->kind == HOLDOUT_LAST) {
        train->end = valid->begin = rows - (uint64_t)llround((double)rows * settings->fraction);
        return MUSTER_OK;
    }
    bool is_marked = false;
    if (settings->fraction > 0 && from->schema->time != NULL) {
        TRY(mark_latest(settings, from, &is_marked, error));
    }
    if (settings->fraction > 0 && from->schema->weight != NULL && !is_marked) {
        TRY(mark_pairs(settings, from, train, valid, &is_marked, error));
    }
    if (settings->fraction == 0) {
        valid->end = 0;
        return MUSTER_OK;
    }
    train->choice = train->part == COUNTS_WHOLE ? ROWS_UNMARKED : ROWS_ALL;
    valid->choice = ROWS_MARKED;
    return is_marked ? MUSTER_OK
                     : row_set_draw(from->rows, settings->fraction, settings->seed, error);
}
