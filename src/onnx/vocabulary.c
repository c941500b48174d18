#include "onnx/vocabulary.h"

#include "base/random.h"

/* The days from 1900 up to 2200 are tried for a time that keeps its day. */
#define FIRST_DAY (-25567)
#define END_DAY 84006
/* A word with more letters than this is added only in lower, upper and title case. */
#define MOST_VARIED_LETTERS 8
#define MOST_VARIED_BYTES 64

/* The number of the id of `key`, or the number of ids if the model has not learned it. */
static uint64_t find_id(const vocabulary *self, uint64_t key)
{
    const uint64_t id = sorted_ids_seek(&self->model->learned, key);
    return id < self->model->ids && self->model->learned.keys[id] == key ? id : self->model->ids;
}

static void set_id_entry(vocabulary *self, uint64_t id, uint32_t entry)
{
    if (id < self->model->ids) {
        self->found_ids += self->id_entries[id] == 0;
        self->id_entries[id] = entry;
    }
}

void vocabulary_mark_found(vocabulary *self, uint64_t key)
{
    const uint64_t id = find_id(self, key);
    if (id < self->model->ids && self->id_entries[id] == 0) {
        set_id_entry(self, id, ENTRY_MISSING);
    }
}

static muster_status add_entry(vocabulary *self, column_vocabulary *column, uint64_t key,
                               muster_error *error)
{
    set_id_entry(self, find_id(self, key), (uint32_t)column->keys.count);
    TRY(ARRAY_APPEND(&column->first_spellings, &(uint32_t){0}, 1, error));
    return ARRAY_APPEND(&column->keys, &key, 1, error);
}

/* The keys that a smooth number's word stands for, in the order of features/smooth.h. */
typedef struct {
    uint64_t keys[SMOOTH_MEMBERS];
} smooth_keys;

static smooth_keys keys_of_word(const column_vocabulary *column, uint64_t word)
{
    smooth_keys out = {0};
    float weights[SMOOTH_MEMBERS];
    smooth_members(word, column->hasher.seed, out.keys, weights);
    return out;
}

static muster_status add_smooth_entries(vocabulary *self, column_vocabulary *column,
                                        muster_error *error)
{
    const smooth_knots *knots = &column->field->knots;
    TRY(add_entry(self, column, keys_of_word(column, SMOOTH_MISSING).keys[0], error));
    for (size_t bin = 0; bin <= column->field->edge_count; bin++) {
        TRY(add_entry(self, column, keys_of_word(column, smooth_encode(knots, bin, 0)).keys[0],
                      error));
    }
    smooth_keys span_keys = {0};
    for (size_t knot = 0; knot + 1 < knots->count; knot++) {
        span_keys = keys_of_word(column, smooth_encode(knots, 0, knots->values[knot]));
        TRY(add_entry(self, column, span_keys.keys[1], error));
    }
    TRY(add_entry(self, column, span_keys.keys[2], error)); /* The last knot begins no span. */
    return add_entry(self, column, span_keys.keys[3], error);
}

static muster_status add_day_entries(vocabulary *self, column_vocabulary *column,
                                     muster_error *error)
{
    for (int64_t day = FIRST_DAY; day < END_DAY; day++) {
        const uint64_t key = XXH3_64bits_withSeed(&day, sizeof day, column->hasher.seed);
        if (model_has(self->model, key)) {
            TRY(ARRAY_APPEND(&column->days, &day, 1, error));
            TRY(add_entry(self, column, key, error));
        }
    }
    return MUSTER_OK;
}

/* Adds the entries whose keys follow from the schema alone. */
static muster_status add_fixed_entries(vocabulary *self, column_vocabulary *column,
                                       muster_error *error)
{
    const field *of = column->field;
    TRY(ARRAY_APPEND(&column->keys, &(uint64_t){0}, 1, error));
    TRY(ARRAY_APPEND(&column->first_spellings, &(uint32_t){0}, 1, error));
    if (of->knots.count > 0) {
        return add_smooth_entries(self, column, error);
    }
    TRY(add_entry(self, column, column->hasher.missing_key, error));
    const size_t bins = of->kind == FIELD_NUMBER ? of->edge_count + 1
                        : of->kind == FIELD_TIME ? HOURS + WEEKDAYS + of->periods.count
                                                 : 0;
    for (size_t bin = 0; bin < bins; bin++) {
        TRY(add_entry(self, column, column->hasher.bin_keys[1 + bin], error));
    }
    for (size_t place = 0; place < of->vector.length; place++) {
        TRY(add_entry(self, column, random_at(column->hasher.seed, place), error));
    }
    return of->keeps_day ? add_day_entries(self, column, error) : MUSTER_OK;
}

column_vocabulary *vocabulary_find(const vocabulary *self, const char *name)
{
    column_vocabulary *column = self->columns.at;
    while (column->side != SIDE_COUNT || strcmp(column->field->name, name) != 0) {
        column++;
    }
    return column;
}

static muster_status open_column(vocabulary *self, const engine *of, size_t index,
                                 muster_error *error)
{
    const row_column *described = &of->columns.all.at[index];
    column_vocabulary *column = &self->columns.at[index];
    column->field = described->field;
    column->name = of->columns.names.items[index];
    column->side = described->side;
    /* The data need not have a history's column, so it cannot tell how callers will write one. */
    column->has_brackets = column->field->kind == FIELD_SEQUENCE;
    const schema *table = column->side == SIDE_COUNT
                              ? of->encoder.schema
                              : &self->model->store.sides[column->side].schema;
    for (side_role role = 0; column->side == SIDE_COUNT && role < SIDE_COUNT; role++) {
        const side_data *side = &self->model->store.sides[role];
        if (side_data_is_present(side) &&
            strcmp(side_id_column(of->encoder.schema, role), column->field->name) == 0) {
            column->rows[role] = &side->table;
            TRY(ALLOCATE(&column->row_entries[role].at, side->table.count, error));
        }
    }
    hasher_prepare(&column->hasher, table, column->field);
    /* Categories come before sequences, so the space is open already. */
    const char *space = column->field->space;
    column->space = space != NULL ? vocabulary_find(self, space) : column;
    return add_fixed_entries(self, column, error);
}

/* Sets *entry to that of a value's key. It makes one if the model or a side table knows the key. */
static muster_status find_entry(vocabulary *self, column_vocabulary *column, uint64_t key,
                                uint32_t *entry, muster_error *error)
{
    const uint64_t id = find_id(self, key);
    bool is_known = id < self->model->ids;
    *entry = key == column->hasher.missing_key ? ENTRY_MISSING
             : is_known                        ? self->id_entries[id]
                                               : ENTRY_UNKNOWN;
    for (side_role role = 0; role < SIDE_COUNT && *entry == ENTRY_UNKNOWN; role++) {
        const side_table *table = column->rows[role];
        const size_t row = table != NULL ? sorted_find(table->keys, table->count, key) : 0;
        if (table != NULL && row < table->count) {
            uint32_t *row_entry = &column->row_entries[role].at[row];
            *entry = *row_entry;
            *row_entry = *entry != ENTRY_UNKNOWN ? *entry : (uint32_t)column->keys.count;
            is_known = true;
        }
    }
    if (*entry != ENTRY_UNKNOWN || !is_known) {
        return MUSTER_OK;
    }
    *entry = (uint32_t)column->keys.count;
    return add_entry(self, column, key, error);
}

/* Lists `text` as a spelling of `entry`, unless it is one already. */
static muster_status add_spelling(column_vocabulary *column, uint32_t entry, span text,
                                  muster_error *error)
{
    TRY(ARRAY_RESERVE(&column->spellings, column->spellings.count + 1, error));
    TRY(ARRAY_RESERVE(&column->texts, 1, error));
    uint32_t *link = &column->first_spellings.at[entry];
    for (; *link != 0; link = &column->spellings.at[*link - 1].next) {
        const span known = spelling_text(column, &column->spellings.at[*link - 1]);
        if (known.size == text.size && memcmp(known.data, text.data, text.size) == 0) {
            return MUSTER_OK;
        }
    }
    if (column->spellings.count >= INT32_MAX) {
        return FAIL(error, MUSTER_INVALID, "column \"%s\" has too many values to export",
                    column->name);
    }
    column->spellings.at[column->spellings.count++] =
        (spelling){.start = column->texts.count, .size = (uint32_t)text.size, .entry = entry};
    *link = (uint32_t)column->spellings.count;
    return ARRAY_APPEND(&column->texts, text.data, text.size, error);
}

/* Adds a category or one value of a list: as it was written, trimmed, and as it is hashed. */
static muster_status add_value(vocabulary *self, column_vocabulary *column, span written,
                               muster_error *error)
{
    const span trimmed = cell_trim(written);
    span hashed = trimmed;
    TRY(hasher_spell(&column->hasher, &hashed, &self->scratch.spelled, error));
    uint32_t entry;
    TRY(find_entry(self, column, hasher_text_key(&column->hasher, hashed), &entry, error));
    if (entry == ENTRY_UNKNOWN) {
        return MUSTER_OK;
    }
    const size_t known = column->spellings.count;
    TRY(add_spelling(column, entry, written, error));
    if (column->spellings.count == known) {
        return MUSTER_OK;
    }
    TRY(add_spelling(column, entry, trimmed, error));
    /* --missing may list the plain form of a value that was written in another. */
    return cell_is_missing_under(column->hasher.rules, hashed)
               ? MUSTER_OK
               : add_spelling(column, entry, hashed, error);
}

/* Adds the users and the items that a two-tower model keeps the names of. */
static muster_status add_names(vocabulary *self, muster_error *error)
{
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        const id_names *names = &self->model->store.names[role];
        column_vocabulary *ids = vocabulary_find(self, side_id_column(&self->model->schema, role));
        for (size_t i = 0; i < names->count; i++) {
            TRY(add_value(self, ids, id_names_at(names, i), error));
        }
    }
    return MUSTER_OK;
}

muster_status vocabulary_open(vocabulary *self, const engine *of, muster_error *error)
{
    self->model = of->model;
    TRY(ALLOCATE(&self->id_entries, self->model->ids, error));
    TRY(ALLOCATE(&self->columns.at, of->columns.all.count, error));
    self->columns.count = of->columns.all.count;
    for (size_t i = 0; i < self->columns.count; i++) {
        TRY(open_column(self, of, i, error));
    }
    return self->model->schema.is_retrieval ? add_names(self, error) : MUSTER_OK;
}

static muster_status add_list(vocabulary *self, column_vocabulary *column, span cell,
                              muster_error *error)
{
    list_reader list = list_open(cell_trim(cell), column->hasher.rules);
    column->has_brackets |= list.is_bracketed;
    if (cell.size == 0) { /* The graph pads shorter lists with this spelling. */
        return add_value(self, column->space, cell, error);
    }
    /* The graph splits a cell and trims nothing, so it looks up each value with its spaces. */
    while (list.is_bracketed && list.rest.size > 0) {
        span value;
        TRY(list_next(&list, &value, &self->scratch.unquoted, error));
        TRY(add_value(self, column->space, list.untrimmed, error));
    }
    for (span rest = cell; !list.is_bracketed && rest.size > 0;) {
        const char *end = memmem(rest.data, rest.size, list.separator.data, list.separator.size);
        const size_t size = end != NULL ? (size_t)(end - rest.data) : rest.size;
        TRY(add_value(self, column->space, (span){.data = rest.data, .size = size}, error));
        const size_t taken = MIN(size + list.separator.size, rest.size);
        rest = (span){.data = rest.data + taken, .size = rest.size - taken};
    }
    return MUSTER_OK;
}

static void check_number(column_vocabulary *column, span cell, number_style style)
{
    const numeral read = hasher_read_number(&column->hasher, cell_trim(cell), style);
    if (read.kind != NUMBER_VALID || read.value == (float)read.value) {
        return;
    }
    /* The graph compares the number as a float32 with each edge as a float32. */
    const field *of = column->field;
    for (size_t i = 0; i < of->edge_count && (float)of->edges[i] <= (float)read.value; i++) {
        if (read.value < of->edges[i]) {
            column->misbinned_cells++;
            return;
        }
    }
}

static muster_status add_cell(vocabulary *self, column_vocabulary *column, span cell,
                              number_style style, muster_error *error)
{
    const cell_rules rules = column->hasher.rules;
    bool is_missing = false;
    switch (column->field->kind) {
    case FIELD_CATEGORY:
        return add_value(self, column, cell, error);
    case FIELD_NUMBER:
        check_number(column, cell, style);
        break;
    case FIELD_TIME:
        is_missing = timestamp_is_missing(rules, cell_trim(cell));
        break;
    case FIELD_VECTOR:
        is_missing = cell_is_missing_under(rules, cell_trim(cell)) ||
                     list_open(cell_trim(cell), rules).rest.size == 0;
        break;
    default:
        return add_list(self, column, cell, error);
    }
    return is_missing ? add_spelling(column, ENTRY_MISSING, cell, error) : MUSTER_OK;
}

/* Adds the cells of the chunk's wanted column number `place`, if its file has that. */
static muster_status add_cells(vocabulary *self, column_vocabulary *column, scan_chunk *chunk,
                               size_t place, muster_error *error)
{
    for (size_t row = 0; scan_has_column(chunk, place) && row < chunk->rows.count; row++) {
        if (!chunk->rows.at[row].is_bad) {
            TRY(add_cell(self, column, scan_content(chunk, row, place), chunk->file.style, error));
        }
    }
    return MUSTER_OK;
}

muster_status vocabulary_add_chunk(vocabulary *self, scan_chunk *chunk, muster_error *error)
{
    for (size_t i = 0, place = 0; i < self->columns.count; i++) {
        if (self->columns.at[i].side == SIDE_COUNT) {
            TRY(add_cells(self, &self->columns.at[i], chunk, place++, error));
        }
    }
    return MUSTER_OK;
}

/* One pass over a side table's file. */
typedef struct {
    vocabulary *found;
    wanted_columns wanted;                /* The id, and then the columns that have values. */
    ARRAY(column_vocabulary *) receivers; /* One for each of those. */
} side_scan;

static void side_scan_free(side_scan *self)
{
    strings_free(&self->wanted.names);
    free(self->receivers.at);
}

static muster_status want_column(side_scan *self, column_vocabulary *column, muster_error *error)
{
    TRY(strings_add(&self->wanted.names, span_of(column->field->name), error));
    return ARRAY_APPEND(&self->receivers, &column, 1, error);
}

static muster_status do_nothing(void *context, scan_chunk *chunk, muster_error *error)
{
    return MUSTER_OK;
}

static muster_status add_side_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    side_scan *self = context;
    for (size_t i = 0; i < self->receivers.count; i++) {
        TRY(add_cells(self->found, self->receivers.at[i], chunk, i, error));
    }
    return MUSTER_OK;
}

muster_status vocabulary_add_side_file(vocabulary *self, side_role role, const input *from,
                                       muster_error *error)
{
    SCOPED(side_scan_free) side_scan pass = {.found = self, .wanted = {.required = 1}};
    TRY(want_column(&pass, vocabulary_find(self, side_id_column(&self->model->schema, role)),
                    error));
    for (size_t i = 0; i < self->columns.count; i++) {
        column_vocabulary *column = &self->columns.at[i];
        if (column->side == role && column_has_values(column)) {
            TRY(want_column(&pass, column, error));
        }
    }
    const scan_sink sink = {
        .stage = "reading", .context = &pass, .work = do_nothing, .commit = add_side_chunk};
    scan_totals totals;
    TRY(scan_run(from, &pass.wanted, &sink, &totals, error));
    scan_report_bad_rows(&totals, from->settings.events);
    return MUSTER_OK;
}

static bool is_letter(char byte)
{
    return (byte | ' ') >= 'a' && (byte | ' ') <= 'z';
}

/* Adds `word` with the letters in upper case whose bits `capitals` has, and the others in lower. */
static muster_status add_in_case(vocabulary *self, column_vocabulary *column, span word,
                                 uint64_t capitals, muster_error *error)
{
    char text[MOST_VARIED_BYTES];
    for (size_t i = 0; i < word.size; i++) {
        text[i] = word.data[i];
        if (is_letter(text[i])) {
            text[i] = (char)(capitals & 1 ? text[i] & ~' ' : text[i] | ' ');
            capitals >>= 1;
        }
    }
    return add_cell(self, column, (span){.data = text, .size = word.size}, STYLE_POINT, error);
}

/* Adds `word` as if cells had it, in every letter case and as a number with a zero fraction. */
static muster_status add_word(vocabulary *self, column_vocabulary *column, const char *word,
                              muster_error *error)
{
    const span text = span_of(word);
    TRY(add_cell(self, column, text, STYLE_POINT, error));
    if (text.size > MOST_VARIED_BYTES) {
        return MUSTER_OK;
    }
    size_t letters = 0;
    for (size_t i = 0; i < text.size; i++) {
        letters += is_letter(word[i]);
    }
    const uint64_t cases = letters <= MOST_VARIED_LETTERS ? (uint64_t)1 << letters : 2;
    for (uint64_t capitals = 0; capitals < cases; capitals++) {
        TRY(add_in_case(self, column, text, capitals, error));
    }
    TRY(add_in_case(self, column, text, UINT64_MAX, error));
    return add_cell(self, column, span_of(text_format("%s.0", word).text), STYLE_POINT, error);
}

/* Each word is read as any cell is, so one that means nothing to the column is not kept. */
static muster_status add_usual_words(vocabulary *self, column_vocabulary *column,
                                     muster_error *error)
{
    static const char *const words[] = {
        "",  "na", "n/a", "nan", "null", "none", "#n/a",  "<na>", "\\n", "nat", "?",          "-",
        "0", "1",  "f",   "t",   "n",    "y",    "false", "true", "no",  "yes", "0000-00-00", "[]"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        TRY(add_word(self, column, words[i], error));
    }
    const strings *missing = column->hasher.rules.missing;
    for (size_t i = 0; i < missing->count; i++) {
        TRY(add_word(self, column, missing->items[i], error));
    }
    return MUSTER_OK;
}

muster_status vocabulary_finish(vocabulary *self, muster_error *error)
{
    for (size_t i = 0; i < self->columns.count; i++) {
        column_vocabulary *column = &self->columns.at[i];
        const bool has_brackets = column->has_brackets;
        if (column->side == SIDE_COUNT && column->field->kind != FIELD_NUMBER) {
            TRY(add_usual_words(self, column, error));
        }
        column->has_brackets = has_brackets; /* The usual word "[]" is not from the data. */
    }
    return MUSTER_OK;
}

uint64_t vocabulary_found_rows(const vocabulary *self, side_role role)
{
    const column_vocabulary *ids =
        vocabulary_find(self, side_id_column(&self->model->schema, role));
    uint64_t found = 0;
    for (size_t row = 0; row < ids->rows[role]->count; row++) {
        found += ids->row_entries[role].at[row] != ENTRY_UNKNOWN;
    }
    return found;
}

void vocabulary_free(vocabulary *self)
{
    for (size_t i = 0; i < self->columns.count; i++) {
        column_vocabulary *column = &self->columns.at[i];
        for (side_role role = 0; role < SIDE_COUNT; role++) {
            free(column->row_entries[role].at);
        }
        free(column->keys.at);
        free(column->first_spellings.at);
        free(column->spellings.at);
        free(column->texts.at);
        free(column->days.at);
    }
    free(self->columns.at);
    free(self->id_entries);
    cell_scratch_free(&self->scratch);
    *self = (vocabulary){0};
}
