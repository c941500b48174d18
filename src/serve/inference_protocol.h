/* The Open Inference Protocol (KServe's V2) over REST, with Triton's extension for binary tensors.
 * A model has an input of shape [N] for each column, and an output for each column of `predict`. */
#ifndef MUSTER_SERVE_INFERENCE_PROTOCOL_H
#define MUSTER_SERVE_INFERENCE_PROTOCOL_H

#include "serve/served_model.h"

/* Says how many bytes of a body are JSON, if binary tensors follow that. */
#define INFERENCE_JSON_LENGTH_HEADER "Inference-Header-Content-Length"

/* The reply to GET /v2. NULL if memory runs out. */
json_t *inference_describe_server(void);

/* The reply to GET /v2/models/NAME. NULL if memory runs out. */
json_t *inference_describe_model(const served_model *of, const char *name);

/* The datatype that the model's description gives for a column. */
static inline const char *inference_datatype(const field *of)
{
    return of->kind == FIELD_NUMBER ? "FP32" : "BYTES";
}

/* POST /v2/models/NAME/infer. `name` needs no escapes in JSON. `json_length` is the value of the
 * request's INFERENCE_JSON_LENGTH_HEADER, or NULL. */
MUST_USE muster_status route_infer(request_workspace *work, const char *name,
                                   const char *json_length, http_exchange *exchange,
                                   muster_error *error);

#endif
