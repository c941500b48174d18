#include "join/id_warnings.h"

#define SPREADSHEET_PRECISION 15 /* The digits of a number that a spreadsheet keeps. */
#define FEWEST_ZEROED_IDS 5      /* One exact id of 16 digits in ten ends in 0. */
#define FEWEST_PLACEHOLDER_ROWS 10
#define TIMES_THE_USUAL_ROWS 10

/* How many bytes of `text`, from `at` on, are between `lowest` and `highest`. */
static size_t count_within(span text, size_t at, char lowest, char highest)
{
    size_t end = at;
    while (end < text.size && text.data[end] >= lowest && text.data[end] <= highest) {
        end++;
    }
    return end - at;
}

static void count_id(id_count *self, span id)
{
    if (self->count++ == 0) {
        self->id = text_excerpt(id);
    }
}

static void add_part(id_spellings *self, span id)
{
    const size_t sign = id.data[0] == '-';
    const size_t end = sign + count_within(id, sign, '0', '9');
    if (end < id.size) {
        const size_t power = count_within(id, end + 1, '0', '9');
        if (end > sign && (id.data[end] | ' ') == 'e' && power > 0 && end + 1 + power == id.size) {
            count_id(&self->bare_exponents, id);
        } else {
            self->other_ids++;
        }
    } else if (id.size > SPREADSHEET_PRECISION && id.data[0] > '0') {
        self->long_ids++;
        if (SPREADSHEET_PRECISION + count_within(id, SPREADSHEET_PRECISION, '0', '0') == id.size) {
            count_id(&self->zeroed, id);
        }
    }
}

void id_warnings_add(id_warnings *self, span id)
{
    for (size_t i = 0; i < self->columns->names.count; i++) {
        add_part(&self->parts[i], id_columns_take_part(self->columns, &id));
    }
}

static void report_part(const id_spellings *self, const exponent_tally *exponents,
                        const char *column, job_events *events)
{
    const bool has_lost_digits = exponent_looks_rounded(exponents);
    if (has_lost_digits ||
        (self->zeroed.count >= FEWEST_ZEROED_IDS && 2 * self->zeroed.count > self->long_ids)) {
        job_events_warn(events,
                        "the ids in column %s look rounded by a spreadsheet or a float, such as "
                        "\"%s\". Ids that lost digits miss their own rows and may match those of "
                        "others; export the column again as text",
                        column, has_lost_digits ? exponents->example.text : self->zeroed.id.text);
    }
    /* Among hexadecimal ids, some look like that by chance. */
    if (self->bare_exponents.count > 0 && self->other_ids == 0) {
        job_events_warn(events,
                        "column %s has ids like \"%s\", which are matched as text and not as "
                        "numbers in exponent form; if they are numbers, write their plain digits",
                        column, self->bare_exponents.id.text);
    }
}

void id_warnings_report(const id_warnings *self, job_events *events)
{
    const strings *names = &self->columns->names;
    for (size_t i = 0; i < names->count; i++) {
        report_part(&self->parts[i], &self->tally->exponents[i], names->items[i], events);
    }
    const uint64_t national = self->tally->national_numbers;
    if (national > 0) {
        job_events_warn(
            events,
            "%s phone number%s no country code. Muster assumes none, so such a number "
            "matches only the same digits without one; to match more, write the numbers "
            "with + and their country code",
            text_count(national).text, national == 1 ? " has" : "s have");
    }
}

void id_spread_add(id_spread *self, span id, uint64_t rows)
{
    self->ids += rows > 0;
    if (rows >= FEWEST_PLACEHOLDER_ROWS && rows * ID_WARNINGS_ONE_IN >= self->rows) {
        assert(self->frequent_count < COUNT_OF(self->frequent));
        self->frequent[self->frequent_count++] = (id_count){.count = rows, .id = text_excerpt(id)};
    }
}

/* Where a few ids share all the rows about evenly, none of them stands out. */
void id_spread_report(const id_spread *self, const char *rows, const char *column,
                      job_events *events)
{
    for (size_t i = 0; i < self->frequent_count; i++) {
        const id_count *suspect = &self->frequent[i];
        const double usual_rows =
            (double)(self->rows - suspect->count) / (double)MAX(self->ids - 1, 1);
        if ((double)suspect->count >= TIMES_THE_USUAL_ROWS * usual_rows) {
            job_events_warn(events,
                            "%s of the %s %s have the same id in column %s, \"%s\". If that is a "
                            "placeholder, it joins rows that do not belong together; to leave them "
                            "out, name it in --missing and give --skip-bad-rows",
                            text_count(suspect->count).text, text_count(self->rows).text, rows,
                            column, suspect->id.text);
        }
    }
}
