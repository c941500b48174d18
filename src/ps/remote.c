#include "ps/remote.h"

muster_status dense_cache_open(dense_cache *self, size_t threads, muster_error *error)
{
    *self = (dense_cache){.lock = PTHREAD_MUTEX_INITIALIZER};
    TRY(ALLOCATE(&self->copies, threads, error));
    self->count = threads;
    return MUSTER_OK;
}

void dense_cache_close(dense_cache *self)
{
    for (size_t i = 0; i < self->count; i++) {
        free(self->copies[i].weights.at);
    }
    free(self->copies);
}

/* Holds the copy of that step if there is one, and otherwise one that nobody reads. Returns whether
 * it is of that step. */
static bool hold(remote *self, slice_tag tag)
{
    dense_cache *cache = self->cache;
    thread_assert_locked(&cache->lock);
    if (self->held != NULL) {
        self->held->readers--;
    }
    bool is_current = false;
    for (size_t i = cache->count; i-- > 0 && !is_current;) {
        dense_copy *next = &cache->copies[i];
        is_current = next->assignment_id == self->client.team.assignment_id &&
                     next->step == tag.step && next->trains == tag.trains;
        self->held = is_current || next->readers == 0 ? next : self->held;
    }
    assert(self->held != NULL); /* There is a copy for each thread. */
    self->held->readers++;
    self->held->assignment_id = is_current ? self->held->assignment_id : 0;
    return is_current;
}

static muster_status fetch_all(remote *self, slice_tag tag, const key_list *list, float *values,
                               muster_error *error)
{
    TRY(ARRAY_RESERVE(&self->held->weights, self->client.team.dense_count, error));
    return ps_client_pull(&self->client, tag, list, values, self->held->weights.at, error);
}

static muster_status pull(params *base, slice_tag tag, const key_list *list, float *values,
                          const float **dense, muster_error *error)
{
    remote *self = (remote *)base;
    muster_status status = MUSTER_OK;
    pthread_mutex_lock(&self->cache->lock);
    const bool is_current = hold(self, tag);
    if (!is_current && self->is_exact) { /* The other threads wait at the lock for this copy. */
        status = fetch_all(self, tag, list, values, error);
        self->held->assignment_id = status == MUSTER_OK ? self->client.team.assignment_id : 0;
        self->held->step = tag.step;
        self->held->trains = tag.trains;
    }
    pthread_mutex_unlock(&self->cache->lock);
    if (is_current) {
        status = ps_client_pull(&self->client, tag, list, values, NULL, error);
    } else if (!self->is_exact) {
        status = fetch_all(self, tag, list, values, error);
    }
    *dense = self->held->weights.at;
    return status;
}

static muster_status push(params *base, slice_tag tag, gradients *pushed, muster_error *error)
{
    return ps_client_push(&((remote *)base)->client, tag, pushed, error);
}

muster_status remote_open(remote *self, dense_cache *cache, const ps_client_settings *settings,
                          muster_error *error)
{
    *self = (remote){.params = {.pull = pull, .push = push}, .cache = cache};
    return ps_client_init(&self->client, settings, error);
}

void remote_use(remote *self, const ps_team *team, bool is_exact)
{
    ps_client_use(&self->client, team);
    self->is_exact = is_exact;
}
