/* The keys of cells of the usual sort, which need no trimming, unquoting or respelling, found many
 * at a time. It leaves any other cell to the encoder, which gives the same keys slowly. */
#ifndef MUSTER_DATA_SHORTCUT_H
#define MUSTER_DATA_SHORTCUT_H

#include "data/chunk.h"
#include "data/coder.h"

/* In place of a key. If a real key happens to be this, the encoder finds it again. */
#define SHORTCUT_UNUSUAL 0

/* Sets keys[row * (1 + singles) + 1 + i] for each row and single field, and sets has_unusual[row]
 * where one is SHORTCUT_UNUSUAL. No row of the chunk may be bad. */
void shortcut_read(const field_coder *coders, size_t singles, const scan_chunk *chunk,
                   uint64_t *keys, char *has_unusual);

#endif
