#include "feature_store/feature_store.h"

#define PARTS (1 + SIDE_COUNT)  /* Of a completed row: its own cells, the user's and the item's. */
#define MANY_UNKNOWN_PERCENT 20 /* A few new users and items are expected. */

/* The layout of part number `part`. That of an absent side table has no cells. */
static const row_layout *part_layout(const feature_store *self, size_t part)
{
    return part == 0 ? &self->main->layout : &self->sides[part - 1].table.layout;
}

static muster_status join_layouts(feature_store *self, muster_error *error)
{
    row_layout *all = &self->layout;
    *all = schema_row_layout(self->main);
    for (size_t part = 1; part < PARTS; part++) {
        const row_layout *added = part_layout(self, part);
        all->singles += added->singles;
        all->smooths += added->smooths;
        all->vectors += added->vectors;
        all->vector_words += added->vector_words;
        all->multis += added->multis;
    }
    TRY(ALLOCATE(&self->numerics, all->smooths + all->vectors, error));
    numeric_field *next_smooth = self->numerics;
    numeric_field *next_vector = self->numerics + all->smooths;
    for (size_t part = 0; part < PARTS; part++) {
        const row_layout *added = part_layout(self, part);
        for (size_t i = 0; i < added->smooths + added->vectors; i++) {
            *(i < added->smooths ? next_smooth++ : next_vector++) = added->numerics[i];
        }
    }
    all->numerics = self->numerics;
    const side_data *items = &self->sides[SIDE_ITEMS];
    all->items = all->sequences > 0 && side_data_is_present(items) ? &items->table : NULL;
    return MUSTER_OK;
}

muster_status feature_store_prepare(feature_store *self, const schema *main, muster_error *error)
{
    self->main = main;
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        const char *id = side_id_column(main, role);
        if (id != NULL) {
            self->id_words[role] = schema_key_word(main, id);
            self->missing_ids[role] = XXH3_64bits_withSeed("", 0, schema_seed(main, id));
        }
        if (side_data_is_present(&self->sides[role])) {
            assert(id != NULL);
            TRY(side_data_prepare(&self->sides[role], error));
        }
    }
    self->has_history = schema_has_history(main) || main->is_retrieval;
    if (main->is_retrieval) {
        const side_data *items = &self->sides[SIDE_ITEMS];
        self->layout = self->sides[SIDE_USERS].table.layout;
        self->layout.sequences = 1;
        self->layout.items = side_data_is_present(items) ? &items->table : NULL;
        self->layout.has_towers = true;
        return MUSTER_OK;
    }
    if (self->has_history) {
        const field *first_sequence = main->fields.at + main->fields.count - main->layout.sequences;
        self->history = (size_t)(schema_find(main, SCHEMA_HISTORY) - first_sequence);
    }
    return join_layouts(self, error);
}

store_layer feature_store_as_layer(const feature_store *self)
{
    return (store_layer){.events = self->events,
                         .sides = {{.table = self->sides[SIDE_USERS].table},
                                   {.table = self->sides[SIDE_ITEMS].table}}};
}

void feature_store_swap_layer(feature_store *self, store_layer *other)
{
    const event_log events = self->events;
    self->events = other->events;
    other->events = events;
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        side_data_swap_rows(&self->sides[role], &other->sides[role]);
    }
}

void feature_store_use_layers(feature_store *self, const store_layers *layers)
{
    self->layers = *layers;
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        const side_table *table = store_layers_table(layers, role);
        if (table != NULL) {
            self->sides[role].table = *table;
        }
    }
    self->layout.items = self->layout.items != NULL ? &self->sides[SIDE_ITEMS].table : NULL;
}

/* The row that a side table has for an id. An absent table gives one with no cells. */
static const uint64_t *find_side_row(const feature_store *self, side_role role, uint64_t key,
                                     side_matches *matches)
{
    const side_data *side = &self->sides[role];
    if (!side_data_is_present(side)) {
        return feature_store_missing_row(self, role);
    }
    const uint64_t *found = side_table_find(&side->table, key);
    if (key != self->missing_ids[role]) {
        matches->sought[role]++;
        matches->unknown[role] += found == NULL;
    }
    return found != NULL ? found : side->missing_row.at;
}

/* Copies `count` words, and moves both pointers past them. */
static void move_words(uint64_t **to, const uint64_t **from, size_t count)
{
    memcpy(*to, *from, count * sizeof **to);
    *to += count;
    *from += count;
}

/* The same for `cells` multi cells or sequences. */
static void move_lists(uint64_t **to, const uint64_t **from, size_t cells)
{
    for (size_t i = 0; i < cells; i++) {
        move_words(to, from, 1 + **from);
    }
}

/* Appends the completed `row`. `history` goes before the row's own item in its history. */
static muster_status complete_row(const feature_store *self, const uint64_t *row,
                                  event_span history, completed_rows *out, muster_error *error)
{
    const uint64_t *user =
        find_side_row(self, SIDE_USERS, row[self->id_words[SIDE_USERS]], &out->matches);
    const uint64_t *item =
        find_side_row(self, SIDE_ITEMS, row[self->id_words[SIDE_ITEMS]], &out->matches);
    const size_t added = row_words(user) - 1 + row_words(item) - 1 + history.count;
    const size_t start = out->own_words.count;
    TRY(ARRAY_RESERVE(&out->own_words, start + row_words(row) + added, error));
    out->own_words.count += row_words(row) + added;

    const uint64_t *from[PARTS] = {row + 1, user + 1, item + 1};
    uint64_t *to = out->own_words.at + start;
    *to++ = row[0] + row_header(added, false, 0);
    for (size_t part = 0; part < PARTS; part++) {
        move_words(&to, &from[part], part_layout(self, part)->singles);
    }
    for (size_t part = 0; part < PARTS; part++) {
        move_words(&to, &from[part], part_layout(self, part)->smooths);
    }
    for (size_t part = 0; part < PARTS; part++) {
        move_words(&to, &from[part], part_layout(self, part)->vector_words);
    }
    for (size_t part = 0; part < PARTS; part++) {
        move_lists(&to, &from[part], part_layout(self, part)->multis);
    }
    if (history.count > 0) {
        move_lists(&to, &from[0], self->history);
        *to++ = *from[0]++ + history.count;
        for (size_t i = 0; i < history.count; i++) {
            *to++ = history.at[i].item;
        }
    }
    move_words(&to, &from[0], (size_t)(row + row_words(row) - from[0]));
    return MUSTER_OK;
}

/* Appends the event row of `row`, which has that time. */
static muster_status add_event_row(const feature_store *self, const uint64_t *row, int64_t time,
                                   completed_rows *out, muster_error *error)
{
    uint64_t words[EVENT_ROW_WORDS] = {
        row_header(EVENT_ROW_WORDS, false, row_weight(row)), [EVENT_ROW_TIME] = (uint64_t)time};
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        words[EVENT_ROW_USER + role] = row[self->id_words[role]];
        find_side_row(self, role, words[EVENT_ROW_USER + role], &out->matches);
    }
    return ARRAY_APPEND(&out->own_words, words, EVENT_ROW_WORDS, error);
}

const uint64_t *feature_store_missing_row(const feature_store *self, side_role role)
{
    static const uint64_t no_cells[2] = {(uint64_t)1 << 33};
    const side_data *side = &self->sides[role];
    return side_data_is_present(side) ? side->missing_row.at : no_cells;
}

muster_status feature_store_add_tower_row(const feature_store *self, const tower_row *row,
                                          u64_array *out, muster_error *error)
{
    const uint64_t *user = find_side_row(self, SIDE_USERS, row->user, &(side_matches){0});
    return tower_row_append(row, user, out, error);
}

muster_status tower_row_append(const tower_row *row, const uint64_t *user, u64_array *out,
                               muster_error *error)
{
    const size_t words = row_words(user) + 2 + row->history_count + row->loss_words;
    TRY(ARRAY_RESERVE(out, out->count + words, error));
    uint64_t *to = out->at + out->count;
    out->count += words;
    *to++ = row_header(words, false, row->weight);
    move_words(&to, &(const uint64_t *){user + 1}, row_words(user) - 1);
    *to++ = row->history_count + 1;
    for (size_t i = 0; i < row->history_count; i++) {
        *to++ = row->history[i];
    }
    *to++ = row->item;
    memset(to, 0, row->loss_words * sizeof *to);
    return MUSTER_OK;
}

/* Sets *out to the history of a row of `user` at `time`. It may lie in `room` or in `scratch`. */
static muster_status find_history(const feature_store *self, uint64_t user, int64_t time,
                                  user_event room[SEQUENCE_MAX_EVENTS], byte_array *scratch,
                                  event_span *out, muster_error *error)
{
    TRY(event_log_before(&self->events, user, time, SEQUENCE_MAX_EVENTS, scratch, out, error));
    if (self->layers.count > 0) {
        user_event kept[SEQUENCE_MAX_EVENTS];
        event_span both[] = {
            *out, {kept, store_layers_before(&self->layers, user, time, COUNT_OF(kept), kept)}};
        *out = (event_span){room, event_spans_merge_latest(both, 2, SEQUENCE_MAX_EVENTS, room)};
    }
    return MUSTER_OK;
}

muster_status feature_store_complete(const feature_store *self, const encoded *rows,
                                     completed_rows *out, muster_error *error)
{
    out->matches = (side_matches){0};
    if (feature_store_is_empty(self)) {
        out->words = &rows->words;
        return MUSTER_OK;
    }
    out->words = &out->own_words;
    out->own_words.count = 0;
    const uint64_t *row = rows->words.at;
    for (size_t i = 0; i < rows->count; i++, row += row_words(row)) {
        if (self->layout.has_towers) {
            TRY(add_event_row(self, row, encoded_time(rows, i), out, error));
            continue;
        }
        user_event room[SEQUENCE_MAX_EVENTS];
        event_span history = {0};
        if (self->has_history && !rows->events.at[i].has_history) {
            TRY(find_history(self, row[self->id_words[SIDE_USERS]], rows->events.at[i].time, room,
                             &out->scratch, &history, error));
        }
        TRY(complete_row(self, row, history, out, error));
    }
    return MUSTER_OK;
}

void completed_rows_free(completed_rows *self)
{
    free(self->own_words.at);
    free(self->scratch.at);
    *self = (completed_rows){0};
}

void side_matches_add(side_matches *total, const side_matches *added)
{
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        total->sought[role] += added->sought[role];
        total->unknown[role] += added->unknown[role];
    }
}

void feature_store_report(const feature_store *self, const side_matches *total, const char *rows,
                          job_events *events)
{
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        const uint64_t unknown = total->unknown[role];
        const uint64_t sought = total->sought[role];
        if (unknown > 0 && unknown * 100 >= sought * MANY_UNKNOWN_PERCENT) {
            job_events_warn(events,
                            "%s of %s %s (%.0f%%) have a value in column \"%s\" that --%s has no "
                            "row for, so that table's columns are missing for them; are the ids "
                            "written alike in both? 7 does not match u7",
                            text_count(unknown).text, text_count(sought).text, rows,
                            100 * (double)unknown / (double)sought,
                            side_id_column(self->main, role), side_name(role));
        }
    }
}

uint64_t feature_store_resident_bytes(const feature_store *self)
{
    return side_data_resident_bytes(&self->sides[SIDE_USERS]) +
           side_data_resident_bytes(&self->sides[SIDE_ITEMS]) +
           event_log_resident_bytes(&self->events) +
           id_names_resident_bytes(&self->names[SIDE_USERS]) +
           id_names_resident_bytes(&self->names[SIDE_ITEMS]) +
           self->own_popularity.count * sizeof(uint64_t);
}

void feature_store_free(feature_store *self)
{
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        side_data_free(&self->sides[role]);
        id_names_free(&self->names[role]);
        id_collector_free(&self->found_names[role]);
    }
    free(self->own_popularity.at);
    event_log_free(&self->events);
    free(self->numerics);
    *self = (feature_store){0};
}
