/* The body of a request to `muster serve`, which goes to each route that takes one. Bytes after a
 * NUL are binary tensors. It is accepted if any route answers it, and the answer must be JSON. The
 * model has a column of every kind, a history, side tables and several heads. A second
 * model has two towers, and recommends. */
#include "support.h"

#include "serve/inference_protocol.h"
#include "serve/recommend_route.h"
#include "serve/scoring_routes.h"

#define ROUTES 4

/* Their checksums are 0. */
static const char *const MODEL_NAMES[] = {FUZZ_SOURCE_DIR "/request_model.safetensors",
                                          FUZZ_SOURCE_DIR "/corpus/model/good-two-tower"};

static const served_model *model_at(size_t index)
{
    static served_model *opened[COUNT_OF(MODEL_NAMES)];
    const served_settings settings = {.kernel = fuzz_command()->kernel};
    muster_error error;
    if (opened[index] == NULL && served_model_open(MODEL_NAMES[index], NULL, &settings,
                                                   &opened[index], &error) != MUSTER_OK) {
        abort();
    }
    return opened[index];
}

static muster_status ask(request_workspace *work, size_t route, span json, span binary,
                         muster_error *error)
{
    http_exchange exchange = {.body_size = json.size + binary.size};
    TRY(ALLOCATE(&exchange.body, exchange.body_size + 1, error));
    memcpy(exchange.body, json.data, json.size);
    memcpy(exchange.body + json.size, binary.data, binary.size);
    const muster_status status =
        route == 0   ? route_score(work, &exchange, error)
        : route == 1 ? route_rank(work, &exchange, error)
        : route == 2 ? route_recommend(work, false, &exchange, error)
                     : route_infer(work, "m", text_format("%zu", json.size).text, &exchange, error);
    json_auto_t *reply = json_loadb(exchange.reply.at, exchange.reply.count,
                                    JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL);
    if (status == MUSTER_OK && reply == NULL) {
        abort();
    }
    free(exchange.body);
    free(exchange.reply.at);
    return status;
}

muster_status fuzz_one(span bytes, muster_error *error)
{
    const span json = fuzz_take_text(&bytes);
    muster_status best = MUSTER_INVALID;
    for (size_t i = 0; i < COUNT_OF(MODEL_NAMES); i++) {
        request_workspace *work;
        TRY(request_workspace_create(model_at(i), &work, error));
        for (size_t route = 0; route < ROUTES; route++) {
            best = ask(work, route, json, bytes, error) == MUSTER_OK ? MUSTER_OK : best;
        }
        request_workspace_free(work);
    }
    return best;
}
