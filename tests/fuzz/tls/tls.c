/*
 * The TLS handler, as a server or a client, against libssl. The input is a script of writes,
 * splits, moves, key updates and damage, which may begin during the handshake.
 *
 * Without damage, each end must read exactly what the other wrote. With it, the application must
 * read exactly what came before the damaged record, and then get an error.
 */
#include "tests/fuzz/tls/peer.h"

#include <fyke/migration.h>
#include <fyke/tls.h>

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    HEADER = SSL3_RT_HEADER_LENGTH,
    MAX_STREAM = 1 << 18,     /* of plain bytes in each direction */
    MAX_CONTROL_IN_A_ROW = 8, /* key updates and tickets without data: more may count as a flood */
};

struct connection {
    fk_embedded *channel;
    bool is_server, is_writable;
    struct peer peer;
    fk_buf wire; /* on its way from the peer */

    size_t written, peer_written;
    size_t intact; /* of `peer_written`, the bytes before the first damage, or SIZE_MAX */
    unsigned control_in_a_row, requested_updates;

    /* What the application has seen. */
    fk_buf read;
    unsigned input_ends;
    int error;
};

/* The stream that both ends write. It does not repeat, so bytes out of place show. */
static fk_bytes stream(size_t offset, size_t len)
{
    static uint32_t words[MAX_STREAM / sizeof(uint32_t) + 1];

    if (!words[0]) {
        unsigned short seed[3] = { 1, 2, 3 };
        for (size_t i = 0; i < COUNT(words); i++)
            words[i] = (uint32_t)jrand48(seed);
    }
    CHECK(offset + len <= sizeof words);
    return fk_slice(fk_view(words, sizeof words), offset, len);
}

/* From 1 to 65,536. Small sizes and those around a full record are likely. */
static size_t choose_size(fk_bytes *script)
{
    unsigned kind = choose(script, 4);
    size_t number = choose(script, 256);

    if (kind == 0)
        return 1 + number;
    if (kind == 1)
        return SSL3_RT_MAX_PLAIN_LENGTH - 128 + number;
    return (1 + number) * (kind == 2 ? 13 : 256);
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    struct connection *connection = fk_config(ctx);

    CHECK(!connection->error && !connection->input_ends);
    fk_buf_put(&connection->read, *FK_AS(fk_bytes, msg));
}

static void on_input_end(fk_ctx *ctx)
{
    ((struct connection *)fk_config(ctx))->input_ends++;
}

static void on_error(fk_ctx *ctx, int err)
{
    struct connection *connection = fk_config(ctx);

    if (!connection->error)
        connection->error = err;
}

static const fk_handler application = {
    .name = "application",
    .on_read = on_read,
    .on_input_end = on_input_end,
    .on_error = on_error,
    .on_save = fk_save_nothing,
};

/* With `mutual`, the client shows a certificate too. */
static fk_stage tls_stage(bool is_server, bool mutual)
{
    static fk_tls_peer made[2][2];
    fk_tls_peer *settings = &made[is_server][mutual];

    if (!settings->tls) {
        fk_tls_options options = {
            .identities = &(fk_tls_identity){ .certificate = identity_file() },
            .identity_count = is_server || mutual,
            .ca_file = !is_server || mutual ? identity_file() : NULL,
        };
        fk_tls *tls;
        CHECK((is_server ? fk_tls_new_server : fk_tls_new_client)(&tls, &options) == 0);
        *settings = (fk_tls_peer){ tls, HOST };
    }
    return is_server ? fk_tls_server(settings->tls) : fk_tls_client(settings);
}

/* The application's context, or NULL once the channel has closed. */
static fk_ctx *open_context(const struct connection *connection)
{
    fk_ctx *head = fk_embedded_head(connection->channel);

    return head && !connection->error ? fk_pipeline_find(head, application.name) : NULL;
}

/* Each of these two returns whether there was anything to carry. */
static bool carry_to_peer(struct connection *connection)
{
    fk_embedded_advance(connection->channel, 0);
    fk_bytes output = fk_embedded_output(connection->channel);

    peer_feed(&connection->peer, output);
    peer_take_output(&connection->peer, &connection->wire);
    return output.len > 0;
}

static bool carry_to_fyke(struct connection *connection, size_t most)
{
    size_t len = MIN(most, fk_buf_len(&connection->wire));
    struct splitter splitter = in_one_piece(fk_slice(fk_buf_bytes(&connection->wire), 0, len));

    while (next_piece(&splitter))
        fk_embedded_feed(connection->channel, splitter.piece);
    fk_buf_consume(&connection->wire, len);
    return len > 0;
}

static void carry_everything(struct connection *connection)
{
    while (carry_to_peer(connection) || carry_to_fyke(connection, SIZE_MAX))
        continue;
}

static void set_writable(struct connection *connection, bool writable)
{
    if (fk_embedded_head(connection->channel) && writable != connection->is_writable)
        fk_embedded_set_writable(connection->channel, writable);
    connection->is_writable = writable;
}

static void fyke_writes(struct connection *connection, size_t len)
{
    fk_ctx *ctx = open_context(connection);

    if (!ctx)
        return;
    fk_write_bytes(ctx, stream(connection->written, len));
    connection->written += len;
}

/* A move may wait only for the handshake, and must keep the session. */
static void move(struct connection *connection)
{
    fk_tls_session session;

    fk_embedded_advance(connection->channel, 0);
    if (!open_context(connection))
        return;
    if (fk_tls_session_of(open_context(connection), &session) == -EAGAIN) {
        int err = fk_embedded_move(connection->channel, NULL);
        CHECK(err == 0 || err == -EAGAIN);
        return;
    }
    bool had_certificate = session.certificate != NULL;
    CHECK(fk_embedded_move(connection->channel, NULL) == 0);
    set_writable(connection, true);
    if (connection->error && connection->intact != SIZE_MAX)
        return; /* a damaged record was waiting for the channel to be writable */
    CHECK(open_context(connection) && fk_tls_session_of(open_context(connection), &session) == 0);
    CHECK_SAME(fk_text(session.version), fk_text(SSL_get_version(connection->peer.ssl)));
    CHECK_SAME(fk_text(session.cipher), fk_text(SSL_get_cipher_name(connection->peer.ssl)));
    CHECK(had_certificate == (session.certificate != NULL));
}

static bool peer_can_write(const struct connection *connection)
{
    return SSL_is_init_finished(connection->peer.ssl) &&
           connection->peer.state != PEER_GOT_FATAL_ALERT && connection->peer_written < MAX_STREAM;
}

static void peer_writes(struct connection *connection, size_t len, fk_buf *out)
{
    fk_bytes plain =
        stream(connection->peer_written, MIN(len, MAX_STREAM - connection->peer_written));

    CHECK(SSL_write(connection->peer.ssl, plain.ptr, (int)plain.len) == (int)plain.len);
    connection->peer_written += plain.len;
    connection->control_in_a_row = 0;
    peer_take_output(&connection->peer, out);
}

/* TLS 1.3's messages after the handshake: a key update of either kind, or a server's ticket. */
static void peer_sends_control(struct connection *connection, unsigned kind)
{
    SSL *ssl = connection->peer.ssl;

    if (SSL_version(ssl) != TLS1_3_VERSION || connection->control_in_a_row == MAX_CONTROL_IN_A_ROW)
        return;
    connection->control_in_a_row++;
    connection->requested_updates += kind == SSL_KEY_UPDATE_REQUESTED;
    if (kind <= SSL_KEY_UPDATE_REQUESTED)
        CHECK(SSL_key_update(ssl, (int)kind));
    else if (SSL_is_server(ssl))
        CHECK(SSL_new_session_ticket(ssl));
    CHECK(SSL_do_handshake(ssl) == 1);
    peer_take_output(&connection->peer, &connection->wire);
}

static void put_record(fk_buf *wire, unsigned type, fk_bytes body)
{
    uint8_t header[HEADER] = { (uint8_t)type, 3, 3, (uint8_t)(body.len >> 8), (uint8_t)body.len };

    fk_buf_put(wire, fk_view(header, sizeof header));
    fk_buf_put(wire, body);
}

enum damage { FLIP, SHORTEN, LENGTHEN, DROP, REPLAY, SWAP, FORGE, DAMAGES };

/* The peer writes one record, and the network damages it. */
static void damage(struct connection *connection, fk_bytes *script)
{
    enum damage kind = choose(script, DAMAGES);
    size_t len = choose_size(script), amount = choose_size(script);
    size_t intact = connection->peer_written;
    fk_buf *wire = &connection->wire, record = { 0 };

    peer_writes(connection, MIN(len, connection->peer.max_record), &record);
    fk_bytes whole = fk_buf_bytes(&record), body = fk_skip(whole, HEADER);
    switch (kind) {
    case FLIP:
        ((uint8_t *)record.start)[(amount - 1) % whole.len] ^= (uint8_t)(1 + choose(script, 255));
        fk_buf_put(wire, whole);
        break;
    case SHORTEN:
        put_record(wire, SSL3_RT_APPLICATION_DATA, fk_slice(body, 0, (amount - 1) % body.len));
        break;
    case LENGTHEN:
        fk_buf_put(&record, stream(0, MIN(amount, UINT16_MAX - body.len)));
        put_record(wire, SSL3_RT_APPLICATION_DATA, fk_skip(fk_buf_bytes(&record), HEADER));
        break;
    case REPLAY:
        intact = connection->peer_written;
        fk_buf_put(wire, whole);
        fk_buf_put(wire, whole);
        break;
    case SWAP:
        if (peer_can_write(connection)) {
            peer_writes(connection, amount, wire);
            fk_buf_put(wire, whole);
        }
        break;
    case FORGE: {
        unsigned type = SSL3_RT_CHANGE_CIPHER_SPEC + choose(script, 6);
        put_record(wire, type, take(script, amount - 1));
        fk_buf_put(wire, whole);
        break;
    }
    default:
        break;
    }
    connection->intact = MIN(connection->intact, intact);
    fk_buf_clear(&record);
}

enum action {
    CARRY_EVERYTHING,
    CARRY_TO_FYKE,
    CARRY_TO_PEER,
    FYKE_WRITES,
    MOVE,
    TOGGLE_WRITABILITY,
    PEER_WRITES,
    PEER_SENDS_CONTROL,
    DAMAGE,
    ACTIONS,
};

static void act(struct connection *connection, fk_bytes *script)
{
    enum action action = choose(script, ACTIONS);

    if (action >= PEER_WRITES && !peer_can_write(connection))
        return;
    switch (action) {
    case CARRY_TO_FYKE:
        carry_to_fyke(connection, choose_size(script));
        break;
    case CARRY_TO_PEER:
        carry_to_peer(connection);
        break;
    case FYKE_WRITES: {
        size_t len = choose_size(script);
        fyke_writes(connection, MIN(len, MAX_STREAM - connection->written));
        break;
    }
    case MOVE:
        move(connection);
        break;
    case TOGGLE_WRITABILITY:
        set_writable(connection, !connection->is_writable);
        break;
    case PEER_WRITES:
        peer_writes(connection, choose_size(script), &connection->wire);
        break;
    case PEER_SENDS_CONTROL:
        peer_sends_control(connection, choose(script, 3));
        break;
    case DAMAGE:
        damage(connection, script);
        break;
    default:
        carry_everything(connection);
    }
}

static void peer_sends_close_notify(struct connection *connection)
{
    if (connection->peer.state != PEER_GOT_FATAL_ALERT)
        CHECK(SSL_shutdown(connection->peer.ssl) >= 0);
    carry_everything(connection);
}

static bool blames_a_record(int alert)
{
    return alert == SSL_AD_BAD_RECORD_MAC || alert == SSL_AD_RECORD_OVERFLOW ||
           alert == SSL_AD_UNEXPECTED_MESSAGE || alert == SSL_AD_DECODE_ERROR ||
           alert == SSL_AD_PROTOCOL_VERSION;
}

static void finish_damaged(struct connection *connection)
{
    struct peer *peer = &connection->peer;

    peer_sends_close_notify(connection);
    if (connection->error) {
        CHECK(connection->error == (connection->is_server ? -ECONNABORTED : -EPROTO));
        CHECK(peer->state == PEER_GOT_FATAL_ALERT && blames_a_record(peer->alert));
    } else { /* the damage was to a length, and the record has not ended */
        end_input(connection->channel);
        CHECK(connection->error == -ECONNRESET);
    }
    CHECK(!fk_embedded_head(connection->channel) && connection->input_ends == 0);
    CHECK_SAME(fk_buf_bytes(&connection->read), stream(0, connection->intact));
    CHECK(fk_buf_len(&peer->read) <= connection->written);
    CHECK_SAME(fk_buf_bytes(&peer->read), stream(0, fk_buf_len(&peer->read)));
}

enum ending { PEER_CLOSES_FIRST, FYKE_CLOSES_FIRST, INPUT_IS_CUT, ENDINGS };

static void finish_intact(struct connection *connection, enum ending ending)
{
    struct peer *peer = &connection->peer;

    if (ending == PEER_CLOSES_FIRST) {
        peer_sends_close_notify(connection);
        move(connection);
    }
    fyke_writes(connection, 1);
    carry_everything(connection);
    CHECK(connection->error == 0 && peer->state == PEER_OPEN);
    CHECK(peer->key_updates <= connection->requested_updates);
    CHECK(peer->key_updates > 0 || connection->requested_updates == 0);

    if (ending == INPUT_IS_CUT) {
        end_input(connection->channel);
        CHECK(connection->error == -ECONNRESET && connection->input_ends == 0);
    } else {
        fk_end_output(open_context(connection));
        carry_everything(connection);
        if (ending == FYKE_CLOSES_FIRST) {
            move(connection);
            peer_sends_close_notify(connection);
        }
        CHECK(peer->state == PEER_GOT_CLOSE_NOTIFY);
        CHECK(connection->error == 0 && connection->input_ends == 1);
    }
    CHECK_SAME(fk_buf_bytes(&connection->read), stream(0, connection->peer_written));
    CHECK_SAME(fk_buf_bytes(&peer->read), stream(0, connection->written));
}

void fuzz(fk_bytes input)
{
    struct connection connection = {
        .is_server = choose(&input, 2),
        .is_writable = true,
        .intact = SIZE_MAX,
    };
    fk_stage tls = tls_stage(connection.is_server, choose(&input, 2));
    enum ending ending = choose(&input, ENDINGS);

    peer_open(&connection.peer, !connection.is_server, &input);
    CHECK(fk_embedded_new(&connection.channel,
                          FK_PIPELINE(tls, { .handler = &application, .cfg = &connection })) == 0);
    while (input.len > 0)
        act(&connection, &input);

    set_writable(&connection, true);
    carry_everything(&connection);
    if (connection.intact == SIZE_MAX)
        finish_intact(&connection, ending);
    else
        finish_damaged(&connection);

    fk_embedded_free(connection.channel);
    peer_close(&connection.peer);
    fk_buf_clear(&connection.wire);
    fk_buf_clear(&connection.read);
}
