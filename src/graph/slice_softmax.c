#include "graph/slice_softmax.h"

#include "base/exponential.h"
#include "graph/op.h"

#define MASKED_LOGIT (-1000.0f)

static_assert(sizeof(softmax_target) == sizeof(uint64_t), "it is one word of a row");

/* The words that a row has for the loss. */
typedef struct {
    const uint64_t *at;
    size_t count;
} loss_words;

static loss_words words_of(const softmax_job *job, size_t row)
{
    const uint64_t *sequence = row_sequences(job->rows[row], job->layout);
    const uint64_t *after = sequence + 1 + *sequence;
    return (loss_words){.at = after,
                        .count = row_words(job->rows[row]) - (size_t)(after - job->rows[row])};
}

const uint64_t *slice_softmax_mask(const softmax_job *job, size_t row)
{
    return words_of(job, row).at + 1;
}

static muster_status fail_malformed(muster_error *error)
{
    return FAIL(error, MUSTER_IO, "a training row for two towers is malformed");
}

/* The rows may have come over the network. */
muster_status slice_softmax_read(slice_softmax *self, const softmax_job *job, muster_error *error)
{
    TRY(ARRAY_RESERVE(&self->user_rows, job->count + 1, error));
    TRY(ARRAY_RESERVE(&self->item_rows, job->count, error));
    TRY(ARRAY_RESERVE(&self->targets, job->count, error));
    TRY(ARRAY_RESERVE(&self->log_chances, job->count, error));
    size_t users = 0;
    size_t candidates = 0;
    size_t shortest_mask = SIZE_MAX;
    for (uint32_t row = 0; row < job->count; row++) {
        const loss_words words = words_of(job, row);
        if (words.count < (row == 0 ? 2 : 1)) {
            return fail_malformed(error);
        }
        softmax_target target;
        memcpy(&target, words.at, sizeof target);
        if (target.candidate > candidates) {
            return fail_malformed(error);
        }
        if (target.candidate == candidates) {
            self->log_chances.at[candidates] = target.log_chance;
            self->item_rows.at[candidates++] = row;
        }
        if (words.count > 1) {
            self->user_rows.at[users++] = row;
            shortest_mask = MIN(shortest_mask, words.count - 1);
        }
        self->targets.at[row] = target.candidate;
    }
    self->user_rows.at[users] = (uint32_t)job->count;
    self->user_rows.count = users;
    self->item_rows.count = candidates;
    return shortest_mask >= slice_softmax_mask_words(candidates) ? MUSTER_OK
                                                                 : fail_malformed(error);
}

/* Sets logits[candidates] to those of the negatives of the user whose first row is `row`. */
static void correct_and_mask(const slice_softmax *self, const softmax_job *job, size_t row,
                             const float *restrict scores, float *restrict logits)
{
    const size_t candidates = self->item_rows.count;
    const float *restrict log_chances = self->log_chances.at;
    for (size_t i = 0; i < candidates; i++) {
        logits[i] = scores[i] - log_chances[i];
    }
    const uint64_t *mask = slice_softmax_mask(job, row);
    for (size_t word = 0; word < slice_softmax_mask_words(candidates); word++) {
        for (uint64_t bits = mask[word]; bits != 0; bits &= bits - 1) {
            const size_t masked = 64 * word + (size_t)__builtin_ctzll(bits);
            if (masked < candidates) {
                logits[masked] = MASKED_LOGIT;
            }
        }
    }
}

/* Replaces one user's scores[candidates] by their gradients, and gives the loss of the user's
 * rows. `scratch` has room for two floats for each candidate and one for each row.
 *
 * The softmax is taken once, for the first row. The other rows have the same negatives, so each
 * needs only its own item's share of that softmax's denominator. */
static double find_user_loss(const slice_softmax *self, const softmax_job *job, size_t user,
                             float *scores, float *scratch)
{
    const size_t candidates = self->item_rows.count;
    const size_t first = self->user_rows.at[user];
    const size_t end = self->user_rows.at[user + 1];
    const uint32_t *targets = self->targets.at;
    float *logits = scratch;
    float *shares = logits + candidates;
    float *own_gradients = shares + candidates;
    correct_and_mask(self, job, first, scores, logits);
    logits[targets[first]] = scores[targets[first]];
    job->kernel->softmax_forward((kernel_runs){.count = 1, .length = candidates}, logits, shares);
    const double first_share = shares[targets[first]];
    shares[targets[first]] = 0;

    double loss = 0;
    double negatives_scale = 0;
    for (size_t row = first; row < end; row++) {
        const double weight = (double)row_weight(job->rows[row]) * job->weight_scale;
        const float lead = scores[targets[row]] - scores[targets[first]];
        const double own = row == first ? first_share : first_share * repeatable_exp(lead);
        const double total = 1 - first_share + own;
        loss -= own > 0 ? weight * repeatable_log(own / total) : NAN; /* Training has diverged. */
        negatives_scale += weight / total;
        own_gradients[row] = (float)(weight * (own / total - 1));
    }
    memset(scores, 0, candidates * sizeof *scores);
    job->kernel->add_scaled_rows(scores, &(float){(float)negatives_scale}, shares, 1, candidates);
    for (size_t row = first; row < end; row++) {
        scores[targets[row]] += own_gradients[row];
    }
    return loss;
}

static kernel_choice choose(const softmax_job *job, const u32_array *rows)
{
    return (kernel_choice){
        .numbers = rows->at, .count = rows->count, .width = job->width, .step = 2 * job->width};
}

muster_status slice_softmax_run(slice_softmax *self, const softmax_job *job, double *loss,
                                muster_error *error)
{
    TRY(slice_softmax_read(self, job, error));
    const cpu_kernel *kernel = job->kernel;
    const size_t width = job->width;
    const size_t users = self->user_rows.count;
    const size_t candidates = self->item_rows.count;
    const size_t vector_floats = (users + candidates) * width;
    TRY(ARRAY_RESERVE(&self->floats, 2 * vector_floats + (users + 2) * candidates + job->count,
                      error));
    float *of_users = self->floats.at;
    float *of_items = of_users + users * width;
    float *dusers = of_users + vector_floats;
    float *ditems = of_items + vector_floats;
    float *scores = dusers + vector_floats; /* [users][candidates], and then their gradients */

    kernel->take_chosen(choose(job, &self->user_rows), job->vectors, of_users);
    kernel->take_chosen(choose(job, &self->item_rows), job->vectors + width, of_items);
    kernel->multiply(matrix_of(of_users, width), transpose_of(of_items, width), scores, users,
                     width, candidates);
    *loss = 0;
    for (size_t user = 0; user < users; user++) {
        *loss += find_user_loss(self, job, user, scores + user * candidates,
                                scores + users * candidates);
    }
    kernel->multiply(matrix_of(scores, candidates), matrix_of(of_items, width), dusers, users,
                     candidates, width);
    kernel->multiply(transpose_of(scores, candidates), matrix_of(of_users, width), ditems,
                     candidates, users, width);
    memset(job->gradients, 0, job->count * 2 * width * sizeof(float));
    kernel->add_to_chosen(choose(job, &self->user_rows), dusers, job->gradients);
    kernel->add_to_chosen(choose(job, &self->item_rows), ditems, job->gradients + width);
    return MUSTER_OK;
}

void slice_softmax_free(slice_softmax *self)
{
    free(self->user_rows.at);
    free(self->item_rows.at);
    free(self->targets.at);
    free(self->log_chances.at);
    free(self->floats.at);
    *self = (slice_softmax){0};
}
