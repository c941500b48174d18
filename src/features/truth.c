#include "features/truth.h"

/* Whether the cell is one of `positives`, as text in any letter case or as a number. */
static bool is_among(const strings *positives, span text, number_style style)
{
    if (cell_is_any(text, (const char *const *)positives->items, positives->count)) {
        return true;
    }
    const numeral read = number_read(text, style);
    for (size_t i = 0; read.kind == NUMBER_VALID && i < positives->count; i++) {
        const numeral wanted = number_read(span_of(positives->items[i]), STYLE_POINT);
        if (wanted.kind == NUMBER_VALID && wanted.value == read.value) {
            return true;
        }
    }
    return false;
}

cell_label truth_read_class(const schema *layout, size_t head, span text, number_style style)
{
    const cell_rules rules = schema_cell_rules(layout);
    const char *positive = head == 0 ? layout->positive : NULL;
    const strings *positives = &layout->heads.at[head].positives;
    if (positive != NULL || positives->count == 0) {
        return cell_read_label(rules, text, positive);
    }
    if (is_among(positives, text, style)) {
        return LABEL_POSITIVE;
    }
    return cell_is_missing_under(rules, text) ? LABEL_UNKNOWN : LABEL_ZERO;
}

/* The end of the message for a cell that is missing and must not be. */
static const char *explain_missing(span text)
{
    return text.size > 0 ? ", which means missing; --missing says what does" : "";
}

/* Reads a label that is neither positive nor negative. */
static muster_status read_probability(const schema *layout, size_t head, scan_chunk *chunk,
                                      size_t row, size_t column, float *out, muster_error *error)
{
    const span text = scan_text(chunk, row, column);
    const bool is_missing = cell_is_missing_under(schema_cell_rules(layout), text);
    if (is_missing && layout->heads.count > 1) {
        return MUSTER_OK;
    }
    /* Release 0.1 skipped such rows, and a run that it began must read the rows that it read. */
    const bool takes_probabilities = !(layout->is_unversioned && chunk->skips_bad_rows);
    const numeral read = number_read(text, chunk->file.style);
    if (!is_missing && takes_probabilities && read.kind == NUMBER_VALID && read.value >= 0 &&
        read.value <= 1) {
        *out = (float)read.value;
        return MUSTER_OK;
    }
    char remedy[256] = "";
    if (is_missing) {
        text_append(remedy, sizeof remedy, "%s", explain_missing(text));
    } else if (read.kind == NUMBER_VALID && takes_probabilities) {
        text_append(remedy, sizeof remedy,
                    "; a probability from 0 to 1 would also do. To predict a number, train with "
                    "--target, or name the positive values with --positives COL=A,B");
    } else {
        text_append(remedy, sizeof remedy, "; for other labels, train with %s",
                    layout->heads.count > 1 ? "--positives COL=A,B" : "--positive VALUE");
    }
    const char *usual =
        truth_positives(layout, head).count > 0 ? "" : " of 0/1, -1/1, true/false or yes/no";
    return scan_skip(chunk, row,
                     scan_fail(chunk, row, column, error, "expected a label%s, found \"%s\"%s",
                               usual, text_excerpt(text).text, remedy),
                     error);
}

static muster_status read_target(const schema *layout, size_t head, scan_chunk *chunk, size_t row,
                                 size_t column, float *out, muster_error *error)
{
    const span text = scan_text(chunk, row, column);
    const numeral read = cell_read_number(schema_cell_rules(layout), text, chunk->file.style);
    const loss_kind loss = layout->heads.at[head].rule.loss;
    muster_status status;
    if (read.kind == NUMBER_AMBIGUOUS) {
        return scan_fail_ambiguous(chunk, row, column, error);
    }
    if (read.kind == NUMBER_MISSING && layout->heads.count > 1) {
        return MUSTER_OK;
    }
    if (read.kind != NUMBER_VALID) {
        status = scan_fail(
            chunk, row, column, error, "expected a number as the target, found \"%s\"%s",
            text_excerpt(text).text, read.kind == NUMBER_MISSING ? explain_missing(text) : "");
    } else if (fabs(read.value) > TRUTH_MAX_TARGET) {
        status = scan_fail(chunk, row, column, error,
                           "expected a finite target of at most %g in size, found \"%s\"",
                           TRUTH_MAX_TARGET, text_excerpt(text).text);
    } else if (read.value < 0 && loss != LOSS_SQUARED) {
        status = scan_fail(chunk, row, column, error,
                           "--loss %s takes no negative target, found \"%s\"; --loss squared does",
                           loss_kind_name(loss), text_excerpt(text).text);
    } else {
        *out = (float)read.value;
        return MUSTER_OK;
    }
    return scan_skip(chunk, row, status, error);
}

muster_status truth_read_row(const schema *layout, scan_chunk *chunk, size_t row,
                             size_t first_column, truth out[MAX_HEADS], muster_error *error)
{
    for (size_t head = 0; head < layout->heads.count && !chunk->rows.at[row].is_bad; head++) {
        const size_t column = first_column + head;
        truth *next = &out[head];
        *next = (truth){.value = NAN, .label = LABEL_UNKNOWN};
        if (layout->heads.at[head].rule.loss != LOSS_LOGISTIC) {
            TRY(read_target(layout, head, chunk, row, column, &next->value, error));
            continue;
        }
        next->label =
            truth_read_class(layout, head, scan_text(chunk, row, column), chunk->file.style);
        if (next->label != LABEL_UNKNOWN) {
            next->value = next->label == LABEL_POSITIVE ? 1 : 0;
        } else {
            TRY(read_probability(layout, head, chunk, row, column, &next->value, error));
        }
    }
    return MUSTER_OK;
}
