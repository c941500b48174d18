/* Adds rows' ciphertexts by bin, without being able to read them.
 *
 * Adding points is most of the partner's work. So neighbouring features form a group, which has a
 * cell for each combination of their bins. A row is added once to each group, and a bin's sum is
 * then that of its cells. */
#ifndef MUSTER_ENCRYPTED_ENCRYPTED_HISTOGRAM_H
#define MUSTER_ENCRYPTED_ENCRYPTED_HISTOGRAM_H

#include "base/pool.h"
#include "encrypted/protocol.h"

/* The caller sets the first four fields, and the rest start as zeros. */
typedef struct {
    const feature_list *features;
    binned_rows rows; /* Their bins. */
    elgamal_team *team;
    pool *threads;

    ARRAY(struct feature_group) groups;
    ARRAY(struct bin_place) bins; /* One for each bin of the histogram. */
    point_array cells;            /* [cells of all the groups][CIPHERTEXT_POINTS] */
    point_array added;            /* [ROWS_PER_MESSAGE][CIPHERTEXT_POINTS] */
} encrypted_histogram;

/* Makes its sums, which are zero. Free it even after a failure. */
MUST_USE muster_status encrypted_histogram_open(encrypted_histogram *self, muster_error *error);

/* Adds at most ROWS_PER_MESSAGE rows, by number. `all` has every row's ciphertext as it was
 * received. Each point is checked. */
MUST_USE muster_status encrypted_histogram_add(encrypted_histogram *self, const ciphertext *all,
                                               const uint32_t *rows, size_t count,
                                               muster_error *error);

/* Writes each bin's sum, with new randomness, and sets the sums to zero. */
MUST_USE muster_status encrypted_histogram_take(encrypted_histogram *self, ciphertext *out,
                                                muster_error *error);

void encrypted_histogram_free(encrypted_histogram *self);

#endif
