#include "net/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>

#define IDENTITY "muster"
#define PIECE_BYTES ((size_t)64 << 10)

/* It holds no key and never changes, and making one takes milliseconds. */
static SSL_CTX *context;

static unsigned give_key(SSL *session, const char *identity, unsigned char *out, unsigned capacity)
{
    const tls *self = SSL_get_app_data(session);
    if (capacity < sizeof self->key) {
        return 0;
    }
    memcpy(out, self->key.bytes, sizeof self->key);
    return sizeof self->key;
}

static unsigned offer_key(SSL *session, const char *hint, char *identity,
                          unsigned identity_capacity, unsigned char *out, unsigned capacity)
{
    snprintf(identity, identity_capacity, IDENTITY);
    return give_key(session, identity, out, capacity);
}

static void make_context(void)
{
    SSL_CTX *made = SSL_CTX_new(TLS_method());
    if (made == NULL || SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) != 1 ||
        SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256") != 1 ||
        SSL_CTX_set1_groups_list(made, "X25519") != 1 || SSL_CTX_set_num_tickets(made, 0) != 1) {
        SSL_CTX_free(made);
        return;
    }
    SSL_CTX_clear_options(made, SSL_OP_ALLOW_NO_DHE_KEX);
    SSL_CTX_set_psk_client_callback(made, offer_key);
    SSL_CTX_set_psk_server_callback(made, give_key);
    context = made;
}

static muster_status fail(muster_error *error)
{
    const unsigned long code = ERR_get_error();
    const char *reason = ERR_reason_error_string(code);
    ERR_clear_error();
    /* OpenSSL 3.0 answers a wrong key with the second of these, and later releases with the third.
     */
    if (ERR_GET_REASON(code) == SSL_R_BINDER_DOES_NOT_VERIFY ||
        ERR_GET_REASON(code) == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER ||
        ERR_GET_REASON(code) == SSL_R_TLSV1_ALERT_DECRYPT_ERROR) {
        return FAIL(error, MUSTER_INVALID, "it has another key");
    }
    return FAIL(error, MUSTER_IO, "TLS failed: %s", reason != NULL ? reason : "no reason given");
}

muster_status tls_open(tls *self, const secret_key *key, bool is_client, muster_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_context);
    self->key = *key;
    self->session = context != NULL ? SSL_new(context) : NULL;
    if (self->session == NULL) {
        return fail(error);
    }
    SSL_set_app_data(self->session, self);
    SSL_set_bio(self->session, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    if (is_client) {
        SSL_set_verify(self->session, SSL_VERIFY_PEER, NULL); /* No certificate is trusted. */
        SSL_set_connect_state(self->session);
    } else {
        SSL_set_accept_state(self->session);
    }
    return SSL_get_rbio(self->session) != NULL && SSL_get_wbio(self->session) != NULL
               ? MUSTER_OK
               : FAIL_MEMORY(error);
}

static muster_status feed(tls *self, span received, muster_error *error)
{
    const bool is_fed = received.size == 0 || BIO_write(SSL_get_rbio(self->session), received.data,
                                                        (int)received.size) > 0;
    return is_fed ? MUSTER_OK : FAIL_MEMORY(error);
}

static muster_status drain(BIO *from, byte_array *out, muster_error *error)
{
    const size_t size = BIO_ctrl_pending(from);
    TRY(ARRAY_RESERVE(out, out->count + size, error));
    if (size > 0) {
        out->count += (size_t)BIO_read(from, out->at + out->count, (int)size);
    }
    return MUSTER_OK;
}

muster_status tls_shake(tls *self, span received, byte_array *wire, muster_error *error)
{
    TRY(feed(self, received, error));
    ERR_clear_error();
    const int result = SSL_do_handshake(self->session);
    const bool goes_on = result != 1 && SSL_get_error(self->session, result) == SSL_ERROR_WANT_READ;
    TRY(drain(SSL_get_wbio(self->session), wire, error));
    /* OpenSSL reports a handshake by pre-shared key as a reused session. */
    self->is_established = result == 1 && SSL_session_reused(self->session);
    return self->is_established || goes_on ? MUSTER_OK : fail(error);
}

muster_status tls_decrypt(tls *self, span received, byte_array *plain, muster_error *error)
{
    TRY(feed(self, received, error));
    ERR_clear_error(); /* Or SSL_get_error() would report what another caller left on this thread.
                        */
    for (;;) {
        size_t size;
        TRY(ARRAY_RESERVE(plain, plain->count + PIECE_BYTES, error));
        if (SSL_read_ex(self->session, plain->at + plain->count, PIECE_BYTES, &size) != 1) {
            const int cause = SSL_get_error(self->session, 0);
            if (cause == SSL_ERROR_ZERO_RETURN) {
                return FAIL(error, MUSTER_LOST, "its connection closed");
            }
            return cause == SSL_ERROR_WANT_READ ? MUSTER_OK : fail(error);
        }
        plain->count += size;
    }
}

muster_status tls_leave(tls *self, byte_array *plain, muster_error *error)
{
    const muster_status status = drain(SSL_get_rbio(self->session), plain, error);
    tls_close(self);
    return status;
}

muster_status tls_encrypt(tls *self, span plain, byte_array *wire, muster_error *error)
{
    for (size_t at = 0; at < plain.size; at += PIECE_BYTES) {
        if (SSL_write(self->session, plain.data + at, (int)MIN(PIECE_BYTES, plain.size - at)) <=
            0) {
            return fail(error);
        }
        TRY(drain(SSL_get_wbio(self->session), wire, error));
    }
    return MUSTER_OK;
}

void tls_close(tls *self)
{
    SSL_free(self->session);
    self->session = NULL;
    OPENSSL_cleanse(&self->key, sizeof self->key);
}
