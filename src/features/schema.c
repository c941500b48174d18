#include "features/schema.h"

#include "base/hash.h"

const char *field_kind_name(field_kind kind)
{
    static const char *const names[FIELD_KIND_COUNT] = {"category", "number", "multi",
                                                        "time",     "vector", "sequence"};
    return names[kind];
}

row_section field_section(const field *self)
{
    static const row_section sections[FIELD_KIND_COUNT] = {
        [FIELD_CATEGORY] = SECTION_SINGLES, [FIELD_NUMBER] = SECTION_SINGLES,
        [FIELD_MULTI] = SECTION_MULTIS,     [FIELD_TIME] = SECTION_MULTIS,
        [FIELD_VECTOR] = SECTION_VECTORS,   [FIELD_SEQUENCE] = SECTION_SEQUENCES,
    };
    return self->knots.count > 0 ? SECTION_SMOOTHS : sections[self->kind];
}

const char *loss_kind_name(loss_kind loss)
{
    static const char *const names[LOSS_COUNT] = {"logistic", "squared", "poisson", "tweedie"};
    return names[loss];
}

loss_kind loss_kind_named(const char *name)
{
    loss_kind loss = LOSS_LOGISTIC;
    while (loss < LOSS_COUNT && strcmp(name, loss_kind_name(loss)) != 0) {
        loss++;
    }
    return loss;
}

muster_status schema_set_text(char **owned, const char *text, muster_error *error)
{
    if (text == NULL) {
        return MUSTER_OK;
    }
    free(*owned);
    *owned = strdup(text);
    return *owned != NULL ? MUSTER_OK : FAIL_MEMORY(error);
}

muster_status schema_set_spellings(schema *self, const input_settings *given, const schema *earlier,
                                   muster_error *error)
{
    const strings *missing = given->missing;
    if ((missing == NULL || missing->count == 0) && earlier != NULL) {
        missing = &earlier->missing;
    }
    for (size_t i = 0; missing != NULL && i < missing->count; i++) {
        const span word = cell_trim(span_of(missing->items[i]));
        if (text_valid_prefix(word) < word.size) {
            return FAIL(error, MUSTER_INVALID, "--missing must be UTF-8 text");
        }
        TRY(strings_add(&self->missing, word, error));
    }
    if (given->list_separator != NULL) {
        return list_read_separator(given->list_separator, &self->list_separator, error);
    }
    return schema_set_text(&self->list_separator, earlier != NULL ? earlier->list_separator : NULL,
                           error);
}

void schema_direct_input(const schema *self, input_settings *settings)
{
    settings->rules = self->rules;
    settings->missing = &self->missing;
}

size_t schema_head_rules(const schema *self, head_rule out[MAX_HEADS])
{
    for (size_t i = 0; i < MAX_HEADS; i++) {
        out[i] = i < self->heads.count ? self->heads.at[i].rule : (head_rule){0};
    }
    return self->heads.count;
}

uint64_t schema_seed(const schema *self, const char *name)
{
    return XXH3_64bits_withSeed(name, strlen(name), self->key_salt);
}

const field *schema_history_field(const schema *self)
{
    const field *found =
        schema_has_history(self) || self->is_retrieval ? schema_find(self, SCHEMA_HISTORY) : NULL;
    return found != NULL && found->kind == FIELD_SEQUENCE ? found : NULL;
}

bool schema_is_optional(const schema *self, const field *of)
{
    return (self->time != NULL && strcmp(of->name, self->time) == 0) ||
           (of->kind == FIELD_SEQUENCE && of == schema_history_field(self));
}

bool schema_has_lists(const schema *self)
{
    for (size_t i = 0; i < self->fields.count; i++) {
        const field_kind kind = self->fields.at[i].kind;
        if (kind == FIELD_MULTI || kind == FIELD_VECTOR || kind == FIELD_SEQUENCE) {
            return true;
        }
    }
    return false;
}

bool schema_has_plain_label(const schema *self)
{
    const schema_head *first = self->heads.at;
    return self->heads.count == 0 ||
           (self->heads.count == 1 && first->rule.loss == LOSS_LOGISTIC &&
            first->rule.negative_rate == 0 && first->positives.count == 0);
}

bool schema_needs_format_2(const schema *self)
{
    for (size_t i = 0; i < self->fields.count; i++) {
        if (self->fields.at[i].kind > FIELD_MULTI || self->fields.at[i].knots.count > 0) {
            return true;
        }
    }
    return !schema_has_plain_label(self) || self->is_retrieval;
}

muster_status schema_add(schema *self, const field *added, muster_error *error)
{
    TRY(ARRAY_APPEND(&self->fields, added, 1, error));
    field *copy = &self->fields.at[self->fields.count - 1];
    copy->name = copy->space = NULL;
    copy->vector.centre = NULL;
    if (added->vector.length > 0) {
        TRY(ALLOCATE(&copy->vector.centre, added->vector.length, error));
        memcpy(copy->vector.centre, added->vector.centre, added->vector.length * sizeof(float));
    }
    TRY(schema_set_text(&copy->space, added->space, error));
    return schema_set_text(&copy->name, added->name, error);
}

static int by_place(const void *one, const void *other)
{
    const field *a = one;
    const field *b = other;
    const int by_section = (int)field_section(a) - (int)field_section(b);
    return by_section != 0 ? by_section : strcmp(a->name, b->name);
}

muster_status schema_finish(schema *self, muster_error *error)
{
    if (self->fields.count > 0) {
        qsort(self->fields.at, self->fields.count, sizeof(field), by_place);
    }
    size_t counts[SECTION_SEQUENCES + 1] = {0};
    size_t vector_words = 0;
    self->numerics.count = 0;
    for (size_t i = 0; i < self->fields.count; i++) {
        const field *next = &self->fields.at[i];
        const row_section section = field_section(next);
        counts[section]++;
        vector_words += row_float_words(next->vector.length);
        if (section == SECTION_SMOOTHS || section == SECTION_VECTORS) {
            const numeric_field numeric = {.seed = schema_seed(self, next->name),
                                           .length = next->vector.length};
            TRY(ARRAY_APPEND(&self->numerics, &numeric, 1, error));
        }
    }
    self->layout = (row_layout){.singles = counts[SECTION_SINGLES],
                                .smooths = counts[SECTION_SMOOTHS],
                                .vectors = counts[SECTION_VECTORS],
                                .multis = counts[SECTION_MULTIS],
                                .sequences = counts[SECTION_SEQUENCES],
                                .vector_words = vector_words,
                                .numerics = self->numerics.at};
    return MUSTER_OK;
}

muster_status schema_add_head(schema *self, const schema_head *added, muster_error *error)
{
    const schema_head empty = {.rule = added->rule};
    TRY(ARRAY_APPEND(&self->heads, &empty, 1, error));
    schema_head *copy = &self->heads.at[self->heads.count - 1];
    TRY(schema_set_text(&copy->name, added->name, error));
    self->label = self->heads.at[0].name;
    for (size_t i = 0; i < added->positives.count; i++) {
        TRY(strings_add(&copy->positives, span_of(added->positives.items[i]), error));
    }
    return MUSTER_OK;
}

const field *schema_find(const schema *self, const char *name)
{
    for (size_t i = 0; i < self->fields.count; i++) {
        if (strcmp(self->fields.at[i].name, name) == 0) {
            return &self->fields.at[i];
        }
    }
    return NULL;
}

const schema_head *schema_find_head(const schema *self, const char *name)
{
    for (size_t i = 0; i < self->heads.count; i++) {
        if (strcmp(self->heads.at[i].name, name) == 0) {
            return &self->heads.at[i];
        }
    }
    return NULL;
}

void schema_free(schema *self)
{
    for (size_t i = 0; i < self->fields.count; i++) {
        free(self->fields.at[i].name);
        free(self->fields.at[i].space);
        free(self->fields.at[i].vector.centre);
    }
    for (size_t i = 0; i < self->heads.count; i++) {
        free(self->heads.at[i].name);
        strings_free(&self->heads.at[i].positives);
    }
    free(self->fields.at);
    free(self->numerics.at);
    free(self->heads.at);
    strings_free(&self->missing);
    free(self->list_separator);
    free(self->positive);
    free(self->weight);
    free(self->user);
    free(self->item);
    free(self->time);
    *self = (schema){0};
}
