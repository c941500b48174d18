#include "epoch/order_cache.h"

#include "base/thread.h"

typedef struct cached_order {
    shared_order order; /* First, so that a pointer to it points to the entry too. */
    size_t holders;
    struct cached_order *next;
} cached_order;

static void remove_entry(cached_order **link)
{
    cached_order *removed = *link;
    *link = removed->next;
    shared_order_free(&removed->order);
    free(removed);
}

static muster_status find_or_open(order_cache *self, const order_label *label, cached_order **out,
                                  muster_error *error)
{
    for (*out = self->entries; *out != NULL; *out = (*out)->next) {
        if (strcmp((*out)->order.label.name, label->name) == 0) {
            return MUSTER_OK;
        }
    }
    for (cached_order **link = &self->entries; *link != NULL;) {
        if ((*link)->holders == 0) {
            remove_entry(link);
        } else {
            link = &(*link)->next;
        }
    }
    TRY(ALLOCATE(out, 1, error));
    (*out)->next = self->entries;
    self->entries = *out;
    const muster_status status = shared_order_open(&(*out)->order, self->run, label, error);
    if (status != MUSTER_OK) {
        remove_entry(&self->entries);
    }
    return status;
}

muster_status order_cache_hold(order_cache *self, const order_label *label,
                               const shared_order **held, muster_error *error)
{
    if (*held != NULL && strcmp((*held)->label.name, label->name) == 0) {
        return MUSTER_OK;
    }
    LOCK_SCOPE(&self->lock);
    cached_order *found;
    TRY(find_or_open(self, label, &found, error));
    found->holders++;
    if (*held != NULL) {
        ((cached_order *)*held)->holders--;
    }
    *held = &found->order;
    return MUSTER_OK;
}

void order_cache_close(order_cache *self)
{
    while (self->entries != NULL) {
        remove_entry(&self->entries);
    }
}
