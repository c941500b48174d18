#include "options/resolve.h"

static muster_status refuse_link_flags(const options *given, muster_error *error)
{
    const struct {
        bool is_set;
        const char *name;
    } dependents[] = {{given->key != NULL, "key"},
                      {given->compress, "compress"},
                      {given->secret != NULL, "secret"},
                      {given->no_own_model, "no-own-model"},
                      {given->pipeline != UNSET, "pipeline"},
                      {given->label_epsilon >= 0, "label-epsilon"}};
    for (size_t i = 0; i < COUNT_OF(dependents); i++) {
        if (dependents[i].is_set) {
            return FAIL(error, MUSTER_INVALID,
                        "--%s is for two parties, and needs --listen or --connect",
                        dependents[i].name);
        }
    }
    return MUSTER_OK;
}

muster_status resolve_link(command *cmd, link_settings *out, muster_error *error)
{
    const options *given = &cmd->options;
    *out = (link_settings){
        .address = given->listen != NULL ? given->listen : given->connect,
        .listens = given->listen != NULL,
        .key_file = given->key,
        .compresses = given->compress,
        .timeout_ms = resolve_timeout_ms(given),
        .start_timeout_ms = resolve_start_timeout_ms(given),
        .events = &cmd->events,
    };
    if (out->address == NULL) {
        return refuse_link_flags(given, error);
    }
    if (given->listen != NULL && given->connect != NULL) {
        return FAIL(error, MUSTER_INVALID, "give only one of --listen and --connect");
    }
    if (given->key == NULL) {
        return FAIL(
            error, MUSTER_INVALID,
            "a link needs --key FILE: make one with `muster keygen`, and give both parties a copy");
    }
    return MUSTER_OK;
}

watch_settings resolve_watch(command *cmd, const char *name)
{
    const options *given = &cmd->options;
    const bool joins = strcmp(name, "join") == 0;
    return (watch_settings){
        .monitor = {.command = name,
                    .directory = given->out,
                    .events = &cmd->events,
                    .urls = &given->metrics,
                    .every_ms = (uint64_t)given->metrics_every_ms,
                    .http = given->http,
                    .has_steps = !joins,
                    .holds_tables = joins},
        .data = &cmd->operands,
        .flags = &cmd->flags,
        .sample_rate = MAX(given->sample_events, 0),
        .event_columns = &given->event_columns,
        .event_time = given->event_time,
        .join_time = joins ? given->time : NULL,
    };
}
