/* Finds the bytes that give CSV its structure, 64 at a time. Part of loops.h. */

static void find(const char *text, size_t size, char separator, char newline, kernel_marks *out)
{
    uint32_t *const marks = out->marks;
    uint32_t *const lines = out->lines;
    size_t mark_count = 0;
    size_t line_count = 0;
    uint64_t any_quote = 0;
    uint64_t any_unusual = 0;
    for (size_t at = 0; at < size; at += 64) {
        const uint64_t inside = size - at >= 64 ? UINT64_MAX : (UINT64_C(1) << (size - at)) - 1;
        const uint64_t quotes = bytes_equal(text + at, '"') & inside;
        uint64_t ends = bytes_equal(text + at, newline) & inside;
        const uint64_t all = quotes | ends | (bytes_equal(text + at, separator) & inside);
        any_quote |= quotes;
        any_unusual |= bytes_unusual(text + at) & inside;

        write_offsets(marks + mark_count, (uint32_t)at, all);
        do { /* Likewise writes one entry even when there is no newline. */
            const uint64_t before = (ends - 1) & ~ends;
            lines[line_count] = (uint32_t)mark_count + (uint32_t)__builtin_popcountll(all & before);
            line_count += ends != 0;
            ends &= ends - 1;
        } while (ends != 0);
        mark_count += (size_t)__builtin_popcountll(all);
    }
    *out = (kernel_marks){marks, lines, mark_count, line_count, any_quote != 0, any_unusual != 0};
}
