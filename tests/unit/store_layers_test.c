/* A feature store's layers, compared with one list of events for each user. */
#include "support.h"

#include "feature_store/hashed_keys.h"
#include "feature_store/store_layers.h"

#define USERS 6
#define LAYERS 9
#define MOST_ADDED 120 /* By one layer for one user. */
#define TIMES 400

typedef struct {
    user_event at[KEPT_EVENTS + MOST_ADDED];
    size_t count;
} event_list;

static int by_time_and_item(const void *one, const void *other)
{
    return user_event_compare(one, other);
}

/* Makes a layer whose events overlap earlier ones in time, and applies it to `kept`. */
static void make_layer(dice *luck, size_t number, event_list *kept, store_layer *out)
{
    for (uint64_t user = 0; user < USERS; user++) {
        event_list *list = &kept[user];
        if (roll_below(luck, 8) == 0) {
            EXPECT_OK(ARRAY_APPEND(&out->own_removed, &user, 1, &last_error));
            list->count = 0;
        }
        user_event *added = list->at + list->count;
        const size_t count = roll_below(luck, 3) > 0 ? roll_below(luck, MOST_ADDED) : 0;
        for (size_t i = 0; i < count; i++) {
            added[i] = (user_event){.time = (int64_t)(20 * number + roll_below(luck, TIMES / 4)),
                                    .item = roll_below(luck, 3)};
        }
        qsort(added, count, sizeof *added, by_time_and_item);
        EXPECT_OK(event_log_add_user(&out->events, user, (event_span){added, count},
                                     EVENTS_IN_MEMORY, &last_error));
        const size_t all = list->count + count;
        qsort(list->at, all, sizeof *added, by_time_and_item);
        list->count = MIN(all, KEPT_EVENTS);
        memmove(list->at, list->at + all - list->count, list->count * sizeof *added);
    }
    out->removed = out->own_removed.at;
    out->removed_count = out->own_removed.count;
    EXPECT_OK(event_log_seal(&out->events, &last_error));
}

static void expect_histories(const store_layers *layers, const event_list *kept)
{
    for (uint64_t user = 0; user < USERS; user++) {
        assert_int_equal(store_layers_count(layers, user), kept[user].count);
        for (int64_t time = 0, earlier = 0; time < TIMES; time += 7) {
            while ((size_t)earlier < kept[user].count && kept[user].at[earlier].time < time) {
                earlier++;
            }
            user_event found[SEQUENCE_MAX_EVENTS];
            const size_t count = store_layers_before(layers, user, time, COUNT_OF(found), found);
            assert_int_equal(count, MIN((size_t)earlier, COUNT_OF(found)));
            assert_true(same_bytes(found, kept[user].at + earlier - count, count * sizeof *found));
        }
    }
}

static void histories_are_those_of_one_log_however_the_layers_are_merged(void **state)
{
    dice luck = {0};
    for (size_t round = 0; round < 20; round++) {
        event_list kept[USERS] = {0};
        store_layer made[LAYERS] = {0};
        store_layers all = {0};
        for (size_t i = 0; i < LAYERS; i++) {
            make_layer(&luck, i, kept, &made[i]);
            all.at[all.count++] = &made[i];
            expect_histories(&all, kept);
        }
        for (size_t first = 0; first < LAYERS; first++) {
            store_layers newest = {0};
            for (size_t i = first; i < LAYERS; i++) {
                newest.at[newest.count++] = &made[i];
            }
            SCOPED(store_layer_free) store_layer merged = {0};
            EXPECT_OK(
                store_layers_merge(&newest, first > 0, EVENTS_IN_MEMORY, &merged, &last_error));
            store_layers fewer = all;
            fewer.at[first] = &merged;
            fewer.count = first + 1;
            expect_histories(&fewer, kept);
        }
        for (size_t i = 0; i < LAYERS; i++) {
            store_layer_free(&made[i]);
        }
    }
}

static void keys_are_found_whether_or_not_they_are_spread_evenly(void **state)
{
    static const uint64_t masks[] = {UINT64_MAX, UINT32_MAX, ~(uint64_t)UINT32_MAX >> 1};
    dice luck = {0};
    uint64_t keys[3000];
    for (size_t round = 0; round < 60; round++) {
        const size_t count = round < 20 ? round : roll_below(&luck, COUNT_OF(keys));
        for (size_t i = 0; i < count; i++) {
            keys[i] = (roll(&luck) & masks[round % 3]) ^ (round % 2 == 0 ? 0 : UINT64_MAX);
        }
        sort_u64(keys, count);
        for (size_t i = 0; i < 3 * count + 2; i++) {
            const uint64_t key = i < 3 * count ? keys[i / 3] + i % 3 - 1 : 3 * count - i;
            assert_int_equal(hashed_keys_find(keys, count, key), sorted_find(keys, count, key));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(histories_are_those_of_one_log_however_the_layers_are_merged),
        cmocka_unit_test(keys_are_found_whether_or_not_they_are_spread_evenly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
