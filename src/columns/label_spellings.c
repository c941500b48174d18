#include "columns/label_spellings.h"

#include "cell/boolean.h"
#include "features/truth.h"

#include <stdio.h>

static void end_file(head_spellings *self)
{
    for (size_t i = 0; i < self->count; i++) {
        label_spelling *next = &self->negatives[i];
        next->is_with_positives |= next->is_in_this_file && self->file_has_positives;
        next->is_in_this_file = false;
    }
    self->file_has_positives = false;
}

static void add_negative(head_spellings *self, span text)
{
    size_t i = 0;
    while (i < self->count && !span_is(text, self->negatives[i].text)) {
        i++;
    }
    if (i == LABEL_SPELLINGS_MOST || text.size >= sizeof self->negatives[i].text) {
        return;
    }
    if (i == self->count) {
        self->negatives[self->count++].file = self->file;
        memcpy(self->negatives[i].text, text.data, text.size);
    }
    self->negatives[i].is_in_this_file = true;
}

static void observe_head(head_spellings *self, const schema *layout, size_t head, scan_chunk *chunk)
{
    const strings *wanted = &chunk->wanted->names;
    const size_t column = strings_find(wanted, layout->heads.at[head].name);
    if (column == wanted->count) {
        return;
    }
    if (self->file != chunk->file.name) {
        end_file(self);
        self->file = chunk->file.name;
    }
    for (size_t row = 0; row < chunk->rows.count; row++) {
        if (chunk->rows.at[row].is_bad) {
            continue;
        }
        const span text = scan_text(chunk, row, column);
        const cell_label label = truth_read_class(layout, head, text, chunk->file.style);
        if (label == LABEL_POSITIVE) {
            self->file_has_positives = true;
        } else if (label != LABEL_UNKNOWN) {
            add_negative(self, cell_without_zero_fraction(text));
        }
    }
}

void label_spellings_observe(label_spellings *self, const schema *layout, scan_chunk *chunk)
{
    for (size_t head = 0; head < layout->heads.count; head++) {
        if (truth_positives(layout, head).count > 0) {
            observe_head(&self->heads[head], layout, head, chunk);
        }
    }
}

/* Skips the marks that are more often left over than meant. Signs such as < and - are meant. */
static const char *skip_marks(const char *text)
{
    return text + strspn(text, " _'\"!;");
}

/* Whether two labels differ only by letter case, stray marks and a full stop, or mean the same
 * boolean. */
static bool are_alike(const char *one, const char *other)
{
    const boolean meaning = boolean_read(span_of(one));
    if (meaning != BOOLEAN_NEITHER && meaning == boolean_read(span_of(other))) {
        return true;
    }
    one = skip_marks(one);
    other = skip_marks(other);
    while (*one != '\0' && span_is((span){one, 1}, (char[]){*other, '\0'})) {
        one = skip_marks(one + 1);
        other = skip_marks(other + 1);
    }
    return one[strspn(one, ".")] == '\0' && other[strspn(other, ".")] == '\0';
}

static void report_head(head_spellings *self, const schema *layout, size_t head, job_events *events)
{
    end_file(self);
    const strings positives = truth_positives(layout, head);
    char flag[128] = "--positive ";
    if (head > 0 || layout->positive == NULL) {
        snprintf(flag, sizeof flag,
                 "--positives %s=", text_excerpt(span_of(layout->heads.at[head].name)).text);
    }
    const label_spelling *unshared = NULL; /* A label that only files without positives have. */
    bool has_both_classes = false;         /* In any one file. */
    for (size_t i = 0; i < self->count; i++) {
        const label_spelling *next = &self->negatives[i];
        has_both_classes |= next->is_with_positives;
        unshared = unshared == NULL && !next->is_with_positives ? next : unshared;
        for (size_t value = 0; value < positives.count; value++) {
            if (are_alike(next->text, positives.items[value])) {
                job_events_warn(events,
                                "%s has the label \"%s\", which counts as negative; is it another "
                                "spelling of %s\"%s\"?",
                                next->file, text_excerpt(span_of(next->text)).text, flag,
                                positives.items[value]);
                return;
            }
        }
    }
    if (unshared != NULL && has_both_classes) {
        job_events_warn(events,
                        "%s has no row with %s\"%s\"%s, and has labels such as \"%s\" that the "
                        "files with positives lack; are its labels spelled another way?",
                        unshared->file, flag, positives.items[0],
                        positives.count > 1 ? " or the others" : "",
                        text_excerpt(span_of(unshared->text)).text);
    }
}

void label_spellings_report(label_spellings *self, const schema *layout, job_events *events)
{
    for (size_t head = 0; head < layout->heads.count; head++) {
        report_head(&self->heads[head], layout, head, events);
    }
}
