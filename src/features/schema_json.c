/* Writes a schema as JSON and reads it back. What release 0.1 could express is written as it wrote
 * it, because a schema's JSON is part of a run's identity and of its model's bytes. */
#include "features/schema.h"

#include "input/csv.h"

#include <float.h>
#include <inttypes.h>

static const char *const TIME_FORMATS[TIME_FORMAT_COUNT] = {
    "iso", "day-first", "month-first", "digits", "ordinal", "clock", "epoch"};

/* The functions that write return 0 on success, as Jansson does. */

/* Adds the floats to `object` unless there are none. */
static int put_floats(json_t *object, const char *key, const float *values, size_t count)
{
    int failures = count > 0 ? json_object_set_new(object, key, json_array()) : 0;
    for (size_t i = 0; i < count; i++) {
        failures |= json_array_append_new(json_object_get(object, key), json_real(values[i]));
    }
    return failures;
}

/* Adds the strings to `object` unless there are none. */
static int put_strings(json_t *object, const char *key, const strings *list)
{
    int failures = list->count > 0 ? json_object_set_new(object, key, json_array()) : 0;
    for (size_t i = 0; i < list->count; i++) {
        failures |=
            json_array_append_new(json_object_get(object, key), json_string(list->items[i]));
    }
    return failures;
}

static int put_flag(json_t *object, const char *key, bool is_set)
{
    return is_set ? json_object_set_new(object, key, json_true()) : 0;
}

static int append_field(json_t *fields, const field *self, bool is_unversioned)
{
    json_t *edges = self->kind == FIELD_NUMBER ? json_array() : NULL;
    int failures = 0;
    for (size_t i = 0; i < self->edge_count; i++) {
        failures |= json_array_append_new(edges, json_real(self->edges[i]));
    }
    json_t *out =
        json_pack("{ss ss so* ss* ss*}", "name", self->name, "kind", field_kind_name(self->kind),
                  "edges", edges, "space", self->space, "format",
                  self->kind == FIELD_TIME ? TIME_FORMATS[self->time_format] : NULL);
    failures |= put_floats(out, "knots", self->knots.values, self->knots.count);
    failures |= put_floats(out, "scores", self->knots.scores, self->knots.count);
    failures |= put_floats(out, "centre", self->vector.centre, self->vector.length);
    if (self->kind == FIELD_VECTOR) {
        failures |= json_object_set_new(out, "scale", json_real(self->vector.scale));
    }
    failures |= put_flag(out, "day", self->keeps_day);
    failures |= put_floats(out, "periods", self->periods.starts, MAX(self->periods.count, 1) - 1);
    failures |= put_flag(out, "boolean", self->is_boolean);
    failures |= put_flag(out, "undecided", self->is_undecided && !is_unversioned);
    if (self->profile.is_present && !is_unversioned) {
        failures |= json_object_set_new(out, "profile", json_object());
        failures |= profile_to_json(&self->profile, json_object_get(out, "profile"));
    }
    return failures | json_array_append_new(fields, out);
}

static int append_head(json_t *heads, const schema_head *self)
{
    const head_rule *rule = &self->rule;
    json_t *out = json_pack("{ss ss}", "name", self->name, "loss", loss_kind_name(rule->loss));
    int failures = put_strings(out, "positives", &self->positives);
    if (rule->loss != LOSS_LOGISTIC) {
        failures |= json_object_update_new(
            out, json_pack("{sf sf}", "mean", rule->mean, "deviation", rule->deviation));
    }
    if (rule->negative_rate > 0) {
        failures |= json_object_set_new(out, "negative-rate", json_real(rule->negative_rate));
    }
    return failures | json_array_append_new(heads, out);
}

json_t *schema_to_json(const schema *self)
{
    const bool is_plain = schema_has_plain_label(self);
    json_t *heads = is_plain ? NULL : json_array();
    int failures = 0;
    for (size_t i = 0; i < self->heads.count && !is_plain; i++) {
        failures |= append_head(heads, &self->heads.at[i]);
    }
    json_t *out = json_pack("{ss* so* ss* ss* ss* ss* ss*}", "label", is_plain ? self->label : NULL,
                            "heads", heads, "positive", self->positive, "weight", self->weight,
                            "user", self->user, "item", self->item, "time", self->time);
    failures |= put_flag(out, "retrieval", self->is_retrieval);
    failures |= put_strings(out, "missing", &self->missing);
    const char *separator = schema_cell_rules(self).list_separator;
    if (schema_has_lists(self) && strcmp(separator, LIST_USUAL_SEPARATOR) != 0) {
        failures |= json_object_set_new(out, "list-separator", json_string(separator));
    }
    failures |= json_object_set_new(out, "fields", json_array());
    for (size_t i = 0; i < self->fields.count; i++) {
        failures |=
            append_field(json_object_get(out, "fields"), &self->fields.at[i], self->is_unversioned);
    }
    if (!self->is_unversioned) {
        failures |= json_object_set_new(out, "rules", json_integer(self->rules));
    }
    if (failures != 0) {
        json_decref(out);
        return NULL;
    }
    return out;
}

static muster_status require(bool is_valid, muster_error *error)
{
    return is_valid ? MUSTER_OK : FAIL(error, MUSTER_DAMAGED, "its schema is malformed");
}

/* False unless `from` is a number that a float can hold. */
static bool read_float(const json_t *from, float *out)
{
    const bool fits = json_is_number(from) && fabs(json_number_value(from)) <= FLT_MAX;
    *out = fits ? (float)json_number_value(from) : 0;
    return fits;
}

/* False unless `from` has exactly `count` floats. NULL has none. */
static bool read_floats(const json_t *from, size_t count, float *out)
{
    bool is_valid = json_array_size(from) == count;
    for (size_t i = 0; is_valid && i < count; i++) {
        is_valid = read_float(json_array_get(from, i), &out[i]);
    }
    return is_valid;
}

static muster_status read_strings(const json_t *from, strings *out, muster_error *error)
{
    for (size_t i = 0; i < json_array_size(from); i++) {
        const char *word = json_string_value(json_array_get(from, i));
        TRY(require(word != NULL, error));
        TRY(strings_add(out, span_of(word), error));
    }
    return MUSTER_OK;
}

static bool read_number(const json_t *from, field *out)
{
    const json_t *edges = json_object_get(from, "edges");
    const json_t *values = json_object_get(from, "knots");
    smooth_knots *knots = &out->knots;
    out->edge_count = json_array_size(edges);
    knots->count = json_array_size(values);
    bool is_valid = out->edge_count <= SCHEMA_MAX_EDGES && knots->count <= SMOOTH_MAX_KNOTS &&
                    knots->count != 1 && read_floats(values, knots->count, knots->values) &&
                    read_floats(json_object_get(from, "scores"), knots->count, knots->scores);
    for (size_t i = 0; is_valid && i < out->edge_count; i++) {
        out->edges[i] = json_number_value(json_array_get(edges, i));
        is_valid = i == 0 || out->edges[i] > out->edges[i - 1];
    }
    for (size_t i = 0; is_valid && i < knots->count; i++) {
        is_valid = (i == 0 || knots->values[i] > knots->values[i - 1]) &&
                   fabsf(knots->scores[i]) < FLT_MAX / 2;
    }
    return is_valid;
}

static bool read_time(const json_t *from, field *out)
{
    out->keeps_day = json_is_true(json_object_get(from, "day"));
    while (out->time_format < TIME_FORMAT_COUNT &&
           strcmp(json_text_at(from, "format"), TIME_FORMATS[out->time_format]) != 0) {
        out->time_format++;
    }
    const json_t *starts = json_object_get(from, "periods");
    const size_t count = json_array_size(starts);
    out->periods.count = count > 0 ? count + 1 : 0;
    bool is_valid = count < SCHEMA_MAX_PERIODS && read_floats(starts, count, out->periods.starts) &&
                    !(count > 0 && out->keeps_day);
    for (size_t i = 1; is_valid && i < count; i++) {
        is_valid = out->periods.starts[i] > out->periods.starts[i - 1];
    }
    return is_valid && out->time_format < TIME_FORMAT_COUNT;
}

/* `out` has room for the longest centre. */
static bool read_vector(const json_t *from, vector_scaling *out)
{
    const json_t *centre = json_object_get(from, "centre");
    out->length = json_array_size(centre);
    return out->length > 0 && out->length <= VECTOR_MAX_LENGTH &&
           read_floats(centre, out->length, out->centre) &&
           read_float(json_object_get(from, "scale"), &out->scale);
}

static muster_status read_field(schema *self, const json_t *from, muster_error *error)
{
    float centre[VECTOR_MAX_LENGTH];
    field next = {.name = (char *)json_text_at(from, "name"),
                  .is_boolean = json_is_true(json_object_get(from, "boolean")),
                  .is_undecided = json_is_true(json_object_get(from, "undecided")),
                  .vector = {.centre = centre},
                  .profile = profile_from_json(json_object_get(from, "profile"))};
    while (next.kind < FIELD_KIND_COUNT &&
           strcmp(json_text_at(from, "kind"), field_kind_name(next.kind)) != 0) {
        next.kind++;
    }
    if (next.kind == FIELD_SEQUENCE) {
        next.space = (char *)json_text_at(from, "space");
    }
    TRY(require(next.name[0] != '\0' && next.kind < FIELD_KIND_COUNT &&
                    (next.kind == FIELD_NUMBER
                         ? read_number(from, &next)
                         : json_array_size(json_object_get(from, "edges")) == 0) &&
                    (next.kind != FIELD_TIME || read_time(from, &next)) &&
                    (next.kind != FIELD_VECTOR || read_vector(from, &next.vector)),
                error));
    if (self->fields.count > 0) {
        const field *before = &self->fields.at[self->fields.count - 1];
        TRY(require(field_section(before) == field_section(&next)
                        ? strcmp(before->name, next.name) < 0
                        : field_section(before) < field_section(&next),
                    error));
    }
    return schema_add(self, &next, error);
}

static muster_status read_head(schema *self, const json_t *from, muster_error *error)
{
    schema_head next = {.name = (char *)json_text_at(from, "name"),
                        .rule = {.loss = loss_kind_named(json_text_at(from, "loss"))}};
    head_rule *rule = &next.rule;
    const json_t *rate = json_object_get(from, "negative-rate");
    TRY(require(next.name[0] != '\0' && rule->loss < LOSS_COUNT, error));
    if (rule->loss != LOSS_LOGISTIC) {
        TRY(require(read_float(json_object_get(from, "mean"), &rule->mean) &&
                        read_float(json_object_get(from, "deviation"), &rule->deviation) &&
                        rule->deviation > 0 && (rule->loss == LOSS_SQUARED || rule->mean >= 0),
                    error));
    } else if (rate != NULL) {
        TRY(require(read_float(rate, &rule->negative_rate) && rule->negative_rate > 0 &&
                        rule->negative_rate <= 1,
                    error));
    }
    TRY(schema_add_head(self, &next, error));
    return read_strings(json_object_get(from, "positives"),
                        &self->heads.at[self->heads.count - 1].positives, error);
}

static muster_status read_heads(schema *self, const json_t *from, muster_error *error)
{
    const schema_head plain = {.name = (char *)json_string_value(json_object_get(from, "label"))};
    if (plain.name != NULL) {
        return schema_add_head(self, &plain, error);
    }
    const json_t *heads = json_object_get(from, "heads");
    TRY(require(json_array_size(heads) <= MAX_HEADS, error));
    for (size_t i = 0; i < json_array_size(heads); i++) {
        TRY(read_head(self, json_array_get(heads, i), error));
    }
    return MUSTER_OK;
}

/* Whether `name` is NULL or names a field of that kind. */
static bool is_field_of_kind(const schema *self, const char *name, field_kind kind)
{
    const field *found = name != NULL ? schema_find(self, name) : NULL;
    return name == NULL || (found != NULL && found->kind == kind);
}

/* Whether every name that should be a field's is that of a field of the right kind. */
static bool names_are_fields(const schema *self)
{
    bool is_valid = is_field_of_kind(self, self->user, FIELD_CATEGORY) &&
                    is_field_of_kind(self, self->item, FIELD_CATEGORY) &&
                    is_field_of_kind(self, self->time, FIELD_TIME);
    for (size_t i = 0; is_valid && i < self->fields.count; i++) {
        is_valid = is_field_of_kind(self, self->fields.at[i].space, FIELD_CATEGORY);
    }
    return is_valid && (!schema_has_history(self) ||
                        (is_field_of_kind(self, SCHEMA_HISTORY, FIELD_SEQUENCE) &&
                         strcmp(schema_find(self, SCHEMA_HISTORY)->space, self->item) == 0));
}

muster_status schema_read_rules(schema *self, const json_t *from, muster_error *error)
{
    self->is_unversioned = json_object_get(from, "rules") == NULL;
    const uint64_t version = self->is_unversioned ? RULES_1 : json_count_at(from, "rules");
    if (version > RULES_LATEST) {
        return FAIL(error, MUSTER_INVALID,
                    "a newer Muster trained this model with encoding rules %" PRIu64
                    ", and this one knows rules up to %d; upgrade it",
                    version, RULES_LATEST);
    }
    self->rules = (rules_version)version;
    return require(version >= RULES_1, error);
}

static muster_status read_text(const json_t *from, const char *key, char **out, muster_error *error)
{
    return schema_set_text(out, json_string_value(json_object_get(from, key)), error);
}

muster_status schema_from_json(schema *self, const json_t *from, muster_error *error)
{
    TRY(schema_read_rules(self, from, error));
    const char *separator = json_text_at(from, "list-separator");
    TRY(schema_set_text(&self->list_separator, separator[0] != '\0' ? separator : NULL, error));
    TRY(read_strings(json_object_get(from, "missing"), &self->missing, error));
    const json_t *fields = json_object_get(from, "fields");
    /* The history need not be one of a file's columns. */
    TRY(require(json_is_array(fields) && json_array_size(fields) <= CSV_MAX_COLUMNS + 1, error));
    for (size_t i = 0; i < json_array_size(fields); i++) {
        TRY(read_field(self, json_array_get(fields, i), error));
    }
    TRY(schema_finish(self, error));
    TRY(read_heads(self, from, error));
    TRY(read_text(from, "positive", &self->positive, error));
    TRY(read_text(from, "weight", &self->weight, error));
    TRY(read_text(from, "user", &self->user, error));
    TRY(read_text(from, "item", &self->item, error));
    TRY(read_text(from, "time", &self->time, error));
    self->is_retrieval = json_is_true(json_object_get(from, "retrieval"));
    TRY(require(!self->is_retrieval || (self->user != NULL && self->item != NULL &&
                                        self->heads.count == 0 && self->layout.sequences == 0),
                error));
    return require(self->layout.sequences <= MAX_SEQUENCES && names_are_fields(self), error);
}
