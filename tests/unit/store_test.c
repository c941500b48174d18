/* The store, with the table and the optimizers behind it. */
#include "support.h"

#include "table/optimizer.h"
#include "table/store.h"

#define WIDTH ((size_t)4)
#define DENSE ((size_t)70)
#define MOST_KEYS ((size_t)6000)

static const store_plan PLAN = {
    .rules = {.width = WIDTH,
              .optimizer = MUSTER_ADAGRAD,
              .rates = {.rate = 0.1f, .l1 = 0.5f, .l2 = 0.03f},
              .accumulator = 0.8f,
              .deviation = 0.2f,
              .seed = 11},
    .dense_count = DENSE,
    .dense_rate = 0.01f,
    .max_bytes = UINT64_MAX,
};

static pool *one_thread;
static pool *five_threads;

/* Keys 0 to 63 have a shard each, and so on round. */
static uint64_t key_at(size_t number)
{
    return (uint64_t)number << (64 - SHARD_BITS) | random_at(1, number) >> 22 << 16 | number;
}

static size_t number_of(uint64_t key)
{
    return (uint16_t)key;
}

static key_list list_of(range numbers)
{
    key_list list = {0};
    EXPECT_OK(ARRAY_RESERVE(&list.keys, numbers.end - numbers.begin, &last_error));
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        for (size_t number = shard; number < numbers.end; number += SHARD_COUNT) {
            if (number >= numbers.begin) {
                list.keys.at[list.keys.count++] = key_at(number);
            }
        }
        list.starts[shard + 1] = (uint32_t)list.keys.count;
    }
    return list;
}

/* Element `at` of the gradients that `seed` stands for. The dense ones follow all the keys'. */
static float gradient_at(uint64_t seed, size_t at)
{
    return roll_float(&(dice){seed, at});
}

static muster_status push_keys(store *to, slice_tag tag, range numbers, uint64_t seed)
{
    gradients made = {.list = list_of(numbers)};
    EXPECT_OK(ARRAY_RESERVE(&made.sparse, made.list.keys.count * WIDTH, &last_error));
    EXPECT_OK(ARRAY_RESERVE(&made.dense, DENSE, &last_error));
    for (size_t i = 0; i < made.list.keys.count * WIDTH; i++) {
        made.sparse.at[i] =
            gradient_at(seed, number_of(made.list.keys.at[i / WIDTH]) * WIDTH + i % WIDTH);
    }
    for (size_t i = to->dense.begin; i < to->dense.end; i++) {
        made.dense.at[i - to->dense.begin] = gradient_at(seed, MOST_KEYS * WIDTH + i);
    }
    const muster_status status = to->params.push(&to->params, tag, &made, &last_error);
    gradients_free(&made);
    return status;
}

static void push_slice(store *to, uint32_t index, range numbers, uint64_t seed)
{
    EXPECT_OK(push_keys(
        to,
        (slice_tag){.step = to->step, .index = index, .count = STORE_MAX_SLICES, .trains = true},
        numbers, seed));
}

static void take_step(store *self, range numbers, uint64_t seed)
{
    push_slice(self, 0, numbers, seed);
    EXPECT_OK(store_apply(self, 1, five_threads, &last_error));
}

static void pull_key(store *from, size_t number, bool trains, float *values)
{
    key_list list = list_of((range){number, number + 1});
    const float *dense;
    const slice_tag tag = {.step = from->step, .count = 1, .trains = trains};
    EXPECT_OK(from->params.pull(&from->params, tag, &list, values, &dense, &last_error));
    assert_ptr_equal(dense, trains || from->averages == NULL ? from->weights : from->averages);
    free(list.keys.at);
}

static void open_store(store *self, const store_plan *plan, range shards, size_t capacity)
{
    const cpu_kernel *kernel;
    EXPECT_OK(kernel_choose(NULL, &kernel, &last_error));
    EXPECT_OK(store_open(self, plan, shards, capacity, kernel, &last_error));
}

/* Whether `whole` holds the very bytes of `part`, in all the shards of `part`. */
static bool holds(const store *whole, const store *part)
{
    const size_t at = part->dense.begin;
    const size_t size = (part->dense.end - at) * sizeof(float);
    bool is_same = same_bytes(whole->weights + at, part->weights, size) &&
                   same_bytes(whole->means + at, part->means, size) &&
                   same_bytes(whole->squares + at, part->squares, size);
    for (size_t shard = part->shards.begin; shard < part->shards.end; shard++) {
        const size_t count = store_table(part)->counts[shard];
        is_same = is_same && store_table(whole)->counts[shard] == count;
        for (size_t i = 0; is_same && i < count; i++) {
            is_same =
                same_bytes(table_entry(store_table(whole), shard, i),
                           table_entry(store_table(part), shard, i), store_table(part)->stride);
        }
    }
    return is_same;
}

/* One weight of a textbook optimizer. */
typedef struct {
    double weight;
    double first;  /* FTRL's z, or Adam's m. */
    double second; /* The sum of squares, or Adam's v. */
} textbook;

/* Duchi, Hazan and Singer, 2011, with L2 as part of the loss. */
static void textbook_adagrad(textbook *it, double gradient, kernel_rates rates)
{
    gradient += rates.l2 * it->weight;
    it->second += gradient * gradient;
    it->weight -= rates.rate / sqrt(it->second) * gradient;
}

/* McMahan and others, 2013, algorithm 1, with beta 0 and n starting at the accumulator. */
static void textbook_ftrl(textbook *it, double gradient, kernel_rates rates)
{
    const double sigma = (sqrt(it->second + gradient * gradient) - sqrt(it->second)) / rates.rate;
    it->first += gradient - sigma * it->weight;
    it->second += gradient * gradient;
    it->weight = fabs(it->first) <= rates.l1 ? 0
                                             : -(it->first - copysign(rates.l1, it->first)) /
                                                   (sqrt(it->second) / rates.rate + rates.l2);
}

static void check_sparse_optimizer(muster_optimizer optimizer)
{
    store_plan plan = PLAN;
    plan.rules.optimizer = optimizer;
    const kernel_rates rates = plan.rules.rates;
    store it;
    open_store(&it, &plan, ALL_SHARDS, 1);
    float got[WIDTH];
    textbook want[WIDTH];
    pull_key(&it, 0, true, got);
    for (size_t k = 0; k < WIDTH; k++) {
        const double squares = plan.rules.accumulator;
        want[k] = (textbook){got[k], -got[k] * (sqrt(squares) / rates.rate + rates.l2), squares};
    }
    size_t zeros = 0;
    for (uint64_t step = 0; step < 60; step++) {
        push_slice(&it, 1, (range){0, 1}, 100 + step);
        push_slice(&it, 0, (range){0, 1}, step);
        EXPECT_OK(store_apply(&it, 2, one_thread, &last_error));
        pull_key(&it, 0, true, got);
        zeros += got[0] == 0;
        for (size_t k = 0; k < WIDTH; k++) {
            (optimizer == MUSTER_FTRL ? textbook_ftrl : textbook_adagrad)(
                &want[k], (double)gradient_at(step, k) + gradient_at(100 + step, k),
                (kernel_rates){rates.rate, k == 0 ? rates.l1 : 0, rates.l2});
            EXPECT(is_near(got[k], want[k].weight, 2e-6), "step %d, weight %zu: %g, not %g",
                   (int)step, k, got[k], want[k].weight);
        }
    }
    assert_int_equal(zeros > 0, optimizer == MUSTER_FTRL);
    store_close(&it);
}

static void adagrad_follows_the_textbook(void **state)
{
    check_sparse_optimizer(MUSTER_ADAGRAD);
}

static void ftrl_follows_the_textbook(void **state)
{
    check_sparse_optimizer(MUSTER_FTRL);
}

/* Kingma and Ba, 2015, algorithm 1. */
static void adam_follows_the_textbook(void **state)
{
    store it;
    open_store(&it, &PLAN, ALL_SHARDS, 1);
    textbook want[DENSE] = {{0}};
    for (unsigned t = 1; t <= 60; t++) {
        take_step(&it, (range){0, 0}, t);
        for (size_t i = 0; i < DENSE; i++) {
            const double gradient = gradient_at(t, MOST_KEYS * WIDTH + i);
            want[i].first = 0.9 * want[i].first + 0.1 * gradient;
            want[i].second = 0.999 * want[i].second + 0.001 * gradient * gradient;
            want[i].weight -= PLAN.dense_rate * want[i].first / (1 - pow(0.9, t)) /
                              (sqrt(want[i].second / (1 - pow(0.999, t))) + 1e-8);
            EXPECT(is_near(it.weights[i], want[i].weight, 2e-6), "step %u, weight %zu", t, i);
        }
    }
    store_close(&it);
}

static void a_resumed_entry_keeps_its_weights_under_ftrl(void **state)
{
    static const float weights[WIDTH] = {-0.3f, 0.2f, -0.7f, 0};
    static const float no_gradient[WIDTH] = {0};
    store_plan plan = PLAN;
    plan.rules.optimizer = MUSTER_FTRL;
    store it;
    open_store(&it, &plan, ALL_SHARDS, 1);
    entry *added = table_add(store_table(&it), key_at(0));
    entry_resume(&plan.rules, weights, (float[]){3, 5}, added);
    it.kernel->ftrl((float *[]){added->floats}, no_gradient, 1, WIDTH, plan.rules.rates);
    for (size_t k = 0; k < WIDTH; k++) {
        EXPECT(is_near(added->floats[k], weights[k], 1e-6), "weight %zu", k);
    }
    float summary[2];
    entry_summarise(&plan.rules, added, summary);
    assert_true(summary[0] == 3 && summary[1] == 5);
    store_close(&it);
}

#define SLICES 6

static float sum_in_slice_order(size_t at)
{
    float sum = 0;
    for (uint64_t slice = 0; slice < SLICES; slice++) {
        sum += gradient_at(slice, at);
    }
    return sum;
}

static void gradients_are_added_in_slice_order(void **state)
{
    const range numbers = {0, 200};
    store it;
    open_store(&it, &PLAN, ALL_SHARDS, 1);
    for (uint32_t slice = SLICES; slice-- > 0;) {
        push_slice(&it, slice, numbers, slice);
    }
    EXPECT_OK(store_apply(&it, SLICES, five_threads, &last_error));
    entry *want = zeroed(1, entry_bytes(&PLAN.rules));
    for (size_t number = 0; number < numbers.end; number++) {
        float sums[WIDTH];
        for (size_t k = 0; k < WIDTH; k++) {
            sums[k] = sum_in_slice_order(number * WIDTH + k);
        }
        entry_start(&PLAN.rules, key_at(number), want);
        it.kernel->adagrad((float *[]){want->floats}, sums, 1, WIDTH, PLAN.rules.rates);
        float got[WIDTH];
        pull_key(&it, number, false, got);
        EXPECT(same_bytes(got, want->floats, sizeof got), "key %zu", number);
    }
    for (size_t i = 0; i < DENSE; i++) {
        EXPECT(it.means[i] == (1 - KERNEL_ADAM_BETA1) * sum_in_slice_order(MOST_KEYS * WIDTH + i),
               "dense weight %zu", i);
    }
    free(want);
    store_close(&it);
}

static void only_each_slices_first_push_decides_the_bytes(void **state)
{
    static const struct {
        const char *claim;
        const char *arrivals; /* Slice numbers. A repeat brings other gradients. */
        range shards;
        size_t capacity;
        pool **threads;
    } rows[] = {
        {"the baseline", "012345", {0, SHARD_COUNT}, 100, &one_thread},
        {"the order of pushes does not matter", "530412", {0, SHARD_COUNT}, 100, &one_thread},
        {"a repeated tag is dropped", "001234255", {0, SHARD_COUNT}, 100, &one_thread},
        {"threads do not matter", "012345", {0, SHARD_COUNT}, 100, &five_threads},
        {"growth does not matter", "012345", {0, SHARD_COUNT}, 0, &one_thread},
        {"the division among stores does not matter", "012345", {3, 41}, 100, &five_threads},
    };
    store stores[COUNT_OF(rows)];
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        open_store(&stores[i], &PLAN, rows[i].shards, rows[i].capacity);
        for (size_t step = 0; step < 3; step++) {
            for (const char *at = rows[i].arrivals; *at != '\0'; at++) {
                const uint32_t slice = (uint32_t)(*at - '0');
                const bool repeats = strchr(rows[i].arrivals, *at) != at;
                push_slice(&stores[i], slice, (range){40 * slice, 400 * (step + 1) + slice},
                           repeats ? 99 : step * SLICES + slice);
            }
            EXPECT_OK(store_apply(&stores[i], SLICES, *rows[i].threads, &last_error));
        }
        EXPECT(i == 0 ? table_count(store_table(&stores[0])) == 1205
                      : holds(&stores[0], &stores[i]),
               "%s", rows[i].claim);
    }
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        store_close(&stores[i]);
    }
}

/* The keys of a slice of a step. They overlap with other slices', and some are new in each step. */
static range numbers_of(size_t step, size_t slice)
{
    return (range){40 * slice, 300 * (step + 1) + slice};
}

static void a_joint_pull_gives_the_values_and_the_step_of_separate_pulls(void **state)
{
    static float values[SLICES][MOST_KEYS * WIDTH];
    static float wanted[MOST_KEYS * WIDTH];
    /* The table moves as it grows from nothing, and with it the entries that a pull has found. */
    for (size_t capacity = 0; capacity <= 100; capacity += 100) {
        store separate;
        store joint;
        open_store(&separate, &PLAN, ALL_SHARDS, capacity);
        open_store(&joint, &PLAN, ALL_SHARDS, capacity);
        for (size_t step = 0; step < 4; step++) {
            slice_pull pulls[SLICES];
            for (uint32_t i = 0; i < SLICES; i++) {
                push_slice(&separate, i, numbers_of(step, i), step * SLICES + i);
                pulls[i] = (slice_pull){.list = &separate.pushed[i].list, .values = values[i]};
            }
            EXPECT_OK(step == 0
                          ? store_pull_jointly(&joint, pulls, SLICES, five_threads, &last_error)
                          : store_apply_and_pull(&joint, SLICES, pulls, SLICES, five_threads,
                                                 &last_error));
            EXPECT(holds(&separate, &joint), "step %zu", step);
            for (uint32_t i = 0; i < SLICES; i++) {
                const slice_tag tag = {.step = step, .index = i, .count = SLICES, .trains = true};
                const float *dense;
                EXPECT_OK(separate.params.pull(&separate.params, tag, pulls[i].list, wanted, &dense,
                                               &last_error));
                EXPECT(
                    same_bytes(values[i], wanted, pulls[i].list->keys.count * sizeof(float[WIDTH])),
                    "step %zu, slice %u", step, i);
                push_slice(&joint, i, numbers_of(step, i), step * SLICES + i);
            }
            EXPECT_OK(store_apply(&separate, SLICES, one_thread, &last_error));
        }
        store_close(&separate);
        store_close(&joint);
    }
}

static void a_tag_of_another_step_is_refused(void **state)
{
    static const struct {
        slice_tag tag;
        const char *says;
    } rows[] = {
        {{0, 0, 1, true}, "step 0 came at step 1"},
        {{2, 0, 1, true}, "step 2 came at step 1"},
        {{1, STORE_MAX_SLICES, STORE_MAX_SLICES + 1, true}, "at most 1024 slices"},
    };
    store it;
    open_store(&it, &PLAN, ALL_SHARDS, 1);
    take_step(&it, (range){0, 5}, 1);
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const float *dense;
        EXPECT_FAILURE(push_keys(&it, rows[i].tag, (range){0, 5}, 1), MUSTER_INVALID, rows[i].says);
        EXPECT_FAILURE(
            it.params.pull(&it.params, rows[i].tag, &(key_list){0}, NULL, &dense, &last_error),
            MUSTER_INVALID, rows[i].says);
    }
    EXPECT_FAILURE(store_apply(&it, 1, one_thread, &last_error), MUSTER_INVALID, "lacks slice 0");
    store_close(&it);
}

static void a_step_waits_for_all_its_slices(void **state)
{
    store it;
    open_store(&it, &PLAN, ALL_SHARDS, 1);
    push_slice(&it, 0, (range){0, 5}, 1);
    push_slice(&it, 2, (range){5, 9}, 1);
    EXPECT_FAILURE(store_apply(&it, 3, one_thread, &last_error), MUSTER_INVALID, "lacks slice 1");
    assert_true(it.step == 0 && table_count(store_table(&it)) == 0);
    push_slice(&it, 1, (range){0, 0}, 1);
    EXPECT_OK(store_apply(&it, 3, one_thread, &last_error));
    assert_true(it.step == 1 && table_count(store_table(&it)) == 9);
    store_close(&it);
}

static void a_pull_creates_nothing(void **state)
{
    store it;
    open_store(&it, &PLAN, ALL_SHARDS, 1);
    float first[WIDTH];
    float got[WIDTH];
    entry_first_weights(&PLAN.rules, key_at(7), first);
    assert_true(first[0] == 0 && first[1] != 0 && first[1] != first[2]);
    pull_key(&it, 7, true, got);
    assert_memory_equal(got, first, sizeof got);
    pull_key(&it, 7, false, got);
    assert_memory_equal(got, (float[WIDTH]){0}, sizeof got);
    assert_int_equal(table_count(store_table(&it)), 0);
    store_close(&it);
}

static void growth_keeps_every_entry(void **state)
{
    enum {
        ADDED = 300
    };
    store it;
    open_store(&it, &PLAN, ALL_SHARDS, 1);
    float *before = zeroed(MOST_KEYS * WIDTH, sizeof(float));
    for (size_t first = 0; first < MOST_KEYS; first += ADDED) {
        take_step(&it, (range){first, first + ADDED}, first);
        for (size_t number = first; number < first + ADDED; number++) {
            pull_key(&it, number, false, before + number * WIDTH);
        }
    }
    EXPECT_OK(table_reserve(store_table(&it), 3000, &last_error)); /* Onto huge pages. */
    assert_int_equal(table_count(store_table(&it)), MOST_KEYS);
    for (size_t number = 0; number < MOST_KEYS; number++) {
        float got[WIDTH];
        pull_key(&it, number, false, got);
        EXPECT(got[0] != 0 && same_bytes(got, before + number * WIDTH, sizeof got), "key %zu",
               number);
    }
    free(before);
    store_close(&it);
}

static void keys_that_look_alike_in_a_slot_are_told_apart(void **state)
{
    table it;
    EXPECT_OK(
        table_open(&it, &PLAN.rules, ALL_SHARDS, TABLE_FIND_AT_ONCE, UINT64_MAX, &last_error));
    uint64_t keys[TABLE_FIND_AT_ONCE];
    entry *want[TABLE_FIND_AT_ONCE];
    entry *got[TABLE_FIND_AT_ONCE];
    for (size_t i = 0; i < TABLE_FIND_AT_ONCE; i++) {
        keys[i] = UINT64_MAX - i; /* All start at the last slot, and wrap around. */
        want[i] = i % 3 != 1 ? table_add(&it, keys[i]) : NULL;
    }
    table_find(&it, keys, TABLE_FIND_AT_ONCE, got);
    assert_memory_equal(got, want, sizeof got);
    table_free(&it);
}

static void a_closed_table_trains_only_the_ids_it_has(void **state)
{
    store_plan plan = PLAN;
    plan.rules.is_closed = true;
    store closed;
    store open;
    open_store(&closed, &plan, ALL_SHARDS, 1);
    open_store(&open, &PLAN, ALL_SHARDS, 1);
    table_add(store_table(&closed), key_at(70))->idle_runs = 3;
    take_step(&closed, (range){0, 500}, 1);
    take_step(&open, (range){70, 71}, 1);
    assert_true(holds(&open, &closed));
    float got[WIDTH];
    pull_key(&closed, 6, true, got);
    assert_memory_equal(got, (float[WIDTH]){0}, sizeof got);
    store_close(&closed);
    store_close(&open);
}

static void an_entry_expires_on_time_or_a_sixteenth_later(void **state)
{
    static const uint32_t lifetimes[] = {1, 31, 64, 2000};
    for (const uint32_t *lifetime = lifetimes; lifetime < lifetimes + COUNT_OF(lifetimes);
         lifetime++) {
        store it;
        open_store(&it, &PLAN, ALL_SHARDS, 1);
        const uint32_t latest = 1 + *lifetime + MAX(*lifetime / 16, 1) - 1;
        for (uint32_t period = 1; period <= latest; period++) {
            it.aging = (aging){.period = period, .expire_after = *lifetime};
            push_slice(&it, 0, (range){0, period == 1 ? 300 : 10}, period);
            EXPECT_OK(store_apply(&it, 1, one_thread, &last_error));
            assert_true(period > *lifetime || table_count(store_table(&it)) == 300);
        }
        assert_int_equal(table_count(store_table(&it)), 10);
        store_close(&it);
    }
}

static void a_new_period_limits_accumulators_and_keeps_the_weights(void **state)
{
    store_plan plan = PLAN;
    plan.rules.optimizer = MUSTER_FTRL;
    store it;
    open_store(&it, &plan, ALL_SHARDS, 1);
    entry *old = table_add(store_table(&it), key_at(1));
    const float weights[WIDTH] = {0.5f, -0.25f, 1, 2};
    entry_resume(&plan.rules, weights, (float[]){1e7f, 100}, old);
    aging_mark(7, &old, 1);
    aging_limit_accumulators(&plan.rules, 7, &old, 1);
    assert_true(old->floats[WIDTH] == 1e7f);
    aging_limit_accumulators(&plan.rules, 8, &old, 1);
    assert_true(old->floats[WIDTH] == 1024 * plan.rules.accumulator &&
                old->floats[WIDTH + 1] == 100);
    optimizer_step(&plan.rules, it.kernel, &old, (float[WIDTH]){0}, 1);
    for (size_t k = 0; k < WIDTH; k++) {
        assert_true(fabsf(old->floats[k] - weights[k]) < 1e-4f);
    }
    store_close(&it);
}

static void the_memory_limit_refuses_only_ids_that_do_not_fit(void **state)
{
    store_plan plan = PLAN;
    plan.max_bytes = table_bytes_for(&plan.rules, 100);
    const size_t room = table_capacity_for(100) * SHARD_COUNT;
    store it;
    open_store(&it, &plan, ALL_SHARDS, 1);
    for (size_t step = 0; step < 2; step++) { /* The same ids, in every slice and step. */
        push_slice(&it, 0, (range){0, room}, 1);
        push_slice(&it, 1, (range){0, room}, 2);
        EXPECT_OK(store_apply(&it, 2, five_threads, &last_error));
    }
    push_slice(&it, 0, (range){room - 5, room + 1}, 1);
    EXPECT_FAILURE(store_apply(&it, 1, five_threads, &last_error), MUSTER_NO_MEMORY,
                   "--max-memory");
    assert_true(it.step == 2 && table_count(store_table(&it)) == room);
    store_close(&it);
}

static void a_programs_table_makes_room_only_for_new_keys(void **state)
{
    const table_spec spec = {.name = "t", .width = 1, .optimizer = MUSTER_SGD, .rate = 1};
    const size_t room = table_capacity_for(100);
    store it;
    named_table *made;
    open_store(&it, &(store_plan){.max_bytes = table_bytes_for(&(entry_rules){.width = 1}, 100)},
               ALL_SHARDS, 0);
    EXPECT_OK(store_define(&it, &spec, &made, &last_error));
    gradients pushed = {.list = list_of((range){0, 10 * SHARD_COUNT}),
                        .sparse.at = zeroed(MOST_KEYS, sizeof(float))};
    for (size_t i = 0; i < pushed.list.keys.count; i++) { /* Each shard has one key ten times. */
        pushed.list.keys.at[i] = key_at(i / 10);
    }
    EXPECT_OK(named_table_push(made, it.kernel, 0, &pushed, &last_error));
    assert_int_equal(made->rows.capacity, 1);

    free(pushed.list.keys.at);
    pushed.list = list_of((range){0, room * SHARD_COUNT + 1});
    EXPECT_FAILURE(named_table_push(made, it.kernel, 0, &pushed, &last_error), MUSTER_NO_MEMORY,
                   "more --servers");
    assert_int_equal(table_count(&made->rows), SHARD_COUNT);

    free(pushed.list.keys.at);
    pushed.list = list_of((range){0, room * SHARD_COUNT});
    EXPECT_OK(named_table_push(made, it.kernel, 0, &pushed, &last_error));
    assert_int_equal(table_count(&made->rows), room * SHARD_COUNT);
    gradients_free(&pushed);
    store_close(&it);
}

static int start_pools(void **state)
{
    return pool_create(1, &one_thread, &last_error) != MUSTER_OK ||
           pool_create(5, &five_threads, &last_error) != MUSTER_OK;
}

static int end_pools(void **state)
{
    pool_free(one_thread);
    pool_free(five_threads);
    return 0;
}

/* A key is stepped in some steps only, and the twin here weighs every step. */
static void scoring_pulls_the_weighted_mean_of_every_steps_weights(void **state)
{
    store_plan plan = PLAN;
    plan.rules.average_share = 0.25f; /* The first t steps have the mass t^3. */
    store it;
    open_store(&it, &plan, ALL_SHARDS, 0);
    double sums[WIDTH + 1] = {0};
    const uint64_t steps = 40;
    for (uint64_t t = 1; t <= steps; t++) {
        take_step(&it, (range){0, t > 10 && t % 7 < 3 ? 2 : 1}, t);
        float weights[WIDTH + 1];
        pull_key(&it, 1, true, weights);
        weights[WIDTH] = it.weights[5];
        for (size_t k = 0; k <= WIDTH; k++) {
            sums[k] += weights[k] * (pow((double)t, 3) - pow((double)t - 1, 3));
        }
    }
    float pulled[WIDTH + 1];
    pull_key(&it, 1, false, pulled);
    pulled[WIDTH] = store_dense(&it, store_view(&it, false))[5];
    for (size_t k = 0; k <= WIDTH; k++) {
        EXPECT(is_near(pulled[k], sums[k] / pow((double)steps, 3), 1e-6), "weight %zu", k);
    }
    store_close(&it);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(adagrad_follows_the_textbook),
        cmocka_unit_test(ftrl_follows_the_textbook),
        cmocka_unit_test(adam_follows_the_textbook),
        cmocka_unit_test(a_resumed_entry_keeps_its_weights_under_ftrl),
        cmocka_unit_test(scoring_pulls_the_weighted_mean_of_every_steps_weights),
        cmocka_unit_test(gradients_are_added_in_slice_order),
        cmocka_unit_test(only_each_slices_first_push_decides_the_bytes),
        cmocka_unit_test(a_joint_pull_gives_the_values_and_the_step_of_separate_pulls),
        cmocka_unit_test(a_tag_of_another_step_is_refused),
        cmocka_unit_test(a_step_waits_for_all_its_slices),
        cmocka_unit_test(a_pull_creates_nothing),
        cmocka_unit_test(growth_keeps_every_entry),
        cmocka_unit_test(keys_that_look_alike_in_a_slot_are_told_apart),
        cmocka_unit_test(a_closed_table_trains_only_the_ids_it_has),
        cmocka_unit_test(an_entry_expires_on_time_or_a_sixteenth_later),
        cmocka_unit_test(a_new_period_limits_accumulators_and_keeps_the_weights),
        cmocka_unit_test(the_memory_limit_refuses_only_ids_that_do_not_fit),
        cmocka_unit_test(a_programs_table_makes_room_only_for_new_keys),
    };
    return cmocka_run_group_tests(tests, start_pools, end_pools);
}
