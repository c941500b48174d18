/* The frames that two parties' servers send each other. Each is read as either party would read it.
 * It is accepted if a hello, a lookup and a reply all are. The partner's reply to any lookup must
 * be one that the label holder takes, with the same outcomes and cuts. */
#include "support.h"

#include "online/online_link.h"
#include "online/partner_table.h"

#define TABLE_ROWS 8
#define WIDTH 2
#define AWAITED_IDS 2

/* Row i has the hash (i / 2, i % 2), so some share their first word. */
static muster_status make_table(partner_table *out, muster_error *error)
{
    out->width = WIDTH;
    for (uint64_t i = 0; i < TABLE_ROWS; i++) {
        const id_hash id = {{i / 2, i % 2}};
        const float cut[WIDTH] = {(float)i, 1};
        TRY(ARRAY_APPEND(&out->ids, &id, 1, error));
        TRY(ARRAY_APPEND(&out->cuts, cut, WIDTH, error));
    }
    return partner_table_index(out, error);
}

static muster_status await_reply(lookup *out, size_t ids, muster_error *error)
{
    *out = (lookup){.width = WIDTH, .ids.count = ids};
    return lookup_prepare(out, error);
}

static muster_status answer(span payload, size_t allowed, muster_error *error)
{
    SCOPED(partner_table_free) partner_table rows = {0};
    SCOPED(lookup_free) lookup asked = {0};
    SCOPED(lookup_free) lookup awaited = {0};
    SCOPED(byte_array_free) byte_array reply = {0};
    TRY(make_table(&rows, error));
    TRY(lookup_read_ids(&asked, payload, error));
    TRY(partner_table_answer(&rows, &asked, allowed, error));
    span parts[2];
    lookup_reply_parts(&asked, parts);
    TRY(ARRAY_APPEND(&reply, parts[0].data, parts[0].size, error));
    TRY(ARRAY_APPEND(&reply, parts[1].data, parts[1].size, error));
    TRY(await_reply(&awaited, asked.ids.count, error));
    if (lookup_read_reply(&awaited, (span){reply.at, reply.count}, error) != MUSTER_OK) {
        abort();
    }
    for (size_t i = 0; i < asked.ids.count; i++) {
        const uint64_t *words = asked.ids.at[i].words;
        const bool is_found = i < allowed && words[0] < TABLE_ROWS / 2 && words[1] < 2;
        const float first = is_found ? (float)(2 * words[0] + words[1]) : 0;
        if ((awaited.outcomes.at[i] == OUTCOME_FOUND) != is_found ||
            awaited.cuts.at[i * WIDTH] != first) {
            abort();
        }
    }
    return MUSTER_OK;
}

static muster_status take_reply(span payload, muster_error *error)
{
    SCOPED(lookup_free) lookup awaited = {0};
    TRY(await_reply(&awaited, AWAITED_IDS, error));
    TRY(lookup_read_reply(&awaited, payload, error));
    for (size_t i = 0; i < AWAITED_IDS; i++) {
        if (lookup_outcome_name((lookup_outcome)awaited.outcomes.at[i]) == NULL) {
            abort();
        }
    }
    return MUSTER_OK;
}

static muster_status take_message(const Wire__Online *message, span payload, muster_error *error)
{
    switch (message->body_case) {
    case WIRE__ONLINE__BODY_HELLO:
        return online_hello_read(message->hello, true, &(model_ids){.count = 0}, error);
    case WIRE__ONLINE__BODY_LOOKUP: /* Its number stands for the rate that is left. */
        return answer(payload, message->lookup->number, error);
    case WIRE__ONLINE__BODY_REPLY:
        return take_reply(payload, error);
    default:
        return FAIL(error, MUSTER_INVALID, "a message has no body");
    }
}

muster_status fuzz_one(span bytes, muster_error *error)
{
    unsigned kinds = 0; /* A bit for each that has come. */
    for (frame next; bytes.size > 0;
         bytes = (span){bytes.data + next.size, bytes.size - next.size}) {
        TRY(frame_decode(bytes, FUZZ_MAX_BYTES, &next, error));
        Wire__Online *message =
            next.size > 0
                ? wire__online__unpack(NULL, next.message.size, (const uint8_t *)next.message.data)
                : NULL;
        if (message == NULL) {
            return FAIL(error, MUSTER_DAMAGED, "a frame is cut short or malformed");
        }
        const muster_status status = take_message(message, next.payload, error);
        kinds |= 1U << message->body_case;
        wire__online__free_unpacked(message, NULL);
        TRY(status);
    }
    return __builtin_popcount(kinds) == 3 ? MUSTER_OK : FAIL(error, MUSTER_IO, "a kind is missing");
}
