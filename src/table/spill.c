#include "table/spill.h"

#include "base/thread.h"

#define LEAST_RING_BYTES ((uint64_t)512 << 10)
#define TABLE_BYTES_PER_RING_BYTE 48
#define MOVED_AT_ONCE ((size_t)16) /* Blocks. A ring holds a multiple of them. */

uint64_t spill_ring_bytes(uint64_t table_bytes)
{
    const uint64_t bytes = MAX(LEAST_RING_BYTES, table_bytes / TABLE_BYTES_PER_RING_BYTE);
    return round_up(bytes, bytes < PAGES_HUGE ? MOVED_AT_ONCE * SPILL_BLOCK_BYTES : PAGES_HUGE);
}

void spill_init(spill *self, const char *directory, uint64_t table_bytes)
{
    *self = (spill){.directory = path_format("%s", directory),
                    .ring_blocks = spill_ring_bytes(table_bytes) / SPILL_BLOCK_BYTES,
                    .lock = PTHREAD_MUTEX_INITIALIZER,
                    .changed = PTHREAD_COND_INITIALIZER};
}

static char *place_of(const spill *self, uint64_t number)
{
    return self->ring.at + number % self->ring_blocks * SPILL_BLOCK_BYTES;
}

static muster_status first_failure(spill *self, muster_error *error)
{
    thread_assert_locked(&self->lock);
    return self->status == MUSTER_OK ? MUSTER_OK
                                     : FAIL(error, self->status, "%s", self->error.text);
}

void spill_fail(spill *self, muster_status status, const muster_error *why)
{
    LOCK_SCOPE(&self->lock);
    if (self->status == MUSTER_OK) {
        self->status = status;
        self->error = *why;
    }
    pthread_cond_broadcast(&self->changed);
}

muster_status spill_check(spill *self, muster_error *error)
{
    LOCK_SCOPE(&self->lock);
    return first_failure(self, error);
}

/* The first move waits for a quarter of the ring, so that a few blocks never need a file. */
static bool has_blocks_to_move(const spill *self)
{
    return self->count - self->moved >= MOVED_AT_ONCE && self->count >= self->ring_blocks / 4;
}

/* Says that the blocks below `moved` are in the file, and waits until there are more to move. */
static bool await_blocks(spill *self, uint64_t moved)
{
    LOCK_SCOPE(&self->lock);
    self->moved = moved;
    pthread_cond_broadcast(&self->changed);
    while (!self->should_end && !has_blocks_to_move(self)) {
        pthread_cond_wait(&self->changed, &self->lock);
    }
    return !self->should_end;
}

static muster_status move_blocks(spill *self, muster_error *error)
{
    for (uint64_t first = 0; await_blocks(self, first); first += MOVED_AT_ONCE) {
        TRY(first == 0 ? file_scratch(&self->file, self->directory.text, error) : MUSTER_OK);
        TRY(file_write_at(&self->file, first * SPILL_BLOCK_BYTES, place_of(self, first),
                          MOVED_AT_ONCE * SPILL_BLOCK_BYTES, error));
    }
    return MUSTER_OK;
}

static muster_status run_mover(void *context, muster_error *error)
{
    const muster_status status = move_blocks(context, error);
    if (status != MUSTER_OK) {
        spill_fail(context, status, error);
    }
    return status;
}

muster_status spill_put(spill *self, const void *block, uint64_t *number, muster_error *error)
{
    LOCK_SCOPE(&self->lock);
    if (!self->mover.is_started) {
        TRY(pages_reserve(&self->ring, self->ring_blocks * SPILL_BLOCK_BYTES, error));
        TRY(background_start(&self->mover, run_mover, self, error));
    }
    while (self->status == MUSTER_OK && self->count - self->moved == self->ring_blocks) {
        pthread_cond_wait(&self->changed, &self->lock);
    }
    TRY(first_failure(self, error));
    *number = self->count++;
    memcpy(place_of(self, *number), block, SPILL_BLOCK_BYTES);
    if (self->count % MOVED_AT_ONCE == 0) {
        pthread_cond_broadcast(&self->changed);
    }
    return MUSTER_OK;
}

/* A block that has been moved is still in the ring until a later one takes its place. */
static bool copy_from_ring(spill *self, uint64_t number, void *block)
{
    LOCK_SCOPE(&self->lock);
    const bool is_there = self->count - number <= self->ring_blocks;
    if (is_there) {
        memcpy(block, place_of(self, number), SPILL_BLOCK_BYTES);
    }
    return is_there;
}

muster_status spill_get(spill *self, uint64_t number, void *block, muster_error *error)
{
    return copy_from_ring(self, number, block)
               ? MUSTER_OK
               : file_read_at(&self->file, number * SPILL_BLOCK_BYTES, block, SPILL_BLOCK_BYTES,
                              error);
}

void spill_close(spill *self)
{
    pthread_mutex_lock(&self->lock);
    self->should_end = true;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    background_discard(&self->mover);
    pages_free(&self->ring);
    file_close(&self->file);
}
