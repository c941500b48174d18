#include "net/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>

#define IDENTITY "muster"
#define RECORD_BYTES ((size_t)SSL3_RT_MAX_PLAIN_LENGTH)

/* All sessions share one context, since making one takes milliseconds. It holds no key. */
static SSL_CTX *context;
static BIO_METHOD *in_place;

static int read_input(BIO *from, char *out, size_t wanted, size_t *size)
{
    span *input = &((tls *)BIO_get_data(from))->input;
    BIO_clear_retry_flags(from);
    *size = MIN(wanted, input->size);
    if (*size == 0) {
        BIO_set_retry_read(from);
        return 0;
    }
    memcpy(out, input->data, *size);
    *input = (span){input->data + *size, input->size - *size};
    return 1;
}

static int write_output(BIO *to, const char *bytes, size_t count, size_t *size)
{
    const tls *self = BIO_get_data(to);
    muster_error ignored;
    *size = count;
    return ARRAY_APPEND(self->wire, bytes, count, &ignored) == MUSTER_OK;
}

static long control(BIO *of, int command, long number, void *pointer)
{
    return command == BIO_CTRL_FLUSH;
}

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
    in_place = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "muster");
    if (made == NULL || in_place == NULL || BIO_meth_set_read_ex(in_place, read_input) != 1 ||
        BIO_meth_set_write_ex(in_place, write_output) != 1 ||
        BIO_meth_set_ctrl(in_place, control) != 1 ||
        SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) != 1 ||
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
    /* OpenSSL 3.0 answers a wrong key with ILLEGAL_PARAMETER, and later releases with
     * DECRYPT_ERROR. */
    if (ERR_GET_REASON(code) == SSL_R_BINDER_DOES_NOT_VERIFY ||
        ERR_GET_REASON(code) == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER ||
        ERR_GET_REASON(code) == SSL_R_TLSV1_ALERT_DECRYPT_ERROR) {
        return FAIL(error, MUSTER_INVALID, "it has another key");
    }
    return FAIL(error, MUSTER_IO, "TLS failed: %s", reason != NULL ? reason : "no reason given");
}

muster_status tls_open(tls *self, const secret_key *key, bool is_client, byte_array *wire,
                       muster_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_context);
    *self = (tls){.key = *key, .wire = wire};
    self->session = context != NULL ? SSL_new(context) : NULL;
    BIO *ends = self->session != NULL ? BIO_new(in_place) : NULL;
    if (ends == NULL) {
        return fail(error);
    }
    SSL_set_app_data(self->session, self);
    BIO_set_data(ends, self);
    BIO_set_init(ends, 1);
    SSL_set_bio(self->session, ends, ends);
    if (is_client) {
        SSL_set_verify(self->session, SSL_VERIFY_PEER, NULL); /* No certificate is trusted. */
        SSL_set_connect_state(self->session);
    } else {
        SSL_set_accept_state(self->session);
    }
    return MUSTER_OK;
}

muster_status tls_handshake(tls *self, span *received, muster_error *error)
{
    self->input = *received;
    ERR_clear_error();
    const int result = SSL_do_handshake(self->session);
    *received = self->input;
    const bool goes_on = result != 1 && SSL_get_error(self->session, result) == SSL_ERROR_WANT_READ;
    /* OpenSSL reports a handshake by pre-shared key as a reused session. */
    self->is_established = result == 1 && SSL_session_reused(self->session);
    return self->is_established || goes_on ? MUSTER_OK : fail(error);
}

muster_status tls_decrypt(tls *self, span received, byte_array *plain, muster_error *error)
{
    self->input = received;
    ERR_clear_error(); /* Or SSL_get_error() would report an earlier caller's error. */
    for (;;) {
        size_t size;
        TRY(ARRAY_RESERVE(plain, plain->count + RECORD_BYTES, error));
        if (SSL_read_ex(self->session, plain->at + plain->count, RECORD_BYTES, &size) != 1) {
            const int cause = SSL_get_error(self->session, 0);
            if (cause == SSL_ERROR_ZERO_RETURN) {
                return FAIL(error, MUSTER_LOST, "its connection closed");
            }
            return cause == SSL_ERROR_WANT_READ ? MUSTER_OK : fail(error);
        }
        plain->count += size;
    }
}

muster_status tls_encrypt(tls *self, span plain, muster_error *error)
{
    size_t written;
    return SSL_write_ex(self->session, plain.data, plain.size, &written) == 1 ? MUSTER_OK
                                                                              : fail(error);
}

void tls_close(tls *self)
{
    SSL_free(self->session);
    self->session = NULL;
    OPENSSL_cleanse(&self->key, sizeof self->key);
}
