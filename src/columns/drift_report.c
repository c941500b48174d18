/* The warnings and notes that a drift gives. */
#include "columns/drift_column.h"

/* The end of a file's name, which tells files apart better than its start. */
static short_text short_name(const char *name)
{
    const size_t size = strlen(name);
    size_t skipped = size - MIN(size, sizeof(short_text) - sizeof "...");
    while (((uint8_t)name[skipped] & 0xc0) == 0x80) {
        skipped++;
    }
    short_text out = {{0}};
    text_append(out.text, sizeof out.text, "%s%s", skipped > 0 ? "..." : "", name + skipped);
    return out;
}

typedef struct {
    char text[512];
} warning_start;

/* Which column has a fault, in how many rows, and from where on. */
static warning_start describe(const drift_column *column, const fault_rate *of, const char *what)
{
    warning_start out = {{0}};
    const bool has_stretch = of->peak.excess > 0;
    text_append(out.text, sizeof out.text, "column \"%s\" %s in %.3g%% of the rows, starting in %s",
                column->hasher.field->name, what, 100 * of->affected / column->missing.rows,
                short_name(has_stretch ? of->peak.file : of->current.file).text);
    if (has_stretch && (double)of->peak.start > column->missing.rows / 20) {
        text_append(out.text, sizeof out.text, " at about row %s of the input",
                    text_count(of->peak.start + 1).text);
    }
    return out;
}

/* What messages call the data that the rows are compared with. */
static const char *baseline_name(const drift *self)
{
    if (self->first_row > 0) {
        return "the rows before those of --holdout-last";
    }
    return self->baseline.purpose == DRIFT_TRAINING ? "the data of --init-from" : "training";
}

static void warn_of_odd(const drift *self, const drift_column *column, job_events *events)
{
    const profile *usual = &column->reference;
    const char *example = column->odd_example.text;
    const char *name = baseline_name(self);
    if (column->hasher.kind == FIELD_VECTOR) {
        job_events_warn(events,
                        "%s; its vectors lie more than 5 times as far from their centre as in %s. "
                        "Were they made or scaled in another way?",
                        describe(column, &column->odd, "is far out of range").text, name);
    } else if (usual->is_present && usual->missing == 1 && !usual->has_range) {
        job_events_warn(events, "%s; in %s it was empty, so the model has learned nothing of them",
                        describe(column, &column->odd, "has values").text, name);
    } else if (is_boolean_number(column->hasher.field)) {
        job_events_warn(events, "%s; it has %s, and in %s it had only 0 and 1",
                        describe(column, &column->odd, "has unknown values").text, example, name);
    } else if (column->hasher.kind == FIELD_NUMBER) {
        job_events_warn(
            events,
            "%s; it has %s, and in %s it was about %.10g to %.10g. Such numbers %s; has the "
            "unit changed?",
            describe(column, &column->odd, "is far out of range").text, example, name, usual->low,
            usual->high, column->is_split ? "get new bins" : "share the first or last bin");
    } else {
        job_events_warn(events, "%s; is \"%s\" spelled as in %s, letter case too?%s",
                        describe(column, &column->odd, "has unknown values").text, example, name,
                        column->hasher.kind != FIELD_CATEGORY
                            ? " If the lists have another separator, give --list-separator"
                            : "");
    }
}

/* Words come and go, as campaigns do. They are suspect if they take the places of old ones. */
static bool has_only_new_words(const drift_column *column)
{
    return column->new_words * 2 > column->odd_values &&
           fault_rate_mean(&column->odd) < NEW_ALARMING &&
           !profile_has_words_replaced(&column->reference, &column->values);
}

void drift_report(const drift *self, job_events *events)
{
    char new_values[400] = "";
    for (size_t i = 0; i < self->layout->fields.count; i++) {
        const drift_column *column = &self->columns[i];
        const char *name = column->hasher.field->name;
        if (self->first_row == 0 && exponent_looks_rounded(&column->exponents)) {
            job_events_warn(
                events,
                "column \"%s\" has ids that a spreadsheet or a float has probably rounded, "
                "such as %s, so that different ids are now one; save them as text",
                name, column->exponents.example.text);
        }
        if (column->is_compared && fault_rate_is_alarming(&column->missing, self->looked_at, 0)) {
            job_events_warn(events, "%s; in %s it was missing in %.3g%%",
                            describe(column, &column->missing, "is missing").text,
                            baseline_name(self), 100 * column->reference.missing);
        }
        const bool is_exact = column->reference.is_present && column->hasher.kind == FIELD_NUMBER;
        const double chance = is_exact ? 0 : column->reference.is_present ? ODD_EXPECTED / 2 : 1;
        if (fault_rate_is_alarming(&column->odd, self->looked_at, chance) &&
            !has_only_new_words(column)) {
            warn_of_odd(self, column, events);
        } else if (column->is_compared &&
                   fault_rate_is_alarming(&column->zeros, self->looked_at, 0)) {
            job_events_warn(events,
                            "%s; in %s it was about %.10g to %.10g. Has the unit changed, or does "
                            "0 stand for a missing value?",
                            describe(column, &column->zeros, "is 0 or near it").text,
                            baseline_name(self), column->reference.low, column->reference.high);
        } else if (!column->is_split && column->moved > ODD_ALARMING * column->odd.rows) {
            job_events_note(events,
                            "column \"%s\" has moved past its range in %s, as a time does; such "
                            "numbers share the first or last bin",
                            name, baseline_name(self));
        } else if (column->new_cells > 0) {
            text_append(new_values, sizeof new_values, "%s%s in %s",
                        new_values[0] != '\0' ? ", " : "", text_count(column->new_cells).text,
                        text_excerpt(span_of(name)).text);
        }
    }
    if (new_values[0] != '\0' && self->baseline.purpose == DRIFT_SCORING) {
        job_events_note(events, "values new to the model count for nothing; %s rows%s have %s%s",
                        text_count(self->looked_at).text,
                        self->looked_at < self->rows ? " of a sample" : "", new_values,
                        strlen(new_values) + 1 == sizeof new_values ? "..." : "");
    }
}
