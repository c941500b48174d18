#include "feature_store/stored.h"

#include <fcntl.h>
#include <stdio.h>

#define EVENTS "events"
#define REMOVED "events.removed"
#define POPULARITY "item_names.popularity"
#define EVENT_COLUMNS (sizeof(user_event) / sizeof(uint64_t))

static const named_tensor WORDS = {.type = TENSOR_U64};
static_assert(TENSOR_U64 == 0, "a tensor here holds words unless it names another type");
static const char *const NAMES[SIDE_COUNT] = {"user_names", "item_names"};

/* A side table, the event log and a list of names are each stored as three tensors: PART.keys,
 * PART.starts, and PART.rows, in which each key has the range that begins at its start. */
typedef struct {
    size_t count; /* Of the keys. */
    const uint64_t *keys;
    const uint64_t *starts; /* [count + 1] */
    named_tensor rows;      /* Its name is set by the functions below. */
} keyed_rows;

static named_tensor part_tensor(const char *part, const char *suffix, named_tensor shape)
{
    snprintf(shape.name, sizeof shape.name, "%s.%s", part, suffix);
    return shape;
}

static muster_status add_tensors(const char *part, const keyed_rows *from, tensor_list *out,
                                 muster_error *error)
{
    const named_tensor added[] = {
        part_tensor(part, "keys", (named_tensor){.rows = from->count, .data = from->keys}),
        part_tensor(part, "starts", (named_tensor){.rows = from->count + 1, .data = from->starts}),
        part_tensor(part, "rows", from->rows),
    };
    return ARRAY_APPEND(out, added, COUNT_OF(added), error);
}

static muster_status add_names(const feature_store *self, tensor_list *out, muster_error *error)
{
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        const id_names *names = &self->names[role];
        const keyed_rows rows = {
            .count = names->count,
            .keys = names->keys,
            .starts = names->starts,
            .rows = {.type = TENSOR_U8, .rows = names->starts[names->count], .data = names->text}};
        TRY(add_tensors(NAMES[role], &rows, out, error));
    }
    const named_tensor popularity = {
        .name = POPULARITY, .rows = self->names[SIDE_ITEMS].count, .data = self->popularity};
    return ARRAY_APPEND(out, &popularity, 1, error);
}

static muster_status add_tables(const side_data *sides, tensor_list *out, muster_error *error)
{
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        const side_table *table = &sides[role].table;
        if (table->starts != NULL) {
            const keyed_rows rows = {
                .count = table->count,
                .keys = table->keys,
                .starts = table->starts,
                .rows = {.rows = table->starts[table->count], .data = table->words}};
            TRY(add_tensors(side_name(role), &rows, out, error));
        }
    }
    return MUSTER_OK;
}

/* The tensors borrow from `log` itself, if its events are on disk. */
static muster_status add_events(const event_log *log, tensor_list *out, muster_error *error)
{
    const file *disk = &log->own_events.disk;
    const keyed_rows events = {.count = log->user_count,
                               .keys = log->users,
                               .starts = log->starts,
                               .rows = {.rows = event_log_count(log),
                                        .columns = EVENT_COLUMNS,
                                        .data = log->events,
                                        .disk = disk->is_open ? disk : NULL}};
    return add_tensors(EVENTS, &events, out, error);
}

muster_status store_layer_tensors(const store_layer *self, bool has_history, tensor_list *out,
                                  muster_error *error)
{
    TRY(add_tables(self->sides, out, error));
    TRY(has_history ? add_events(&self->events, out, error) : MUSTER_OK);
    const named_tensor removed = {
        .name = REMOVED, .rows = self->removed_count, .data = self->removed};
    return removed.rows > 0 ? ARRAY_APPEND(out, &removed, 1, error) : MUSTER_OK;
}

muster_status feature_store_tensors(const feature_store *self, tensor_list *out,
                                    muster_error *error)
{
    TRY(add_tables(self->sides, out, error));
    TRY(self->has_history ? add_events(&self->events, out, error) : MUSTER_OK);
    return self->layout.has_towers ? add_names(self, out, error) : MUSTER_OK;
}

uint64_t side_table_fingerprint(const side_table *table)
{
    return XXH3_64bits_withSeed(table->words, table->starts[table->count] * sizeof *table->words,
                                XXH3_64bits(table->keys, table->count * sizeof *table->keys));
}

static json_t *describe_rows(uint64_t rows, uint64_t fingerprint)
{
    return json_pack("{sI ss}", "rows", (json_int_t)rows, "fingerprint",
                     text_hex(fingerprint).text);
}

/* Consumes `columns`, the table's schema. */
static json_t *describe_side(json_t *columns, const side_table *table)
{
    return json_pack("{so sI ss}", "schema", columns, "rows", (json_int_t)table->count,
                     "fingerprint", text_hex(side_table_fingerprint(table)).text);
}

static json_t *describe_names(const id_names *names)
{
    const uint64_t fingerprint =
        XXH3_64bits_withSeed(names->text, names->starts[names->count],
                             XXH3_64bits(names->keys, names->count * sizeof *names->keys));
    return describe_rows(names->count, fingerprint);
}

muster_status feature_store_describe(const feature_store *self, json_t **out, muster_error *error)
{
    *out = NULL;
    if (feature_store_is_empty(self)) {
        return MUSTER_OK;
    }
    json_t *parts = json_object();
    int failures = 0;
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        const side_data *side = &self->sides[role];
        if (side_data_is_present(side)) {
            failures |= json_object_set_new(
                parts, side_name(role), describe_side(schema_to_json(&side->schema), &side->table));
        }
        if (self->layout.has_towers) {
            failures |= json_object_set_new(parts, NAMES[role], describe_names(&self->names[role]));
        }
    }
    if (self->has_history) {
        failures |= json_object_set_new(
            parts, EVENTS, describe_rows(event_log_count(&self->events), self->events.fingerprint));
    }
    if (failures != 0) {
        json_decref(parts);
        return FAIL_MEMORY(error);
    }
    *out = parts;
    return MUSTER_OK;
}

muster_status store_layer_describe(const store_layer *added, const json_t *before, uint64_t events,
                                   json_t **out, muster_error *error)
{
    *out = json_copy((json_t *)before);
    int failures = *out == NULL;
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        if (store_layer_has_table(added, role)) {
            json_t *columns = json_object_get(json_object_get(before, side_name(role)), "schema");
            failures |=
                json_object_set_new(*out, side_name(role),
                                    describe_side(json_incref(columns), &added->sides[role].table));
        }
    }
    const json_t *old_events = json_object_get(before, EVENTS);
    if (old_events != NULL) {
        const uint64_t parts[] = {
            json_hex_at(old_events, "fingerprint"), added->events.fingerprint,
            XXH3_64bits(added->removed, added->removed_count * sizeof *added->removed)};
        failures |= json_object_set_new(*out, EVENTS,
                                        describe_rows(events, XXH3_64bits(parts, sizeof parts)));
    }
    return failures == 0 ? MUSTER_OK : FAIL_MEMORY(error);
}

static const named_tensor *find_tensor(const tensor_list *from, const char *part,
                                       const char *suffix, named_tensor kind)
{
    return tensor_list_find(from, part_tensor(part, suffix, kind).name, kind.type, kind.columns);
}

/* Whether the part has its three tensors, and a start for each key. `kind` has the type and the
 * columns of its rows. */
static bool find_tensors(const tensor_list *from, const char *part, named_tensor kind,
                         keyed_rows *out)
{
    const named_tensor *keys = find_tensor(from, part, "keys", WORDS);
    const named_tensor *starts = find_tensor(from, part, "starts", WORDS);
    const named_tensor *rows = find_tensor(from, part, "rows", kind);
    if (keys == NULL || starts == NULL || rows == NULL || starts->rows != keys->rows + 1) {
        return false;
    }
    const bool may_be_on_disk = strcmp(part, EVENTS) == 0;
    if (keys->disk != NULL || starts->disk != NULL || (rows->disk != NULL && !may_be_on_disk)) {
        return false;
    }
    *out = (keyed_rows){
        .count = keys->rows, .keys = keys->data, .starts = starts->data, .rows = *rows};
    return true;
}

/* Whether every float of the vectors of a whole table is finite. */
static bool has_finite_vectors(const side_table *table)
{
    const row_layout *layout = &table->layout;
    for (size_t i = 0; i < table->count; i++) {
        const uint64_t *end = table->words + table->starts[i] + row_fixed_words(layout);
        for (const uint64_t *word = end - layout->vector_words; word < end; word++) {
            float pair[2];
            memcpy(pair, word, sizeof pair);
            if (!isfinite(pair[0]) || !isfinite(pair[1])) {
                return false;
            }
        }
    }
    return true;
}

static muster_status fail_malformed(const char *part, muster_error *error)
{
    return FAIL(error, MUSTER_DAMAGED, "its table of %s is malformed", part);
}

static muster_status load_side_schema(schema *out, side_role role, const schema *main,
                                      const json_t *description, muster_error *error)
{
    out->key_salt = side_key_salt(role);
    TRY(schema_from_json(out, json_object_get(description, "schema"), error));
    const bool has_only_columns =
        out->heads.count == 0 && out->layout.sequences == 0 && out->time == NULL;
    return has_only_columns && out->fields.count > 0 && side_id_column(main, role) != NULL
               ? MUSTER_OK
               : fail_malformed(side_name(role), error);
}

static muster_status load_side_rows(side_table *out, side_role role, const tensor_list *tensors,
                                    muster_error *error)
{
    keyed_rows found;
    if (!find_tensors(tensors, side_name(role), WORDS, &found)) {
        return fail_malformed(side_name(role), error);
    }
    *out = (side_table){.layout = out->layout,
                        .count = found.count,
                        .keys = found.keys,
                        .starts = found.starts,
                        .words = found.rows.data};
    return side_table_is_whole(out, found.rows.rows) && has_finite_vectors(out)
               ? MUSTER_OK
               : fail_malformed(side_name(role), error);
}

static muster_status load_events(event_log *out, const json_t *description,
                                 const tensor_list *tensors, muster_error *error)
{
    keyed_rows found;
    if (!find_tensors(tensors, EVENTS, (named_tensor){.columns = EVENT_COLUMNS}, &found)) {
        return fail_malformed(EVENTS, error);
    }
    *out = (event_log){.user_count = found.count,
                       .users = found.keys,
                       .starts = found.starts,
                       .events = found.rows.data,
                       .fingerprint = json_hex_at(description, "fingerprint")};
    if (found.rows.disk != NULL) { /* Such a log is only ever copied into a model. */
        out->own_events.size = tensor_bytes(&found.rows);
        TRY(file_open(&out->own_events.disk, found.rows.disk->name.text, O_RDONLY, error));
        return event_log_count(out) == found.rows.rows ? MUSTER_OK : fail_malformed(EVENTS, error);
    }
    return event_log_is_whole(out, found.rows.rows) ? MUSTER_OK : fail_malformed(EVENTS, error);
}

static muster_status load_names(feature_store *self, const tensor_list *tensors,
                                muster_error *error)
{
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        keyed_rows found;
        if (!find_tensors(tensors, NAMES[role], (named_tensor){.type = TENSOR_U8}, &found)) {
            return fail_malformed(NAMES[role], error);
        }
        self->names[role] = (id_names){.count = found.count,
                                       .keys = found.keys,
                                       .starts = found.starts,
                                       .text = found.rows.data};
        if (!id_names_are_whole(&self->names[role], found.rows.rows)) {
            return fail_malformed(NAMES[role], error);
        }
    }
    const id_names *users = &self->names[SIDE_USERS];
    if (users->count != self->events.user_count ||
        memcmp(users->keys, self->events.users, users->count * sizeof *users->keys) != 0) {
        return fail_malformed(NAMES[SIDE_USERS], error);
    }
    const named_tensor *popularity = tensor_list_find(tensors, POPULARITY, TENSOR_U64, 0);
    if (popularity == NULL || popularity->disk != NULL || self->events.events == NULL ||
        popularity->rows != self->names[SIDE_ITEMS].count) {
        return fail_malformed(NAMES[SIDE_ITEMS], error);
    }
    self->popularity = popularity->data;
    return MUSTER_OK;
}

muster_status feature_store_load(feature_store *self, const schema *main, const json_t *description,
                                 const tensor_list *tensors, muster_error *error)
{
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        const json_t *side = json_object_get(description, side_name(role));
        if (side != NULL) {
            TRY(load_side_schema(&self->sides[role].schema, role, main, side, error));
        }
    }
    TRY(feature_store_prepare(self, main, error));
    if (tensors == NULL) {
        return MUSTER_OK;
    }
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        if (side_data_is_present(&self->sides[role])) {
            TRY(load_side_rows(&self->sides[role].table, role, tensors, error));
        }
    }
    TRY(self->has_history
            ? load_events(&self->events, json_object_get(description, EVENTS), tensors, error)
            : MUSTER_OK);
    return self->layout.has_towers ? load_names(self, tensors, error) : MUSTER_OK;
}

static muster_status load_removed(store_layer *out, const tensor_list *tensors, muster_error *error)
{
    const named_tensor *found = tensor_list_find(tensors, REMOVED, TENSOR_U64, 0);
    if (found == NULL) {
        return MUSTER_OK;
    }
    out->removed = found->data;
    out->removed_count = found->rows;
    for (size_t i = 1; i < out->removed_count; i++) {
        if (out->removed[i] <= out->removed[i - 1]) {
            return fail_malformed(EVENTS, error);
        }
    }
    return MUSTER_OK;
}

muster_status store_layer_load(store_layer *out, const feature_store *of,
                               const tensor_list *tensors, muster_error *error)
{
    for (size_t i = 0; i < tensors->count; i++) {
        if (tensors->at[i].disk != NULL) {
            return fail_malformed(tensors->at[i].name, error);
        }
    }
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        if (side_data_is_present(&of->sides[role]) &&
            find_tensor(tensors, side_name(role), "keys", WORDS) != NULL) {
            out->sides[role].table.layout = of->sides[role].table.layout;
            TRY(load_side_rows(&out->sides[role].table, role, tensors, error));
        }
    }
    TRY(of->has_history ? load_events(&out->events, NULL, tensors, error) : MUSTER_OK);
    return load_removed(out, tensors, error);
}

void feature_store_drop_tensors(feature_store *self)
{
    SCOPED(store_layer_free) store_layer dropped = {0};
    feature_store_swap_layer(self, &dropped);
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        id_names_free(&self->names[role]);
    }
    self->popularity = NULL;
}
