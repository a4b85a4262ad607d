/* Reading: splits, pauses, damage, the end of the input, and STARTTLS. */
#include "tests/unit/tls/fixture.h"

#include <fyke/frame.h>

#include <openssl/err.h>

static void end_input(const side *end)
{
    fk_fire_input_end(fk_embedded_head(end->channel));
    fk_embedded_advance(end->channel, 0);
}

static void input_may_be_split_anywhere(void **state)
{
    static const size_t steps[] = { 1, 2, 3, 5, 7, 100, RECORD, RECORD + RECORD_OVERHEAD + 1 };
    pair *ends = *state;

    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        fk_bytes message = noise(steps[i] < 100 ? 500 : 2 * RECORD + 9);
        close_both(ends);
        open_both(ends);
        fk_write_bytes(app(&ends->client), message);
        fk_write_bytes(app(&ends->server), noise(99));
        while (carry_in_steps(&ends->client, &ends->server, steps[i]) ||
               carry_in_steps(&ends->server, &ends->client, steps[i]))
            continue;

        assert_has_read(&ends->server, message);
        assert_has_read(&ends->client, noise(99));
    }
}

static void close_notify_is_the_end_of_input(void **state)
{
    pair *ends = *state;

    fk_write_bytes(app(&ends->client), FK_LIT("bye"));
    fk_close(app(&ends->client));
    carry(&ends->client, &ends->server);
    fk_embedded_feed(ends->server.channel, FK_LIT("bytes that nobody vouches for"));
    end_input(&ends->server);

    assert_true(has_ended(&ends->client));
    assert_has_read(&ends->server, FK_LIT("bye"));
    assert_int_equal(ends->server.input_ends, 1);
    assert_int_equal(ends->server.error, 0);
}

static void input_cut_at_any_byte_is_an_error(void **state)
{
    pair *ends = *state;

    for (size_t cut = 0;; cut++) {
        fk_write_bytes(app(&ends->client), FK_LIT("bye"));
        fk_close(app(&ends->client));
        fk_bytes all = output_of(&ends->client);
        if (cut == all.len)
            break;
        fk_embedded_feed(ends->server.channel, fk_slice(all, 0, cut));
        end_input(&ends->server);

        assert_int_equal(ends->server.error, -ECONNRESET);
        assert_string_equal(ends->server.problem, "the connection ended without close_notify");
        assert_int_equal(ends->server.input_ends, 0);
        assert_true(has_ended(&ends->server));
        close_both(ends);
        connect_both(ends);
    }
}

static void leaving_during_the_handshake_is_an_error(void **state)
{
    pair *ends = *state;

    end_input(&ends->client);
    assert_int_equal(ends->client.error, -ECONNRESET);
    assert_true(has_ended(&ends->client));
}

static void damaged_record_is_never_read(void **state)
{
    pair *ends = *state;
    char record[RECORD_OVERHEAD + 5];

    fk_write_bytes(app(&ends->client), FK_LIT("hello"));
    memcpy(record, output_of(&ends->client).ptr, sizeof record);
    record[7] ^= 1;
    fk_embedded_feed(ends->server.channel, fk_view(record, sizeof record));
    converse(ends);

    assert_has_read(&ends->server, FK_LIT(""));
    assert_int_equal(ends->server.error, -ECONNABORTED);
    assert_string_equal(ends->client.problem, alert_text(SSL_AD_BAD_RECORD_MAC));
}

static void damaged_hello_never_starts_a_session(void **state)
{
    pair *ends = *state;
    uint64_t seed = 6;

    for (int round = 0; round < 80; round++) {
        enum { HEADER = 5 };
        char damaged[4096]; /* a post-quantum key share takes over 1 KiB */
        fk_bytes hello = output_of(&ends->client);
        assert_in_range(hello.len, HEADER + 1, sizeof damaged);
        memcpy(damaged, hello.ptr, hello.len);
        size_t at = HEADER + random_below(&seed, hello.len - HEADER);
        damaged[at] = (char)(damaged[at] ^ (1 << random_below(&seed, 8)));

        fk_embedded_feed(ends->server.channel, fk_view(damaged, hello.len));
        converse(ends);
        fk_embedded_advance(ends->server.channel, FK_SECONDS(10));
        assert_int_equal(ends->server.sessions, 0);
        assert_true(has_ended(&ends->server));
        close_both(ends);
        open_both(ends);
    }
}

static void errors_that_other_code_left_in_openssl_do_no_harm(void **state)
{
    pair *ends = *state;

    fk_write_bytes(app(&ends->client), FK_LIT("hello"));
    ERR_raise(ERR_LIB_USER, ERR_R_INTERNAL_ERROR);
    carry_in_steps(&ends->client, &ends->server, 3);

    assert_has_read(&ends->server, FK_LIT("hello"));
}

static void pause_holds_back_records_and_the_end(void **state)
{
    pair *ends = *state;

    ends->server.pause_at_each_read = true;
    fk_write_bytes(app(&ends->client), noise(3 * RECORD));
    fk_close(app(&ends->client));
    carry(&ends->client, &ends->server);

    for (size_t records = 1; records <= 3; records++) {
        assert_has_read(&ends->server, noise(records * RECORD));
        assert_int_equal(ends->server.input_ends, 0);
        fk_resume(app(&ends->server));
        fk_embedded_advance(ends->server.channel, 0);
    }
    assert_int_equal(ends->server.input_ends, 1);
}

static void upgrade(fk_ctx *ctx, fk_msg line)
{
    const side *server = fk_config(ctx);
    fk_tls_session session;

    assert_true(fk_equal(*FK_AS(fk_bytes, line), FK_LIT("STARTTLS")));
    assert_int_equal(fk_tls_session_of(ctx, &session), -ENOENT);
    fk_write_bytes(ctx, FK_LIT("OK\n"));
    assert_int_equal(fk_pipeline_replace(ctx, "lines", fk_tls_server(server->tls)), 0);
    fk_write_bytes(ctx, FK_LIT("now in private"));
    fk_remove(ctx);
}

/* Replaces the server with one that starts in the clear. */
static void ask_to_upgrade(side *server, fk_bytes with_the_request)
{
    static const fk_handler upgrader = { .on_read = upgrade };
    fk_stage lines = fk_line_decoder(NULL);
    fk_buf request = { 0 };

    close_side(server);
    lines.name = "lines";
    assert_int_equal(fk_embedded_new(&server->channel,
                                     FK_PIPELINE(lines, { .handler = &upgrader, .cfg = server },
                                                 { .handler = &application, .cfg = server })),
                     0);
    fk_buf_put(&request, FK_LIT("STARTTLS\n"));
    fk_buf_put(&request, with_the_request);
    fk_embedded_feed(server->channel, fk_buf_bytes(&request));
    fk_buf_clear(&request);
}

static void both_ends_can_start_tls_in_mid_stream(void **state)
{
    pair *ends = *state;

    ask_to_upgrade(&ends->server, FK_LIT(""));
    assert_true(fk_equal(output_of(&ends->server), FK_LIT("OK\n")));
    close_side(&ends->client);
    fk_embedded_new(&ends->client.channel,
                    FK_PIPELINE({ .handler = &application, .cfg = &ends->client }));
    assert_int_equal(fk_pipeline_add_first(app(&ends->client), fk_tls_client(&ends->peer)), 0);
    converse(ends);

    assert_has_read(&ends->client, FK_LIT("now in private"));
}

static void hello_may_come_with_the_request_to_upgrade(void **state)
{
    pair *ends = *state;

    ask_to_upgrade(&ends->server, output_of(&ends->client));
    fk_embedded_feed(ends->client.channel, fk_skip(output_of(&ends->server), strlen("OK\n")));
    converse(ends);

    assert_has_read(&ends->client, FK_LIT("now in private"));
}

static void plain_command_behind_the_request_is_not_taken_for_a_private_one(void **state)
{
    pair *ends = *state;

    ask_to_upgrade(&ends->server, FK_LIT("INJECTED\n"));

    assert_has_read(&ends->server, FK_LIT(""));
    assert_int_equal(ends->server.error, -ECONNABORTED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        OPENED(input_may_be_split_anywhere),
        CONNECTED(close_notify_is_the_end_of_input),
        CONNECTED(input_cut_at_any_byte_is_an_error),
        OPENED(leaving_during_the_handshake_is_an_error),
        CONNECTED(damaged_record_is_never_read),
        OPENED(damaged_hello_never_starts_a_session),
        CONNECTED(errors_that_other_code_left_in_openssl_do_no_harm),
        CONNECTED(pause_holds_back_records_and_the_end),
        OPENED(both_ends_can_start_tls_in_mid_stream),
        OPENED(hello_may_come_with_the_request_to_upgrade),
        OPENED(plain_command_behind_the_request_is_not_taken_for_a_private_one),
    };
    return cmocka_run_group_tests(tests, make_certificates, remove_certificates);
}
