#include "encrypted/label_holder.h"

#include "forest/forest.h"

#define LEAST_REACH ((size_t)256)
#define MOST_REACH ((size_t)1 << 20)
#define ROWS_PER_TASK ((size_t)16)

static muster_status take_features(label_holder *self, muster_error *error)
{
    json_auto_t *theirs = NULL;
    TRY(bridge_swap_json(self->peer->exchange.bridge, json_object(), &theirs, error));
    const json_t *listed = json_object_get(theirs, "features");
    if (!json_is_array(listed) || json_array_size(listed) > MAX_FEATURES) {
        return bridge_fail_malformed(error);
    }
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const json_t *next = json_array_get(listed, i);
        const uint64_t bins = json_count_at(next, "bins");
        const tree_feature feature = {.bins = (uint32_t)bins,
                                      .is_ordered =
                                          json_is_true(json_object_get(next, "is_ordered"))};
        TRY(bins > 0 && bins <= PARTNER_BINS ? ARRAY_APPEND(&self->features, &feature, 1, error)
                                             : bridge_fail_malformed(error));
    }
    return MUSTER_OK;
}

muster_status label_holder_start(label_holder *self, muster_error *error)
{
    TRY(take_features(self, error));
    void *key;
    TRY(protocol_draft(self->peer, sizeof(public_key), &key, error));
    TRY(elgamal_team_generate(&self->team, pool_threads(self->threads), key, error));
    TRY(protocol_send(self->peer, self->events, EXCHANGE_PUBLIC_KEY, self->step, sizeof(public_key),
                      error));
    /* With a table as large as the rows, all of a feature's sums take some dozens of steps. */
    return logarithm_table_build(&self->logarithms, self->team.at,
                                 MAX(LEAST_REACH, MIN(self->train_count, MOST_REACH)), error);
}

muster_status label_holder_take_answers(label_holder *self, binned_rows rows, size_t feature,
                                        muster_error *error)
{
    const void *bits;
    TRY(protocol_receive(self->peer, EXCHANGE_ANSWERS, self->step, row_bits_size(rows.count), &bits,
                         error));
    for (size_t row = 0; row < rows.count; row++) {
        rows.at[row * rows.stride + feature] = row_bit(bits, row);
    }
    return MUSTER_OK;
}

typedef struct {
    label_holder *holder;
    const row_gradient *gradients;
    size_t count;
    ciphertext *out;
} encryption;

static muster_status encrypt_some(void *context, size_t task, size_t thread, muster_error *error)
{
    const encryption *job = context;
    for (size_t i = task * ROWS_PER_TASK; i < MIN((task + 1) * ROWS_PER_TASK, job->count); i++) {
        TRY(elgamal_encrypt(&job->holder->team.at[thread], job->gradients[i], &job->out[i], error));
    }
    return MUSTER_OK;
}

typedef struct {
    label_holder *holder;
    const ciphertext *sums;
    int64_t most_gradient; /* In size. */
    int64_t most_hessian;
    gradient_sum *out;
} decryption;

static muster_status decrypt_bin(void *context, size_t bin, size_t thread, muster_error *error)
{
    const decryption *job = context;
    elgamal *curve = &job->holder->team.at[thread];
    const logarithm_table *table = &job->holder->logarithms;
    SCOPED(point_array_free) point_array plain = {0};
    TRY(point_array_add(&plain, curve, 1, error));
    TRY(elgamal_decrypt(curve, &job->sums[bin], 0, plain.at[0], error));
    TRY(logarithm_find(table, curve, plain.at[0], -job->most_gradient, job->most_gradient,
                       &job->out[bin].gradient, error));
    TRY(elgamal_decrypt(curve, &job->sums[bin], 1, plain.at[0], error));
    return logarithm_find(table, curve, plain.at[0], 0, job->most_hessian, &job->out[bin].hessian,
                          error);
}

/* Each row is in one bin of each feature, so each feature's sums must come to the total. */
static muster_status take_sums(label_holder *self, size_t rows, gradient_sum total,
                               gradient_sum *histogram, muster_error *error)
{
    const size_t bins = histogram_size(&self->features);
    const void *sums;
    TRY(protocol_receive(self->peer, EXCHANGE_SUMS, self->step, bins * sizeof(ciphertext), &sums,
                         error));
    decryption job = {.holder = self,
                      .sums = sums,
                      .most_gradient = (int64_t)rows * ENCRYPTED_LEVELS,
                      .most_hessian = total.hessian,
                      .out = histogram};
    TRY(pool_run(self->threads, bins, decrypt_bin, &job, error));
    for (size_t i = 0; i < self->features.count; i++) {
        gradient_sum left = total;
        for (size_t bin = 0; bin < self->features.at[i].bins; bin++) {
            left = sum_subtract(left, *histogram++);
        }
        if (left.gradient != 0 || left.hessian != 0) {
            return FAIL(error, MUSTER_INVALID,
                        "the other party sent sums that leave out rows or count some twice");
        }
    }
    return MUSTER_OK;
}

muster_status label_holder_sum_root(label_holder *self, const row_gradient *gradients,
                                    gradient_sum total, gradient_sum *histogram,
                                    muster_error *error)
{
    for (size_t first = 0; first < self->train_count; first += ROWS_PER_MESSAGE) {
        const size_t count = MIN(ROWS_PER_MESSAGE, self->train_count - first);
        void *draft;
        TRY(protocol_draft(self->peer, count * sizeof(ciphertext), &draft, error));
        encryption job = {
            .holder = self, .gradients = gradients + first, .count = count, .out = draft};
        TRY(pool_run(self->threads, divide_up(count, ROWS_PER_TASK), encrypt_some, &job, error));
        TRY(protocol_send(self->peer, self->events, EXCHANGE_ENCRYPTED_ROWS, self->step,
                          count * sizeof(ciphertext), error));
    }
    return take_sums(self, self->train_count, total, histogram, error);
}

static muster_status send_request(label_holder *self, tree_request request, muster_error *error)
{
    void *draft;
    TRY(protocol_draft(self->peer, sizeof request, &draft, error));
    memcpy(draft, &request, sizeof request);
    return protocol_send(self->peer, self->events, EXCHANGE_REQUEST, self->step, sizeof request,
                         error);
}

muster_status label_holder_sum_node(label_holder *self, uint32_t route, size_t rows,
                                    gradient_sum total, gradient_sum *histogram,
                                    muster_error *error)
{
    TRY(send_request(self, (tree_request){.kind = REQUEST_SUMS, .route = route}, error));
    return take_sums(self, rows, total, histogram, error);
}

muster_status label_holder_ask(label_holder *self, uint32_t route, size_t theirs,
                               const bin_set *goes_right, muster_error *error)
{
    const tree_request request = {.kind = REQUEST_ANSWERS,
                                  .route = route,
                                  .feature = (uint32_t)theirs,
                                  .goes_right = *goes_right};
    return send_request(self, request, error);
}

muster_status label_holder_end_tree(label_holder *self, muster_error *error)
{
    TRY(send_request(self, (tree_request){.kind = REQUEST_END}, error));
    self->step++;
    return MUSTER_OK;
}

void label_holder_free(label_holder *self)
{
    free(self->features.at);
    elgamal_team_free(&self->team);
    logarithm_table_free(&self->logarithms);
    *self = (label_holder){0};
}
