#include "join/id_columns.h"

#include "base/hash.h"

static muster_status add_step(id_columns *self, const char *flag, muster_error *error)
{
    const char *equals = strrchr(flag, '=');
    const normalize_rule *rule = equals != NULL ? normalize_find(equals + 1) : NULL;
    if (rule == NULL) {
        return FAIL(error, MUSTER_INVALID,
                    "--normalize takes COL=RULE, where RULE is " NORMALIZE_NAMES
                    ", not \"%s\"; repeat the flag for several rules",
                    text_excerpt(span_of(flag)).text);
    }
    SCOPED(strings_free) strings name = {0};
    TRY(cell_add_name(&name, (span){flag, (size_t)(equals - flag)}, error));
    const id_step step = {.column = strings_find(&self->names, name.items[0]), .rule = rule};
    if (step.column == self->names.count) {
        return FAIL(error, MUSTER_INVALID,
                    "--normalize is for the columns of --id (%s), and \"%s\" is not one of them",
                    id_columns_show(self).text, text_excerpt(span_of(name.items[0])).text);
    }
    return ARRAY_APPEND(&self->steps, &step, 1, error);
}

muster_status id_columns_parse(id_columns *self, const strings *ids, const strings *normalize,
                               muster_error *error)
{
    if (ids->count > MAX_ID_COLUMNS) {
        return FAIL(error, MUSTER_INVALID,
                    "--id is given %zu times, and an id has at most %d columns", ids->count,
                    MAX_ID_COLUMNS);
    }
    for (size_t i = 0; i < ids->count; i++) {
        TRY(cell_add_name(&self->names, span_of(ids->items[i]), error));
        if (strings_find(&self->names, self->names.items[i]) < i) {
            return FAIL(error, MUSTER_INVALID, "--id names column \"%s\" twice",
                        self->names.items[i]);
        }
    }
    for (size_t i = 0; i < normalize->count; i++) {
        TRY(add_step(self, normalize->items[i], error));
    }
    return MUSTER_OK;
}

json_t *id_columns_to_json(const id_columns *self)
{
    if (self->names.count == 1) {
        return json_string(self->names.items[0]);
    }
    json_t *names = json_array();
    for (size_t i = 0; i < self->names.count; i++) {
        json_array_append_new(names, json_string(self->names.items[i]));
    }
    return names;
}

json_t *id_columns_steps_to_json(const id_columns *self)
{
    json_t *steps = self->steps.count > 0 ? json_array() : NULL;
    for (size_t i = 0; i < self->steps.count; i++) {
        const id_step *step = &self->steps.at[i];
        json_array_append_new(
            steps, json_sprintf("%s=%s", self->names.items[step->column], step->rule->name));
    }
    return steps;
}

static uint64_t hash_name(uint64_t hash, const char *name)
{
    return XXH3_64bits_withSeed(name, strlen(name), hash);
}

uint64_t id_columns_hash(const id_columns *self)
{
    uint64_t hash = 0;
    for (size_t i = 1; i < self->names.count; i++) {
        hash = hash_name(hash, self->names.items[i]);
    }
    for (size_t i = 0; i < self->steps.count; i++) {
        hash = hash_name(hash + self->steps.at[i].column + 1, self->steps.at[i].rule->name);
    }
    return hash;
}

short_text id_columns_show(const id_columns *self)
{
    path all = {{0}};
    for (size_t i = 0; i < self->names.count; i++) {
        text_append(all.text, sizeof all.text, "%s%s", i > 0 ? "," : "", self->names.items[i]);
    }
    return text_excerpt(span_of(all.text));
}

span id_columns_take_part(const id_columns *self, span *id)
{
    if (self->names.count == 1) {
        return *id;
    }
    span part = {id->data, 0};
    for (bool is_quoted = false; part.size < id->size && (is_quoted || id->data[part.size] != ',');
         part.size++) {
        is_quoted ^= id->data[part.size] == '"';
    }
    const size_t taken = MIN(part.size + 1, id->size);
    *id = (span){id->data + taken, id->size - taken};
    return part;
}

void id_columns_free(id_columns *self)
{
    strings_free(&self->names);
    free(self->steps.at);
}

void id_tally_merge(id_tally *self, const id_tally *later)
{
    for (size_t i = 0; i < MAX_ID_COLUMNS; i++) {
        exponent_merge(&self->exponents[i], &later->exponents[i]);
    }
    self->expanded += later->expanded;
    self->national_numbers += later->national_numbers;
}

static muster_status spell(id_reader *self, size_t part, const strings *missing, span *text,
                           muster_error *error)
{
    const span cell = *text;
    span expanded = cell;
    if (self->rules >= RULES_2 && exponent_may_be_used(cell)) {
        TRY(exponent_expand(&expanded, &self->spelled, error));
    }
    self->tally.expanded += expanded.data != cell.data;
    exponent_count(&self->tally.exponents[part], cell);
    TRY(cell_spell((cell_rules){.version = self->rules, .missing = missing}, text, &self->spelled,
                   error));
    if (text->size > 0) {
        return MUSTER_OK;
    }
    return cell.size == 0
               ? FAIL(error, MUSTER_INVALID, "the id is missing")
               : FAIL(error, MUSTER_INVALID,
                      "the id is missing: \"%s\" stands for no value, unless --missing lists "
                      "other spellings",
                      text_excerpt(cell).text);
}

muster_status id_reader_add(id_reader *self, const id_columns *columns, size_t part,
                            const strings *missing, span *text, muster_error *error)
{
    const span cell = *text;
    TRY(spell(self, part, missing, text, error));
    for (size_t i = 0, applied = 0; i < columns->steps.count; i++) {
        const normalize_rule *rule = columns->steps.at[i].rule;
        if (columns->steps.at[i].column != part) {
            continue;
        }
        byte_array *out = &self->normal[applied++ % 2];
        out->count = 0;
        TRY(rule->apply(*text, out, error));
        if (out->count == 0) {
            return FAIL(error, MUSTER_INVALID, "--normalize expected %s, found \"%s\"",
                        rule->expected != NULL ? rule->expected : "UTF-8",
                        text_excerpt(applied > 1 ? *text : cell).text);
        }
        *text = (span){out->at, out->count};
        self->tally.national_numbers += normalize_is_national(rule, *text);
    }
    if (columns->names.count > 1) {
        self->line.count = part > 0 ? self->line.count : 0;
        TRY(ARRAY_APPEND(&self->line, ",", part > 0, error));
        TRY(csv_write_cell(&self->line, *text, error));
        *text = (span){self->line.at, self->line.count};
    }
    return MUSTER_OK;
}

muster_status id_reader_read(id_reader *self, const id_columns *columns, scan_chunk *chunk,
                             size_t row, size_t first_column, span *id, muster_error *error)
{
    for (size_t part = 0; part < columns->names.count; part++) {
        *id = scan_text(chunk, row, first_column + part);
        const muster_status status =
            id_reader_add(self, columns, part, chunk->settings->missing, id, error);
        TRY(status == MUSTER_INVALID
                ? scan_fail(chunk, row, first_column + part, error, "%s", error->text)
                : status);
    }
    return MUSTER_OK;
}

void id_reader_free(id_reader *self)
{
    free(self->spelled.at);
    free(self->normal[0].at);
    free(self->normal[1].at);
    free(self->line.at);
}
