#include "data/schema.h"

#include "data/csv.h"

static const char *const KIND_NAMES[] = {"category", "number", "multi"};

const char *field_kind_name(field_kind kind)
{
    return KIND_NAMES[kind];
}

static muster_status replace(char **owned, const char *text, muster_error *error)
{
    if (text == NULL) {
        return MUSTER_OK;
    }
    free(*owned);
    *owned = strdup(text);
    return *owned != NULL ? MUSTER_OK : FAIL_MEMORY(error);
}

muster_status schema_set_roles(schema *self, const char *label, const char *positive,
                               const char *weight, muster_error *error)
{
    TRY(replace(&self->label, label, error));
    TRY(replace(&self->positive, positive, error));
    return replace(&self->weight, weight, error);
}

muster_status schema_add(schema *self, const field *added, muster_error *error)
{
    TRY(ARRAY_APPEND(&self->fields, added, 1, error));
    self->multi_count += added->kind == FIELD_MULTI;
    field *copy = &self->fields.at[self->fields.count - 1];
    copy->name = NULL;
    return replace(&copy->name, added->name, error);
}

static int by_place(const void *one, const void *other)
{
    const field *a = one;
    const field *b = other;
    const int by_kind = (a->kind == FIELD_MULTI) - (b->kind == FIELD_MULTI);
    return by_kind != 0 ? by_kind : strcmp(a->name, b->name);
}

void schema_sort(schema *self)
{
    if (self->fields.count > 0) {
        qsort(self->fields.at, self->fields.count, sizeof(field), by_place);
    }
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

json_t *schema_to_json(const schema *self)
{
    json_t *fields = json_array();
    int failures = 0;
    for (size_t i = 0; i < self->fields.count; i++) {
        const field *item = &self->fields.at[i];
        json_t *edges = item->kind == FIELD_NUMBER ? json_array() : NULL;
        for (size_t j = 0; j < item->edge_count; j++) {
            failures |= json_array_append_new(edges, json_real(item->edges[j]));
        }
        failures |=
            json_array_append_new(fields, json_pack("{ss ss so*}", "name", item->name, "kind",
                                                    KIND_NAMES[item->kind], "edges", edges));
    }
    if (failures != 0) {
        json_decref(fields);
        return NULL;
    }
    return json_pack("{ss* ss* ss* so}", "label", self->label, "positive", self->positive, "weight",
                     self->weight, "fields", fields);
}

static bool read_field(const json_t *from, field *out)
{
    const json_t *edges = json_object_get(from, "edges");
    *out =
        (field){.name = (char *)json_text_at(from, "name"), .edge_count = json_array_size(edges)};
    while (strcmp(json_text_at(from, "kind"), KIND_NAMES[out->kind]) != 0) {
        if (out->kind++ == FIELD_MULTI) {
            return false;
        }
    }
    if (out->edge_count > (out->kind == FIELD_NUMBER ? SCHEMA_MAX_EDGES : 0)) {
        return false;
    }
    for (size_t i = 0; i < out->edge_count; i++) {
        out->edges[i] = json_number_value(json_array_get(edges, i));
        if (i > 0 && out->edges[i] <= out->edges[i - 1]) {
            return false;
        }
    }
    return out->name[0] != '\0';
}

muster_status schema_from_json(schema *self, const json_t *from, muster_error *error)
{
    const json_t *fields = json_object_get(from, "fields");
    const size_t count = json_array_size(fields);
    bool is_valid = count <= CSV_MAX_COLUMNS && json_is_array(fields);
    for (size_t i = 0; is_valid && i < count; i++) {
        field next;
        is_valid = read_field(json_array_get(fields, i), &next) &&
                   (i == 0 || by_place(&self->fields.at[i - 1], &next) < 0);
        if (is_valid) {
            TRY(schema_add(self, &next, error));
        }
    }
    if (!is_valid) {
        return FAIL(error, MUSTER_DAMAGED, "its schema is malformed");
    }
    return schema_set_roles(self, json_string_value(json_object_get(from, "label")),
                            json_string_value(json_object_get(from, "positive")),
                            json_string_value(json_object_get(from, "weight")), error);
}

void schema_free(schema *self)
{
    for (size_t i = 0; i < self->fields.count; i++) {
        free(self->fields.at[i].name);
    }
    free(self->fields.at);
    free(self->label);
    free(self->positive);
    free(self->weight);
    *self = (schema){0};
}
