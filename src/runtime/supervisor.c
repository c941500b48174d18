#include "runtime/supervisor.h"

#include "base/machine.h"
#include "cluster/local_members.h"
#include "net/key.h"
#include "process/devices.h"
#include "runtime/restart_policy.h"

#include <poll.h>
#include <signal.h>
#include <unistd.h>

#define TICK_MS 100
#define LAST_OUTPUT_MS 500 /* After a stop, for a reader that takes nothing. */
#define POLLED_PER_CHILD 3 /* Its two outputs, and its exit. */

typedef struct {
    const supervisor_plan *plan;
    restart_policy policy;
    struct pollfd *polled;
    relay_backlog backlog;
    int channel; /* The socket on which reports come. */
    short_text channel_name;
} supervisor;

short_text rank_name(size_t rank)
{
    return text_format("rank-%zu", rank);
}

static muster_status list_variables(const supervisor *self, size_t index, strings *out,
                                    muster_error *error)
{
    const supervisor_plan *plan = self->plan;
    const process_slot *which = &self->policy.slots[index];
    if (which->kind == SLOT_SERVER) {
        return local_identity_write(&(local_identity){.name = which->name}, out, error);
    }
    if (which->kind == SLOT_ADDED ? which->is_replacement && which->has_worked
                                  : self->policy.has_ever_listened) {
        TRY(process_list_extend(out, plan->restart_variables.items, plan->restart_variables.count,
                                error));
    }
    TRY(PROCESS_LIST_ADD(out, error, SUPERVISOR_VARIABLE "=%s:%s", self->channel_name.text,
                         which->ticket.text));
    if (which->kind == SLOT_ADDED) {
        const bool has_gpu = index >= plan->cpu_workers;
        TRY(PROCESS_LIST_ADD(out, error, NAME_VARIABLE "=%s", which->name.text));
        TRY(PROCESS_LIST_ADD(out, error, RANK_VARIABLE));
        TRY(PROCESS_LIST_ADD(out, error, "MUSTER_GPU=%d", has_gpu));
        TRY(PROCESS_LIST_ADD(out, error, DEVICES_VARIABLE "=%s",
                             has_gpu ? plan->devices.items[index - plan->cpu_workers] : ""));
    } else {
        TRY(PROCESS_LIST_ADD(out, error, NAME_VARIABLE));
        TRY(PROCESS_LIST_ADD(out, error, RANK_VARIABLE "=%zu", plan->first_rank + index));
        TRY(PROCESS_LIST_ADD(out, error, SIZE_VARIABLE "=%zu", plan->size));
    }
    return process_list_extend(out, plan->variables.items, plan->variables.count, error);
}

static muster_status start(supervisor *self, size_t index, muster_error *error)
{
    const supervisor_plan *plan = self->plan;
    process_slot *which = &self->policy.slots[index];
    const bool is_server = which->kind == SLOT_SERVER;
    SCOPED(strings_free) strings variables = {0};
    const process_plan how = {.words = is_server ? &plan->server_words : &plan->words,
                              .variables = &variables,
                              .is_detached = true,
                              .keeps_input = which->kind == SLOT_CHIEF};
    which->wants_start = false;
    which->ticket = random_name();
    TRY(list_variables(self, index, &variables, error));
    TRY(process_start(&which->process, &how, error));
    const int targets[] = {is_server ? -1 : plan->output, STDERR_FILENO};
    const short_text label = index < plan->ranks ? text_format("[%zu] ", plan->first_rank + index)
                                                 : text_format("[%s] ", which->name.text);
    for (size_t i = 0; i < COUNT_OF(targets); i++) {
        which->outputs[i] = (relay){
            .is_open = true, .from = which->process.outputs[i], .to = targets[i], .label = label};
    }
    restart_policy_on_start(which);
    return MUSTER_OK;
}

static void receive_reports(supervisor *self)
{
    for (report heard; supervisor_channel_receive(self->channel, &heard);) {
        for (size_t i = 0; heard.kind != REPORT_ALIVE && i < self->policy.count; i++) {
            if (self->policy.slots[i].now.is_alive &&
                memcmp(heard.ticket, self->policy.slots[i].ticket.text, sizeof heard.ticket) == 0) {
                restart_policy_on_report(&self->policy, &self->policy.slots[i], &heard, clock_ms());
            }
        }
    }
}

/* Servers get none: a checkpoint on the way out needs them, and they end with the chief. */
static void pass_signals_on(supervisor *self)
{
    unsigned signals = atomic_exchange(&self->plan->events->signals, 0);
    if ((signals & (1U << SIGINT | 1U << SIGTERM)) != 0) {
        restart_policy_on_stop(&self->policy, clock_ms());
    }
    for (; signals != 0; signals &= signals - 1) {
        for (size_t i = 0; i < self->policy.count; i++) {
            if (self->policy.slots[i].kind != SLOT_SERVER) {
                process_signal(&self->policy.slots[i].process, __builtin_ctz(signals));
            }
        }
    }
}

/* While a reader is behind, the processes' output stays in their pipes, and so holds them up. */
static void wait_for_event(supervisor *self)
{
    const int behind = relay_flush(&self->backlog);
    struct pollfd *next = self->polled;
    for (const process_slot *each = self->policy.slots;
         each < self->policy.slots + self->policy.count; each++) {
        for (size_t i = 0; i < COUNT_OF(each->outputs); i++) {
            const bool is_read = each->outputs[i].is_open && behind < 0;
            *next++ = (struct pollfd){.fd = is_read ? each->outputs[i].from : -1, .events = POLLIN};
        }
        *next++ = (struct pollfd){.fd = each->process.pid != 0 ? each->process.exit_descriptor : -1,
                                  .events = POLLIN};
    }
    *next++ = (struct pollfd){.fd = self->channel, .events = POLLIN};
    *next++ = (struct pollfd){.fd = behind, .events = POLLOUT};
    poll(self->polled, (nfds_t)(next - self->polled), TICK_MS);
    for (size_t i = 0; i < 2 * self->policy.count; i++) {
        if (self->polled[i / 2 * POLLED_PER_CHILD + i % 2].revents != 0) {
            relay_read(&self->policy.slots[i / 2].outputs[i % 2], &self->backlog);
        }
    }
    relay_flush(&self->backlog);
}

static void finish_output(supervisor *self)
{
    for (int behind; (behind = relay_flush(&self->backlog)) >= 0; pass_signals_on(self)) {
        if (poll(&(struct pollfd){.fd = behind, .events = POLLOUT}, 1, LAST_OUTPUT_MS) == 0 &&
            self->policy.is_stopped) {
            return;
        }
    }
}

static void reap_or_signal(supervisor *self, process_slot *which)
{
    process_end how;
    if (process_reap(&which->process, &how)) {
        relay_close(&which->outputs[0], &self->backlog);
        relay_close(&which->outputs[1], &self->backlog);
        relay_flush(&self->backlog);
        receive_reports(self); /* All that it sent is there by now. */
        restart_policy_on_exit(&self->policy, which, how, clock_ms());
    }
    const int number =
        which->now.is_alive ? restart_policy_signal_for(&self->policy, which, clock_ms()) : 0;
    if (number != 0) {
        process_signal(&which->process, number);
    }
}

static muster_status supervise(supervisor *self, muster_error *error)
{
    TRY(supervisor_channel_listen(&self->channel, &self->channel_name, error));
    TRY(restart_policy_init(&self->policy, self->plan, error));
    TRY(ALLOCATE(&self->polled, POLLED_PER_CHILD * self->policy.count + 2, error));
    while (!restart_policy_is_over(&self->policy)) {
        for (size_t i = 0; i < self->policy.count; i++) {
            const muster_status status =
                self->policy.slots[i].wants_start ? start(self, i, error) : MUSTER_OK;
            if (status != MUSTER_OK) {
                restart_policy_fail(&self->policy, status, error->text, clock_ms());
            }
        }
        wait_for_event(self);
        pass_signals_on(self);
        receive_reports(self);
        for (size_t i = 0; i < self->policy.count; i++) {
            reap_or_signal(self, &self->policy.slots[i]);
        }
    }
    finish_output(self);
    *error = self->policy.reason;
    return self->policy.outcome;
}

muster_status supervisor_run(const supervisor_plan *plan, json_t **result, muster_error *error)
{
    const size_t programs = plan->ranks + plan->cpu_workers + plan->devices.count;
    supervisor self = {.plan = plan, .channel = -1};
    const muster_status status = supervise(&self, error);
    if (status == MUSTER_OK) {
        *result = json_pack("{sI sI}", plan->ranks > 0 ? "ranks" : "workers", (json_int_t)programs,
                            "restarts", (json_int_t)self.policy.restarts);
    }
    if (self.channel >= 0) {
        close(self.channel);
    }
    free(self.policy.slots);
    free(self.polled);
    relay_backlog_free(&self.backlog);
    return status;
}

void supervisor_plan_free(supervisor_plan *plan)
{
    strings_free(&plan->words);
    strings_free(&plan->variables);
    strings_free(&plan->restart_variables);
    strings_free(&plan->server_words);
    strings_free(&plan->devices);
}
