/* What the fuzz targets share. They are linked with a checksum that is always 0, so that changed
 * bytes get past it to the code behind. */
#ifndef MUSTER_FUZZ_SUPPORT_H
#define MUSTER_FUZZ_SUPPORT_H

#include "base/file.h"
#include "options/command.h"
#include "training_data/training_data.h"

#define FUZZ_MAX_BYTES ((uint64_t)64 << 20)

/* Each target defines this. It may refuse the input, but not crash, leak or hang. */
MUST_USE muster_status fuzz_one(span bytes, muster_error *error);

/* An empty directory of this input's own. */
const char *fuzz_directory(void);

/* Writes a file in it, and gives its path. */
path fuzz_save(const char *name, span content);

/* Takes what precedes the first NUL, which it drops, or else everything. */
span fuzz_take_text(span *bytes);

/* Has one thread, no options, and fuzz_directory() for --out. */
command *fuzz_command(void);

/* Reads the command's one operand as `train` would. */
MUST_USE muster_status fuzz_read_training_data(const char *name, muster_error *error);

/* Runs fuzz_one(), and clears up. */
MUST_USE muster_status fuzz_run(span bytes, muster_error *error);

#endif
