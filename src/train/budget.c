#include "train/budget.h"

#include "executor/local_executor.h"
#include "feature_store/stored.h"
#include "features/side_table.h"
#include "features/smooth.h"
#include "graph/cut.h"
#include "graph/towers.h"
#include "model/evaluation.h"
#include "recommend/catalogue_export.h"
#include "retrieval/batches.h"
#include "retrieval/ranking.h"
#include "table/distinct.h"
#include "train/boosting.h"

#include <malloc.h>

/* Code, libraries, huge pages that are partly used, and what the allocator keeps. */
#define BASE_BYTES ((uint64_t)24 << 20)
#define THREAD_BYTES ((uint64_t)2 << 20)

static uint64_t step_bytes(const plan *steps, const training_data *data, uint64_t row_words,
                           size_t threads)
{
    const graph *network = &steps->compute.graph;
    const uint64_t batch = MIN(steps->batch_rows, data->train_count + data->valid_count);
    const uint64_t slices = divide_up(batch, steps->slice_rows);
    const uint64_t rows = MIN(batch, steps->slice_rows);
    /* A word of a vector has two members, and that of a smooth number up to four. An item of a
     * sequence brings its columns along. */
    const row_layout *layout = &steps->compute.layout;
    const side_table *items = layout->items;
    const uint64_t item_words = items != NULL ? items->starts[items->count] : 0;
    const uint64_t item_members =
        item_words == 0 ? 0
                        : SMOOTH_MEMBERS * MIN(item_words, rows * row_words *
                                                               divide_up(item_words, items->count));
    const uint64_t keys =
        rows * (row_words + layout->vector_words + (SMOOTH_MEMBERS - 1) * layout->smooths) +
        item_members;
    const uint64_t pooled = rows * (row_fields(layout) - layout->singles +
                                    layout->sequences * (SEQUENCE_MAX_EVENTS + 1));
    const uint64_t listed = data->rows.distinct_keys * divide_up(rows, DISTINCT_RUN_ROWS);
    const uint64_t values = (MIN(keys, listed + layout->vector_words * 2) + pooled) *
                            (2 * sizeof(uint64_t) + (1 + network->dim) * sizeof(float));
    const uint64_t dense = steps->store.dense_count * sizeof(float);
    const uint64_t pass = keys * 40 + cpu_pass_floats(network, rows) * sizeof(float);
    /* Each batch in flight is copied, and its cut is in the bridge's queues on its way out and
     * in. */
    const uint64_t link =
        steps->pipeline == 0
            ? 0
            : batch * (steps->pipeline * row_words * sizeof(uint64_t) +
                       (2 * steps->pipeline + 6) * cut_width(network) * sizeof(float));
    const uint64_t workspaces = MIN(plan_workspaces(steps, threads), MAX(threads, slices));
    const uint64_t prepared = local_executor_prepares(steps, threads)
                                  ? (threads > slices ? 2 : 1) * slices * (keys * 40 + values)
                                  : 0;
    /* Teams keep each slice's lookups, and scratch of their own. */
    const uint64_t teams =
        threads >= 2 * slices
            ? slices * values + threads * cpu_pass_thread_floats(network, rows) * sizeof(float)
            : 0;
    return link + 4 * dense + (slices + workspaces) * (values + dense) + workspaces * pass +
           prepared + teams;
}

/* What two towers need for their events, an epoch's order, the loss and a validation. */
static uint64_t tower_bytes(const plan *steps, const interactions *log, size_t threads)
{
    const size_t width = graph_tower_width(&steps->compute.graph);
    const uint64_t rows = MIN(steps->batch_rows, interactions_count(log));
    return interactions_bytes(log) + tower_batches_bytes(log, threads) + ranking_bytes(log, width) +
           rows * tower_batches_row_words(log, steps->slice_rows) * sizeof(uint64_t) +
           threads * slice_softmax_bytes(steps->slice_rows, width);
}

/* What the model of --init-from needs beyond the table's room. It is copied a shard at a time and
 * closed before the table is made, but it is open while ids are counted and while two parties
 * train. */
static uint64_t parent_bytes(const train_settings *settings, const plan *steps,
                             uint64_t table_bytes)
{
    const uint64_t parent = settings->memory.parent_bytes;
    if (steps->store.rules.is_closed || steps->pipeline > 0) {
        return parent;
    }
    const size_t idle_shards = SHARD_COUNT - MIN(SHARD_COUNT, pool_threads(settings->threads));
    return parent - MIN(parent, table_bytes / SHARD_COUNT * idle_shards);
}

/* What a save needs while training goes on. At their end, two parties read one shard beside the
 * table instead, for the model's id. */
static uint64_t saving_bytes(const plan *steps, uint64_t table_bytes)
{
    const uint64_t dense = STORE_DENSE_VECTORS * steps->store.dense_count * sizeof(float);
    return MAX(dense + snapshot_working_bytes(table_bytes),
               steps->pipeline > 0 ? table_bytes / SHARD_COUNT : 0);
}

/* What any run needs: the process, the schema, the store and the rows' indexes. */
static uint64_t usual_bytes(const training_data *data, size_t threads)
{
    return BASE_BYTES + threads * THREAD_BYTES + dataset_schema_bytes(&data->schema) +
           feature_store_resident_bytes(&data->store) + cache_resident_bytes(&data->cache) +
           dataset_index_bytes(&data->rows) + dataset_index_bytes(&data->valid_rows);
}

/* Two towers end by opening the whole model, wherever its table was, to add their catalogue. The
 * table and the rows are gone by then, and each thread takes a few rows through a tower. */
static muster_status find_export_bytes(const plan *steps, const training_data *data,
                                       uint64_t row_words, size_t threads, uint64_t *out,
                                       muster_error *error)
{
    SCOPED(tensor_list_free) tensor_list extras = {0};
    TRY(feature_store_tensors(&data->store, &extras, error));
    plan scoring = *steps;
    scoring.slice_rows = TOWERS_USUAL_BATCH_ROWS;
    scoring.batch_rows = threads * TOWERS_USUAL_BATCH_ROWS;
    *out = usual_bytes(data, threads) + step_bytes(&scoring, data, row_words, threads) +
           catalogue_export_bytes(&steps->compute.graph, steps->expected_ids, &extras,
                                  interactions_item_count(&data->events));
    return MUSTER_OK;
}

/* Trees hold every row as bins, so only the encoded rows can go to disk. */
static muster_status settle_trees(const train_settings *settings, training_data *data,
                                  const plan *steps, muster_error *error)
{
    const tree_input rows = boosting_input(settings, data);
    const size_t threads = pool_threads(settings->threads);
    const uint64_t trees = tree_executor_bytes(steps, &rows, data->peer_fields);
    const uint64_t working = trees + usual_bytes(data, threads) +
                             order_needs_of(&data->rows, false, steps->scored_rows, threads).bytes +
                             evaluator_bytes(data->valid_count, 1);
    if (working > settings->memory.limit) {
        return FAIL(error, MUSTER_NO_MEMORY,
                    "--model trees needs about %s of memory, since it holds every row, but %s %s; "
                    "leave out columns with --ignore, lower --depth, or use another --model",
                    text_size(working).text, settings->memory.limit_name,
                    text_size(settings->memory.limit).text);
    }
    return working + training_data_resident_bytes(data) > settings->memory.limit
               ? training_data_spill(data, settings->run, error)
               : MUSTER_OK;
}

muster_status budget_settle(const train_settings *settings, training_data *data,
                            uint64_t parent_ids, training_plan *planned, muster_error *error)
{
    malloc_trim(0); /* What reading has freed is not in the plan. */
    plan *steps = &planned->steps;
    if (plan_has_trees(steps)) {
        return settle_trees(settings, data, steps, error);
    }
    /* A table on servers is theirs to find room for. */
    const bool has_table = settings->servers == 0;
    const uint64_t expected_ids = has_table ? steps->expected_ids : 0;
    const uint64_t most_ids = has_table ? data->rows.distinct_keys + parent_ids : 0;
    const uint64_t limit = settings->memory.limit;
    const size_t threads = pool_threads(settings->threads);
    const bool counts_ids = steps->store.rules.is_closed;
    const uint64_t batch = MAX(steps->batch_rows, counts_ids ? BUDGET_COUNTING_ROWS : 0);
    /* A run of --follow resumes with no rows. */
    const order_needs training =
        data->rows.rows > 0 ? order_needs_of(&data->rows, planned->shuffles, batch, threads)
                            : (order_needs){.row_words = row_fixed_words(&steps->compute.layout)};
    const order_needs validating =
        data->valid_count > 0 ? order_needs_of(data->valid.data, false, steps->batch_rows, threads)
                              : (order_needs){0};
    const uint64_t validation =
        validating.bytes + evaluator_bytes(data->valid_count, graph_heads(&steps->compute.graph));
    const uint64_t table_bytes = table_bytes_for(&steps->store.rules, expected_ids);
    const bool has_towers = data->schema.is_retrieval;
    const uint64_t feeding =
        has_towers ? tower_bytes(steps, &data->events, threads) : training.bytes + validation;
    const uint64_t row_words = has_towers
                                   ? tower_batches_row_words(&data->events, steps->slice_rows)
                                   : MAX(training.row_words, validating.row_words);
    const uint64_t working =
        usual_bytes(data, threads) + feeding + parent_bytes(settings, steps, table_bytes) +
        saving_bytes(steps, table_bytes) + step_bytes(steps, data, row_words, threads);
    uint64_t exporting = 0;
    TRY(has_towers ? find_export_bytes(steps, data, row_words, threads, &exporting, error)
                   : MUSTER_OK);
    if (exporting > MAX(limit, working + table_bytes)) {
        return FAIL(error, MUSTER_NO_MEMORY,
                    "writing the model needs about %s of memory, since that holds all its ids and "
                    "two copies of the vectors of %s items, but %s %s; lower --dim",
                    text_size(exporting).text,
                    text_count(interactions_item_count(&data->events)).text,
                    settings->memory.limit_name, text_size(limit).text);
    }
    if (working + table_bytes > limit) {
        return FAIL(error, MUSTER_NO_MEMORY,
                    "training needs about %s of memory (%s for %s ids, %s for layers, steps and "
                    "their rows), but %s %s; shrink the model with --min-count, --dim, --hidden or "
                    "--ignore, or "
                    "lower --slice or --threads",
                    text_size(working + table_bytes).text, text_size(table_bytes).text,
                    text_count(expected_ids).text, text_size(working).text,
                    settings->memory.limit_name, text_size(limit).text);
    }
    const uint64_t roomy = table_bytes_for(&steps->store.rules, most_ids + most_ids / 4);
    if (working + roomy + training_data_resident_bytes(data) > limit) {
        TRY(training_data_spill(data, settings->run, error));
    }
    if (dataset_spilled_bytes(&data->rows) > 0) {
        job_events_note(settings->events, "keeping %s of encoded rows on disk, in %s",
                        text_size(dataset_spilled_bytes(&data->rows)).text, settings->run);
    }
    steps->store.max_bytes = limit - working - training_data_resident_bytes(data);
    return MUSTER_OK;
}
