#include "recommend/list_writer.h"

#include "input/digits.h"
#include "input/formula.h"

#include <stdio.h>

#define BLOCKS_PER_THREAD 4 /* In a full batch, so that threads seldom wait for the last block. */

typedef struct list_block {
    recommend_workspace work;
    byte_array text;        /* The block's lines of CSV. */
    formula_guard formulas; /* Of `text`. */
} list_block;

static size_t list_size(const list_writer *self)
{
    return recommender_list_size(self->with, self->settings);
}

/* Appends a line for each item of `list`. `user` is NULL if the CSV has no such column. */
static muster_status format_list(const list_writer *self, const span *user, recommend_list list,
                                 list_block *block, muster_error *error)
{
    const id_names *items = tower_model_names(self->with->of, SIDE_ITEMS);
    byte_array *text = &block->text;
    block->formulas.escapes = self->escapes_formulas;
    for (size_t place = 0; place < list.count; place++) {
        if (user != NULL) {
            TRY(formula_guard_write(&block->formulas, text, *user, error));
            TRY(ARRAY_APPEND(text, ",", 1, error));
        }
        char digits[DIGITS_ROOM + 1];
        char *end = digits_of_scaled(digits, place + 1, 0, false);
        *end++ = ',';
        TRY(ARRAY_APPEND(text, digits, (size_t)(end - digits), error));
        const search_hit hit = list.hits[place];
        TRY(formula_guard_write(&block->formulas, text, id_names_at(items, hit.item), error));
        /* The digits are those of `predict`. */
        const int size = list.is_popular ? snprintf(digits, sizeof digits, ",\n")
                                         : snprintf(digits, sizeof digits, ",%.9g\n", hit.score);
        TRY(ARRAY_APPEND(text, digits, (size_t)size, error));
    }
    return MUSTER_OK;
}

static size_t queries_in_block(const list_writer *self, size_t number)
{
    return MIN(self->block_size, self->pending.queries.count - number * self->block_size);
}

static muster_status work_on_block(void *context, size_t number, size_t thread, muster_error *error)
{
    const list_writer *self = context;
    list_block *block = &self->blocks.at[number];
    const size_t first = number * self->block_size;
    const size_t count = queries_in_block(self, number);
    TRY(recommend_top(self->with, self->settings, self->pending.queries.at + first, count,
                      &block->work, error));
    block->text.count = 0;
    for (size_t i = first; self->out != NULL && i < first + count; i++) {
        const size_t start = i > 0 ? self->name_ends.at[i - 1] : 0;
        const span user = {.data = self->names.at + start, .size = self->name_ends.at[i] - start};
        TRY(format_list(self, &user, recommend_list_at(&block->work, i - first), block, error));
    }
    return MUSTER_OK;
}

static muster_status collect_list(const list_writer *self, recommend_list list, muster_error *error)
{
    collected_lists *all = self->collected;
    const size_t top = list_size(self);
    TRY(ARRAY_RESERVE(&all->items, all->items.count + top, error));
    TRY(ARRAY_RESERVE(&all->scores, all->items.count + top, error));
    for (size_t place = 0; place < top; place++) {
        all->items.at[all->items.count++] =
            place < list.count ? list.hits[place].item : MUSTER_NO_ITEM;
        all->scores.at[all->scores.count++] = place < list.count ? list.hits[place].score : NAN;
    }
    all->view.lists++;
    return MUSTER_OK;
}

/* The header is held back until the first lines, so that a wrong file of users prints nothing. */
static muster_status write_header(list_writer *self, bool has_users, muster_error *error)
{
    const span names = span_of(has_users ? "user,rank,item,score\n" : "rank,item,score\n");
    const bool is_due = self->out != NULL && !self->has_header;
    self->has_header = true;
    return is_due ? file_write(self->out, names.data, names.size, error) : MUSTER_OK;
}

/* Hands on the `count` lists of a block. */
static muster_status write_block(list_writer *self, list_block *block, size_t count,
                                 muster_error *error)
{
    for (size_t i = 0; i < count; i++) {
        const recommend_list list = recommend_list_at(&block->work, i);
        self->popular_lists += list.is_popular;
        TRY(self->out == NULL ? collect_list(self, list, error) : MUSTER_OK);
    }
    self->lists += count;
    self->formulas += block->formulas.unescaped;
    block->formulas.unescaped = 0;
    return self->out != NULL ? file_write(self->out, block->text.at, block->text.count, error)
                             : MUSTER_OK;
}

static size_t most_blocks(const list_writer *self)
{
    return BLOCKS_PER_THREAD * pool_threads(self->threads);
}

static muster_status make_blocks(list_writer *self, muster_error *error)
{
    TRY(self->blocks.at == NULL ? ALLOCATE(&self->blocks.at, most_blocks(self), error) : MUSTER_OK);
    self->blocks.count = most_blocks(self);
    return MUSTER_OK;
}

static muster_status write_batch(list_writer *self, muster_error *error)
{
    TRY(job_events_check(self->events, error));
    TRY(make_blocks(self, error));
    const size_t count = self->pending.queries.count;
    self->block_size = recommend_block_size(count, list_size(self), self->threads);
    const size_t blocks = divide_up(count, self->block_size);
    query_list_queries(&self->pending);
    TRY(pool_run(self->threads, blocks, work_on_block, self, error));
    TRY(write_header(self, true, error));
    for (size_t i = 0; i < blocks; i++) {
        TRY(write_block(self, &self->blocks.at[i], queries_in_block(self, i), error));
    }
    query_list_clear(&self->pending);
    self->names.count = self->name_ends.count = 0;
    return MUSTER_OK;
}

muster_status list_writer_add(list_writer *self, span name, muster_error *error)
{
    TRY(ARRAY_APPEND(&self->names, name.data, name.size, error));
    TRY(ARRAY_APPEND(&self->name_ends, &(uint64_t){self->names.count}, 1, error));
    const size_t full_block = recommend_block_size(INT32_MAX, list_size(self), self->threads);
    return query_list_is_full(&self->pending, most_blocks(self) * full_block)
               ? write_batch(self, error)
               : MUSTER_OK;
}

muster_status list_writer_skip(list_writer *self, muster_error *error)
{
    if (self->out != NULL) {
        return MUSTER_OK;
    }
    TRY(write_batch(self, error));
    return collect_list(self, (recommend_list){0}, error);
}

static int by_size_and_bytes(const void *one, const void *other, void *names)
{
    const span first = id_names_at(names, *(const uint32_t *)one);
    const span second = id_names_at(names, *(const uint32_t *)other);
    return first.size != second.size ? (first.size > second.size) - (first.size < second.size)
                                     : memcmp(first.data, second.data, first.size);
}

muster_status list_writer_add_everyone(list_writer *self, muster_error *error)
{
    const id_names *users = tower_model_names(self->with->of, SIDE_USERS);
    AUTO_FREE uint32_t *order = NULL;
    TRY(ALLOCATE(&order, users->count, error));
    for (uint32_t i = 0; i < users->count; i++) {
        order[i] = i;
    }
    qsort_r(order, users->count, sizeof *order, by_size_and_bytes, (void *)users);
    if (self->out == NULL) {
        TRY(ARRAY_APPEND(&self->collected->users, order, users->count, error));
    }
    for (size_t i = 0; i < users->count; i++) {
        const user_query query = {.user = users->keys[order[i]], .time = ENCODE_NO_TIME};
        TRY(query_list_add(&self->pending, query, error));
        TRY(list_writer_add(self, id_names_at(users, order[i]), error));
        if (self->pending.queries.count == 0) {
            job_events_progress(self->events, "recommending", self->lists, users->count);
        }
    }
    return MUSTER_OK;
}

muster_status list_writer_add_like(list_writer *self, span id, muster_error *error)
{
    uint64_t key;
    TRY(query_list_key(&self->pending, SIDE_ITEMS, id, &key, error));
    TRY(make_blocks(self, error));
    list_block *block = self->blocks.at;
    TRY(recommend_like(self->with, self->settings, key, id, &block->work, error));
    if (self->out != NULL) {
        TRY(format_list(self, NULL, recommend_list_at(&block->work, 0), block, error));
    }
    TRY(write_header(self, false, error));
    return write_block(self, block, 1, error);
}

muster_status list_writer_finish(list_writer *self, muster_error *error)
{
    TRY(write_batch(self, error));
    if (self->out == NULL) {
        collected_lists *all = self->collected;
        all->view = (muster_recommendations){.lists = all->view.lists,
                                             .top = list_size(self),
                                             .users = all->users.at,
                                             .items = all->items.at,
                                             .scores = all->scores.at};
    }
    if (self->popular_lists > 0) {
        job_events_warn(
            self->events,
            "%s of the %s users are unknown or have no history that the model knows, so "
            "they got the most popular items, which have no score",
            text_count(self->popular_lists).text, text_count(self->lists).text);
    }
    formula_guard_report(&(formula_guard){.unescaped = self->formulas}, self->events);
    return MUSTER_OK;
}

void list_writer_free(list_writer *self)
{
    for (size_t i = 0; i < self->blocks.count; i++) {
        recommend_workspace_free(&self->blocks.at[i].work);
        free(self->blocks.at[i].text.at);
    }
    free(self->blocks.at);
    free(self->names.at);
    free(self->name_ends.at);
    query_list_free(&self->pending);
}
