/*
 * TLS 1.2 and 1.3, as the first handler of a pipeline. Add it to a live channel for STARTTLS.
 *
 * Later handlers read and write plain bytes, chains and file regions. What they write before the
 * handshake is over waits for it. Closing or ending the output sends close_notify, and the peer's
 * is on_input_end. These errors close the channel, and fk_tls_problem() says more:
 *   -ECONNRESET    the input ended without close_notify, so it may have been cut short
 *   -ETIMEDOUT     the handshake took too long
 *   -EKEYEXPIRED   TLS 1.2 has sent 360 GiB with AES-GCM, which is all that one key can protect
 *   -ECONNABORTED  on a server: the client was refused, or broke the protocol
 *   -ENOMEM        on a server: memory is short, and the client stalled or found no room
 *   -EKEYREJECTED  on a client: the server's certificate does not verify
 *   -EPROTO        on a client: the server refused, or broke the protocol
 *
 * The handler moves with its channel (fyke/migration.h), once a handshake that has begun is over.
 * A server closes a moved client whose certificate, or lack of one, its settings would refuse.
 */
#ifndef FYKE_TLS_H
#define FYKE_TLS_H

#include <fyke/pipeline.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Certificates and settings for many channels, on any threads. */
typedef struct fk_tls fk_tls;

/* Two PEM files. */
typedef struct {
    const char *certificate; /* followed by its intermediates */
    const char *key;         /* not encrypted; NULL if it is in the certificate's file */
} fk_tls_identity;

/* The keys of session tickets. It starts zeroed, holds no pointer, and needs no lock. */
typedef struct {
    uint64_t words_[32];
} fk_tls_keyring;

/* Zero is the default in each field. Nothing but `keyring` is used after the call that takes it. */
typedef struct {
    /*
     * A server needs at least one. It shows the one that covers the name which the client asks for,
     * or else the first. A client may have one, for servers that ask.
     */
    const fk_tls_identity *identities;
    size_t identity_count;

    /*
     * The certificates to trust, in a PEM file. A client trusts the system's without it. A server
     * with it admits only clients that show a certificate issued under one of them.
     */
    const char *ca_file;
    bool optional_certificate; /* a server also admits clients that show none */
    bool skip_verification;    /* a client accepts any certificate, which is unsafe */

    /* For ALPN, best first, ending with NULL. A server refuses clients that offer only others. */
    const char *const *protocols;

    fk_time handshake_timeout; /* 10 s */
    size_t max_queued;         /* bytes that may wait to be encrypted, or -ENOBUFS; 64 MiB */

    /* Servers that share one, in shared memory, resume each other's sessions. NULL is private. */
    fk_tls_keyring *keyring;

    uint64_t reserved_[8];
} fk_tls_options;

/* They read the files, which blocks. Each returns 0, or logs why not and returns -errno. */
int fk_tls_new_server(fk_tls **out, const fk_tls_options *options);
int fk_tls_new_client(fk_tls **out, const fk_tls_options *options);

/* Accepts NULL. Channels that use it are not disturbed. */
void fk_tls_free(fk_tls *tls);

/*
 * A ticket key is used for an hour, and overwritten two hours after that. Handshakes rotate the
 * keys. To rotate them on an idle server too, call this with fk_loop_now(), and again after the
 * delay that it returns.
 */
fk_time fk_tls_keyring_rotate(fk_tls_keyring *keyring, fk_time now);

/* The server that a client expects. */
typedef struct {
    const fk_tls *tls;
    const char *host; /* a name or an IP address, which the server's certificate must cover */
} fk_tls_peer;

/* The stages, both called "tls". Adding one with the other side's fk_tls fails with -EINVAL. */
fk_stage fk_tls_server(const fk_tls *tls);
fk_stage fk_tls_client(const fk_tls_peer *peer);

/*
 * A server that may also show a certificate for another name: a node of a cluster that is known by
 * one name, say. If `peer.host` is an IP address, the alias is the name that the client asks for.
 */
typedef struct {
    fk_tls_peer peer;
    const char *alias; /* a name, and no IP address; or NULL */
} fk_tls_aliased_peer;

/* As fk_tls_client(), for such a server. */
fk_stage fk_tls_aliased_client(const fk_tls_aliased_peer *peer);

struct x509_st;

/*
 * What was agreed. It lasts as long as the handler. It is also an event, which is fired before the
 * first read, and not again after a move.
 */
typedef struct {
    const char *version; /* "TLSv1.2" or "TLSv1.3" */
    const char *cipher;
    fk_bytes protocol;                 /* from ALPN, or empty */
    const char *server_name;           /* from SNI, or NULL */
    const struct x509_st *certificate; /* the peer's, as OpenSSL's X509, or NULL */
    bool resumed;
    uint64_t reserved_[4];
} fk_tls_session;

extern const fk_type fk_tls_session_type;

/*
 * From any context of the channel. Returns 0, -EAGAIN during the handshake, or -ENOENT for no TLS.
 */
int fk_tls_session_of(const fk_ctx *ctx, fk_tls_session *out);

/* Why TLS has failed on the channel, as a constant text, or NULL. */
const char *fk_tls_problem(const fk_ctx *ctx);

#ifdef __cplusplus
}
#endif

#endif
