/* A head is one thing that a model predicts: a label or a target. The model gives one logit for
 * each head, and the head's rule says what that logit means (graph/loss.h). */
#ifndef MUSTER_FEATURES_HEAD_H
#define MUSTER_FEATURES_HEAD_H

#define MAX_HEADS 16

typedef enum {
    LOSS_LOGISTIC, /* For a label: 0, 1 or a probability. The others are for targets. */
    LOSS_SQUARED,
    LOSS_POISSON,
    LOSS_TWEEDIE, /* With a power of 1.5. */
    LOSS_COUNT,
} loss_kind;

/* All zeros is the rule of a plain label. */
typedef struct {
    loss_kind loss;
    float mean;          /* Of a target, over the training rows. */
    float deviation;     /* Its standard deviation there, which is above zero. */
    float negative_rate; /* The rate at which a label's negative rows were sampled, or 0. */
} head_rule;

#endif
