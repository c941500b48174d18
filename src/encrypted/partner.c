#include "encrypted/partner.h"

#define MAX_ROUTES (2 << MAX_PARTNER_DEPTH) /* With those of the deepest questions' children. */
static_assert(MAX_ROUTES <= UINT8_MAX + 1, "a row's route is one byte");

static muster_status describe_features(partner *self, muster_error *error)
{
    const feature_list *features = &self->questions->binning.features;
    json_auto_t *listed = json_array();
    for (size_t i = 0; i < features->count; i++) {
        json_array_append_new(listed, json_pack("{sI sb}", "bins", (json_int_t)features->at[i].bins,
                                                "is_ordered", features->at[i].is_ordered != 0));
    }
    if (json_array_size(listed) != features->count) {
        return FAIL_MEMORY(error);
    }
    json_auto_t *theirs = NULL;
    return bridge_swap_json(self->peer->exchange.bridge, json_pack("{sO}", "features", listed),
                            &theirs, error);
}

static muster_status send_answers(partner *self, size_t question, muster_error *error)
{
    const size_t size = row_bits_size(self->rows.count);
    void *bits;
    TRY(protocol_draft(self->peer, size, &bits, error));
    for (size_t row = 0; row < self->rows.count; row++) {
        const uint8_t *bins = self->rows.at + row * self->rows.stride;
        row_bit_set(bits, row, forest_answer(self->questions, question, bins));
    }
    return protocol_send(self->peer, self->events, EXCHANGE_ANSWERS, self->step, size, error);
}

muster_status partner_start(partner *self, muster_error *error)
{
    TRY(describe_features(self, error));
    const void *key;
    TRY(protocol_receive(self->peer, EXCHANGE_PUBLIC_KEY, self->step, sizeof(public_key), &key,
                         error));
    TRY(elgamal_team_adopt(&self->team, pool_threads(self->threads), key, error));
    for (size_t question = 0; question < self->questions->trees.count; question++) {
        TRY(send_answers(self, question, error));
    }
    TRY(ALLOCATE(&self->gradients, self->train_count, error));
    TRY(ALLOCATE(&self->routes, self->train_count, error));
    self->sums = (encrypted_histogram){.features = &self->questions->binning.features,
                                       .rows = binned_part(self->rows, 0, self->train_count),
                                       .team = &self->team,
                                       .threads = self->threads};
    return encrypted_histogram_open(&self->sums, error);
}

/* Adds those of the rows from `first` up to `end` that are in the node at `route`. */
static muster_status add_rows(partner *self, uint32_t route, size_t first, size_t end,
                              muster_error *error)
{
    uint32_t rows[ROWS_PER_MESSAGE];
    for (size_t row = first; row < end;) {
        size_t count = 0;
        for (; row < end && count < COUNT_OF(rows); row++) {
            rows[count] = (uint32_t)row;
            count += self->routes[row] == route;
        }
        TRY(encrypted_histogram_add(&self->sums, self->gradients, rows, count, error));
    }
    return MUSTER_OK;
}

static muster_status send_sums(partner *self, muster_error *error)
{
    const size_t size = self->sums.bins.count * sizeof(ciphertext);
    void *draft;
    TRY(protocol_draft(self->peer, size, &draft, error));
    TRY(encrypted_histogram_take(&self->sums, draft, error));
    return protocol_send(self->peer, self->events, EXCHANGE_SUMS, self->step, size, error);
}

static muster_status sum_root(partner *self, muster_error *error)
{
    memset(self->routes, ROOT_ROUTE, self->train_count);
    for (size_t first = 0; first < self->train_count; first += ROWS_PER_MESSAGE) {
        const size_t count = MIN(ROWS_PER_MESSAGE, self->train_count - first);
        const void *received;
        TRY(protocol_receive(self->peer, EXCHANGE_ENCRYPTED_ROWS, self->step,
                             count * sizeof(ciphertext), &received, error));
        memcpy(self->gradients + first, received, count * sizeof(ciphertext));
        TRY(add_rows(self, ROOT_ROUTE, first, first + count, error));
    }
    return send_sums(self, error);
}

static muster_status sum_node(partner *self, uint32_t route, muster_error *error)
{
    TRY(add_rows(self, route, 0, self->train_count, error));
    return send_sums(self, error);
}

static muster_status add_question(partner *self, const tree_request *request, muster_error *error)
{
    if (request->feature >= self->questions->binning.features.count) {
        return bridge_fail_malformed(error);
    }
    const tree_node nodes[] = {
        {.feature = request->feature, .left = 1, .goes_right = request->goes_right},
        {.left = 1},
        {.left = 2}};
    const float answers[] = {0, 0, 1};
    TRY(forest_add_tree(self->questions, nodes, answers, COUNT_OF(nodes), error));
    const size_t question = self->questions->trees.count - 1;
    for (size_t row = 0; row < self->train_count; row++) {
        if (self->routes[row] == request->route) {
            const bool answer =
                forest_answer(self->questions, question, self->rows.at + row * self->rows.stride);
            self->routes[row] = (uint8_t)child_route(request->route, answer);
        }
    }
    return send_answers(self, question, error);
}

muster_status partner_serve_tree(partner *self, muster_error *error)
{
    /* By route. A node is split at most once, and only one child of a split is summed. */
    bool may_split[MAX_ROUTES] = {[ROOT_ROUTE] = true};
    bool may_sum_child[MAX_ROUTES] = {false};
    TRY(sum_root(self, error));
    for (;;) {
        const void *received;
        tree_request request;
        TRY(protocol_receive(self->peer, EXCHANGE_REQUEST, self->step, sizeof request, &received,
                             error));
        memcpy(&request, received, sizeof request);
        if (request.kind == REQUEST_END) {
            self->step++;
            return MUSTER_OK;
        }
        if (request.kind != REQUEST_SUMS && request.kind != REQUEST_ANSWERS) {
            return bridge_fail_malformed(error);
        }
        const uint32_t route = request.route;
        const bool wants_sums = request.kind == REQUEST_SUMS;
        if (route >= (uint32_t)1 << self->depth || !may_split[route] ||
            (wants_sums && !may_sum_child[route / 2])) {
            return FAIL(error, MUSTER_INVALID,
                        "the other party asked more of one tree than --partner-depth %zu allows",
                        self->depth);
        }
        if (wants_sums) {
            may_sum_child[route / 2] = false;
            TRY(sum_node(self, route, error));
        } else {
            may_split[route] = false;
            may_sum_child[route] = true;
            may_split[child_route(route, false)] = may_split[child_route(route, true)] = true;
            TRY(add_question(self, &request, error));
        }
    }
}

void partner_free(partner *self)
{
    encrypted_histogram_free(&self->sums);
    elgamal_team_free(&self->team);
    free(self->gradients);
    free(self->routes);
    *self = (partner){0};
}
