/* What a party derives from its own secret, which never crosses the link. */
#ifndef MUSTER_NET_SECRET_H
#define MUSTER_NET_SECRET_H

#include "checkpoint/claim.h"
#include "net/key.h"

#define SECRET_FILE_NAME "secret.key"

/* Starts libsodium, which secret_hash() needs. secret_open() calls it. */
MUST_USE muster_status secret_start(muster_error *error);

/* Reads the file `name`, or if that is NULL the run's own, which it makes once. */
MUST_USE muster_status secret_open(const char *name, const claim *owner, secret_key *out,
                                   muster_error *error);

/* A keyed hash of `parts`, for one purpose. Without the secret it tells nothing about them. */
uint64_t secret_hash(const secret_key *self, const char *purpose, const span *parts, size_t count);

#endif
