/* What the chief tells each process that joins. No I/O. */
#ifndef MUSTER_RUNTIME_FACTS_H
#define MUSTER_RUNTIME_FACTS_H

#include "ps/client.h"
#include "runtime/gate.h"

typedef struct {
    size_t size;
    uint64_t start_timeout_ms;
    ps_team team;
    gate_address gate;
} run_facts;

MUST_USE muster_status facts_write(const run_facts *from, byte_array *out, muster_error *error);

/* `chief_host` is the chief's, as this process reaches it. */
MUST_USE muster_status facts_read(span from, const char *chief_host, run_facts *out,
                                  muster_error *error);

#endif
