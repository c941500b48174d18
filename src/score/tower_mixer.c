#include "score/tower_mixer.h"

#define BLANK_ITEM 0 /* A key that no item can be expected to have. */

static muster_status prepare(tower_mixer *self, tower_model of, muster_error *error)
{
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        TRY(row_columns_of_side(&self->sides[role], &of.model->store.sides[role], error));
    }
    TRY(ARRAY_RESERVE(&self->item, tower_model_dim(of), error));
    TRY(ALLOCATE(&self->copy, 1, error));
    self->altered = tower_model_alter(of, self->copy);
    return MUSTER_OK;
}

/* Whether the main table's field `of` is among the columns `kept`. Accepts NULL. */
static bool is_kept(const row_columns *all, range kept, const field *of)
{
    for (size_t i = kept.begin; i < kept.end; i++) {
        if (all->all.at[i].field == of) {
            return true;
        }
    }
    return false;
}

/* How many of the columns before number `end` belong to a side table. */
static size_t count_of_side(const row_columns *all, size_t end, side_role role)
{
    size_t count = 0;
    for (const row_column *column = all->all.at; column < all->all.at + end; column++) {
        count += column->side == role;
    }
    return count;
}

/* A side table that has one row. */
typedef struct {
    uint64_t key;
    uint64_t starts[2];
} one_row;

/* Replaces a side table of the copy by one whose only row has the kept cells of `row`. The table
 * borrows from `held`, which has the row's key. */
static muster_status replace_table(tower_mixer *self, side_role role, const row_columns *all,
                                   range kept, const uint64_t *row, one_row *held,
                                   muster_error *error)
{
    const row_columns *own = &self->sides[role];
    side_table *table = &self->copy->model.store.sides[role].table;
    self->mixed.count = 0;
    TRY(row_columns_mix(own, own->blank.at, row != NULL ? row : own->blank.at,
                        count_of_side(all, kept.begin, role), count_of_side(all, kept.end, role),
                        &self->mixed, error));
    held->starts[1] = self->mixed.count;
    *table = (side_table){.layout = table->layout,
                          .count = 1,
                          .keys = &held->key,
                          .starts = held->starts,
                          .words = self->mixed.at};
    return MUSTER_OK;
}

muster_status tower_mixer_score(tower_mixer *self, tower_model of, const row_columns *all,
                                range kept, const tower_pair *pair, float *score,
                                muster_error *error)
{
    TRY(self->copy == NULL ? prepare(self, of, error) : MUSTER_OK);
    const schema *main = &of.model->schema;
    const side_data *users = &of.model->store.sides[SIDE_USERS];
    const side_data *items = &of.model->store.sides[SIDE_ITEMS];

    /* The items of the history keep all their columns. */
    self->copy->model.store.sides[SIDE_ITEMS].table = items->table;
    const field *history = schema_history_field(main);
    const user_query no_history = {.has_history = true};
    const bool has_history = history == NULL || is_kept(all, kept, history);
    const uint64_t *user_row = side_table_find(&users->table, pair->query.user);
    one_row user = {.key = pair->query.user};
    TRY(replace_table(self, SIDE_USERS, all, kept,
                      user_row != NULL ? user_row : users->missing_row.at, &user, error));
    TRY(tower_model_users(self->altered, &pair->query, has_history ? &pair->query : &no_history, 1,
                          &self->work, error));

    self->copy->model.store.sides[SIDE_USERS].table = users->table;
    one_row item = {.key = is_kept(all, kept, schema_find(main, main->item)) ? pair->item
                                                                             : BLANK_ITEM};
    TRY(replace_table(self, SIDE_ITEMS, all, kept, side_table_find(&items->table, pair->item),
                      &item, error));
    TRY(tower_model_item(self->altered, item.key, &self->work, self->item.at, error));
    of.kernel->dot_rows(score, self->work.vectors.at, self->item.at, 1, tower_model_dim(of));
    return MUSTER_OK;
}

void tower_mixer_free(tower_mixer *self)
{
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        row_columns_free(&self->sides[role]);
    }
    free(self->copy);
    free(self->mixed.at);
    free(self->item.at);
    tower_workspace_free(&self->work);
}
