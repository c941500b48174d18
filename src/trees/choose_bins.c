#include "trees/choose_bins.h"

#include "base/sort.h"
#include "columns/bins.h"
#include "features/hasher.h"
#include "score/row_columns.h"
#include "table/distinct.h"

#define HOURS 24
#define WEEKDAYS 7
#define TIME_FEATURES 3       /* The hour, the weekday and perhaps the period. */
#define MOST_LIST_FEATURES 64 /* So many values of a list, the most frequent, are features. */

/* A further feature of a category takes as much time as any. So it is made only if its values that
 * are frequent enough to be split off have this share of the rows. */
#define MOST_CATEGORY_FEATURES 4
#define FREQUENT_VALUE_ROWS 10
#define LEAST_FURTHER_SHARE 0.02

typedef struct {
    binning *out;
    size_t most_bins;
    pair_array coded;    /* Each key that has a bin, with its code. */
    uint32_t column;     /* The one in progress. */
    field_hasher hasher; /* Of that column. */
    pair_array counted;  /* Its distinct keys, with their counts in the sample. */
    u64_array cells;     /* Scratch for counting, as are the next two. */
    u32_array numbers;
    distinct seen;
} bin_chooser;

static void bin_chooser_free(bin_chooser *self)
{
    free(self->coded.at);
    free(self->counted.at);
    free(self->cells.at);
    free(self->numbers.at);
    distinct_free(&self->seen);
}

muster_status choose_bins_check(const feature_store *store, muster_error *error)
{
    SCOPED(row_columns_free) row_columns columns = {0};
    TRY(row_columns_open(&columns, store, error));
    for (size_t i = 0; i < columns.all.count; i++) {
        const field_kind kind = columns.all.at[i].field->kind;
        if (kind == FIELD_SEQUENCE && schema_has_history(store->main)) {
            return FAIL(error, MUSTER_INVALID,
                        "--model trees cannot read the history that --user, --item and --time "
                        "make; leave out one of the three, or use --model din");
        }
        if (kind == FIELD_SEQUENCE || kind == FIELD_VECTOR) {
            return FAIL(error, MUSTER_INVALID,
                        "--model trees cannot read the %s \"%s\"; leave it out with --ignore, or "
                        "use --model deepfm",
                        field_kind_name(kind), columns.names.items[i]);
        }
    }
    return MUSTER_OK;
}

/* The keys of a row's cell of the column in progress. */
static const uint64_t *find_cell(const row_layout *layout, const uint64_t *row, size_t column,
                                 size_t *count)
{
    if (column < layout->singles) {
        *count = 1;
        return row + 1 + column;
    }
    const uint64_t *cell = row + row_fixed_words(layout);
    for (size_t i = layout->singles; i < column; i++) {
        cell += 1 + *cell;
    }
    *count = *cell;
    return cell + 1;
}

static muster_status count_keys(bin_chooser *self, const row_layout *layout, const row_list *sample,
                                muster_error *error)
{
    self->cells.count = 0;
    for (size_t row = 0; row < sample->count; row++) {
        size_t count;
        const uint64_t *keys = find_cell(layout, sample->at[row], self->column, &count);
        TRY(ARRAY_APPEND(&self->cells, keys, count, error));
    }
    TRY(ARRAY_RESERVE(&self->numbers, self->cells.count, error));
    TRY(distinct_reset(&self->seen, self->cells.count, error));
    distinct_add(&self->seen, self->cells.at, self->cells.count, self->numbers.at);
    TRY(ARRAY_RESERVE(&self->counted, self->seen.keys.count, error));
    self->counted.count = self->seen.keys.count;
    for (size_t i = 0; i < self->counted.count; i++) {
        self->counted.at[i] = (sort_pair){.key = self->seen.keys.at[i]};
    }
    for (size_t i = 0; i < self->cells.count; i++) {
        self->counted.at[self->numbers.at[i]].value++;
    }
    return MUSTER_OK;
}

static uint64_t count_of(const bin_chooser *self, uint64_t key)
{
    for (size_t i = 0; i < self->counted.count; i++) {
        if (self->counted.at[i].key == key) {
            return self->counted.at[i].value;
        }
    }
    return 0;
}

/* Adds a feature that has only bin 0. */
static muster_status add_feature(bin_chooser *self, tree_feature added, muster_error *error)
{
    added.column = self->column;
    added.bins = 1;
    return self->out->features.count < MAX_FEATURES
               ? ARRAY_APPEND(&self->out->features, &added, 1, error)
               : FAIL(error, MUSTER_INVALID,
                      "--model trees reads at most %s features, and a list makes up to %d; leave "
                      "out columns with --ignore",
                      text_count(MAX_FEATURES).text, MOST_LIST_FEATURES);
}

/* Puts a key in the last feature: in a new bin, or else in its last. */
static muster_status add_key(bin_chooser *self, uint64_t key, bool begins_bin, muster_error *error)
{
    const size_t number = self->out->features.count - 1;
    tree_feature *last = &self->out->features.at[number];
    last->bins += begins_bin;
    const sort_pair coded = {.key = key, .value = number * MAX_BINS + last->bins - 1};
    return ARRAY_APPEND(&self->coded, &coded, 1, error);
}

/* A feature whose bins are `keys`. If those are too many, neighbours share one. */
static muster_status add_ordered(bin_chooser *self, const uint64_t *keys, size_t count,
                                 muster_error *error)
{
    TRY(add_feature(self, (tree_feature){.is_ordered = true}, error));
    bin_dealer dealer = {.values_left = count, .bins_left = self->most_bins - 1};
    for (size_t i = 0; i < count; i++) {
        dealer.rows_left += count_of(self, keys[i]);
    }
    tree_feature *added = &self->out->features.at[self->out->features.count - 1];
    const uint64_t half = dealer.rows_left / 2;
    for (size_t i = 0, before = 0; i < count; i++) {
        const uint64_t rows = count_of(self, keys[i]);
        TRY(add_key(self, keys[i], bin_dealer_add(&dealer, rows), error));
        added->usual_bin = before <= half ? added->bins - 1 : added->usual_bin;
        before += rows;
    }
    return MUSTER_OK;
}

/* Turns `counted` into the keys by falling count, with each key as its pair's value. */
static muster_status rank_keys(bin_chooser *self, muster_error *error)
{
    for (sort_pair *at = self->counted.at; at < self->counted.at + self->counted.count; at++) {
        *at = (sort_pair){.key = UINT64_MAX - at->value, .value = at->key};
    }
    return sort_pairs(self->counted.at, self->counted.count, error);
}

static size_t most_category_features(size_t most_bins)
{
    return most_bins == MAX_BINS ? MOST_CATEGORY_FEATURES : 1;
}

/* Whether the ranked values from number `first` on are worth a further feature. */
static bool deserves_feature(const bin_chooser *self, size_t first)
{
    uint64_t frequent = 0;
    for (size_t i = first; i < MIN(first + self->most_bins - 1, self->counted.count); i++) {
        const uint64_t rows = UINT64_MAX - self->counted.at[i].key;
        frequent += rows >= FREQUENT_VALUE_ROWS ? rows : 0;
    }
    return (double)frequent > LEAST_FURTHER_SHARE * (double)self->cells.count;
}

/* Each feature has the next most frequent values, and all the others are in its bin 0. */
static muster_status add_category(bin_chooser *self, muster_error *error)
{
    TRY(rank_keys(self, error));
    const size_t each = self->most_bins - 1;
    size_t features = 1;
    while (features < most_category_features(self->most_bins) &&
           deserves_feature(self, features * each)) {
        features++;
    }
    const size_t kept = MIN(self->counted.count, features * each);
    for (size_t first = 0; first < features * each; first += each) {
        const tree_feature added = {.is_partial = kept < self->counted.count,
                                    .usual_bin = first == 0};
        TRY(add_feature(self, added, error));
        for (size_t i = first; i < MIN(first + each, kept); i++) {
            TRY(add_key(self, self->counted.at[i].value, true, error));
        }
    }
    return MUSTER_OK;
}

static muster_status add_list(bin_chooser *self, muster_error *error)
{
    const size_t kept = MIN(self->counted.count, MOST_LIST_FEATURES);
    TRY(rank_keys(self, error));
    for (size_t i = 0; i < kept; i++) {
        const uint64_t key = self->counted.at[i].value;
        if (key != self->hasher.missing_key) { /* An empty list is one that has none of the rest. */
            TRY(add_feature(self, (tree_feature){.is_partial = kept < self->counted.count}, error));
            TRY(add_key(self, key, true, error));
        }
    }
    return MUSTER_OK;
}

static muster_status add_column(bin_chooser *self, const field *of, muster_error *error)
{
    const uint64_t *bin_keys = self->hasher.bin_keys + 1; /* The first is that of a missing cell. */
    if (of->kind == FIELD_NUMBER) {
        return add_ordered(self, bin_keys, of->edge_count + 1, error);
    }
    if (of->kind == FIELD_TIME) {
        TRY(add_ordered(self, bin_keys, HOURS, error));
        TRY(add_ordered(self, bin_keys + HOURS, WEEKDAYS, error));
        return of->periods.count > 0
                   ? add_ordered(self, bin_keys + HOURS + WEEKDAYS, of->periods.count, error)
                   : MUSTER_OK;
    }
    return of->kind == FIELD_MULTI ? add_list(self, error) : add_category(self, error);
}

static const schema *schema_of(const feature_store *store, const row_column *column)
{
    return column->side == SIDE_COUNT ? store->main : &store->sides[column->side].schema;
}

muster_status choose_bins(const feature_store *store, const row_list *sample, size_t most_bins,
                          binning *out, muster_error *error)
{
    SCOPED(row_columns_free) row_columns columns = {0};
    SCOPED(bin_chooser_free) bin_chooser self = {.out = out, .most_bins = most_bins};
    TRY(row_columns_open(&columns, store, error));
    for (; self.column < columns.all.count; self.column++) {
        const row_column *column = &columns.all.at[self.column];
        hasher_prepare(&self.hasher, schema_of(store, column), column->field);
        TRY(count_keys(&self, &store->layout, sample, error));
        TRY(add_column(&self, column->field, error));
    }
    TRY(sort_pairs(self.coded.at, self.coded.count, error));
    for (size_t i = 0; i < self.coded.count; i++) {
        const float code = (float)self.coded.at[i].value;
        TRY(ARRAY_APPEND(&out->keys, &self.coded.at[i].key, 1, error));
        TRY(ARRAY_APPEND(&out->codes, &code, 1, error));
    }
    return binning_index(out, error);
}

binning_size choose_bins_most(const feature_store *store, size_t most_bins, uint64_t distinct_keys)
{
    const schema *schemas[] = {store->main, &store->sides[SIDE_USERS].schema,
                               &store->sides[SIDE_ITEMS].schema};
    size_t of_kind[FIELD_KIND_COUNT] = {0};
    for (size_t i = 0; i < COUNT_OF(schemas); i++) {
        for (size_t k = 0; k < schemas[i]->fields.count; k++) {
            of_kind[schemas[i]->fields.at[k].kind]++;
        }
    }
    const size_t further = MIN(of_kind[FIELD_CATEGORY] * (most_category_features(most_bins) - 1),
                               distinct_keys / (most_bins - 1));
    const size_t with_many_bins = of_kind[FIELD_NUMBER] + of_kind[FIELD_CATEGORY] + further +
                                  of_kind[FIELD_TIME] * TIME_FEATURES;
    const size_t with_two_bins = of_kind[FIELD_MULTI] * MOST_LIST_FEATURES;
    return (binning_size){.features = with_many_bins + with_two_bins,
                          .bins = with_many_bins * most_bins + with_two_bins * 2};
}
