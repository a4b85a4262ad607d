/* A client and a server on embedded channels, with the test as the network between them. */
#ifndef TESTS_UNIT_TLS_FIXTURE_H
#define TESTS_UNIT_TLS_FIXTURE_H

#include "tests/unit/tls/certificates.h"

#include <fyke/buf.h>
#include <fyke/embedded.h>
#include <fyke/tls.h>

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/param.h>

enum { RECORD = 16384, RECORD_OVERHEAD = 22 };

#define IDENTITY(file)                                                                             \
    .identities = &(fk_tls_identity){ .certificate = (file) }, .identity_count = 1

/* One end, and what its application has seen. */
typedef struct {
    fk_tls *tls;
    fk_embedded *channel;
    fk_buf read;
    int sessions, input_ends, error, writability_changes;
    const char *problem;
    bool pause_at_each_read;
} side;

typedef struct {
    side client, server;
    fk_tls_peer peer;
} pair;

/* OpenSSL's releases word an alert differently. */
static inline const char *alert_text(int alert)
{
    return ERR_reason_error_string(ERR_PACK(ERR_LIB_SSL, 0, SSL_AD_REASON_OFFSET + alert));
}

static inline void note_read(fk_ctx *ctx, fk_msg msg)
{
    side *end = fk_config(ctx);

    assert_int_equal(end->sessions, 1);
    fk_buf_put(&end->read, *FK_AS(fk_bytes, msg));
    if (end->pause_at_each_read)
        fk_pause(ctx);
}

static inline void note_event(fk_ctx *ctx, fk_msg event)
{
    ((side *)fk_config(ctx))->sessions += FK_AS(fk_tls_session, event) != NULL;
}

static inline void note_input_end(fk_ctx *ctx)
{
    ((side *)fk_config(ctx))->input_ends++;
}

static inline void note_writability(fk_ctx *ctx, bool writable)
{
    side *end = fk_config(ctx);

    assert_int_equal(writable, end->writability_changes++ % 2);
}

static inline void note_error(fk_ctx *ctx, int err)
{
    side *end = fk_config(ctx);

    end->error = end->error ? end->error : err;
    end->problem = fk_tls_problem(ctx);
}

static const fk_handler application = {
    .name = "application",
    .on_read = note_read,
    .on_event = note_event,
    .on_input_end = note_input_end,
    .on_writability = note_writability,
    .on_error = note_error,
    .on_save = fk_save_nothing,
};

static inline int open_side(side *end, fk_stage tls)
{
    return fk_embedded_new(&end->channel,
                           FK_PIPELINE(tls, { .handler = &application, .cfg = end }));
}

/* The application's context. */
static inline fk_ctx *app(const side *end)
{
    fk_ctx *head = fk_embedded_head(end->channel);

    assert_non_null(head);
    return fk_pipeline_find(head, application.name);
}

static inline bool has_ended(const side *end)
{
    return !fk_embedded_head(end->channel);
}

static inline void configure(pair *ends, fk_tls_options server, fk_tls_options client,
                             const char *host)
{
    *ends = (pair){ .peer.host = host };
    assert_int_equal(fk_tls_new_server(&ends->server.tls, &server), 0);
    assert_int_equal(fk_tls_new_client(&ends->client.tls, &client), 0);
    ends->peer.tls = ends->client.tls;
}

static inline void configure_plainly(pair *ends)
{
    configure(ends, (fk_tls_options){ IDENTITY("server") }, (fk_tls_options){ .ca_file = "root" },
              "a.test");
}

static inline void open_both(pair *ends)
{
    assert_int_equal(open_side(&ends->server, fk_tls_server(ends->server.tls)), 0);
    assert_int_equal(open_side(&ends->client, fk_tls_client(&ends->peer)), 0);
}

static inline fk_bytes output_of(const side *end)
{
    fk_embedded_advance(end->channel, 0);
    return fk_embedded_output(end->channel);
}

/* Moves one end's output to the other, at most `step` bytes to a read. Returns how many. */
static inline size_t carry_in_steps(const side *from, const side *to, size_t step)
{
    fk_bytes bytes = output_of(from);

    for (size_t at = 0; at < bytes.len; at += MIN(step, bytes.len))
        fk_embedded_feed(to->channel, fk_slice(bytes, at, MIN(step, bytes.len - at)));
    return bytes.len;
}

static inline size_t carry(const side *from, const side *to)
{
    return carry_in_steps(from, to, SIZE_MAX);
}

static inline void converse(const pair *ends)
{
    while (carry(&ends->client, &ends->server) || carry(&ends->server, &ends->client))
        continue;
}

static inline void connect_both(pair *ends)
{
    open_both(ends);
    converse(ends);
}

static inline void close_side(side *end)
{
    fk_embedded_free(end->channel);
    fk_buf_clear(&end->read);
    *end = (side){ .tls = end->tls };
}

static inline void close_both(pair *ends)
{
    close_side(&ends->client);
    close_side(&ends->server);
}

static inline void free_both(pair *ends)
{
    close_both(ends);
    fk_tls_free(ends->client.tls);
    fk_tls_free(ends->server.tls);
}

static inline void assert_has_read(const side *end, fk_bytes expected)
{
    assert_int_equal(fk_buf_len(&end->read), expected.len);
    assert_true(fk_equal(fk_buf_bytes(&end->read), expected));
}

static inline fk_tls_session session_of(const side *end)
{
    fk_tls_session session;

    assert_int_equal(fk_tls_session_of(app(end), &session), 0);
    return session;
}

/* The same pseudo-random bytes at each call, up to 1 MiB. */
static inline fk_bytes noise(size_t len)
{
    static uint64_t words[(1 << 20) / sizeof(uint64_t)];

    if (!words[0]) {
        uint64_t seed = 1;
        for (size_t i = 0; i < sizeof words / sizeof *words; i++)
            words[i] = random_next(&seed);
    }
    return fk_slice(fk_view(words, sizeof words), 0, len);
}

/* Setups and their teardown: the state is a pair, before or after its handshake. */
static inline int with_opened(void **state)
{
    static pair ends;

    configure_plainly(&ends);
    open_both(&ends);
    *state = &ends;
    return 0;
}

static inline int with_connected(void **state)
{
    with_opened(state);
    converse(*state);
    return 0;
}

static inline int free_pair(void **state)
{
    free_both(*state);
    return 0;
}

#define OPENED(test) cmocka_unit_test_setup_teardown(test, with_opened, free_pair)
#define CONNECTED(test) cmocka_unit_test_setup_teardown(test, with_connected, free_pair)

#endif
