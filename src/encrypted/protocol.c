#include "encrypted/protocol.h"

/* The exchange has a width of 1, so that its rows are words. */
static uint32_t words_for(const peer *other, size_t size)
{
    assert(other->exchange.width == 1);
    return (uint32_t)divide_up(size, sizeof(float));
}

muster_status protocol_draft(peer *other, size_t size, void **bytes, muster_error *error)
{
    float *words;
    TRY(exchange_draft(&other->exchange, words_for(other, size), &words, error));
    *bytes = memset(words, 0, words_for(other, size) * sizeof *words);
    return MUSTER_OK;
}

muster_status protocol_send(peer *other, const job_events *events, exchange_kind kind,
                            uint64_t step, size_t size, muster_error *error)
{
    const exchange_header header = {
        .kind = (uint16_t)kind,
        .flags = !other->has_labels && events->stop_wanted ? CUT_WANTS_STOP : 0,
        .rows = words_for(other, size),
        .number = step};
    return exchange_send(&other->exchange, header, error);
}

muster_status protocol_receive(peer *other, exchange_kind kind, uint64_t step, size_t size,
                               const void **bytes, muster_error *error)
{
    exchange_header header = {
        .kind = (uint16_t)kind, .rows = words_for(other, size), .number = step};
    TRY(exchange_receive(&other->exchange, &header, error));
    other->wants_stop |= (header.flags & CUT_WANTS_STOP) != 0;
    *bytes = exchange_floats(&other->exchange);
    return MUSTER_OK;
}
