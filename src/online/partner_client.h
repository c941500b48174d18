/* The label holder's side of the link. Each thread that answers a request asks the partner for its
 * rows' ids, and waits. Any number of lookups may be in flight, so a slow link limits no rate. */
#ifndef MUSTER_ONLINE_PARTNER_CLIENT_H
#define MUSTER_ONLINE_PARTNER_CLIENT_H

#include "metrics/registry.h"
#include "online/lookup.h"
#include "party/link.h"

typedef struct partner_client partner_client;

/* A lookup waits for at most `timeout_ms`. Borrows `metrics`. If *out is set, stop it even after a
 * failure. */
MUST_USE muster_status partner_client_start(const link_settings *link, uint64_t timeout_ms,
                                            registry *metrics, partner_client **out,
                                            muster_error *error);

/* Sets the cuts and outcomes of a prepared lookup. Whatever the partner does, that is an outcome
 * and no failure. Safe from any thread. */
MUST_USE muster_status partner_client_ask(partner_client *self, lookup *asked, muster_error *error);

/* Counts a scored row under its outcome. Safe from any thread. */
void partner_client_count(partner_client *self, lookup_outcome outcome);

/* No lookup may be under way. Consumes `self`. Accepts NULL. */
void partner_client_stop(partner_client *self);

#endif
