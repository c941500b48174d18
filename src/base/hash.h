/* XXH3, compiled in so that the hash of a short cell is inlined. */
#ifndef MUSTER_BASE_HASH_H
#define MUSTER_BASE_HASH_H

#ifndef __clang_analyzer__
#define XXH_INLINE_ALL
#else
#define XXH_STATIC_LINKING_ONLY
#endif
#include <xxhash.h>

#endif
