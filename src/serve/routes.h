/* The table of the routes of `muster serve`. */
#ifndef MUSTER_SERVE_ROUTES_H
#define MUSTER_SERVE_ROUTES_H

#include "serve/current_model.h"
#include "serve/server_metrics.h"

/* What the routes work with. It is their `context`. */
typedef struct {
    short_text name; /* The model's under /v2/models. It needs no escapes in a URL or in JSON. */
    bool has_token;  /* Requests must have a token. */
    bool is_exact;   /* Recommendations never use the model's index. */
    current_model current;         /* The partner has none. */
    _Atomic uint64_t partner_half; /* The checksum of the partner's newest half. */
    server_metrics metrics;
} route_context;

extern const http_route SERVE_ROUTES[];

/* The partner scores nothing, and has only health checks and metrics. */
extern const http_route PARTNER_ROUTES[];

#endif
