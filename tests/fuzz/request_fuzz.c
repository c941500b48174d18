/* The body of a request to `muster serve`, which goes to each route that takes one. Bytes after a
 * NUL are binary tensors. It is accepted if any route answers it, and the answer must be JSON. The
 * model has a column of every kind, a history, side tables and several heads. */
#include "support.h"

#include "serve/inference_protocol.h"
#include "serve/scoring_routes.h"

#define MODEL_NAME FUZZ_SOURCE_DIR "/request_model.safetensors" /* Its checksum is 0. */
#define ROUTES 3

static const served_model *the_model(void)
{
    static served_model *opened;
    muster_error error;
    if (opened == NULL &&
        served_model_open(MODEL_NAME, fuzz_command()->kernel, &opened, &error) != MUSTER_OK) {
        abort();
    }
    return opened;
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
    request_workspace *work;
    TRY(request_workspace_create(the_model(), &work, error));
    muster_status best = MUSTER_INVALID;
    for (size_t route = 0; route < ROUTES; route++) {
        best = ask(work, route, json, bytes, error) == MUSTER_OK ? MUSTER_OK : best;
    }
    request_workspace_free(work);
    return best;
}
