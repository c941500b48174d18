#include "table/named_table.h"

#include "base/checksum.h"
#include "base/random.h"
#include "table/optimizer.h"
#include "table/snapshot.h"

#include <math.h>

static_assert(sizeof(table_spec) == 256, "a table_spec is stored as it is");
static_assert(MUSTER_MAX_DIM <= KERNEL_MAX_DIM, "a step keeps a row on the stack");

uint64_t key_of_id(uint64_t id)
{
    return random_at(id, 0);
}

/* Undoes SplitMix64's steps, last first. The factors are the inverses of its own. */
uint64_t id_of_key(uint64_t key)
{
    key = (key ^ key >> 31 ^ key >> 62) * UINT64_C(0x319642b2d24d8ec3);
    key = (key ^ key >> 27 ^ key >> 54) * UINT64_C(0x96de1b173f119089);
    return (key ^ key >> 30 ^ key >> 60) - UINT64_C(0x9e3779b97f4a7c15);
}

muster_status table_spec_check(const table_spec *spec, muster_error *error)
{
    const char *flaw = NULL;
    const float figures[] = {spec->rate, spec->accumulator, spec->l1, spec->l2, spec->deviation};
    for (size_t i = 0; i < COUNT_OF(figures); i++) {
        flaw = isfinite(figures[i]) && figures[i] >= 0
                   ? flaw
                   : "its learning_rate, accumulator, l1, l2 and init_scale must be finite, and "
                     "not negative";
    }
    if (spec->name[MUSTER_MAX_NAME] != '\0') {
        return FAIL(error, MUSTER_INVALID, "a table's name is too long");
    }
    if (spec->width == 0 || spec->width > MUSTER_MAX_DIM) {
        flaw = "its dim must be from 1 to 256";
    } else if (spec->optimizer > MUSTER_FTRL) {
        flaw = "its optimizer is unknown";
    } else if (spec->l1 > 0 && (spec->optimizer != MUSTER_FTRL || spec->width > 1)) {
        flaw = "l1 needs FTRL and a dim of 1";
    }
    return flaw == NULL ? MUSTER_OK
                        : FAIL(error, MUSTER_INVALID, "the table \"%s\" cannot be made: %s",
                               spec->name, flaw);
}

muster_status named_table_match(const named_table *self, const table_spec *spec,
                                muster_error *error)
{
    const struct {
        const char *option;
        bool differs;
    } options[] = {
        {"length", spec->length != self->spec.length},
        {"dim", spec->width != self->spec.width},
        {"optimizer", spec->optimizer != self->spec.optimizer},
        {"learning_rate", spec->rate != self->spec.rate},
        {"accumulator", spec->accumulator != self->spec.accumulator},
        {"l1", spec->l1 != self->spec.l1},
        {"l2", spec->l2 != self->spec.l2},
        {"init_scale", spec->deviation != self->spec.deviation},
        {"seed", spec->seed != self->spec.seed},
        {"exactness", spec->is_exact != self->spec.is_exact},
    };
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        if (options[i].differs) {
            return FAIL(error, MUSTER_INVALID,
                        "the table \"%s\" already has another %s, from another call or from the "
                        "checkpoint that the run resumed (--fresh removes that)",
                        spec->name, options[i].option);
        }
    }
    return MUSTER_OK;
}

muster_status named_table_open(named_table *self, const table_spec *spec, range shards,
                               uint64_t max_bytes, muster_error *error)
{
    const span name = span_of(spec->name);
    const entry_rules rules = {
        .width = spec->width,
        .optimizer = (muster_optimizer)spec->optimizer,
        .rates = {.rate = spec->rate, .l1 = spec->l1, .l2 = spec->l2},
        .accumulator = spec->accumulator,
        .deviation = spec->deviation,
        .seed = random_at(spec->seed, checksum_of(&name, 1)),
        .is_all_embedding = true,
        .name = self->spec.name,
    };
    *self = (named_table){.spec = *spec, .lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
    return table_open(&self->rows, &rules, shards, 1, max_bytes, error);
}

static muster_status step(named_table *self, const cpu_kernel *kernel, const gradients *pushes,
                          size_t count, muster_error *error)
{
    const update work = {.table = &self->rows, .kernel = kernel, .pushes = pushes, .count = count};
    return update_apply(&work, &self->scratch, error);
}

static muster_status hold(named_table *self, uint32_t rank, const gradients *pushed,
                          muster_error *error)
{
    const size_t count = self->held.count;
    TRY(ARRAY_RESERVE(&self->held, count + 1, error));
    TRY(ARRAY_RESERVE(&self->held_ranks, count + 1, error));
    uint32_t *ranks = self->held_ranks.at;
    size_t place = count;
    while (place > 0 && ranks[place - 1] > rank) {
        place--;
    }
    if (place >= NAMED_TABLE_MAX_HELD && ranks[place - NAMED_TABLE_MAX_HELD] == rank) {
        return FAIL(error, MUSTER_INVALID,
                    "the table \"%s\" is exact, so its pushes wait for a barrier, and rank %u has "
                    "made %d without one",
                    self->spec.name, rank, NAMED_TABLE_MAX_HELD);
    }
    gradients copy = {0};
    if (gradients_copy(&copy, pushed, error) != MUSTER_OK) {
        gradients_free(&copy);
        return MUSTER_NO_MEMORY;
    }
    memmove(self->held.at + place + 1, self->held.at + place, (count - place) * sizeof copy);
    memmove(ranks + place + 1, ranks + place, (count - place) * sizeof rank);
    self->held.at[place] = copy;
    ranks[place] = rank;
    self->held.count++;
    return MUSTER_OK;
}

muster_status named_table_push(named_table *self, const cpu_kernel *kernel, uint32_t rank,
                               const gradients *pushed, muster_error *error)
{
    return self->spec.is_exact ? hold(self, rank, pushed, error)
                               : step(self, kernel, pushed, 1, error);
}

muster_status named_table_set(named_table *self, const gradients *values, muster_error *error)
{
    table *rows = &self->rows;
    const update work = {.table = rows, .pushes = values, .count = 1};
    TRY(update_reserve(&work, true, &self->scratch, error));
    const entry_rules *rules = &rows->rules;
    const uint64_t *keys = values->list.keys.at;
    for (size_t at = 0; at < values->list.keys.count;) {
        const size_t count = MIN(TABLE_FIND_AT_ONCE, values->list.keys.count - at);
        entry *found[TABLE_FIND_AT_ONCE];
        table_find(rows, keys + at, count, found);
        snapshot_note_any_changes(rows, keys + at, found, count);
        for (size_t i = 0; i < count; i++, at++) {
            /* A key that was absent may have been added since, if it repeats. */
            entry *row = found[i] != NULL ? found[i] : table_find_one(rows, keys[at]);
            row = row != NULL ? row : table_add(rows, keys[at]);
            memcpy(row->floats, values->sparse.at + at * rules->width,
                   rules->width * sizeof(float));
            optimizer_reset(rules, rules->accumulator, rules->accumulator, row);
        }
    }
    return MUSTER_OK;
}

static void drop_held(named_table *self)
{
    while (self->held.count > 0) {
        gradients_free(&self->held.at[--self->held.count]);
    }
}

muster_status named_table_reach(named_table *self, const cpu_kernel *kernel, uint64_t round,
                                muster_error *error)
{
    if (round > self->round && self->held.count > 0) {
        TRY(step(self, kernel, self->held.at, self->held.count, error));
        drop_held(self);
    }
    self->round = MAX(self->round, round);
    return MUSTER_OK;
}

void named_table_close(named_table *self)
{
    drop_held(self);
    free(self->held.at);
    free(self->held_ranks.at);
    update_scratch_free(&self->scratch);
    table_free(&self->rows);
}
