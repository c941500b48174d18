#include "epoch/shared_order.h"

#include "base/checksum.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#define MOST_ARRAYS 13

/* What an order of stored rows has beside its arrays. */
typedef struct {
    segments_label segments;
    uint64_t rows; /* This and the next two are the dataset's. */
    uint64_t words;
    uint64_t pooled_row_words;
    uint64_t pieces;     /* The count of the index's entries. */
    uint64_t mark_words; /* 0 if the set does not go by the marks. */
    uint64_t begin;      /* This and the next five are the set's. */
    uint64_t end;
    uint64_t seed;
    uint32_t choice;
    uint32_t part;
    double held_fraction;
    uint64_t shuffles; /* This and the next are the order's. */
    uint64_t run_rows;
} stored_shape;

/* The start of the file. The arrays follow, each padded to whole words. Only processes of one
 * MEMBER_REVISION ever see a file, so it needs no version. */
typedef struct {
    uint64_t rows;            /* In an epoch. */
    uint64_t has_towers;      /* 1 or 0. */
    stored_shape stored;      /* All zeros with towers. */
    tower_epoch_shape towers; /* All zeros without. */
} file_facts;

/* The arrays of a file, in their order, for both writing and opening it. */
typedef struct {
    size_t count;
    struct {
        void *pointer; /* The address of the pointer to the array. */
        size_t bytes;
    } at[MOST_ARRAYS];
} array_list;

#define LIST_ARRAY(list, array, length)                                                            \
    list_array(list, (void *)&(array), (length) * sizeof *(array))

static void list_array(array_list *list, void *pointer, size_t bytes)
{
    assert(list->count < MOST_ARRAYS);
    list->at[list->count].pointer = pointer;
    list->at[list->count++].bytes = bytes;
}

static array_list list_stored(dataset *of, const stored_shape *shape)
{
    array_list out = {0};
    LIST_ARRAY(&out, of->pieces.at, shape->pieces);
    LIST_ARRAY(&out, of->block_pieces.at, dataset_block_count(of) + 1);
    LIST_ARRAY(&out, of->marks.at, shape->mark_words);
    return out;
}

static array_list list_towers(tower_epoch *of)
{
    const tower_epoch_shape *shape = &of->shape;
    array_list out = {0};
    LIST_ARRAY(&out, of->user_keys, shape->users);
    LIST_ARRAY(&out, of->item_keys, shape->items);
    LIST_ARRAY(&out, of->log_chances, shape->items);
    LIST_ARRAY(&out, of->weights, shape->events);
    LIST_ARRAY(&out, of->user_starts, shape->users + 1);
    LIST_ARRAY(&out, of->lineup, shape->lined_up);
    LIST_ARRAY(&out, of->lineup_items, shape->lined_up);
    LIST_ARRAY(&out, of->groups, shape->groups);
    LIST_ARRAY(&out, of->marks, divide_up(shape->groups, TOWER_GROUPS_PER_MARK));
    LIST_ARRAY(&out, of->user_rows.keys, shape->known_users);
    LIST_ARRAY(&out, of->user_rows.starts, shape->known_users);
    LIST_ARRAY(&out, of->user_rows.words, shape->known_words);
    LIST_ARRAY(&out, of->unknown_user, shape->unknown_words);
    return out;
}

static size_t padding_after(size_t bytes)
{
    return round_up(bytes, sizeof(uint64_t)) - bytes;
}

static muster_status write_parts(const char *name, const span *parts, size_t count,
                                 muster_error *error)
{
    SCOPED(file_close) file out = {0};
    TRY(file_create(&out, name, error));
    for (size_t i = 0; i < count; i++) {
        TRY(file_write(&out, parts[i].data, parts[i].size, error));
    }
    return file_close_written(&out, error);
}

/* It is not synced, since no later run reads it. */
static muster_status write_file(shared_order *self, const file_facts *facts,
                                const array_list *arrays, muster_error *error)
{
    static const char zeros[sizeof(uint64_t)];
    span parts[1 + 2 * MOST_ARRAYS] = {{(const char *)facts, sizeof *facts}};
    size_t count = 1;
    for (size_t i = 0; i < arrays->count; i++) {
        span next = {.size = arrays->at[i].bytes};
        memcpy((void *)&next.data, arrays->at[i].pointer, sizeof next.data);
        if (next.size > 0) {
            parts[count++] = next;
            parts[count++] = (span){zeros, padding_after(next.size)};
        }
    }
    const path name = claim_unique_draft(self->owner, "order");
    self->rows = facts->rows;
    self->label.checksum = checksum_of(parts, count);
    snprintf(self->label.name, sizeof self->label.name, "%s",
             claim_within_run(self->owner, name.text));
    const muster_status status = write_parts(name.text, parts, count, error);
    if (status != MUSTER_OK) {
        shared_order_free(self);
    }
    return status;
}

muster_status shared_order_write(shared_order *self, const order *of, const claim *owner,
                                 muster_error *error)
{
    const row_set *set = &of->set;
    dataset data = *set->data;
    assert(data.segments.is_published);
    const file_facts facts = {
        .rows = row_set_count(set),
        .stored = {.segments = data.segments.label,
                   .rows = data.rows,
                   .words = data.words,
                   .pooled_row_words = data.pooled_row_words,
                   .pieces = data.pieces.count,
                   .mark_words = set->choice != ROWS_ALL ? data.marks.count : 0,
                   .begin = set->begin,
                   .end = set->end,
                   .seed = set->seed,
                   .choice = set->choice,
                   .part = set->part,
                   .held_fraction = set->held_fraction,
                   .shuffles = of->shuffles,
                   .run_rows = of->run_rows}};
    *self = (shared_order){.stored = *of, .owner = owner};
    const array_list arrays = list_stored(&data, &facts.stored);
    return write_file(self, &facts, &arrays, error);
}

muster_status shared_order_write_towers(shared_order *self, const tower_epoch *of,
                                        const claim *owner, muster_error *error)
{
    const file_facts facts = {.rows = of->shape.rows, .has_towers = 1, .towers = of->shape};
    *self = (shared_order){.has_towers = true, .towers = *of, .owner = owner};
    const array_list arrays = list_towers(&self->towers);
    return write_file(self, &facts, &arrays, error);
}

static muster_status map_file(shared_order *self, const char *name, muster_error *error)
{
    SCOPED(file_close) file in = {0};
    uint64_t size;
    uint64_t checksum;
    path_refresh(name);
    TRY(file_open(&in, name, O_RDONLY | O_NONBLOCK, error));
    TRY(file_size(&in, &size, error));
    /* By reading, since a disk's failure under a mapping would be a signal and not an error. */
    TRY(checksum_of_file(&in, 0, size, &checksum, error));
    if (size < sizeof(file_facts) || checksum != self->label.checksum) {
        return FAIL(error, MUSTER_DAMAGED, "%s is damaged", name);
    }
    const void *mapped = mmap(NULL, size, PROT_READ, MAP_SHARED, in.descriptor, 0);
    if (mapped == MAP_FAILED) {
        return FAIL_SYSTEM(error, "map", name);
    }
    self->mapping = (span){mapped, size};
    return MUSTER_OK;
}

static void point_at_arrays(const array_list *arrays, span mapping)
{
    const char *next = mapping.data + sizeof(file_facts);
    for (size_t i = 0; i < arrays->count; i++) {
        memcpy(arrays->at[i].pointer, (const void *)&next, sizeof next);
        next += arrays->at[i].bytes + padding_after(arrays->at[i].bytes);
    }
    assert(next == mapping.data + mapping.size);
}

static muster_status open_stored(shared_order *self, const stored_shape *shape, const char *run,
                                 muster_error *error)
{
    TRY(ALLOCATE(&self->opened, 1, error));
    *self->opened = (dataset){
        .rows = shape->rows, .words = shape->words, .pooled_row_words = shape->pooled_row_words};
    self->stored = (order){.set = {.data = self->opened,
                                   .begin = shape->begin,
                                   .end = shape->end,
                                   .seed = shape->seed,
                                   .choice = (row_choice)shape->choice,
                                   .part = (count_part)shape->part,
                                   .held_fraction = shape->held_fraction},
                           .shuffles = shape->shuffles != 0,
                           .run_rows = shape->run_rows};
    const array_list arrays = list_stored(self->opened, shape);
    point_at_arrays(&arrays, self->mapping);
    return segments_open(&self->opened->segments, path_join(run, SEGMENTS_DIRECTORY).text,
                         &shape->segments, error);
}

muster_status shared_order_open(shared_order *self, const char *run, const order_label *label,
                                muster_error *error)
{
    *self = (shared_order){.label = *label};
    TRY(map_file(self, path_join(run, label->name).text, error));
    const file_facts *facts = (const file_facts *)self->mapping.data;
    self->rows = facts->rows;
    self->has_towers = facts->has_towers != 0;
    if (!self->has_towers) {
        return open_stored(self, &facts->stored, run, error);
    }
    self->towers.shape = facts->towers;
    self->towers.user_rows.count = facts->towers.known_users;
    const array_list arrays = list_towers(&self->towers);
    point_at_arrays(&arrays, self->mapping);
    return MUSTER_OK;
}

void shared_order_free(shared_order *self)
{
    if (self->owner != NULL) {
        path_remove(path_join(self->owner->run.text, self->label.name).text);
    }
    if (self->opened != NULL) {
        segments_free(&self->opened->segments);
    }
    free(self->opened);
    if (self->mapping.size > 0) {
        munmap((void *)self->mapping.data, self->mapping.size);
    }
    *self = (shared_order){0};
}

muster_status order_reader_read(order_reader *self, order_place first, size_t count, u64_array *out,
                                muster_error *error)
{
    const shared_order *from = first.order;
    if (strcmp(self->label.name, from->label.name) != 0) {
        order_reader_free(self);
        *self = (order_reader){.label = from->label, .stored = row_reader_create(from->stored)};
    }
    if (first.position > from->rows || count > from->rows - first.position) {
        return FAIL(error, MUSTER_IO, "a job names rows past the end of an epoch");
    }
    return from->has_towers
               ? tower_epoch_make_rows(&from->towers, first.position, count, &self->towers, out,
                                       error)
               : row_reader_read(&self->stored, first.epoch, first.position, count, out, error);
}

void order_reader_free(order_reader *self)
{
    row_reader_free(&self->stored);
    tower_scratch_free(&self->towers);
    self->label = (order_label){0};
}
