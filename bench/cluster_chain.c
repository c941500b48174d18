/* The muster command, made to time each task of a cluster's steps. Workers and servers must have
 * one thread each. Each process writes to the file that CHAIN_FILE names, with its process id after
 * it, and bench/cluster_cores.py reads those. The linker puts the __wrap_ functions in the place of
 * the library's.
 *
 * Each line is a letter, the nanoseconds of the thread's processor time since its line before, and
 * a step and a slice:
 *
 *   K  a worker has a slice's keys    d  a server has put off a pull
 *   L  its pull ends                  l  it has answered a pull
 *   G  it has the gradients           u  a push
 *   U  its push ends                  c  a confirmation
 *   C  it has confirmed the slice     o  anything else
 *   S  the step loop counts a step    s  it has applied one shard, which is given as the slice
 *                                     a  it has done the part of applying before those, or after
 */
#include "base/machine.h"
#include "base/pool.h"
#include "net/listener.h"
#include "ps/client.h"
#include "ps/service.h"
#include "train/meters.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static uint64_t thread_processor_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

static void mark(char letter, slice_tag of)
{
    static FILE *_Atomic out;
    static _Thread_local uint64_t since_ns;
    const char *name = getenv("CHAIN_FILE");
    if (out == NULL && name != NULL) {
        out = fopen(path_format("%s.%d", name, getpid()).text, "w");
    }
    if (out == NULL) {
        fputs("cluster_chain: set CHAIN_FILE to a file that can be written\n", stderr);
        exit(2);
    }
    const uint64_t spent_ns = thread_processor_ns() - since_ns;
    fprintf(out, "%c %" PRIu64 " %" PRIu64 " %" PRIu32 "\n", letter, spent_ns, of.step, of.index);
    since_ns = thread_processor_ns();
}

/* The request that this thread of a server is answering. The letter is 0 if there is none. */
static _Thread_local struct {
    char letter;
    slice_tag tag;
} answering;

static _Thread_local bool is_applying;

static void end_answer(char letter)
{
    if (answering.letter != 0) {
        mark(letter, answering.tag);
    }
    answering.letter = 0;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses these names. */
#define WRAPS(name) __typeof__(name) __wrap_##name, __real_##name
WRAPS(meters_record_step);
WRAPS(prepare_slice);
WRAPS(ps_client_pull);
WRAPS(ps_client_push);
WRAPS(ps_client_confirm);
WRAPS(service_answer);
WRAPS(service_end_step);
WRAPS(pool_run_evenly);
WRAPS(channel_send);
WRAPS(listener_defer);

void __wrap_meters_record_step(meters *self, const step_report *report, uint64_t duration_ns)
{
    static uint64_t steps;
    __real_meters_record_step(self, report, duration_ns);
    mark('S', (slice_tag){.step = steps++});
}

muster_status __wrap_prepare_slice(prepared_slice *self, const compute_plan *of,
                                   const slice_job *job, muster_error *error)
{
    TRY(__real_prepare_slice(self, of, job, error));
    mark('K', job->tag);
    return MUSTER_OK;
}

muster_status __wrap_ps_client_pull(ps_client *self, slice_tag tag, const key_list *list,
                                    float *values, float *dense, muster_error *error)
{
    mark('K', tag);
    TRY(__real_ps_client_pull(self, tag, list, values, dense, error));
    mark('L', tag);
    return MUSTER_OK;
}

muster_status __wrap_ps_client_push(ps_client *self, slice_tag tag, const gradients *pushed,
                                    muster_error *error)
{
    mark('G', tag);
    TRY(__real_ps_client_push(self, tag, pushed, error));
    mark('U', tag);
    return MUSTER_OK;
}

muster_status __wrap_ps_client_confirm(ps_client *self, slice_tag tag, const slice_outcome *outcome,
                                       muster_error *error)
{
    TRY(__real_ps_client_confirm(self, tag, outcome, error));
    mark('C', tag);
    return MUSTER_OK;
}

muster_status __wrap_service_answer(service *self, const Wire__Request *request, span payload,
                                    service_reply *reply, muster_error *error)
{
    answering.letter = 'o';
    answering.tag.step = request->step;
    if (request->body_case == WIRE__REQUEST__BODY_PULL) {
        answering.letter = 'l';
        answering.tag.index = request->pull->slice;
    } else if (request->body_case == WIRE__REQUEST__BODY_PUSH) {
        answering.letter = 'u';
        answering.tag.index = request->push->slice;
    } else if (request->body_case == WIRE__REQUEST__BODY_CONFIRM) {
        answering.letter = 'c';
        answering.tag.index = request->confirm->slice;
    }
    return __real_service_answer(self, request, payload, reply, error);
}

void __wrap_service_end_step(service *self)
{
    is_applying = true;
    __real_service_end_step(self);
    is_applying = false;
    mark('a', (slice_tag){.step = answering.tag.step});
}

/* What the tasks of a server's apply are run with. */
typedef struct {
    pool_task task;
    void *context;
} timed_round;

static muster_status run_timed(void *context, size_t task, size_t thread, muster_error *error)
{
    const timed_round *round = context;
    TRY(round->task(round->context, task, thread, error));
    mark('s', (slice_tag){.step = answering.tag.step, .index = (uint32_t)task});
    return MUSTER_OK;
}

muster_status __wrap_pool_run_evenly(pool *self, size_t count, pool_task task, void *context,
                                     muster_error *error)
{
    if (!is_applying) {
        return __real_pool_run_evenly(self, count, task, context, error);
    }
    mark('a', (slice_tag){.step = answering.tag.step});
    return __real_pool_run_evenly(self, count, run_timed, &(timed_round){task, context}, error);
}

void __wrap_channel_send(channel *self, const ProtobufCMessage *message, const span *parts,
                         size_t count)
{
    __real_channel_send(self, message, parts, count);
    end_answer(answering.letter);
}

muster_status __wrap_listener_defer(listener_client *from, const ProtobufCMessage *message,
                                    span payload, muster_error *error)
{
    TRY(__real_listener_defer(from, message, payload, error));
    end_answer(answering.letter == 'l' ? 'd' : 'o');
    return MUSTER_OK;
}
/* NOLINTEND(bugprone-reserved-identifier) */
