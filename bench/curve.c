/* Does only libsodium's part of a private join of so many ids in all, on every core: for each, two
 * multiplications. */
#include "base/machine.h"
#include "base/pool.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>

static muster_status blind_twice(void *exponent, size_t id, size_t thread, muster_error *error)
{
    uint8_t points[3][crypto_scalarmult_curve25519_BYTES] = {{0}};
    memcpy(points[0], &id, sizeof id);
    points[0][sizeof points[0] / 2] = 1;
    const bool is_done = crypto_scalarmult_curve25519(points[1], exponent, points[0]) == 0 &&
                         crypto_scalarmult_curve25519(points[2], exponent, points[1]) == 0;
    return is_done ? MUSTER_OK : FAIL(error, MUSTER_IO, "a multiplication failed");
}

int main(int argc, char **argv)
{
    uint8_t exponent[crypto_scalarmult_curve25519_SCALARBYTES];
    if (argc != 2 || sodium_init() < 0) {
        fputs("usage: curve IDS\n", stderr);
        return 2;
    }
    randombytes_buf(exponent, sizeof exponent);
    pool *threads = NULL;
    muster_error error;
    muster_status status = pool_create(machine_cores(), &threads, &error);
    if (status == MUSTER_OK) {
        status = pool_run(threads, strtoul(argv[1], NULL, 10), blind_twice, exponent, &error);
    }
    pool_free(threads);
    if (status != MUSTER_OK) {
        fprintf(stderr, "%s\n", error.text);
    }
    return status != MUSTER_OK;
}
