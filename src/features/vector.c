#include "features/vector.h"

#include <float.h>

/* A scaled vector's norm is about 1. An outlier is cut to this, so that it cannot swamp a step. */
#define MOST_SCALED_VALUE 16.0

/* NumPy 2 prints the values of a Python list as np.float32(0.5). */
static span without_numpy_type(span value)
{
    const char *open = cell_starts_with(value, "np.") ? memchr(value.data, '(', value.size) : NULL;
    const char *last = value.data + value.size - 1;
    return open != NULL && *last == ')' ? (span){open + 1, (size_t)(last - open) - 1} : value;
}

/* No tool groups the thousands of a vector's values, so a comma in one is its decimal mark. */
static numeral read_value(span value)
{
    const bool has_comma = memchr(value.data, ',', value.size) != NULL;
    return number_read(without_numpy_type(value), has_comma ? STYLE_COMMA : STYLE_POINT);
}

/* Opens a cell as a list. A number has no semicolon or space in it, so these and commas can part
 * the values of a cell that lacks the separator of lists. */
static list_reader open_vector(span text, cell_rules rules)
{
    static const char *const separators[] = {";", ", ", " ", ","};
    /* A library that embeds texts gives a matrix of one row for one text. */
    if (cell_starts_with(text, "[[") && text.data[text.size - 1] == ']') {
        text = (span){text.data + 1, text.size - 2};
    }
    list_reader list = list_open(text, rules);
    for (size_t i = 0; !list.is_bracketed && i < COUNT_OF(separators); i++) {
        if (memmem(text.data, text.size, list.separator.data, list.separator.size) != NULL) {
            break;
        }
        list.separator = span_of(separators[i]);
    }
    return list;
}

static void explain(span value, size_t place, const list_reader *list, cell_fault *fault)
{
    const char *remedy = "";
    if (span_is(value, "...")) {
        remedy = "; NumPy has shortened the list, so save it with tolist()";
    } else if (place == 1 && cell_starts_with(value, "[")) {
        remedy = "; if Spark wrote it as a sparse vector, save it with vector_to_array()";
    } else if (place == 0 && !list->is_bracketed && list->rest.size == 0) {
        remedy = "; if something else separates the values, name it with --list-separator";
    }
    text_append(fault->text, sizeof fault->text,
                "expected a vector of finite numbers, but value %zu is %s%s%s%s", place + 1,
                value.size > 0 ? "\"" : "NaN or missing", text_excerpt(value).text,
                value.size > 0 ? "\"" : "", remedy);
}

muster_status vector_read(span text, cell_rules rules, byte_array *scratch, f32_array *values,
                          cell_fault *fault, muster_error *error)
{
    values->count = 0;
    fault->text[0] = '\0';
    TRY(ARRAY_RESERVE(values, VECTOR_MAX_LENGTH, error));
    if (cell_is_missing_under(rules, text)) {
        return MUSTER_OK;
    }
    for (list_reader list = open_vector(text, rules); list.rest.size > 0;) {
        span value;
        TRY(list_next(&list, &value, scratch, error));
        if (value.size == 0 && span_is(list.separator, " ")) { /* Spaces may align the values. */
            continue;
        }
        const numeral read = read_value(value);
        if (read.kind != NUMBER_VALID || fabs(read.value) > FLT_MAX) {
            explain(value, values->count, &list, fault);
            break;
        }
        if (values->count == VECTOR_MAX_LENGTH) {
            text_append(fault->text, sizeof fault->text,
                        "the vector has more than the limit of %d values", VECTOR_MAX_LENGTH);
            break;
        }
        values->at[values->count++] = (float)read.value;
    }
    return MUSTER_OK;
}

void vector_scale(const vector_scaling *scaling, float *values)
{
    for (size_t i = 0; i < scaling->length; i++) {
        const double scaled = ((double)values[i] - scaling->centre[i]) * scaling->scale;
        values[i] = (float)MAX(-MOST_SCALED_VALUE, MIN(scaled, MOST_SCALED_VALUE));
    }
}
