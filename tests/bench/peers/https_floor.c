/*
 * https_floor PORT CERTIFICATE KEY: the least that an HTTPS server can do, as a lower bound on
 * cost.
 *
 * OpenSSL does the handshake, for TLS_AES_128_GCM_SHA256 alone, and is then freed. Records are
 * opened and sealed with one EVP context that is keyed for each, so a connection holds only its
 * keys. It parses nothing: each read must be one record, which counts as a request. The load
 * generator notices if that is not so.
 */
#include "tests/bench/peers/loopback.h"

#include <endian.h>
#include <openssl/core_names.h>
#include <openssl/kdf.h>
#include <openssl/ssl.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

enum { HEADER = SSL3_RT_HEADER_LENGTH, TAG = 16 };

/* The last byte is the record's inner content type. */
static const unsigned char hello[] = "HTTP/1.1 200 OK\r\nDate: Thu, 01 Jan 1970 00:00:00 GMT\r\n"
                                     "Content-Type: text/plain\r\nContent-Length: 13\r\n\r\n"
                                     "Hello, World!\x17";

struct traffic_key {
    unsigned char key[16], iv[12];
    uint64_t sequence;
};

static struct connection {
    SSL *ssl; /* during the handshake */
    enum { UNUSED, SHAKING_HANDS, ESTABLISHED } state;
    struct traffic_key read, write;
} connections[MAX_FD];

static SSL_CTX *settings;
static EVP_CIPHER_CTX *aead;

/* HKDF-Expand-Label of RFC 8446 section 7.1, with an empty context. */
static void expand_label(unsigned char secret[32], char *label, unsigned char *out, size_t len)
{
    int mode = EVP_KDF_HKDF_MODE_EXPAND_ONLY;
    OSSL_PARAM parameters[] = {
        OSSL_PARAM_int(OSSL_KDF_PARAM_MODE, &mode),
        OSSL_PARAM_utf8_string(OSSL_KDF_PARAM_DIGEST, (char[]){ "SHA256" }, 6),
        OSSL_PARAM_octet_string(OSSL_KDF_PARAM_KEY, secret, 32),
        OSSL_PARAM_octet_string(OSSL_KDF_PARAM_PREFIX, (char[]){ "tls13 " }, 6),
        OSSL_PARAM_octet_string(OSSL_KDF_PARAM_LABEL, label, strlen(label)),
        OSSL_PARAM_END,
    };
    EVP_KDF *kdf = EVP_KDF_fetch(NULL, OSSL_KDF_NAME_TLS1_3_KDF, NULL);
    EVP_KDF_CTX *context = EVP_KDF_CTX_new(kdf);

    if (!context || EVP_KDF_derive(context, out, len, parameters) <= 0)
        errx(1, "cannot derive a key");
    EVP_KDF_CTX_free(context);
    EVP_KDF_free(kdf);
}

/* The line is "LABEL CLIENT-RANDOM SECRET", with the last two in hexadecimal. */
static void on_key_log(const SSL *ssl, const char *line)
{
    struct connection *connection = &connections[SSL_get_fd(ssl)];
    struct traffic_key *traffic = line[0] == 'C' ? &connection->read : &connection->write;
    unsigned char secret[32];

    if (!strstr(line, "_TRAFFIC_SECRET_0 "))
        return;
    if (!OPENSSL_hexstr2buf_ex(secret, sizeof secret, NULL, strrchr(line, ' ') + 1, '\0'))
        errx(1, "cannot read a secret");
    expand_label(secret, (char[]){ "key" }, traffic->key, sizeof traffic->key);
    expand_label(secret, (char[]){ "iv" }, traffic->iv, sizeof traffic->iv);
}

/* Keys the context for the next record, and gives it the header. */
static bool begin_record(struct traffic_key *traffic, const unsigned char *header, bool sealing)
{
    uint64_t sequence = htobe64(traffic->sequence++);
    unsigned char nonce[sizeof traffic->iv] = { 0 };
    int len;

    memcpy(nonce + sizeof nonce - sizeof sequence, &sequence, sizeof sequence);
    for (size_t i = 0; i < sizeof nonce; i++)
        nonce[i] ^= traffic->iv[i];
    return EVP_CipherInit_ex2(aead, NULL, traffic->key, nonce, sealing, NULL) &&
           EVP_CipherUpdate(aead, NULL, &len, header, HEADER);
}

static bool read_request(int fd, struct traffic_key *traffic)
{
    static unsigned char record[1 << 13];
    unsigned char *text = record + HEADER;
    int len = (int)recv(fd, record, sizeof record, 0) - HEADER - TAG, done;

    return len > 0 && begin_record(traffic, record, false) &&
           EVP_CipherUpdate(aead, text, &done, text, len) &&
           EVP_CIPHER_CTX_ctrl(aead, EVP_CTRL_AEAD_SET_TAG, TAG, text + len) &&
           EVP_CipherFinal_ex(aead, text + len, &done) && text[len - 1] == SSL3_RT_APPLICATION_DATA;
}

static bool say_hello(int fd, struct traffic_key *traffic)
{
    enum { LEN = sizeof hello - 1 };
    static unsigned char record[HEADER + LEN + TAG] = { SSL3_RT_APPLICATION_DATA, 3, 3, 0,
                                                        LEN + TAG };
    unsigned char *tag = record + HEADER + LEN;
    int done;

    return begin_record(traffic, record, true) &&
           EVP_CipherUpdate(aead, record + HEADER, &done, hello, LEN) &&
           EVP_CipherFinal_ex(aead, tag, &done) &&
           EVP_CIPHER_CTX_ctrl(aead, EVP_CTRL_AEAD_GET_TAG, TAG, tag) &&
           send(fd, record, sizeof record, 0) == sizeof record;
}

static bool shake_hands(int fd, struct connection *connection)
{
    if (connection->state == UNUSED) {
        connection->ssl = SSL_new(settings);
        if (!connection->ssl || !SSL_set_fd(connection->ssl, fd))
            errx(1, "cannot start a handshake");
        connection->state = SHAKING_HANDS;
    }
    int result = SSL_accept(connection->ssl);
    if (result <= 0)
        return SSL_get_error(connection->ssl, result) == SSL_ERROR_WANT_READ;
    SSL_free(connection->ssl);
    connection->ssl = NULL;
    connection->state = ESTABLISHED;
    return true;
}

static void serve(int fd)
{
    struct connection *connection = &connections[fd];

    if (connection->state == ESTABLISHED
            ? read_request(fd, &connection->read) && say_hello(fd, &connection->write)
            : shake_hands(fd, connection))
        return;
    SSL_free(connection->ssl);
    *connection = (struct connection){ 0 };
    close(fd);
}

/* Without tickets, OpenSSL sends nothing under the traffic key, so its sequence starts at 0. */
static void set_up_tls(const char *certificate, const char *key)
{
    settings = SSL_CTX_new(TLS_server_method());
    aead = EVP_CIPHER_CTX_new();
    if (!settings || !aead || !SSL_CTX_use_certificate_chain_file(settings, certificate) ||
        !SSL_CTX_use_PrivateKey_file(settings, key, SSL_FILETYPE_PEM) ||
        !SSL_CTX_set_min_proto_version(settings, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(settings, "TLS_AES_128_GCM_SHA256") ||
        !SSL_CTX_set_num_tickets(settings, 0) ||
        !EVP_CipherInit_ex2(aead, EVP_aes_128_gcm(), NULL, NULL, 1, NULL))
        errx(1, "cannot set TLS up");
    SSL_CTX_set_keylog_callback(settings, on_key_log);
}

int main(int argc, char **argv)
{
    if (argc != 4)
        errx(2, "expected PORT CERTIFICATE KEY");
    set_up_tls(argv[2], argv[3]);
    serve_forever(argv[1], serve);
}
