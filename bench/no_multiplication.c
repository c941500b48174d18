/* Takes the place of crypto_mb's X25519, so that the rest of a join with it can be timed on any
 * processor. Each "product" is the point itself: the ids still match, but nothing is hidden. */
#include "join/x25519.h"

#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

/* bench/peer_spu.py redirects spu's calls of mbx_x25519_mb8() here. */
EXPORTED uint32_t copy_points(uint8_t *const products[X25519_LANES],
                              const uint8_t *const scalars[X25519_LANES],
                              const uint8_t *const points[X25519_LANES]);
/* The linker redirects Muster's calls of x25519_find_accelerator() here. */
EXPORTED x25519_accelerator find_copier(void) __asm__("__wrap_x25519_find_accelerator");

uint32_t copy_points(uint8_t *const products[X25519_LANES],
                     const uint8_t *const scalars[X25519_LANES],
                     const uint8_t *const points[X25519_LANES])
{
    (void)scalars;
    for (size_t lane = 0; lane < X25519_LANES; lane++) {
        if (products[lane] != NULL) { /* spu leaves a last batch's spare lanes empty. */
            memcpy(products[lane], points[lane], sizeof(curve_point));
        }
    }
    return 0;
}

x25519_accelerator find_copier(void)
{
    return copy_points;
}
