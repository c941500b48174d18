#include "tasks/task_runner.h"

#include "base/file.h"
#include "base/machine.h"
#include "metrics/registry.h"
#include "tasks/tasks.pb-c.h"

#include <malloc.h>

typedef struct {
    const role_settings *settings;
    task_function run;
    short_text host;

    session *session;
    task usual;          /* What every task of this link has. */
    uint64_t id;         /* Of the latest task. */
    Wire__Task *message; /* That task, until it has been done. */
    job_events events;   /* That task's. */
    pthread_t thread;    /* Does it. */
    bool has_thread;     /* It has yet to be joined. */
} task_runner;

static muster_status do_task(task_runner *self, byte_array *out, muster_error *error)
{
    const Wire__Task *message = self->message;
    SCOPED(strings_free) strings flags = {0};
    TRY(wire_take_strings(message->flags, message->n_flags, &flags, error));
    const path scratch = path_join(self->usual.run, message->scratch);
    path_refresh(scratch.text);
    if (!path_is_directory(scratch.text)) {
        return FAIL(error, MUSTER_IO, "it does not share %s with the coordinator", self->usual.run);
    }
    task given = self->usual;
    given.kind = message->kind;
    given.common = wire_span(message->common);
    given.own = wire_span(message->own);
    given.flags = flags;
    given.scratch = scratch.text;
    given.max_memory =
        MIN(given.max_memory, machine_memory() / 10 * 9 / MAX(message->neighbours, 1));
    given.events = &self->events;
    return self->run(&given, out, error);
}

static void work(void *context)
{
    task_runner *self = context;
    SCOPED(byte_array_free) byte_array result = {0};
    muster_error error;
    const uint64_t start_ns = clock_ns();
    const muster_status status = do_task(self, &result, &error);
    if (status == MUSTER_OK) {
        registry_time(self->settings->member.events->metrics, "task_seconds",
                      TAGS("kind", self->message->kind), clock_ns() - start_ns);
    }
    wire__task__free_unpacked(self->message, NULL);
    malloc_trim(0);
    session_answer(self->session, self->id, status, error.text, span_of(""),
                   status == MUSTER_OK ? (span){result.at, result.count} : span_of(""));
}

static void join_thread(task_runner *self)
{
    self->events.stop_wanted = true;
    if (self->has_thread) {
        pthread_join(self->thread, NULL);
    }
    self->has_thread = false;
}

/* The coordinator sends a task only once the last has been answered, so the join does not block. */
static muster_status start_task(task_runner *self, uint64_t id, span payload, muster_error *error)
{
    join_thread(self);
    self->id = id;
    self->events = job_events_make(NULL, NULL);
    self->message = wire__task__unpack(NULL, payload.size, (const uint8_t *)payload.data);
    if (self->message == NULL) {
        return FAIL(error, MUSTER_IO, "the coordinator sent a task that is malformed");
    }
    const muster_status status = thread_start(&self->thread, work, self, error);
    self->has_thread = status == MUSTER_OK;
    if (!self->has_thread) {
        wire__task__free_unpacked(self->message, NULL);
    }
    return status;
}

static muster_status on_job(void *context, uint64_t id, span body, span payload,
                            muster_error *error)
{
    task_runner *self = context;
    if (id == TASK_CANCEL_ID) {
        self->events.stop_wanted = true;
        session_answer(self->session, id, MUSTER_OK, "", span_of(""), span_of(""));
        return MUSTER_OK;
    }
    return start_task(self, id, payload, error);
}

static muster_status begin(void *context, const member_link *link, role_offer *out,
                           muster_error *error)
{
    task_runner *self = context;
    const role_settings *settings = self->settings;
    out->introduction = span_of(self->host.text);
    const uint64_t own = settings->resources.max_memory;
    const uint64_t limit = own > 0 ? own : link->welcome->max_memory;
    self->session = link->session;
    self->usual = (task){.run = link->directory,
                         .threads = role_threads(settings, link->welcome),
                         .kernel = settings->resources.kernel,
                         .max_memory = limit > 0 ? limit : UINT64_MAX};
    if (!settings->has_gpu) {
        return kernel_choose(out->kernel, &self->usual.kernel, error);
    }
    self->usual.gpus = (range){settings->device, settings->device + 1};
    return MUSTER_OK;
}

static void end(void *context)
{
    join_thread(context);
}

muster_status task_runner_serve(const role_settings *given, task_function run, muster_error *error)
{
    role_settings settings = *given;
    TRY(settings.has_gpu ? role_prepare_gpu(&settings, error) : MUSTER_OK);
    task_runner self = {.settings = &settings, .run = run, .host = machine_host()};
    const role_hooks tasks = {.context = &self, .begin = begin, .on_job = on_job, .end = end};
    settings.member.tasks = &tasks;
    return role_run_worker(&settings, error);
}
