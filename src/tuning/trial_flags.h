/* The settings that --tune tries. They depend on the defaults and on the trial's number alone. */
#ifndef MUSTER_TUNING_TRIAL_FLAGS_H
#define MUSTER_TUNING_TRIAL_FLAGS_H

#include "base/json.h"

/* The flags of trial number `index`, as text by name, or NULL if memory runs out. Trial 0 has the
 * values of `defaults`, the settings of the run without --tune. The flags that the user has `given`
 * are left out, and so are those that would change the shape of a parent model. */
json_t *trial_flags_create(size_t index, const json_t *defaults, const json_t *given,
                           bool has_parent);

/* The flags as a command line has them, in a JSON string. */
json_t *trial_flags_spell(json_t *flags);

#endif
