/* A validation's figures as JSON: for checkpoints, and for the user. */
#ifndef MUSTER_TRAIN_FIGURES_H
#define MUSTER_TRAIN_FIGURES_H

#include "features/schema.h"
#include "model/evaluation.h"

/* Whether the model predicts one label, or this party has no heads. Its loss is then called
 * logloss. */
static inline bool figures_are_of_one_label(const schema *of)
{
    return (of->heads.count == 0 && !of->is_retrieval) ||
           (of->heads.count == 1 && of->heads.at[0].rule.loss == LOSS_LOGISTIC);
}

/* An evaluation of no rows, in which every figure that training reports is NaN. */
evaluation figures_none(void);

/* Adds to `object` the members PREFIXlogloss, which is the loss of all heads, PREFIXauc, PREFIXks
 * and PREFIXheads, and for two towers PREFIXtop. */
void figures_store(const evaluation *scored, const char *prefix, json_t *object);

/* Reads what figures_store() wrote. Release 0.1 wrote no PREFIXheads. */
evaluation figures_load(const json_t *object, const char *prefix);

/* The figures of head number `head`: "auc" and "logloss" for a label, and "rmse" and "mae" for a
 * target. Each name gets `prefix`. */
json_t *figures_of_head(const evaluation *scored, const schema *of, size_t head,
                        const char *prefix);

/* The figures of two towers: valid_recall and valid_ndcg, popularity_recall and popularity_ndcg. */
json_t *figures_of_towers(const evaluation *scored);

/* The members that the result of `train` and its "epoch" events have: valid_auc and valid_logloss,
 * which are null unless there is one label. Any other model has valid_loss, and either its target's
 * figures, "heads", or the figures of figures_of_towers(). */
json_t *figures_report(const evaluation *scored, const schema *of);

#endif
