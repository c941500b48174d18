#include "input/formula.h"

#include "cell/cell.h"
#include "input/csv.h"

/* Moves the start of `text` past at most `most` bytes that are in `bytes`. Returns how many. */
static size_t skip(span *text, const char *bytes, size_t most)
{
    size_t count = 0;
    while (count < MIN(text->size, most) && strchr(bytes, text->data[count]) != NULL) {
        count++;
    }
    *text = (span){.data = text->data + count, .size = text->size - count};
    return count;
}

/* Such as -7, +1,234.5, -2e-3 or -5%. */
static bool is_signed_number(span text)
{
    if (skip(&text, "+-", 1) == 0 || skip(&text, "0123456789.,", SIZE_MAX) == 0) {
        return false;
    }
    if (skip(&text, "eE", 1) > 0) {
        skip(&text, "+-", 1);
        if (skip(&text, "0123456789", SIZE_MAX) == 0) {
            return false;
        }
    }
    skip(&text, "%", 1);
    return text.size == 0;
}

bool formula_is_in(span content)
{
    static const char *const starts[] = {"=",      "+",      "-",      "@",
                                         "\uff1d", "\uff0b", "\uff0d", "\uff20"};
    if (skip(&content, "\t\r", 1) > 0) {
        return true;
    }
    const span text = cell_trim(content);
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        if (cell_starts_with(text, starts[i])) {
            return !is_signed_number(text) && !span_is(text, "-");
        }
    }
    return false;
}

muster_status formula_write_escaped(byte_array *out, span content, muster_error *error)
{
    const size_t start = out->count;
    TRY(ARRAY_APPEND(out, "'", 1, error));
    TRY(ARRAY_APPEND(out, content.data, content.size, error));
    return csv_end_cell(out, start, error);
}

muster_status formula_guard_write(formula_guard *self, byte_array *out, span content,
                                  muster_error *error)
{
    const bool is_formula = formula_is_in(content);
    self->unescaped += is_formula && !self->escapes;
    return (is_formula && self->escapes ? formula_write_escaped : csv_write_cell)(out, content,
                                                                                  error);
}

void formula_guard_report(const formula_guard *self, job_events *events)
{
    if (self->unescaped > 0) {
        job_events_warn(events,
                        "a spreadsheet would run %s of the cells as formulas; --escape-formulas "
                        "makes them text",
                        text_count(self->unescaped).text);
    }
}
