/* Saving and restoring: what a connection keeps, what stops it, and that one owner seals. */
#include "lib/buffer/block.h"
#include "lib/pipeline/attachments.h"
#include "lib/tls/connection.h"
#include "tests/unit/tls/fixture.h"

#include <fyke/file.h>
#include <fyke/transport.h>

#include <sys/mman.h>

static int try_to_move(const side *end)
{
    return fk_embedded_move(end->channel, NULL);
}

static void move_both(const pair *ends)
{
    assert_int_equal(try_to_move(&ends->client), 0);
    assert_int_equal(try_to_move(&ends->server), 0);
}

static void assert_talks(pair *ends)
{
    fk_buf_clear(&ends->client.read);
    fk_buf_clear(&ends->server.read);
    fk_write_bytes(app(&ends->client), FK_LIT("question"));
    fk_write_bytes(app(&ends->server), FK_LIT("answer"));
    converse(ends);
    assert_has_read(&ends->server, FK_LIT("question"));
    assert_has_read(&ends->client, FK_LIT("answer"));
}

static void session_is_kept_and_not_announced_again(void **state)
{
    static const char *const protocols[] = { "mqtt", NULL };
    pair ends;

    (void)state;
    configure(&ends,
              (fk_tls_options){ IDENTITY("server"), .ca_file = "root", .protocols = protocols },
              (fk_tls_options){ IDENTITY("client"), .ca_file = "root", .protocols = protocols },
              "a.test");
    connect_both(&ends);
    move_both(&ends);
    assert_talks(&ends);

    fk_tls_session session = session_of(&ends.server);
    assert_true(fk_equal(session.protocol, FK_LIT("mqtt")));
    assert_string_equal(session.server_name, "a.test");
    assert_string_equal(session.cipher, "TLS_AES_128_GCM_SHA256");
    assert_string_equal(file_of(session.certificate), "client");
    assert_string_equal(file_of(session_of(&ends.client).certificate), "server");
    assert_int_equal(ends.server.sessions, 1);
    free_both(&ends);
}

static void handshake_finishes_first_unless_the_hello_is_not_whole(void **state)
{
    pair *ends = *state;
    fk_bytes hello = output_of(&ends->client);

    fk_write_bytes(app(&ends->server), FK_LIT("greeting"));
    fk_embedded_feed(ends->server.channel, fk_slice(hello, 0, 20));
    assert_int_equal(try_to_move(&ends->server), 0);
    fk_embedded_feed(ends->server.channel, fk_skip(hello, 20));
    assert_int_equal(try_to_move(&ends->server), -EAGAIN);
    assert_int_equal(try_to_move(&ends->client), -EAGAIN);

    converse(ends);
    assert_has_read(&ends->client, FK_LIT("greeting"));
    move_both(ends);
    assert_talks(ends);
}

static void move_does_not_extend_the_time_for_a_hello(void **state)
{
    pair *ends = *state;

    fk_embedded_advance(ends->server.channel, FK_SECONDS(6));
    assert_int_equal(try_to_move(&ends->server), 0);
    fk_embedded_advance(ends->server.channel, FK_SECONDS(4));
    assert_int_equal(ends->server.error, -ETIMEDOUT);
}

static void hold_output(const side *end)
{
    fk_write_bytes(app(end), noise(10));
    fk_embedded_set_writable(end->channel, false);
    fk_write_bytes(app(end), fk_skip(noise(200000), 10));
}

static void assert_held_output_arrives(pair *ends)
{
    move_both(ends);
    move_both(ends);
    fk_embedded_set_writable(ends->server.channel, true);
    converse(ends);
    assert_has_read(&ends->client, noise(200000));
    assert_int_equal(ends->client.input_ends, 1);
}

static void unencrypted_output_moves_with_a_half_close(void **state)
{
    pair *ends = *state;

    hold_output(&ends->server);
    fk_end_output(app(&ends->server));
    assert_held_output_arrives(ends);
    assert_false(fk_is_writable(app(&ends->server)));
}

static void unencrypted_output_moves_with_a_close(void **state)
{
    pair *ends = *state;

    hold_output(&ends->server);
    fk_close(app(&ends->server));
    assert_held_output_arrives(ends);
    assert_true(has_ended(&ends->server));
}

/* An embedded channel moves no descriptor, so this acts as the worker. */
static void file_region_moves_in_its_place(void **state)
{
    pair *ends = *state;
    const fk_handler *handler = fk_tls_server(NULL).handler;
    fk_file_region region = { memfd_create("noise", 0), 200000, 50000 };
    fk__attachments attached = { .capacity = 1 };
    fk_buf saved = { 0 };

    assert_int_equal(write(region.fd, noise(300000).ptr, 300000), 300000);
    hold_output(&ends->server);
    converse(ends);
    fk_write(app(&ends->server), FK_MSG(fk_file_region, &region));
    fk_write_bytes(app(&ends->server), fk_skip(noise(300000), 250000));
    fk__attachments_use(&attached);
    assert_int_equal(handler->on_save(fk_pipeline_find(app(&ends->server), "tls"), &saved), 0);
    assert_int_equal(attached.count, 1);
    attached.fds[0] = dup(attached.fds[0]);
    close(region.fd);
    close_side(&ends->server);

    open_side(&ends->server, fk_tls_server(ends->server.tls));
    assert_int_equal(
        handler->on_restore(fk_pipeline_find(app(&ends->server), "tls"), fk_buf_bytes(&saved)), 0);
    fk__attachments_use(NULL);
    fk_buf_clear(&saved);
    converse(ends);
    assert_has_read(&ends->client, noise(300000));
}

static int greet(fk_ctx *ctx, const void *cfg)
{
    (void)cfg;
    fk_write_bytes(ctx, FK_LIT("greeting"));
    return 0;
}

static void what_on_added_writes_is_sent_only_once(void **state)
{
    static const fk_handler greeter = { .on_added = greet, .on_save = fk_save_nothing };
    pair *ends = *state;

    close_side(&ends->server);
    fk_embedded_new(&ends->server.channel,
                    FK_PIPELINE(fk_tls_server(ends->server.tls), { .handler = &greeter },
                                { .handler = &application, .cfg = &ends->server }));
    converse(ends);
    move_both(ends);
    converse(ends);
    assert_has_read(&ends->client, FK_LIT("greeting"));
}

static int start_tls_again(fk_ctx *ctx, fk_bytes state)
{
    int err = fk_pipeline_add_first(ctx, fk_tls_client(fk_config(ctx)));

    (void)state;
    fk_write_bytes(ctx, FK_LIT(", after"));
    return err;
}

static void starttls_is_repeated_by_on_restore(void **state)
{
    static const fk_handler starter = { .on_save = fk_save_nothing, .on_restore = start_tls_again };
    pair *ends = *state;

    close_side(&ends->client);
    fk_embedded_new(&ends->client.channel,
                    FK_PIPELINE({ .handler = &starter, .cfg = &ends->peer },
                                { .handler = &application, .cfg = &ends->client }));
    assert_int_equal(fk_pipeline_add_first(app(&ends->client), fk_tls_client(&ends->peer)), 0);
    converse(ends);
    fk_write_bytes(app(&ends->client), FK_LIT("before"));
    move_both(ends);
    converse(ends);
    assert_has_read(&ends->server, FK_LIT("before, after"));
}

static void save_and_try_to_send(const side *end, fk_buf *saved)
{
    const struct tls_connection *conn = fk_state(fk_pipeline_find(app(end), "tls"));
    uint64_t sequence = conn->records.out.sequence;

    fk_write_bytes(app(end), noise(10));
    assert_int_equal(fk_channel_save(fk_embedded_head(end->channel), NULL, saved), 0);
    fk_write_bytes(app(end), fk_skip(noise(3 * RECORD), 10));
    fk_flush(app(end));
    fk_close(app(end));
    assert_int_equal(conn->records.out.sequence, sequence);
}

static void nothing_is_sealed_between_a_save_and_leaving(void **state)
{
    pair *ends = *state;
    fk_buf saved = { 0 };

    save_and_try_to_send(&ends->server, &saved);
    assert_true(fk__block_is_secret(saved.block));
    fk_channel_leave(fk_embedded_head(ends->server.channel));
    assert_int_equal(output_of(&ends->server).len, 0);
    fk_buf_clear(&saved);
}

static void connection_goes_on_if_the_move_is_cancelled(void **state)
{
    pair *ends = *state;
    fk_buf saved = { 0 };

    save_and_try_to_send(&ends->server, &saved);
    fk_buf_clear(&saved);
    converse(ends);
    assert_has_read(&ends->client, noise(3 * RECORD));
    assert_int_equal(ends->client.input_ends, 1);
}

/* Moves the server under other settings. Returns whether the connection goes on. */
static bool survives(pair *ends, fk_tls_options options)
{
    fk_tls_free(ends->server.tls);
    options.identities = &(fk_tls_identity){ .certificate = "server" };
    options.identity_count = 1;
    assert_int_equal(fk_tls_new_server(&ends->server.tls, &options), 0);

    int err = fk_embedded_move(ends->server.channel,
                               FK_PIPELINE(fk_tls_server(ends->server.tls),
                                           { .handler = &application, .cfg = &ends->server }));
    if (!err) {
        assert_talks(ends);
        return true;
    }
    converse(ends);
    assert_int_equal(err, -EKEYREJECTED);
    assert_true(has_ended(&ends->server));
    assert_string_equal(ends->client.problem, alert_text(SSL_AD_BAD_CERTIFICATE));
    free_both(ends);
    return false;
}

static void client_without_a_certificate_is_closed_once_one_is_demanded(void **state)
{
    pair ends;

    (void)state;
    configure_plainly(&ends);
    connect_both(&ends);
    assert_true(
        survives(&ends, (fk_tls_options){ .ca_file = "root", .optional_certificate = true }));
    assert_false(survives(&ends, (fk_tls_options){ .ca_file = "root" }));
}

static void connect_as(pair *ends, const char *file, const char *trusted)
{
    configure(ends, (fk_tls_options){ IDENTITY("server"), .ca_file = trusted },
              (fk_tls_options){ IDENTITY(file), .ca_file = "root" }, "a.test");
    connect_both(ends);
}

static void clients_chain_is_verified_under_the_new_settings(void **state)
{
    pair ends;

    (void)state;
    connect_as(&ends, "server", "root"); /* which has an intermediate */
    assert_true(
        survives(&ends, (fk_tls_options){ .ca_file = "root", .optional_certificate = true }));
    assert_true(survives(&ends, (fk_tls_options){ .ca_file = "intermediate" }));
    assert_true(survives(&ends, (fk_tls_options){ 0 }));
    assert_true(survives(&ends, (fk_tls_options){ .ca_file = "root" }));
    assert_false(
        survives(&ends, (fk_tls_options){ .ca_file = "other-root", .optional_certificate = true }));
}

static void client_whose_certificate_has_expired_is_closed(void **state)
{
    pair ends;

    (void)state;
    connect_as(&ends, "client", "root");

    X509 *certificate = (X509 *)session_of(&ends.server).certificate;
    X509_gmtime_adj(X509_getm_notAfter(certificate), -1);
    assert_true(i2d_re_X509_tbs(certificate, NULL) > 0);
    assert_false(survives(&ends, (fk_tls_options){ .ca_file = "root" }));
}

/* The context is fresh, as in a new worker. */
static int restore_into_new_server(const pair *ends, fk_bytes state)
{
    side fresh = { 0 };

    assert_int_equal(open_side(&fresh, fk_tls_server(ends->server.tls)), 0);
    int err = fk_tls_server(NULL).handler->on_restore(fk_pipeline_find(app(&fresh), "tls"), state);
    fk_write_bytes(app(&fresh), FK_LIT("x"));
    assert_int_equal(output_of(&fresh).len > 0, err == 0);
    close_side(&fresh);
    return err;
}

static void state_that_is_cut_or_a_clients_seals_nothing(void **state)
{
    pair *ends = *state;
    const fk_handler *handler = fk_tls_server(NULL).handler;
    fk_buf saved = { 0 };

    assert_int_equal(handler->on_save(fk_pipeline_find(app(&ends->client), "tls"), &saved), 0);
    assert_int_equal(restore_into_new_server(ends, fk_buf_bytes(&saved)), -EPROTO);
    fk_buf_clear(&saved);

    assert_int_equal(handler->on_save(fk_pipeline_find(app(&ends->server), "tls"), &saved), 0);
    for (size_t len = 0; len <= fk_buf_len(&saved); len++)
        assert_int_equal(restore_into_new_server(ends, fk_slice(fk_buf_bytes(&saved), 0, len)),
                         len < fk_buf_len(&saved) ? -EPROTO : 0);
    fk_buf_clear(&saved);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(session_is_kept_and_not_announced_again),
        OPENED(handshake_finishes_first_unless_the_hello_is_not_whole),
        OPENED(move_does_not_extend_the_time_for_a_hello),
        CONNECTED(unencrypted_output_moves_with_a_half_close),
        CONNECTED(unencrypted_output_moves_with_a_close),
        CONNECTED(file_region_moves_in_its_place),
        OPENED(what_on_added_writes_is_sent_only_once),
        OPENED(starttls_is_repeated_by_on_restore),
        CONNECTED(nothing_is_sealed_between_a_save_and_leaving),
        CONNECTED(connection_goes_on_if_the_move_is_cancelled),
        cmocka_unit_test(client_without_a_certificate_is_closed_once_one_is_demanded),
        cmocka_unit_test(clients_chain_is_verified_under_the_new_settings),
        cmocka_unit_test(client_whose_certificate_has_expired_is_closed),
        CONNECTED(state_that_is_cut_or_a_clients_seals_nothing),
    };
    return cmocka_run_group_tests(tests, make_certificates, remove_certificates);
}
