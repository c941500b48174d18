#include "ps/remote.h"

muster_status dense_cache_open(dense_cache *self, size_t threads, muster_error *error)
{
    *self = (dense_cache){.lock = PTHREAD_MUTEX_INITIALIZER, .fetched = PTHREAD_COND_INITIALIZER};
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

/* Holds the copy of that step if there is one, though it may be on its way, and returns true.
 * Otherwise it holds one that nobody reads, which the caller must fetch. */
static bool hold(remote *self, slice_tag tag)
{
    dense_cache *cache = self->cache;
    LOCK_SCOPE(&cache->lock);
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
    if (!is_current) {
        self->held->assignment_id = self->is_exact ? self->client.team.assignment_id : 0;
        self->held->step = tag.step;
        self->held->trains = tag.trains;
        self->held->is_on_its_way = true;
    }
    return is_current;
}

static muster_status fetch_all(remote *self, slice_tag tag, const key_list *list, float *values,
                               muster_error *error)
{
    dense_copy *copy = self->held;
    muster_status status = ARRAY_RESERVE(&copy->weights, self->client.team.dense_count, error);
    if (status == MUSTER_OK) {
        status = ps_client_pull(&self->client, tag, list, values, copy->weights.at, error);
    }
    LOCK_SCOPE(&self->cache->lock);
    copy->assignment_id = status == MUSTER_OK ? copy->assignment_id : 0;
    copy->is_on_its_way = false;
    pthread_cond_broadcast(&self->cache->fetched);
    return status;
}

/* Returns whether the thread that was fetching the copy got it. */
static bool await_copy(remote *self)
{
    LOCK_SCOPE(&self->cache->lock);
    while (self->held->is_on_its_way) {
        pthread_cond_wait(&self->cache->fetched, &self->cache->lock);
    }
    return self->held->assignment_id != 0;
}

/* A thread waits for another's copy only after its own pull, when the step is known to
 * have come. */
static muster_status pull(params *base, slice_tag tag, const key_list *list, float *values,
                          const float **dense, muster_error *error)
{
    remote *self = (remote *)base;
    do {
        if (!hold(self, tag)) {
            TRY(fetch_all(self, tag, list, values, error));
            break;
        }
        TRY(ps_client_pull(&self->client, tag, list, values, NULL, error));
    } while (!await_copy(self));
    *dense = self->held->weights.at;
    return MUSTER_OK;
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
