#include "metrics/event.h"

#include "base/random.h"

#define LONGEST_CELL 256
#define SAMPLING_STREAM UINT64_C(0x6576656e7473) /* Any that no model draws from. */

bool event_is_sampled(double rate, uint64_t position)
{
    return (double)(random_at(SAMPLING_STREAM, position) >> 11) * 0x1p-53 < rate;
}

json_t *event_cell(span text)
{
    const size_t size = text_valid_prefix((span){text.data, MIN(text.size, LONGEST_CELL)});
    return json_stringn(size > 0 ? text.data : "", size);
}
