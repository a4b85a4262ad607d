/* Bounding a server's handshakes in size and number. */
#include "lib/tls/admission.h"

#include "lib/loop/arena.h"
#include "lib/loop/internal.h"

#include <fyke/integer.h>
#include <fyke/socket.h>

#include <errno.h>
#include <sys/param.h>

enum { MAX_HELLO_RECORDS = 128, SSL2_LENGTH_MARK = 0x8000 };

/* What OpenSSL holds, in KiB. It allocates for a whole message as soon as it has read its header.
 */
enum {
    RECORD_KIB = 17,
    HANDSHAKE_KIB = 80,     /* the connection, its two record buffers and one for messages */
    HELLO_COPIES = 3,       /* the message, and what is parsed from it */
    CLIENT_CHAIN_KIB = 128, /* likewise */
};

enum {
    GUARANTEED_SHARE = 16, /* of the budget: for handshakes, however short memory is */
    HEADROOM_SHARE = 8,    /* what further ones leave spare, for connections that have had theirs */
};

static bool is_handshake_record(fk_bytes in)
{
    return in.ptr[0] == SSL3_RT_HANDSHAKE && in.ptr[1] == SSL3_VERSION_MAJOR &&
           fk_load_be(in.ptr + 3, 2) <= TLS_RECORD_SIZE;
}

/* Such as an alert, or a hello in SSL 2's format. OpenSSL refuses what is no record by its header.
 */
static ssize_t measure_other_record(fk_bytes in)
{
    size_t size = SSL3_RT_HEADER_LENGTH;

    if (in.ptr[0] & SSL2_LENGTH_MARK >> 8 && in.ptr[2] == SSL2_MT_CLIENT_HELLO)
        size = MAX(size, 2 + fk_load_be(in.ptr, 2) - SSL2_LENGTH_MARK);
    else if (in.ptr[1] == SSL3_VERSION_MAJOR)
        size += fk_load_be(in.ptr + 3, 2);
    if (size > SSL3_RT_MAX_PACKET_SIZE)
        return -EMSGSIZE;
    return in.len < size ? 0 : (ssize_t)size;
}

ssize_t fk__tls_measure_hello(fk_bytes in)
{
    char header[SSL3_HM_HEADER_LENGTH]; /* which may itself be spread over records */
    size_t gathered = 0;
    fk_bytes rest = in;

    for (int records = 0; records < MAX_HELLO_RECORDS; records++) {
        if (rest.len < SSL3_RT_HEADER_LENGTH)
            return 0;
        if (!is_handshake_record(rest))
            return records == 0 ? measure_other_record(in) : -EMSGSIZE;

        size_t length = fk_load_be(rest.ptr + 3, 2);
        rest = fk_skip(rest, SSL3_RT_HEADER_LENGTH);
        size_t present = MIN(length, rest.len);
        if (gathered < sizeof header)
            memcpy(header + gathered, rest.ptr, MIN(present, sizeof header - gathered));
        gathered += present;
        rest = fk_skip(rest, present);

        size_t body = gathered < sizeof header ? 0 : fk_load_be(header + 1, 3);
        if (body > TLS_MAX_HELLO)
            return -EMSGSIZE;
        if (present < length)
            return 0;
        if (gathered >= sizeof header + body)
            return (ssize_t)(in.len - rest.len);
    }
    return -EMSGSIZE;
}

static void charge(fk_ctx *ctx, struct tls_connection *conn, size_t kib)
{
    size_t *total = fk__loop_heap_charge(fk_loop_of(ctx));

    *total = *total - (size_t)conn->charged_kib * 1024 + kib * 1024;
    conn->charged_kib = (uint16_t)kib;
}

void fk__tls_drop_charge(fk_ctx *ctx, struct tls_connection *conn)
{
    charge(ctx, conn, 0);
}

static bool has_room(const fk_ctx *ctx, size_t size)
{
    fk_loop *loop = fk_loop_of(ctx);
    if (!fk__loop_pool(loop))
        return true;

    size_t budget = fk__pool_budget(fk__loop_pool(loop));
    return *fk__loop_heap_charge(loop) <= budget / GUARANTEED_SHARE ||
           fk_make_room(ctx, size + budget / HEADROOM_SHARE);
}

static size_t handshake_kib(const struct tls_connection *conn)
{
    bool takes_chain = SSL_CTX_get_verify_mode(conn->tls->openssl) != SSL_VERIFY_NONE;

    return HANDSHAKE_KIB + (takes_chain ? CLIENT_CHAIN_KIB : 0);
}

bool fk__tls_admit(fk_ctx *ctx, struct tls_connection *conn, size_t hello_size)
{
    size_t kib = handshake_kib(conn) + HELLO_COPIES * hello_size / 1024;

    if (!conn->ssl && !has_room(ctx, kib * 1024))
        return false;
    charge(ctx, conn, MAX(kib, conn->charged_kib));
    return true;
}

/* A HelloRetryRequest leaves the same state as a whole TLS 1.3 flight, but has sent no Finished. */
bool fk__tls_expects_hello(const struct tls_connection *conn)
{
    if (conn->failed || !conn->tls->is_server)
        return false;

    OSSL_HANDSHAKE_STATE state = conn->ssl ? SSL_get_state(conn->ssl) : TLS_ST_BEFORE;
    char finished;
    return state == TLS_ST_BEFORE ||
           (state == TLS_ST_EARLY_DATA && SSL_get_finished(conn->ssl, &finished, 0) == 0);
}

static size_t held_kib(const struct tls_connection *conn)
{
    if (SSL_in_init(conn->ssl))
        return HANDSHAKE_KIB;
    return tls_is_between_records(conn->ssl) && !SSL_has_pending(conn->ssl) ? 0 : RECORD_KIB;
}

void fk__tls_update_charge(fk_ctx *ctx, struct tls_connection *conn)
{
    if (conn->tls->is_server)
        charge(ctx, conn, conn->failed ? 0 : held_kib(conn));
}
