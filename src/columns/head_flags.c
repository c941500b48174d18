#include "columns/head_flags.h"

#include "cell/name_list.h"

/* `names` is scratch memory for folded names. */
static muster_status add_head(schema *out, const char *spelling, loss_kind loss, strings *names,
                              muster_error *error)
{
    TRY(cell_add_name(names, span_of(spelling), error));
    const schema_head added = {.name = names->items[names->count - 1],
                               .rule = {.loss = loss, .deviation = loss != LOSS_LOGISTIC ? 1 : 0}};
    const schema_head *earlier = schema_find_head(out, added.name);
    if (earlier != NULL) {
        return earlier->rule.loss == loss
                   ? MUSTER_OK
                   : FAIL(error, MUSTER_INVALID,
                          "column \"%s\" is given to both --label and --target", added.name);
    }
    if (out->heads.count == MAX_HEADS) {
        return FAIL(error, MUSTER_INVALID, "%s %s: a model has at most %d labels and targets",
                    head_flag(&added), added.name, MAX_HEADS);
    }
    return schema_add_head(out, &added, error);
}

static muster_status add_given_heads(const column_flags *flags, schema *out, strings *names,
                                     muster_error *error)
{
    for (size_t i = 0; i < flag_count(flags->labels); i++) {
        TRY(add_head(out, flags->labels->items[i], LOSS_LOGISTIC, names, error));
    }
    for (size_t i = 0; i < flag_count(flags->targets); i++) {
        TRY(add_head(out, flags->targets->items[i], LOSS_SQUARED, names, error));
    }
    return MUSTER_OK;
}

/* Refuses heads of `given` that are not those of `parent`. */
static muster_status check_against_parent(const schema *given, const schema *parent,
                                          muster_error *error)
{
    const bool may_rename = given->heads.count == 1 && parent->heads.count == 1;
    for (size_t i = 0; i < given->heads.count; i++) {
        const schema_head *named = &given->heads.at[i];
        const schema_head *kept =
            may_rename ? parent->heads.at : schema_find_head(parent, named->name);
        if (kept == NULL) {
            return FAIL(error, MUSTER_INVALID,
                        "%s %s: the model of --init-from does not predict that column",
                        head_flag(named), named->name);
        }
        if (strcmp(head_flag(kept), head_flag(named)) != 0) {
            return FAIL(error, MUSTER_INVALID, "%s %s: the model of --init-from has %s %s",
                        head_flag(named), named->name, head_flag(kept), kept->name);
        }
    }
    for (size_t i = 0; i < parent->heads.count && given->heads.count > 0 && !may_rename; i++) {
        const schema_head *kept = &parent->heads.at[i];
        if (schema_find_head(given, kept->name) == NULL) {
            return FAIL(error, MUSTER_INVALID,
                        "the model of --init-from also has %s %s; name all of its labels and "
                        "targets, or none",
                        head_flag(kept), kept->name);
        }
    }
    return MUSTER_OK;
}

static muster_status inherit_heads(const column_flags *flags, const schema *parent, schema *given,
                                   schema *out, strings *names, muster_error *error)
{
    TRY(add_given_heads(flags, given, names, error));
    TRY(check_against_parent(given, parent, error));
    for (size_t i = 0; i < parent->heads.count; i++) {
        schema_head kept = parent->heads.at[i];
        kept.name = given->heads.count == 1 ? given->heads.at[0].name : kept.name;
        TRY(schema_add_head(out, &kept, error));
    }
    const bool has_positive = parent->positive != NULL && parent->positive[0] != '\0';
    return schema_set_text(&out->positive, has_positive ? parent->positive : NULL, error);
}

/* Finds the label that COL=A,B names, and where its values begin. A name or a value may hold "=" as
 * well, so each one is tried. */
static muster_status find_label(schema *out, const char *flag, strings *names, size_t *head,
                                const char **values, muster_error *error)
{
    for (const char *mark = strchr(flag, '='); mark != NULL; mark = strchr(mark + 1, '=')) {
        TRY(cell_add_name(names, (span){flag, (size_t)(mark - flag)}, error));
        const schema_head *found = schema_find_head(out, names->items[names->count - 1]);
        if (found != NULL && found->rule.loss == LOSS_LOGISTIC) {
            *head = (size_t)(found - out->heads.at);
            *values = mark + 1;
            return MUSTER_OK;
        }
    }
    return FAIL(error, MUSTER_INVALID,
                "--positives takes COL=A,B, where COL is a column of --label, not \"%s\"",
                text_excerpt(span_of(flag)).text);
}

static muster_status add_positives(strings *out, const char *flag, const char *values,
                                   strings *scratch, muster_error *error)
{
    const size_t first = scratch->count;
    TRY(name_list_split(values, scratch, error));
    for (size_t i = first; i < scratch->count; i++) {
        const span value = cell_trim(span_of(scratch->items[i]));
        if (value.size == 0 || text_valid_prefix(value) < value.size) {
            return FAIL(error, MUSTER_INVALID,
                        "--positives %s: each value must be UTF-8 text that is not empty",
                        text_excerpt(span_of(flag)).text);
        }
        TRY(strings_add(out, value, error));
    }
    return MUSTER_OK;
}

/* What a flag says of a label's positive values replaces what the parent says. */
static muster_status set_positives(const column_flags *flags, schema *out, strings *names,
                                   muster_error *error)
{
    bool is_given[MAX_HEADS] = {0};
    for (size_t i = 0; i < flag_count(flags->positives); i++) {
        const char *flag = flags->positives->items[i];
        size_t head = 0;
        const char *values = "";
        TRY(find_label(out, flag, names, &head, &values, error));
        if (!is_given[head]) {
            strings_free(&out->heads.at[head].positives);
        }
        is_given[head] = true;
        TRY(add_positives(&out->heads.at[head].positives, flag, values, names, error));
    }
    if (is_given[0] && flags->positive != NULL) {
        return FAIL(error, MUSTER_INVALID,
                    "--positive and --positives both name values of \"%s\"; give one of them",
                    out->label);
    }
    if (is_given[0]) {
        free(out->positive);
        out->positive = NULL;
    } else if (flags->positive != NULL) {
        strings_free(&out->heads.at[0].positives);
    }
    return schema_set_text(&out->positive, flags->positive, error);
}

/* Reads KIND or COL=KIND. Sets the loss at the place of that target among the heads or, for a bare
 * KIND, at place MAX_HEADS. */
static muster_status read_loss(const schema *out, const char *flag, strings *names,
                               loss_kind losses[MAX_HEADS + 1], muster_error *error)
{
    const char *mark = strrchr(flag, '=');
    const loss_kind loss = loss_kind_named(mark != NULL ? mark + 1 : flag);
    if (loss == LOSS_LOGISTIC || loss == LOSS_COUNT) {
        return FAIL(error, MUSTER_INVALID,
                    "--loss takes squared, poisson or tweedie, perhaps after COL=, not \"%s\"",
                    text_excerpt(span_of(flag)).text);
    }
    size_t place = MAX_HEADS;
    if (mark != NULL) {
        TRY(cell_add_name(names, (span){flag, (size_t)(mark - flag)}, error));
        const schema_head *found = schema_find_head(out, names->items[names->count - 1]);
        if (found == NULL || found->rule.loss == LOSS_LOGISTIC) {
            return FAIL(error, MUSTER_INVALID, "--loss %s: that column is not one of --target",
                        text_excerpt(span_of(flag)).text);
        }
        place = (size_t)(found - out->heads.at);
    }
    if (losses[place] != LOSS_LOGISTIC && losses[place] != loss) {
        return FAIL(error, MUSTER_INVALID,
                    "--loss %s contradicts an earlier --loss; to give each target its own, write "
                    "COL=KIND",
                    text_excerpt(span_of(flag)).text);
    }
    losses[place] = loss;
    return MUSTER_OK;
}

static muster_status set_losses(const column_flags *flags, bool are_inherited, schema *out,
                                strings *names, muster_error *error)
{
    loss_kind losses[MAX_HEADS + 1] = {0}; /* LOSS_LOGISTIC where no flag gives one. */
    for (size_t i = 0; i < flag_count(flags->losses); i++) {
        TRY(read_loss(out, flags->losses->items[i], names, losses, error));
    }
    for (size_t i = 0; i < out->heads.count; i++) {
        schema_head *head = &out->heads.at[i];
        const loss_kind given = losses[losses[i] != LOSS_LOGISTIC ? i : MAX_HEADS];
        if (head->rule.loss == LOSS_LOGISTIC || given == LOSS_LOGISTIC) {
            continue;
        }
        if (are_inherited && given != head->rule.loss) {
            return FAIL(error, MUSTER_INVALID,
                        "--loss %s: the model of --init-from has --loss %s for \"%s\"",
                        loss_kind_name(given), loss_kind_name(head->rule.loss), head->name);
        }
        head->rule.loss = given;
    }
    return MUSTER_OK;
}

/* Refuses a flag that qualifies a head which the schema lacks. */
static muster_status check_qualifiers(const column_flags *flags, const schema *out,
                                      muster_error *error)
{
    size_t labels = 0;
    for (size_t i = 0; i < out->heads.count; i++) {
        labels += out->heads.at[i].rule.loss == LOSS_LOGISTIC;
    }
    if (flag_count(flags->losses) > 0 && labels == out->heads.count) {
        return FAIL(error, MUSTER_INVALID, "--loss is for a --target, and there is none");
    }
    if (labels == 0 && (flags->positive != NULL || flags->negative_rate > 0)) {
        return FAIL(error, MUSTER_INVALID, "%s is for a --label, and there is none",
                    flags->positive != NULL ? "--positive" : "--negative-rate");
    }
    if (labels > 1 && flags->positive != NULL) {
        return FAIL(error, MUSTER_INVALID,
                    "--positive is for one label; with several, give --positives COL=A,B");
    }
    return MUSTER_OK;
}

static muster_status apply(const column_flags *flags, const schema *parent, schema *given,
                           schema *out, strings *names, muster_error *error)
{
    TRY(parent != NULL ? inherit_heads(flags, parent, given, out, names, error)
                       : add_given_heads(flags, out, names, error));
    TRY(check_qualifiers(flags, out, error));
    TRY(set_losses(flags, parent != NULL, out, names, error));
    if (flags->negative_rate > 0) {
        out->heads.at[0].rule.negative_rate =
            flags->negative_rate < 1 ? (float)flags->negative_rate : 0;
    }
    return set_positives(flags, out, names, error);
}

muster_status head_flags_apply(const column_flags *flags, const schema *parent, schema *out,
                               muster_error *error)
{
    schema given = {0}; /* The heads that the flags name, if there is a parent. */
    strings names = {0};
    const muster_status status = apply(flags, parent, &given, out, &names, error);
    schema_free(&given);
    strings_free(&names);
    return status;
}
