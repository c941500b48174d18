/* The OpenAPI 3.1 description of the routes of `muster serve`, with one model's columns. */
#ifndef MUSTER_SERVE_OPENAPI_H
#define MUSTER_SERVE_OPENAPI_H

#include "serve/served_model.h"

/* `name` is the model's under /v2/models. NULL if memory runs out. */
json_t *openapi_describe(const served_model *of, const char *name, bool has_token);

#endif
