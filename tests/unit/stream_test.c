/* Two streams joined by a simulated connection that delays, repeats and breaks. */
#include "support.h"

#include "net/stream.h"

#define SCHEDULES 200
#define MAX_MOVES 1000000

typedef struct {
    uint64_t taken;
    bool has_message;
    uint64_t number;
    size_t size;
    uint64_t words[4];
} packet;

typedef struct {
    stream stream;
    uint64_t name;
    uint64_t read;
    ARRAY(packet) wire; /* All that it has sent on this connection. */
    size_t delivered;
} end;

/* Every message has a size, perhaps 0, and content of its own. */
static packet content_of(uint64_t name, uint64_t number)
{
    packet made = {.size = random_at(name, number) % (sizeof made.words + 1)};
    for (size_t i = 0; i < COUNT_OF(made.words); i++) {
        made.words[i] = random_at(name + 2 * i, number);
    }
    return made;
}

static void write_bytes(stream *to, const void *data, size_t size)
{
    byte_array message = {0};
    EXPECT_OK(ARRAY_APPEND(&message, (const char *)data, size, &last_error));
    stream_write(to, &message);
    assert_null(message.at);
}

static void write_one(end *self, uint64_t total)
{
    if (self->stream.written < total && stream_has_room(&self->stream)) {
        const packet next = content_of(self->name, self->stream.written);
        write_bytes(&self->stream, next.words, next.size);
    }
}

static void send_one(end *self)
{
    packet next = {.taken = self->stream.taken};
    span message;
    next.has_message = stream_next(&self->stream, &next.number, &message);
    if (next.has_message) {
        next.size = message.size;
        memcpy(next.words, message.data, message.size);
    }
    EXPECT_OK(ARRAY_APPEND(&self->wire, &next, 1, &last_error));
}

static void deliver(const packet *arrival, end *to)
{
    EXPECT_OK(stream_on_acknowledgement(&to->stream, arrival->taken, &last_error));
    if (arrival->has_message) {
        const span message = {(const char *)arrival->words, arrival->size};
        EXPECT_OK(stream_on_message(&to->stream, arrival->number, message, &last_error));
    }
}

static void read_one(end *self, const end *from, uint64_t seed)
{
    byte_array message = {0};
    if (stream_take(&self->stream, &message)) {
        const packet wanted = content_of(from->name, self->read++);
        EXPECT(message.count == wanted.size && same_bytes(message.at, wanted.words, wanted.size),
               "schedule %zu: message %zu is wrong", (size_t)seed, (size_t)self->read - 1);
    }
    free(message.at);
}

static void cut(end *ends)
{
    for (size_t i = 0; i < 2; i++) {
        ends[i].wire.count = ends[i].delivered = 0;
        stream_reconnect(&ends[i].stream);
    }
}

static void make_move(end *ends, dice *luck, uint64_t total, bool reads)
{
    const size_t side = roll_below(luck, 2);
    end *self = &ends[side];
    end *other = &ends[!side];
    const size_t move = roll_below(luck, 10);
    if (move < 2) {
        write_one(self, total);
    } else if (move < 4) {
        send_one(self);
    } else if (move < 7 && self->delivered < self->wire.count) {
        deliver(&self->wire.at[self->delivered++], other);
    } else if (move == 7 && self->delivered > 0) {
        deliver(&self->wire.at[roll_below(luck, self->delivered)], other);
    } else if (move > 7 && reads) {
        read_one(self, other, luck->seed);
    }
}

static void every_message_arrives_once_and_in_order_under_any_schedule(void **state)
{
    uint64_t resent = 0;
    uint64_t fullest = 0;
    for (uint64_t seed = 0; seed < SCHEDULES; seed++) {
        dice luck = {.seed = seed};
        end *ends = zeroed(2, sizeof *ends);
        ends[1].name = 1;
        /* In some, nobody reads at first, so that the window fills and then wraps. */
        const bool stalls = seed % 10 == 0;
        const uint64_t total = stalls ? 3 * STREAM_WINDOW : 200;
        const size_t moves_per_cut = 50 + roll_below(&luck, stalls ? 20000 : 500);
        for (size_t moves = 0;
             ends[0].stream.acknowledged < total || ends[1].stream.acknowledged < total; moves++) {
            EXPECT(moves < MAX_MOVES, "schedule %zu is stuck", (size_t)seed);
            make_move(ends, &luck, total, !stalls || moves > 20 * STREAM_WINDOW);
            if (roll_below(&luck, moves_per_cut) == 0) {
                cut(ends);
            }
            fullest = MAX(fullest, ends[0].stream.written - ends[1].read);
        }
        for (size_t i = 0; i < 2; i++) {
            assert_int_equal(ends[i].read, total);
            assert_int_equal(ends[i].stream.queued_bytes, 0);
            resent += ends[i].stream.resent;
            stream_reset(&ends[i].stream);
            free(ends[i].wire.at);
        }
        free(ends);
    }
    assert_true(resent > SCHEDULES);
    assert_int_equal(fullest, STREAM_WINDOW);
}

static void a_gap_is_refused_and_costs_nothing_that_came_before(void **state)
{
    stream *self = *state;
    EXPECT_OK(stream_on_message(self, 0, span_of("a"), &last_error));
    EXPECT_FAILURE(stream_on_message(self, 2, span_of("c"), &last_error), MUSTER_DAMAGED,
                   "message 2 came out of turn");
    byte_array message = {0};
    assert_true(stream_take(self, &message) && same_bytes(message.at, "a", 1));
    assert_false(stream_take(self, &message));
    free(message.at);
}

static void a_sender_that_overruns_the_window_is_refused(void **state)
{
    for (uint64_t number = 0; number < STREAM_WINDOW; number++) {
        EXPECT_OK(stream_on_message(*state, number, span_of("a"), &last_error));
    }
    EXPECT_FAILURE(stream_on_message(*state, STREAM_WINDOW, span_of("a"), &last_error),
                   MUSTER_DAMAGED, "out of turn");
}

static void an_acknowledgement_of_what_was_never_written_is_refused(void **state)
{
    write_bytes(*state, "a", 1);
    EXPECT_FAILURE(stream_on_acknowledgement(*state, 2, &last_error), MUSTER_DAMAGED,
                   "2 messages of 1");
}

static void one_large_message_fills_the_window_until_it_is_acknowledged(void **state)
{
    const size_t size = STREAM_WINDOW_BYTES;
    stream_write(*state, &(byte_array){zeroed(size, 1), size, size});
    assert_false(stream_has_room(*state));
    EXPECT_OK(stream_on_acknowledgement(*state, 1, &last_error));
    assert_true(stream_has_room(*state));
}

static int make_stream(void **state)
{
    *state = zeroed(1, sizeof(stream));
    return 0;
}

static int free_stream(void **state)
{
    stream_reset(*state);
    free(*state);
    return 0;
}

#define TEST_WITH_STREAM(test) cmocka_unit_test_setup_teardown(test, make_stream, free_stream)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_message_arrives_once_and_in_order_under_any_schedule),
        TEST_WITH_STREAM(a_gap_is_refused_and_costs_nothing_that_came_before),
        TEST_WITH_STREAM(a_sender_that_overruns_the_window_is_refused),
        TEST_WITH_STREAM(an_acknowledgement_of_what_was_never_written_is_refused),
        TEST_WITH_STREAM(one_large_message_fills_the_window_until_it_is_acknowledged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
