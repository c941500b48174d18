/* The routes under /v1, which take rows as JSON objects. docs/serving.md gives their fields. */
#ifndef MUSTER_SERVE_SCORING_ROUTES_H
#define MUSTER_SERVE_SCORING_ROUTES_H

#include "serve/served_model.h"

/* POST /v1/score */
MUST_USE muster_status route_score(request_workspace *work, http_exchange *exchange,
                                   muster_error *error);

/* POST /v1/rank */
MUST_USE muster_status route_rank(request_workspace *work, http_exchange *exchange,
                                  muster_error *error);

#endif
