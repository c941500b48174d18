#include "input/decimal_mark.h"

#include "cell/cell.h"

#define NUMBERS_PER_TEXT 10 /* In a column of numbers with a few mistakes. */

/* What the cells of one column say of the decimal mark. */
typedef struct {
    size_t numbers;
    size_t texts;
    bool shows_point;
    bool shows_comma;
} mark_evidence;

static void add_evidence(mark_evidence *evidence, span text)
{
    if (memchr(text.data, ',', text.size) == NULL && memchr(text.data, '.', text.size) == NULL) {
        return;
    }
    const numeral read = number_read(text, STYLE_UNKNOWN);
    evidence->numbers += read.kind != NUMBER_TEXT;
    evidence->texts += read.kind == NUMBER_TEXT;
    evidence->shows_point |= read.shows_mark == '.';
    evidence->shows_comma |= read.shows_mark == ',';
}

muster_status decimal_mark_guess(file_format *format, const csv_table *table, char *scratch,
                                 muster_error *error)
{
    const char separator = format->dialect.separator;
    AUTO_FREE mark_evidence *evidence = NULL;
    TRY(ALLOCATE(&evidence, format->cells, error));
    for (size_t row = 0; row < table->ends.count; row++) {
        for (size_t i = 0; i < MIN(format->cells, csv_cell_count(table, row)); i++) {
            const span raw = csv_raw(table, csv_first_cell(table, row) + i, 1);
            add_evidence(&evidence[i], cell_trim(csv_unquote(raw, scratch)));
        }
    }
    bool shows_point = false;
    bool shows_comma = false;
    for (size_t i = 0; i < format->cells; i++) {
        const bool is_numeric = evidence[i].numbers > NUMBERS_PER_TEXT * evidence[i].texts;
        shows_point |= is_numeric && evidence[i].shows_point;
        shows_comma |= is_numeric && evidence[i].shows_comma;
    }
    if (shows_point != shows_comma) {
        format->style = shows_point ? STYLE_POINT : STYLE_COMMA;
    } else if (separator == ',') {
        format->style = STYLE_POINT;
    } else {
        format->style = separator == ';' || shows_comma ? STYLE_UNKNOWN : STYLE_LIKELY_POINT;
    }
    return MUSTER_OK;
}
