/* Prints the parts of a result that describe a model: those of `inspect`, and the segments and the
 * importance of `eval`. */
#ifndef MUSTER_CLI_MODEL_DISPLAY_H
#define MUSTER_CLI_MODEL_DISPLAY_H

#include <jansson.h>

/* Prints to standard output whichever of those parts `result` has. */
void model_display_result(json_t *result);

#endif
