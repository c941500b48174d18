/* The muster command, made to time each of its tasks. It runs them all on one thread, whatever
 * --threads says, so any machine can tell how a larger one would divide the work. bench/cores.py
 * reads what it writes to the file that CHAIN_FILE names. The linker puts the __wrap_ functions in
 * the place of the library's.
 *
 * Each line is a letter and nanoseconds of processor time, which passed since the line before:
 *
 *   R  a round of tasks begins        T  a task ends
 *   F  a task shares out parts        P  a part ends
 *   I  a pass over the input begins, whose one task stands for those of all threads
 *   L  a thread takes its turn        U  it ends its turn; the line also names what it held
 *   N  the stage that the line names begins, or goes on after another
 *   S  a step ends                    X  the process ends
 */
#include "base/background.h"
#include "base/machine.h"
#include "base/pool.h"
#include "input/scan.h"
#include "train/last_pass.h"
#include "train/loop.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static FILE *out;

static uint64_t processor_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

/* The threads that publish metrics are left out. */
static void mark_with(char letter, const char *held)
{
    static uint64_t since_ns;
    const uint64_t spent_ns = processor_ns() - since_ns;
    if (gettid() == getpid()) {
        fprintf(out, "%c %" PRIu64 " %s\n", letter, spent_ns, held);
        since_ns = processor_ns();
    }
}

static void mark(char letter)
{
    mark_with(letter, "-");
}

__attribute__((constructor)) static void open_marks(void)
{
    const char *name = getenv("CHAIN_FILE");
    out = name != NULL ? fopen(name, "w") : NULL;
    if (out == NULL) {
        fputs("chain: set CHAIN_FILE to a file that can be written\n", stderr);
        exit(2);
    }
}

__attribute__((destructor)) static void mark_end(void)
{
    if (out != NULL) {
        mark('X');
    }
}

static const char *stage = "survey";

/* Begins a stage, and gives the one that it interrupts. */
static const char *enter(const char *next)
{
    const char *before = stage;
    stage = next;
    mark_with('N', next);
    return before;
}

static void go_back(const char *const *before)
{
    enter(*before);
}

/* The rest of the enclosing block is this stage's. */
#define STAGE(name) SCOPED(go_back) __attribute__((unused)) const char *const before = enter(name)

/* The sink of the pass that is being made. */
static const scan_sink *real_sink;

static muster_status commit_in_turn(void *context, scan_chunk *chunk, muster_error *error)
{
    mark('L');
    const muster_status status = real_sink->commit(context, chunk, error);
    mark_with('U', "committing");
    return status;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses these names. */
#define WRAPS(name) __typeof__(name) __wrap_##name, __real_##name
WRAPS(pool_run);
WRAPS(pool_run_evenly);
WRAPS(pool_share);
WRAPS(meters_record_step);
WRAPS(scan_run_with);
WRAPS(reader_next);
WRAPS(file_write_at);
WRAPS(background_start);
WRAPS(loop_advance);
WRAPS(last_pass_run);
WRAPS(validator_run);
WRAPS(committer_save);

muster_status __wrap_pool_run(pool *self, size_t count, pool_task task, void *context,
                              muster_error *error)
{
    const unsigned mode = float_mode_enter();
    muster_status status = MUSTER_OK;
    mark('R');
    for (size_t i = 0; i < count && status == MUSTER_OK; i++) {
        status = task(context, i, 0, error);
        mark('T');
    }
    float_mode_leave(mode);
    return status;
}

muster_status __wrap_pool_run_evenly(pool *self, size_t count, pool_task task, void *context,
                                     muster_error *error)
{
    return __wrap_pool_run(self, count, task, context, error);
}

void __wrap_pool_share(pool *self, size_t thread, size_t count, pool_part part, void *context)
{
    mark('F');
    for (size_t i = 0; i < count; i++) {
        part(context, i, 0);
        mark('P');
    }
}

void __wrap_meters_record_step(meters *self, const step_report *report, uint64_t duration_ns)
{
    __real_meters_record_step(self, report, duration_ns);
    mark('S');
}

muster_status __wrap_scan_run_with(const input *from, const wanted_columns *wanted,
                                   const scan_sink *given, scan_needs needs, scan_totals *totals,
                                   muster_error *error)
{
    scan_sink timed = *given;
    timed.commit = commit_in_turn;
    if (real_sink != NULL) { /* The first pass is the survey. */
        enter("reading");
    }
    real_sink = given;
    mark('I');
    return __real_scan_run_with(from, wanted, &timed, needs, totals, error);
}

muster_status __wrap_reader_next(reader *self, reader_budget budget, reader_chunk *chunk,
                                 muster_error *error)
{
    mark('L');
    const muster_status status = __real_reader_next(self, budget, chunk, error);
    mark_with('U', "reading");
    return status;
}

/* Linux lets only one thread at a time write to a file through its cache. */
muster_status __wrap_file_write_at(const file *self, uint64_t offset, const void *data, size_t size,
                                   muster_error *error)
{
    mark('L');
    const muster_status status = __real_file_write_at(self, offset, data, size, error);
    mark_with('U', text_format("writing-%d", self->descriptor).text);
    return status;
}

muster_status __wrap_background_start(background *self, background_work work, void *context,
                                      muster_error *error)
{
    STAGE("writer");
    self->status = work(context, &self->error);
    return self->status == MUSTER_OK ? MUSTER_OK
                                     : FAIL(error, self->status, "%s", self->error.text);
}

muster_status __wrap_loop_advance(loop *self, muster_error *error)
{
    enter("steps");
    const muster_status status = __real_loop_advance(self, error);
    enter("saving");
    return status;
}

muster_status __wrap_last_pass_run(const last_pass *self, manifest *draft, muster_error *error)
{
    STAGE("steps");
    return __real_last_pass_run(self, draft, error);
}

muster_status __wrap_validator_run(validator *self, const validation_job *job, evaluation *found,
                                   muster_error *error)
{
    STAGE("validating");
    return __real_validator_run(self, job, found, error);
}

muster_status __wrap_committer_save(committer *self, const commit_request *request,
                                    bool in_background, muster_error *error)
{
    STAGE("saving");
    return __real_committer_save(self, request, in_background, error);
}
/* NOLINTEND(bugprone-reserved-identifier) */
