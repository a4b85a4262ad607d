/* Who is admitted, and what is agreed. */
#include "tests/unit/tls/fixture.h"

static const fk_tls_options trusting_root = { .ca_file = "root" };

static void assert_refused(const side *end, int err, const char *problem)
{
    assert_true(has_ended(end));
    assert_int_equal(end->error, err);
    assert_string_equal(end->problem, problem);
    assert_int_equal(fk_buf_len(&end->read), 0);
}

static void both_ends_learn_what_was_agreed(void **state)
{
    pair *ends = *state;
    fk_tls_session session;

    assert_int_equal(fk_tls_session_of(app(&ends->server), &session), -EAGAIN);
    converse(ends);

    assert_int_equal(ends->client.sessions, 1);
    assert_int_equal(ends->server.sessions, 1);
    session = session_of(&ends->server);
    assert_string_equal(session.version, "TLSv1.3");
    assert_string_equal(session.cipher, "TLS_AES_128_GCM_SHA256");
    assert_string_equal(session.server_name, "a.test");
    assert_int_equal(session.protocol.len, 0);
    assert_null(session.certificate);
    assert_false(session.resumed);
    assert_string_equal(file_of(session_of(&ends->client).certificate), "server");
    assert_null(fk_tls_problem(app(&ends->client)));
}

static void client_checks_the_host(void **state)
{
    static const struct {
        const char *host, *server_name, *problem;
    } cases[] = {
        { "A.Test", "A.Test", NULL },
        { "a.test.", "a.test", NULL },
        { "127.0.0.1", NULL, NULL },
        { "::1", NULL, NULL },
        { "b.test", NULL, "hostname mismatch" },
        { "x.a.test", NULL, "hostname mismatch" },
        { "127.0.0.2", NULL, "IP address mismatch" },
    };
    pair *ends = *state;

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        close_both(ends);
        ends->peer.host = cases[i].host;
        open_both(ends);
        fk_write_bytes(app(&ends->client), FK_LIT("secret"));
        converse(ends);

        if (cases[i].problem) {
            assert_refused(&ends->client, -EKEYREJECTED, cases[i].problem);
            assert_refused(&ends->server, -ECONNABORTED, alert_text(SSL_AD_BAD_CERTIFICATE));
        } else if (cases[i].server_name) {
            assert_string_equal(session_of(&ends->server).server_name, cases[i].server_name);
        } else {
            assert_null(session_of(&ends->server).server_name);
        }
    }
}

static void client_checks_the_chain(void **state)
{
    static const struct {
        const char *shown;
        fk_tls_options options;
        const char *problem;
    } cases[] = {
        { "server", { .ca_file = "other-root" }, "unable to get local issuer certificate" },
        { "server", { .ca_file = NULL }, "unable to get local issuer certificate" },
        { "expired", { .ca_file = "root" }, "certificate has expired" },
        { "self-signed", { .ca_file = "root" }, "self-signed certificate" },
        { "self-signed", { .ca_file = "self-signed" }, NULL },
        { "self-signed", { .skip_verification = true }, NULL },
    };
    pair ends;

    (void)state;
    make_certificate((certificate_order){ .file = "self-signed", .names = "DNS:a.test" });
    make_certificate((certificate_order){ "expired", "DNS:a.test", "root", .seconds_left = -60 });
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        configure(&ends, (fk_tls_options){ IDENTITY(cases[i].shown) }, cases[i].options, "a.test");
        connect_both(&ends);
        if (cases[i].problem)
            assert_refused(&ends.client, -EKEYREJECTED, cases[i].problem);
        assert_int_equal(ends.client.sessions, !cases[i].problem);
        free_both(&ends);
    }
}

static void stage_needs_its_own_kind_of_settings_and_a_host(void **state)
{
    pair *ends = *state;
    const fk_tls_peer peers[] = {
        { ends->server.tls, "a.test" }, { NULL, "a.test" },
        { ends->client.tls, NULL },     { ends->client.tls, "" },
        { ends->client.tls, ".test" },
    };
    side end = { 0 };

    assert_int_equal(open_side(&end, fk_tls_server(ends->client.tls)), -EINVAL);
    assert_int_equal(open_side(&end, fk_tls_client(NULL)), -EINVAL);
    for (size_t i = 0; i < sizeof peers / sizeof *peers; i++)
        assert_int_equal(open_side(&end, fk_tls_client(&peers[i])), -EINVAL);
}

static void server_shows_the_certificate_for_the_name(void **state)
{
    static const fk_tls_identity identities[] = {
        { "server", NULL }, { "wildcard", NULL }, { "exact", NULL }, { "twin", NULL }
    };
    static const char *const cases[][2] = {
        { "a.test", "server" },    { "x.b.test", "wildcard" }, { "www.b.test", "exact" },
        { "WWW.B.TEST", "exact" }, { "b.test", "server" },     { "x.y.b.test", "server" },
        { "127.0.0.1", "server" },
    };
    pair ends;

    (void)state;
    make_certificate((certificate_order){ .file = "wildcard", .names = "DNS:*.b.test" });
    make_certificate((certificate_order){ .file = "exact", .names = "DNS:www.b.test" });
    make_certificate((certificate_order){ .file = "twin", .names = "DNS:www.b.test" });
    configure(&ends, (fk_tls_options){ .identities = identities, .identity_count = 4 },
              (fk_tls_options){ .skip_verification = true }, NULL);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        ends.peer.host = cases[i][0];
        connect_both(&ends);
        assert_string_equal(file_of(session_of(&ends.client).certificate), cases[i][1]);
        close_both(&ends);
    }
    free_both(&ends);
}

static void offer(pair *ends, const char *const *protocols)
{
    const char *const spoken[] = { "best", "good", NULL };

    configure(ends, (fk_tls_options){ IDENTITY("server"), .protocols = spoken },
              (fk_tls_options){ .ca_file = "root", .protocols = protocols }, "a.test");
    connect_both(ends);
}

static void server_picks_its_favourite_protocol(void **state)
{
    pair ends;

    (void)state;
    offer(&ends, (const char *const[]){ "other", "good", "best", NULL });
    assert_true(fk_equal(session_of(&ends.client).protocol, FK_LIT("best")));
    assert_true(fk_equal(session_of(&ends.server).protocol, FK_LIT("best")));
    free_both(&ends);

    offer(&ends, NULL);
    assert_int_equal(session_of(&ends.server).protocol.len, 0);
    free_both(&ends);

    offer(&ends, (const char *const[]){ "other", NULL });
    assert_refused(&ends.server, -ECONNABORTED, "no application protocol");
    assert_refused(&ends.client, -EPROTO, "tlsv1 alert no application protocol");
    free_both(&ends);
}

static void server_checks_client_certificates(void **state)
{
    static const struct {
        const char *shown;
        bool optional;
        const char *problem;
    } cases[] = {
        { "client", false, NULL },
        { "client", true, NULL },
        { NULL, true, NULL },
        { NULL, false, "peer did not return a certificate" },
        { "stranger", false, "self-signed certificate" },
        { "stranger", true, "self-signed certificate" },
    };
    pair ends;

    (void)state;
    make_certificate((certificate_order){ .file = "stranger", .names = "DNS:me" });
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        fk_tls_options server = { IDENTITY("server"), .ca_file = "root",
                                  .optional_certificate = cases[i].optional };
        fk_tls_options client = { IDENTITY(cases[i].shown), .ca_file = "root" };
        configure(&ends, server, cases[i].shown ? client : trusting_root, "a.test");
        open_both(&ends);
        fk_write_bytes(app(&ends.client), FK_LIT("let me in"));
        converse(&ends);

        if (cases[i].problem) {
            assert_refused(&ends.server, -ECONNABORTED, cases[i].problem);
            assert_int_equal(ends.client.error, -EPROTO);
        } else if (cases[i].shown) {
            assert_string_equal(file_of(session_of(&ends.server).certificate), cases[i].shown);
        } else {
            assert_null(session_of(&ends.server).certificate);
        }
        free_both(&ends);
    }
}

static void close_at_the_event(fk_ctx *ctx, fk_msg event)
{
    if (FK_AS(fk_tls_session, event))
        fk_close(ctx);
}

static void handler_may_turn_a_session_down(void **state)
{
    static const fk_handler doorman = { .on_event = close_at_the_event };
    pair *ends = *state;

    assert_int_equal(
        fk_pipeline_add_after(app(&ends->server), "tls", (fk_stage){ .handler = &doorman }), 0);
    fk_write_bytes(app(&ends->client), FK_LIT("let me in"));
    converse(ends);

    assert_has_read(&ends->server, FK_LIT(""));
    assert_int_equal(ends->client.input_ends, 1);
}

static void handshake_has_one_deadline_however_it_trickles(void **state)
{
    pair *ends = *state;
    fk_bytes hello = output_of(&ends->client);

    for (size_t second = 0; second < 10; second++) {
        assert_false(has_ended(&ends->server));
        fk_embedded_feed(ends->server.channel, fk_slice(hello, second, 1));
        fk_embedded_advance(ends->server.channel, FK_SECONDS(1));
        fk_embedded_advance(ends->client.channel, FK_SECONDS(1));
    }
    assert_refused(&ends->server, -ETIMEDOUT, "the handshake took too long");
    assert_refused(&ends->client, -ETIMEDOUT, "the handshake took too long");
}

static void deadline_ends_with_the_handshake(void **state)
{
    pair *ends = *state;

    fk_embedded_advance(ends->server.channel, FK_SECONDS(3600));
    assert_false(has_ended(&ends->server));
}

static void plain_http_gets_a_readable_refusal(void **state)
{
    pair *ends = *state;

    fk_embedded_feed(ends->server.channel, FK_LIT("DE"));
    fk_embedded_feed(ends->server.channel, FK_LIT("LETE / HTTP/1.1\r\n\r\n"));

    assert_true(fk_equal(output_of(&ends->server),
                         FK_LIT("HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\n"
                                "Content-Length: 36\r\nConnection: close\r\n\r\n"
                                "This port speaks TLS: use https://.\n")));
    assert_refused(&ends->server, -ECONNABORTED, "the client sent plain HTTP");
}

static void other_protocols_are_errors(void **state)
{
    pair *ends = *state;

    fk_embedded_feed(ends->server.channel, FK_LIT("*1\r\n$4\r\nPING\r\n"));
    fk_embedded_feed(ends->client.channel, FK_LIT("-ERR unknown command\r\n"));

    assert_refused(&ends->server, -ECONNABORTED, "the peer does not speak TLS");
    assert_refused(&ends->client, -EPROTO, "the peer does not speak TLS");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        OPENED(both_ends_learn_what_was_agreed),
        OPENED(client_checks_the_host),
        cmocka_unit_test(client_checks_the_chain),
        OPENED(stage_needs_its_own_kind_of_settings_and_a_host),
        cmocka_unit_test(server_shows_the_certificate_for_the_name),
        cmocka_unit_test(server_picks_its_favourite_protocol),
        cmocka_unit_test(server_checks_client_certificates),
        OPENED(handler_may_turn_a_session_down),
        OPENED(handshake_has_one_deadline_however_it_trickles),
        CONNECTED(deadline_ends_with_the_handshake),
        OPENED(plain_http_gets_a_readable_refusal),
        OPENED(other_protocols_are_errors),
    };
    return cmocka_run_group_tests(tests, make_certificates, remove_certificates);
}
