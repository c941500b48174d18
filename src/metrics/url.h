/* The parts of a sink's URL. */
#ifndef MUSTER_METRICS_URL_H
#define MUSTER_METRICS_URL_H

#include "base/text.h"

/* A part that is absent is "". */
typedef struct {
    char scheme[16];
    char host[264]; /* An IPv6 address keeps its brackets. */
    char port[8];
    char path[512];
    char query[128];
    bool has_login;
} url_parts;

/* False if `text` is no URL with a host, or a part is too long. */
bool url_split(const char *text, url_parts *out);

#endif
