/* Named tensors between two parties' programs, over the link that two-party training uses: TLS 1.3
 * with a shared key, in order, and with nothing lost or repeated when a connection breaks.
 *
 * A bridge belongs to one thread at a time, except for muster_bridge_stop(). Any call that waits is
 * MUSTER_LOST if the other party has been restarted. The bridge is then as new, and the parties
 * must agree on the step to go on from. */
#ifndef MUSTER_BRIDGE_H
#define MUSTER_BRIDGE_H

#include <muster/run.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MUSTER_MAX_AXES 8
#define MUSTER_MAX_TENSOR ((size_t)255 << 20) /* Bytes. */

/* The numbers are ABI, and are sent. */
typedef enum {
    MUSTER_FLOAT32 = 0,
    MUSTER_FLOAT64 = 1,
    MUSTER_FLOAT16 = 2,
    MUSTER_INT8 = 3,
    MUSTER_INT16 = 4,
    MUSTER_INT32 = 5,
    MUSTER_INT64 = 6,
    MUSTER_UINT8 = 7,
    MUSTER_UINT16 = 8,
    MUSTER_UINT32 = 9,
    MUSTER_UINT64 = 10,
    MUSTER_BOOL = 11,
} muster_type;

typedef struct {
    muster_type type;
    size_t axes;
    uint64_t shape[MUSTER_MAX_AXES];
    muster_bytes bytes; /* The elements, with the last axis varying fastest. */
} muster_tensor;

typedef struct muster_bridge muster_bridge;

/* The flags are `listen` or `connect`, `key`, and optionally `compress`, `timeout` and
 * `start-timeout`. Returns before the other party is there. On failure *out is NULL. */
MUSTER_API MUSTER_MUST_USE muster_status muster_bridge_open(const muster_run_options *options,
                                                            muster_bridge **out,
                                                            muster_error *error);

/* Copies the tensor. Waits only while the other party is 32 MiB or 1,024 tensors behind. */
MUSTER_API MUSTER_MUST_USE muster_status muster_bridge_send(muster_bridge *link, const char *name,
                                                            uint64_t step,
                                                            const muster_tensor *tensor,
                                                            muster_error *error);

/* Waits for that tensor, and keeps any others that come first. The caller owns out->bytes. A
 * timeout of 0 is `start-timeout`. */
MUSTER_API MUSTER_MUST_USE muster_status muster_bridge_receive(muster_bridge *link,
                                                               const char *name, uint64_t step,
                                                               uint64_t timeout_ms,
                                                               muster_tensor *out,
                                                               muster_error *error);

/* Waits until the other party has finished too. Fails if either has left a tensor unreceived. */
MUSTER_API MUSTER_MUST_USE muster_status muster_bridge_finish(muster_bridge *link,
                                                              muster_error *error);

/* Makes every call MUSTER_STOPPED. Safe from any thread and from a signal handler. */
MUSTER_API void muster_bridge_stop(muster_bridge *link);

/* Without an earlier finish or stop, tells the other party that this one failed, but not why.
 * Consumes `link`. Accepts NULL. */
MUSTER_API void muster_bridge_free(muster_bridge *link);

#ifdef __cplusplus
}
#endif

#endif
