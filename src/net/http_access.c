#include "net/http_access.h"

#include "base/machine.h"
#include "cell/cell.h"
#include "net/secret.h"
#include "net/secret_file.h"

#include <arpa/inet.h>
#include <sodium.h>
#include <stdio.h>

#define BEARER "Bearer "
/* Prometheus scrapes this by whatever name its service discovery gives, which cannot be known. */
#define METRICS_ROUTE "/metrics"

static void digest_token(span token, unsigned char digest[HTTP_TOKEN_DIGEST_BYTES])
{
    crypto_generichash(digest, HTTP_TOKEN_DIGEST_BYTES, (const unsigned char *)token.data,
                       token.size, NULL, 0);
}

muster_status http_access_read_token(http_access *self, const char *name, muster_error *error)
{
    SCOPED(byte_array_free) byte_array text = {0};
    span token;
    if (secret_file_read(name, &text, &token, error) != MUSTER_OK) {
        return FAIL(error, MUSTER_INVALID, "--token-file: %s", error->text);
    }
    bool is_printable = token.size > 0;
    for (size_t i = 0; i < token.size; i++) {
        is_printable &= token.data[i] >= ' ' && token.data[i] <= '~';
    }
    if (!is_printable) {
        return FAIL(error, MUSTER_INVALID,
                    "--token-file %s must hold one line of ASCII text; `muster keygen FILE` makes "
                    "such a file",
                    name);
    }
    TRY(secret_start(error));
    digest_token(token, self->token_digest);
    self->has_token = true;
    return MUSTER_OK;
}

bool http_access_allows_token(const http_access *self, const char *header)
{
    if (!self->has_token) {
        return true;
    }
    if (header == NULL || strncasecmp(header, BEARER, strlen(BEARER)) != 0) {
        return false;
    }
    unsigned char offered[HTTP_TOKEN_DIGEST_BYTES];
    digest_token(cell_trim(span_of(header + strlen(BEARER))), offered);
    return sodium_memcmp(offered, self->token_digest, sizeof offered) == 0;
}

void http_access_set_address(http_access *self, const endpoint *given,
                             const struct sockaddr_storage *address)
{
    self->given = *given;
    self->is_public = !address_is_loopback(address);
    if (!self->is_public || self->has_token) {
        return;
    }
    self->own = machine_host();
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_CANONNAME};
    struct addrinfo *found;
    if (getaddrinfo(self->own.text, NULL, &hints, &found) == 0) {
        snprintf(self->qualified, sizeof self->qualified, "%s", found->ai_canonname);
        freeaddrinfo(found);
    }
}

static bool is_ip_address(const char *host)
{
    struct in6_addr unused;
    return inet_pton(AF_INET, host, &unused) == 1 || inet_pton(AF_INET6, host, &unused) == 1;
}

/* Listening on loopback does not keep web sites out: one can make its own name resolve to this host
 * (DNS rebinding), and a browser then lets it read the answers. Such a request carries that site's
 * name in its Host header, so only names that are known to be this host's are served. A public
 * server with a token takes any name, such as a load balancer's, since the site lacks the token. */
bool http_access_allows_host(const http_access *self, const char *header, const char *url)
{
    /* A browser always sends the header. */
    if (header == NULL ||
        (self->is_public && (self->has_token || strcmp(url, METRICS_ROUTE) == 0))) {
        return true;
    }
    /* The port is not compared, since a tunnel changes it. */
    endpoint asked = {.port = 0};
    muster_error ignored;
    if (endpoint_parse(header, "Host", &asked, &ignored) != MUSTER_OK || asked.host[0] == '\0') {
        return false;
    }
    const span name = span_of(asked.host);
    const span undotted = {.data = name.data,
                           .size = name.size - (name.data[name.size - 1] == '.')};
    const char *const known[] = {"localhost", self->given.host, self->own.text, self->qualified};
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (known[i][0] != '\0' && (span_is(name, known[i]) || span_is(undotted, known[i]))) {
            return true;
        }
    }
    return is_ip_address(asked.host);
}
