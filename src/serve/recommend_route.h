/* The route that recommends with a two-tower model. docs/serving.md gives its fields. */
#ifndef MUSTER_SERVE_RECOMMEND_ROUTE_H
#define MUSTER_SERVE_RECOMMEND_ROUTE_H

#include "serve/served_model.h"

#define SERVE_MAX_TOP ((size_t)10000)
#define SERVE_MAX_HISTORY ((size_t)10000) /* Items in a history that is an array. */

/* POST /v1/recommend. `is_exact` is the server's --exact. */
MUST_USE muster_status route_recommend(request_workspace *work, bool is_exact,
                                       http_exchange *exchange, muster_error *error);

#endif
