#include "cluster/local_members.h"

#include "base/machine.h"

#include <signal.h>
#include <unistd.h>

#define IDENTITY_VARIABLE "MUSTER_CHILD" /* PARENT:SIGNAL_STOPS_RUN:NAME */
#define GPU_VARIABLE "MUSTER_CHILD_GPU"

/* How often to look for an exit that could not wake the loop. */
#define REAP_EVERY_MS 50

typedef struct local_member {
    process process;
    uv_poll_t exit_poll; /* Its `data` is NULL if the exit cannot wake the loop. */
    local_members *owner;
    struct local_member *next;
    member_role role;
    local_identity identity;
    bool has_exited; /* `exit_poll` has reported the exit. */
    bool is_replaced;
    bool may_have_given_up; /* This process has been frozen for longer than the member waits. */
} local_member;

muster_status local_identity_write(const local_identity *identity, strings *variables,
                                   muster_error *error)
{
    TRY(PROCESS_LIST_ADD(variables, error, IDENTITY_VARIABLE "=%d:%d:%s", (int)getpid(),
                         identity->signal_stops_run, identity->name.text));
    return PROCESS_LIST_ADD(variables, error, GPU_VARIABLE "=%zu", identity->gpu);
}

local_identity local_identity_read(void)
{
    local_identity found = {.gpu = 0};
    const char *setting = getenv(IDENTITY_VARIABLE);
    const char *rest = setting != NULL ? strchrnul(setting, ':') : "";
    if (strlen(rest) > strlen(":0:")) {
        const char *device = getenv(GPU_VARIABLE);
        found.signal_stops_run = rest[1] == '1';
        found.gpu = device != NULL ? strtoul(device, NULL, 10) : 0;
        found.name = text_format("%s", rest + strlen(":0:"));
    }
    return found;
}

void local_members_init(local_members *self, const local_members_settings *settings)
{
    *self = (local_members){.settings = *settings, .polled_ms = clock_ms()};
}

static muster_status start_process(local_member *member, muster_error *error)
{
    SCOPED(strings_free) strings words = {0};
    SCOPED(strings_free) strings variables = {0};
    const local_members_settings *settings = &member->owner->settings;
    TRY(strings_add(&words, span_of(settings->program), error));
    TRY(strings_add(&words, span_of(role_name(member->role)), error));
    TRY(process_list_extend(&words, settings->arguments->items, settings->arguments->count, error));
    TRY(local_identity_write(&member->identity, &variables, error));
    /* While SIGCHLD is ignored, the kernel throws exit statuses away. */
    struct sigaction action;
    if (sigaction(SIGCHLD, NULL, &action) == 0 && action.sa_handler == SIG_IGN) {
        signal(SIGCHLD, SIG_DFL);
    }
    const process_plan plan = {.words = &words, .variables = &variables};
    return process_start(&member->process, &plan, error) == MUSTER_OK ? MUSTER_OK : MUSTER_IO;
}

static void on_member_exit(uv_poll_t *poll, int status, int events)
{
    local_member *member = poll->data;
    member->has_exited = true;
    member->owner->next_reap_ms = 0;
    uv_poll_stop(poll); /* Reaping closes the descriptor. */
}

static muster_status spawn(local_members *self, member_role role, local_identity identity,
                           muster_error *error)
{
    local_member *member;
    TRY(ALLOCATE(&member, 1, error));
    *member =
        (local_member){.owner = self, .next = self->first, .role = role, .identity = identity};
    const muster_status status = start_process(member, error);
    if (status != MUSTER_OK) {
        free(member);
        return status;
    }
    const int descriptor = member->process.exit_descriptor;
    if (descriptor >= 0 && uv_poll_init(self->settings.loop, &member->exit_poll, descriptor) == 0) {
        member->exit_poll.data = member;
        uv_poll_start(&member->exit_poll, UV_READABLE, on_member_exit);
    }
    self->first = member;
    self->alive[role]++;
    self->processes++;
    return MUSTER_OK;
}

static local_identity new_identity(local_members *self, member_role role, size_t gpu)
{
    const short_text name =
        text_format("%s%s-%zu", self->settings.name_prefix, role_name(role), ++self->named[role]);
    return (local_identity){
        .name = name, .signal_stops_run = self->settings.signal_stops_run, .gpu = gpu};
}

muster_status local_members_start(local_members *self, member_role role, size_t count,
                                  muster_error *error)
{
    for (size_t i = 0; i < count; i++) {
        const bool has_gpu = role == ROLE_WORKER && i < self->settings.gpus;
        const size_t gpu = has_gpu ? self->settings.first_gpu + i + 1 : 0;
        TRY(spawn(self, role, new_identity(self, role, gpu), error));
    }
    return MUSTER_OK;
}

/* Returns whether another was started. */
static bool restart(local_members *self, const local_member *lost, local_identity identity,
                    const char *what_happened)
{
    job_events *events = self->settings.events;
    const char *name = lost->identity.name.text;
    const short_text limit = text_count(self->settings.max_restarts);
    if (self->is_ending || events->stop_wanted) {
        return false;
    }
    if (self->restarts == self->settings.max_restarts) {
        job_events_warn(events, "%s %s, and is not restarted: --max-restarts is %s", name,
                        what_happened, limit.text);
        return false;
    }
    muster_error error;
    if (spawn(self, lost->role, identity, &error) != MUSTER_OK) {
        job_events_warn(events, "%s %s; %s", name, what_happened, error.text);
        return false;
    }
    job_events_note(events, "%s %s; restarted it (%s of at most %s restarts)", name, what_happened,
                    text_count(++self->restarts).text, limit.text);
    return true;
}

static void handle_exit(local_members *self, const local_member *ended, process_end how)
{
    const local_members_settings *settings = &self->settings;
    self->alive[ended->role]--;
    /* With no link yet, or not even a handler, the member could not ask for the stop itself. */
    if (settings->signal_stops_run && !self->is_ending && process_status_is_stop(how.code) &&
        !atomic_exchange(&settings->events->stop_wanted, true)) {
        job_events_note(settings->events, "stopping, as %s was told to", ended->identity.name.text);
    }
    short_text cause = {""};
    if (how.signal != 0) {
        cause = text_format("was killed by signal %d", how.signal);
    } else if (how.code != 0 && ended->may_have_given_up) {
        cause = (short_text){"gave up while this process was frozen"};
    } else if (how.was_reaped_elsewhere && settings->signal_stops_run) {
        cause = (short_text){"ended before the run did"};
    }
    if (cause.text[0] == '\0' || !restart(self, ended, ended->identity, cause.text)) {
        self->worst_exit = MAX(self->worst_exit, how.code);
    }
}

static void free_member(uv_handle_t *poll)
{
    free(poll->data);
}

static void reap(local_members *self)
{
    for (local_member **link = &self->first; *link != NULL;) {
        local_member *member = *link;
        process_end how;
        const bool is_polled = member->exit_poll.data != NULL;
        if ((is_polled && !member->has_exited) || !process_reap(&member->process, &how)) {
            link = &member->next;
            continue;
        }
        *link = member->next;
        self->processes--;
        if (is_polled) { /* Before a restart can take its descriptor's number. */
            uv_close((uv_handle_t *)&member->exit_poll, free_member);
        }
        if (!member->is_replaced) {
            handle_exit(self, member, how);
        }
        if (!is_polled) {
            free(member);
        }
    }
}

void local_members_poll(local_members *self)
{
    const uint64_t now_ms = clock_ms();
    if (self->settings.patience_ms > 0 && now_ms - self->polled_ms > self->settings.patience_ms) {
        for (local_member *member = self->first; member != NULL; member = member->next) {
            member->may_have_given_up = true;
        }
    }
    self->polled_ms = now_ms;
    if (now_ms >= self->next_reap_ms) {
        self->next_reap_ms = now_ms + REAP_EVERY_MS;
        reap(self);
    }
}

static local_member *find(const local_members *self, const char *name, uint64_t pid)
{
    local_member *found = self->first;
    while (found != NULL && (strcmp(found->identity.name.text, name) != 0 ||
                             (uint64_t)found->process.pid != pid || found->is_replaced)) {
        found = found->next;
    }
    return found;
}

void local_members_replace(local_members *self, const char *name, uint64_t pid)
{
    local_member *silent = find(self, name, pid);
    if (silent == NULL) {
        return;
    }
    silent->is_replaced = true;
    self->alive[silent->role]--;
    if (silent->role == ROLE_SERVER) {
        process_signal(&silent->process, SIGKILL);
    }
    restart(self, silent, new_identity(self, silent->role, silent->identity.gpu), "is silent");
}

bool local_members_contain(const local_members *self, const char *name, uint64_t pid)
{
    return find(self, name, pid) != NULL;
}

void local_members_signal(local_members *self, int signal_number)
{
    for (local_member *member = self->first; member != NULL; member = member->next) {
        process_signal(&member->process, signal_number);
    }
}
