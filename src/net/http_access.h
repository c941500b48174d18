/* Whom an HTTP server answers: the host names that it goes by, and the token that it asks for. */
#ifndef MUSTER_NET_HTTP_ACCESS_H
#define MUSTER_NET_HTTP_ACCESS_H

#include "net/address.h"

#include <netdb.h>

#define HTTP_TOKEN_DIGEST_BYTES 32

/* Starts as all zeros. */
typedef struct {
    endpoint given;             /* The address of --http. */
    bool is_public;             /* It listens on more than loopback. */
    short_text own;             /* This host's name, if it is public. */
    char qualified[NI_MAXHOST]; /* The same with its domain, if the resolver knows that. */
    bool has_token;             /* Requests must have a token. */
    /* Only a digest of the token is kept, so that comparing does not even show its length. */
    unsigned char token_digest[HTTP_TOKEN_DIGEST_BYTES];
} http_access;

/* Reads the token from the file `name`. No message repeats any of it. */
MUST_USE muster_status http_access_read_token(http_access *self, const char *name,
                                              muster_error *error);

/* Says where the server listens: at `given`, which resolved to `address`. */
void http_access_set_address(http_access *self, const endpoint *given,
                             const struct sockaddr_storage *address);

/* Whether to answer a request for `url` with this Host header, which may be NULL. */
bool http_access_allows_host(const http_access *self, const char *header, const char *url);

/* Whether to answer a request with this Authorization header, which may be NULL. */
bool http_access_allows_token(const http_access *self, const char *header);

#endif
