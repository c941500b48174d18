/* The partner's part of `muster serve`: answers the label holder's lookups, and makes a new table
 * of its rows for each new half in RUN. If that fails, it warns, and the tables that it
 * has stay. */
#ifndef MUSTER_SERVE_PARTNER_SERVER_H
#define MUSTER_SERVE_PARTNER_SERVER_H

#include "online/partner_service.h"
#include "serve/model_watch.h"

/* Set the first four fields, which are borrowed, and leave the others zero. */
typedef struct {
    const char *run; /* A run directory or a model file. */
    /* With no files, a half's rows are the joined directories that it was trained on. */
    partner_table_settings rows;
    double max_rate; /* In ids a second. It may be infinite. */
    registry *metrics;

    model_watch watch;
    partner_service *service;
    uint64_t checksum;     /* Of the newest half that has a table. */
    size_t row_count;      /* Of that table. */
    uint64_t replacements; /* How often a new half has been taken. */
    uint64_t refusals;     /* How many new files have been refused. */
} partner_server;

/* Reads the first table, and only then opens the link. Stop `self` even after a failure. */
MUST_USE muster_status partner_server_start(partner_server *self, const link_settings *link,
                                            muster_error *error);

/* Call it every MODEL_WATCH_POLL_MS. */
void partner_server_poll(partner_server *self);

/* Closes the link, and frees the tables. */
void partner_server_stop(partner_server *self);

#endif
