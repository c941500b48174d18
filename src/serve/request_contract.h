/* The requests that a model takes and the outputs that it gives. A server keeps those of the model
 * that it started with, and moves only to a model with which the same clients keep working. */
#ifndef MUSTER_SERVE_REQUEST_CONTRACT_H
#define MUSTER_SERVE_REQUEST_CONTRACT_H

#include "serve/served_model.h"

/* Owns its copies. Starts as all zeros. */
typedef struct {
    schema schema;
    strings outputs;
} request_contract;

/* Free `self` even after a failure. */
MUST_USE muster_status request_contract_open(request_contract *self, const served_model *first,
                                             muster_error *error);

/* MUSTER_INVALID, with the reason, if `next` would refuse a request or leave out an output. */
MUST_USE muster_status request_contract_check(const request_contract *self,
                                              const served_model *next, muster_error *error);

void request_contract_free(request_contract *self);

#endif
