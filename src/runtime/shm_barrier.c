#include "runtime/shm_barrier.h"

#include "base/checksum.h"
#include "base/machine.h"
#include "net/key.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Past this, a round trip to the chief is too small a part of the wait to matter. */
#define PATIENCE_NS (20 * NS_PER_MS)

/* From its lowest bit up, the word holds the count of waiting ranks, ENABLED, and the count of
 * barriers passed. */
#define ENABLED (UINT64_C(1) << 17)
#define COUNT_SHIFT 18

struct shm_barrier_memory {
    _Atomic uint64_t word;
    _Atomic uint32_t wakeups; /* The futex. It goes up when the waiting ranks are to look again. */
    _Atomic uint64_t names[]; /* A hash of the name of each rank's latest barrier. */
};

static size_t bytes_for(size_t ranks)
{
    return sizeof(struct shm_barrier_memory) + ranks * sizeof(uint64_t);
}

static void map(shm_barrier *self, int descriptor, size_t ranks)
{
    void *memory = mmap(NULL, bytes_for(ranks), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    self->memory = memory != MAP_FAILED ? memory : NULL;
    self->ranks = ranks;
}

void shm_barrier_create(shm_barrier *self, size_t ranks)
{
    const short_text name = random_name();
    const int descriptor = ranks < ENABLED ? memfd_create(name.text, MFD_CLOEXEC) : -1;
    if (descriptor < 0) {
        return;
    }
    *self = (shm_barrier){
        .is_owner = true,
        .address = {.pid = (uint32_t)getpid(), .descriptor = (uint32_t)descriptor, .name = name}};
    if (ftruncate(descriptor, (off_t)bytes_for(ranks)) == 0) {
        map(self, descriptor, ranks);
    }
}

/* On another host those numbers are some other file's, whose name cannot be this one's. */
void shm_barrier_attach(shm_barrier *self, size_t ranks, const shm_barrier_address *address)
{
    const path place = path_format("/proc/%u/fd/%u", address->pid, address->descriptor);
    const path wanted = path_format("/memfd:%s (deleted)", address->name.text);
    path found = {""};
    if (readlink(place.text, found.text, sizeof found.text - 1) < 0 ||
        strcmp(found.text, wanted.text) != 0) {
        return;
    }
    const int descriptor = open(place.text, O_RDWR | O_CLOEXEC);
    if (descriptor >= 0) {
        map(self, descriptor, ranks);
        close(descriptor);
    }
}

static void wake_all(struct shm_barrier_memory *memory)
{
    memory->wakeups++;
    syscall(SYS_futex, &memory->wakeups, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
}

static bool is_enabled_for(uint64_t word, uint64_t number)
{
    return word >> COUNT_SHIFT == number && (word & ENABLED) != 0;
}

static bool have_one_name(const shm_barrier *self)
{
    size_t rank = 1;
    while (rank < self->ranks && self->memory->names[rank] == self->memory->names[0]) {
        rank++;
    }
    return rank == self->ranks;
}

static bool await(struct shm_barrier_memory *memory, uint64_t number)
{
    const uint64_t deadline_ns = clock_ns() + PATIENCE_NS;
    for (;;) {
        const uint32_t wakeups = memory->wakeups;
        uint64_t word = memory->word;
        if (!is_enabled_for(word, number)) {
            return word >> COUNT_SHIFT > number;
        }
        const uint64_t now_ns = clock_ns();
        if (now_ns < deadline_ns) {
            const struct timespec left = {.tv_nsec = (long)(deadline_ns - now_ns)};
            syscall(SYS_futex, &memory->wakeups, FUTEX_WAIT, wakeups, &left, NULL, 0);
        } else if (atomic_compare_exchange_strong(&memory->word, &word, word & ~ENABLED)) {
            wake_all(memory);
        }
    }
}

bool shm_barrier_pass(const shm_barrier *self, size_t rank, uint64_t number, const char *name)
{
    struct shm_barrier_memory *memory = self->memory;
    if (memory == NULL) {
        return false;
    }
    const span text = span_of(name);
    memory->names[rank] = checksum_of(&text, 1);
    for (uint64_t word = memory->word; is_enabled_for(word, number);) {
        const bool is_last = (word & (ENABLED - 1)) + 1 == self->ranks;
        const uint64_t next = !is_last              ? word + 1
                              : have_one_name(self) ? (number + 1) << COUNT_SHIFT | ENABLED
                                                    : word & ~ENABLED;
        if (atomic_compare_exchange_strong(&memory->word, &word, next)) {
            if (is_last) {
                wake_all(memory);
            }
            return await(memory, number);
        }
    }
    return false;
}

uint64_t shm_barrier_count(const shm_barrier *self)
{
    return self->memory != NULL ? self->memory->word >> COUNT_SHIFT : 0;
}

void shm_barrier_disable(const shm_barrier *self)
{
    if (self->memory != NULL && (atomic_fetch_and(&self->memory->word, ~ENABLED) & ENABLED) != 0) {
        wake_all(self->memory);
    }
}

void shm_barrier_enable(const shm_barrier *self, uint64_t number)
{
    self->memory->word = number << COUNT_SHIFT | ENABLED;
}

void shm_barrier_free(shm_barrier *self)
{
    if (self->memory != NULL) {
        munmap(self->memory, bytes_for(self->ranks));
    }
    if (self->is_owner) {
        close((int)self->address.descriptor);
    }
    *self = (shm_barrier){0};
}
