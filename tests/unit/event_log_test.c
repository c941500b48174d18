#include "support.h"

#include "feature_store/event_log.h"

#define USERS 40
#define EVENTS 6000
#define MOST 50

typedef struct {
    uint64_t user;
    user_event event;
} logged;

static uint64_t user_key(size_t number)
{
    return random_at(7, number);
}

/* User 0 has half of the events. Many events share a time, and some share their item too. */
static logged *make_events(void)
{
    logged *events = zeroed(EVENTS, sizeof *events);
    dice draws = {.seed = 1};
    for (size_t i = 0; i < EVENTS; i++) {
        events[i].user = user_key(i % 2 == 0 ? 0 : roll_below(&draws, USERS));
        events[i].event.time = (int64_t)roll_below(&draws, 1000) - 500;
        events[i].event.item = roll_below(&draws, 20);
    }
    return events;
}

static event_log build(const logged *events, size_t count, const event_log *earlier,
                       event_storage storage)
{
    sorter unsorted = sorter_make(storage.directory, (uint64_t)600 << 10);
    for (size_t i = 0; i < count; i++) {
        EXPECT_OK(event_log_collect(&unsorted, events[i].user, events[i].event, &last_error));
    }
    event_log out = {0};
    EXPECT_OK(event_log_build(&out, &unsorted, earlier, storage, &last_error));
    sorter_free(&unsorted);
    return out;
}

static int by_time_and_item(const void *one, const void *other)
{
    const user_event *a = &((const logged *)one)->event;
    const user_event *b = &((const logged *)other)->event;
    return a->time != b->time ? (int)(a->time - b->time) : (int)a->item - (int)b->item;
}

/* Compares the log with a plain search of `sorted`. The last user has no events. */
static void expect_histories(const event_log *log, const logged *sorted)
{
    byte_array scratch = {0};
    user_event *want = zeroed(EVENTS, sizeof *want);
    for (size_t number = 0; number <= USERS; number++) {
        for (int64_t time = -501; time < 510; time += number == 0 ? 1 : 37) {
            size_t count = 0;
            for (size_t i = 0; i < EVENTS && sorted[i].event.time < time; i++) {
                want[count] = sorted[i].event;
                count += sorted[i].user == user_key(number);
            }
            event_span got;
            EXPECT_OK(
                event_log_before(log, user_key(number), time, MOST, &scratch, &got, &last_error));
            EXPECT(got.count == MIN(count, MOST) &&
                       same_bytes(got.at, want + count - got.count, got.count * sizeof *want),
                   "user %zu at %d", number, (int)time);
        }
    }
    free(want);
    free(scratch.at);
}

static void a_history_is_the_latest_earlier_events_in_memory_or_on_disk(void **state)
{
    logged *events = make_events();
    const event_log none = {0};
    event_log on_disk = build(events, EVENTS, &none, (event_storage){.directory = *state});
    qsort(events, EVENTS, sizeof *events, by_time_and_item);
    event_log in_memory = build(events, EVENTS, &none,
                                (event_storage){.memory_bytes = UINT64_MAX, .directory = *state});
    assert_null(on_disk.events);
    assert_true(in_memory.events != NULL && event_log_is_whole(&in_memory, EVENTS));
    assert_int_equal(on_disk.fingerprint, in_memory.fingerprint);
    expect_histories(&on_disk, events);
    expect_histories(&in_memory, events);
    event_log_free(&on_disk);
    event_log_free(&in_memory);
    free(events);
}

static void logs_that_overlap_merge_into_the_whole(void **state)
{
    logged *events = make_events();
    qsort(events, EVENTS, sizeof *events, by_time_and_item);
    const event_storage storage = {.directory = *state};
    const event_log none = {0};
    /* The short parts lack some users. */
    const struct {
        size_t earlier_end;
        size_t later_begin;
    } rows[] = {{4000, 2000}, {30, 10}, {EVENTS, EVENTS - 30}, {EVENTS, 0}, {EVENTS, EVENTS}};
    event_log whole = build(events, EVENTS, &none, storage);
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        event_log earlier = build(events, rows[i].earlier_end, &none, storage);
        event_log merged =
            build(events + rows[i].later_begin, EVENTS - rows[i].later_begin, &earlier, storage);
        EXPECT(event_log_count(&merged) == EVENTS && merged.fingerprint == whole.fingerprint,
               "row %zu", i);
        event_log_free(&earlier);
        event_log_free(&merged);
    }
    event_log_free(&whole);
    free(events);
}

static void trimming_keeps_each_users_latest_events(void **state)
{
    logged *events = make_events();
    const event_storage storage = {.directory = *state};
    const event_log none = {0};
    event_log logs[] = {build(events, EVENTS, &none, storage),
                        build(events, EVENTS, &none, storage)};
    EXPECT_OK(event_log_keep_latest(&logs[1], 75, storage, &last_error));
    byte_array scratch[2] = {0};
    for (size_t number = 0; number < USERS; number++) {
        event_span found[2];
        for (size_t i = 0; i < 2; i++) {
            EXPECT_OK(event_log_before(&logs[i], user_key(number), INT64_MAX, i == 0 ? 75 : EVENTS,
                                       &scratch[i], &found[i], &last_error));
        }
        EXPECT(found[0].count == found[1].count &&
                   same_bytes(found[0].at, found[1].at, found[0].count * sizeof(user_event)),
               "user %zu", number);
    }
    for (size_t i = 0; i < 2; i++) {
        free(scratch[i].at);
        event_log_free(&logs[i]);
    }
    free(events);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_IN_DIRECTORY(a_history_is_the_latest_earlier_events_in_memory_or_on_disk),
        TEST_IN_DIRECTORY(logs_that_overlap_merge_into_the_whole),
        TEST_IN_DIRECTORY(trimming_keeps_each_users_latest_events),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
