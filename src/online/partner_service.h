/* The partner's side of the link: answers lookups from its tables, at a limited rate.
 *
 * A lookup names its model, and only the table of that model answers it. So halves that were not
 * trained together never meet. The table before the newest stays, so that the label holder can
 * change models after the partner without a gap. */
#ifndef MUSTER_ONLINE_PARTNER_SERVICE_H
#define MUSTER_ONLINE_PARTNER_SERVICE_H

#include "metrics/registry.h"
#include "online/partner_table.h"
#include "party/link.h"

typedef struct partner_service partner_service;

/* Takes the content of `first`. It answers for `max_rate` ids a second, or for any number if that
 * is infinite. Borrows `metrics`. If *out is set, stop it even after a failure. */
MUST_USE muster_status partner_service_start(const link_settings *link, partner_table *first,
                                             double max_rate, registry *metrics,
                                             partner_service **out, muster_error *error);

/* Makes `next` the newest table. Leaves in it the table that is dropped, for the caller to free. */
void partner_service_add(partner_service *self, partner_table *next);

/* How many ids it has been asked for. */
uint64_t partner_service_asked(partner_service *self);

/* Consumes `self`. Accepts NULL. */
void partner_service_stop(partner_service *self);

#endif
