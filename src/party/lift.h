/* What the partner's columns add to the label holder's own, as training reports it. */
#ifndef MUSTER_PARTY_LIFT_H
#define MUSTER_PARTY_LIFT_H

#include "base/json.h"

/* `result` is that of two parties' training, and `alone` that of a validation on the same rows with
 * the label holder's columns alone. For each head, adds the measures of `alone` to `result` as
 * valid_NAME_alone, and the `lift`: the rise in AUC for a label, or the fall in RMSE for a target.
 */
void lift_report(const json_t *alone, json_t *result);

#endif
