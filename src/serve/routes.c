#include "serve/routes.h"

#include "serve/inference_protocol.h"
#include "serve/openapi.h"
#include "serve/recommend_route.h"
#include "serve/reply.h"
#include "serve/scoring_routes.h"

#define JSON "application/json"
#define PROMETHEUS "text/plain; version=0.0.4; charset=utf-8"

/* The current model's workspace, which a route has borrowed. */
typedef struct {
    route_context *from;
    request_workspace *work; /* NULL if borrowing failed. */
} loan;

static void end_loan(loan *self)
{
    if (self->work != NULL) {
        current_model_return(&self->from->current, self->work);
    }
}

/* Whether a part of the path is `word`, or is absent. */
static bool is_absent_or(span wildcard, const char *word)
{
    return wildcard.size == 0 ||
           (wildcard.size == strlen(word) && memcmp(wildcard.data, word, wildcard.size) == 0);
}

/* Borrows the current model. Fails if the path names another, or another version. */
static muster_status begin_loan(loan *self, http_exchange *exchange, muster_error *error)
{
    TRY(current_model_borrow(&self->from->current, &self->work, error));
    const char *name = self->from->name.text;
    const char *id = self->work->model->id.text;
    if (!is_absent_or(exchange->wildcards[0], name) || !is_absent_or(exchange->wildcards[1], id)) {
        exchange->failure_code = HTTP_NOT_FOUND;
        return FAIL(error, MUSTER_INVALID, "this server has only the model \"%s\", in version %s",
                    name, id);
    }
    return MUSTER_OK;
}

static void count_rows(const loan *self, size_t count)
{
    metric_add(self->from->metrics.rows, count);
    for (size_t row = 0; self->work->model->file.is_half && row < count; row++) {
        partner_client_count(self->work->model->online.partner,
                             (lookup_outcome)self->work->online.outcomes.at[row]);
    }
}

static muster_status answer_score(void *context, http_exchange *exchange, muster_error *error)
{
    SCOPED(end_loan) loan held = {.from = context};
    TRY(begin_loan(&held, exchange, error));
    TRY(route_score(held.work, exchange, error));
    count_rows(&held, held.work->rows.count);
    return MUSTER_OK;
}

static muster_status answer_rank(void *context, http_exchange *exchange, muster_error *error)
{
    SCOPED(end_loan) loan held = {.from = context};
    TRY(begin_loan(&held, exchange, error));
    TRY(route_rank(held.work, exchange, error));
    count_rows(&held, held.work->rows.count - 1); /* One row is the context. */
    return MUSTER_OK;
}

static muster_status answer_recommend(void *context, http_exchange *exchange, muster_error *error)
{
    SCOPED(end_loan) loan held = {.from = context};
    TRY(begin_loan(&held, exchange, error));
    TRY(route_recommend(held.work, held.from->is_exact, exchange, error));
    if (recommend_list_at(&held.work->lists, 0).is_popular) {
        metric_add(held.from->metrics.popular_lists, 1);
    }
    return MUSTER_OK;
}

static muster_status answer_infer(void *context, http_exchange *exchange, muster_error *error)
{
    SCOPED(end_loan) loan held = {.from = context};
    TRY(begin_loan(&held, exchange, error));
    TRY(route_infer(held.work, held.from->name.text,
                    http_request_header(exchange, INFERENCE_JSON_LENGTH_HEADER), exchange, error));
    count_rows(&held, held.work->rows.count);
    return MUSTER_OK;
}

static muster_status answer_server(void *context, http_exchange *exchange, muster_error *error)
{
    return reply_write_json(&exchange->reply, inference_describe_server(), error);
}

static muster_status answer_live(void *context, http_exchange *exchange, muster_error *error)
{
    return REPLY_WRITE(&exchange->reply, error, "{\"live\":true}");
}

/* The server listens only while it has a model. */
static muster_status answer_ready(void *context, http_exchange *exchange, muster_error *error)
{
    return REPLY_WRITE(&exchange->reply, error, "{\"ready\":true}");
}

static muster_status answer_model(void *context, http_exchange *exchange, muster_error *error)
{
    SCOPED(end_loan) loan held = {.from = context};
    TRY(begin_loan(&held, exchange, error));
    return reply_write_json(
        &exchange->reply, inference_describe_model(held.work->model, held.from->name.text), error);
}

static muster_status answer_model_ready(void *context, http_exchange *exchange, muster_error *error)
{
    SCOPED(end_loan) loan held = {.from = context};
    TRY(begin_loan(&held, exchange, error));
    return REPLY_WRITE(&exchange->reply, error, "{\"name\":\"", held.from->name.text,
                       "\",\"ready\":true}");
}

static muster_status answer_metrics(void *context, http_exchange *exchange, muster_error *error)
{
    SCOPED(end_loan) loan held = {.from = context};
    TRY(begin_loan(&held, exchange, error));
    return server_metrics_write(&held.from->metrics, held.from->name.text,
                                held.work->model->id.text, &exchange->reply, error);
}

static muster_status answer_partner_metrics(void *context, http_exchange *exchange,
                                            muster_error *error)
{
    route_context *self = context;
    return server_metrics_write(&self->metrics, self->name.text, text_hex(self->partner_half).text,
                                &exchange->reply, error);
}

static muster_status answer_openapi(void *context, http_exchange *exchange, muster_error *error)
{
    SCOPED(end_loan) loan held = {.from = context};
    TRY(begin_loan(&held, exchange, error));
    return reply_write_json(
        &exchange->reply,
        openapi_describe(held.work->model, held.from->name.text, held.from->has_token), error);
}

/* serve/openapi.c describes these. */
/* clang-format off */
const http_route SERVE_ROUTES[] = {
    {.path = "/v1/score", .content_type = JSON, .is_post = true, .answer = answer_score},
    {.path = "/v1/rank", .content_type = JSON, .is_post = true, .answer = answer_rank},
    {.path = "/v1/recommend", .content_type = JSON, .is_post = true, .answer = answer_recommend},
    {.path = "/v2", .content_type = JSON, .answer = answer_server},
    {.path = "/v2/health/live", .content_type = JSON, .needs_no_token = true, .answer = answer_live},
    {.path = "/v2/health/ready", .content_type = JSON, .needs_no_token = true, .answer = answer_ready},
    {.path = "/v2/models/*", .content_type = JSON, .answer = answer_model},
    {.path = "/v2/models/*/ready", .content_type = JSON, .answer = answer_model_ready},
    {.path = "/v2/models/*/infer", .content_type = JSON, .is_post = true, .answer = answer_infer},
    {.path = "/v2/models/*/versions/*", .content_type = JSON, .answer = answer_model},
    {.path = "/v2/models/*/versions/*/ready", .content_type = JSON, .answer = answer_model_ready},
    {.path = "/v2/models/*/versions/*/infer", .content_type = JSON, .is_post = true, .answer = answer_infer},
    {.path = "/metrics", .content_type = PROMETHEUS, .answer = answer_metrics},
    {.path = "/openapi.json", .content_type = JSON, .answer = answer_openapi},
    {.path = NULL},
};

const http_route PARTNER_ROUTES[] = {
    {.path = "/v2/health/live", .content_type = JSON, .needs_no_token = true, .answer = answer_live},
    {.path = "/v2/health/ready", .content_type = JSON, .needs_no_token = true, .answer = answer_ready},
    {.path = "/metrics", .content_type = PROMETHEUS, .answer = answer_partner_metrics},
    {.path = NULL},
};
/* clang-format on */
