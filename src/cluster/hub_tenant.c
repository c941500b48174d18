/* The lines of a tenant's members, and its turns. */
#include "cluster/hub_state.h"

static void attach(hub *self, guest *from, const Wire__Attach *caller)
{
    const seat *held = roster_find_name(&self->roster, caller->name);
    peer *member = held != NULL ? held->user : NULL;
    if (member == NULL || member->tenancy == NULL || member->pid != caller->pid ||
        member->line != NULL) {
        listener_dismiss(from, true); /* It was sent away just now, and its link says why. */
        return;
    }
    const tenant *program = self->settings.tenant;
    member->line = from;
    from->user = member;
    program->on_line(program->context, member->tenancy, from->channel);
}

bool hub_on_line_message(hub *self, guest *from, const Wire__ToCoordinator *message, span payload)
{
    peer *member = from->user;
    if (member == NULL && message->body_case == WIRE__TO_COORDINATOR__BODY_ATTACH) {
        attach(self, from, message->attach);
        return true;
    }
    if (member == NULL || member->line != from) {
        return false;
    }
    const tenant *program = self->settings.tenant;
    if (message->body_case != WIRE__TO_COORDINATOR__BODY_CALL ||
        !program->on_call(program->context, member->tenancy, wire_span(message->call->body),
                          payload)) {
        hub_dismiss(self, member, MUSTER_IO, "it sent a call that is malformed or out of turn");
    }
    return true;
}

void hub_close_line(hub *self, peer *member)
{
    const tenant *program = self->settings.tenant;
    program->on_line(program->context, member->tenancy, NULL);
    member->line->user = NULL;
    member->line = NULL;
}

void hub_let_tenant_act(hub *self)
{
    const tenant *program = self->settings.tenant;
    muster_status status;
    muster_error reason;
    uint64_t number;
    while (program != NULL && (number = program->act(program->context, &status, &reason)) != 0) {
        hub_dismiss(self, roster_find(&self->roster, number)->user, status, reason.text);
    }
}

void hub_wake(hub *self)
{
    events_wake(&self->events);
}
