/* Writing: batches, kinds of message, back-pressure, futures and the end of the output. */
#include "lib/tls/connection.h"
#include "tests/unit/tls/fixture.h"

#include <fyke/completion.h>
#include <fyke/file.h>
#include <fyke/socket.h>

#include <sys/mman.h>

enum { LARGE = 300000 };

/* Writes a part of noise(LARGE) from a file that holds all of it. */
static void write_from_file(fk_ctx *ctx, size_t offset, size_t len)
{
    fk_file_region region = { memfd_create("noise", 0), (off_t)offset, len };

    assert_int_equal(write(region.fd, noise(LARGE).ptr, LARGE), LARGE);
    fk_write(ctx, FK_MSG(fk_file_region, &region));
    close(region.fd);
}

static void write_as_chain(fk_ctx *ctx, fk_bytes bytes)
{
    fk_chain chain = { 0 };

    assert_int_equal(fk_chain_add(&chain, fk_slice(bytes, 0, bytes.len / 3)), 0);
    assert_int_equal(fk_chain_add(&chain, fk_skip(bytes, bytes.len / 3)), 0);
    fk_write(ctx, FK_MSG(fk_chain, &chain));
    fk_chain_clear(&chain);
}

static void small_writes_of_a_turn_share_one_record(void **state)
{
    pair *ends = *state;

    for (size_t i = 0; i < 100; i++)
        fk_write_bytes(app(&ends->server), noise(10));
    fk_embedded_advance(ends->server.channel, 0);

    fk_msg record = fk_embedded_next_written(ends->server.channel);
    assert_int_equal(FK_AS(fk_bytes, record)->len, 1000 + RECORD_OVERHEAD);
    assert_null(fk_embedded_next_written(ends->server.channel).type);
}

static void records_are_filled_across_writes(void **state)
{
    pair *ends = *state;

    fk_write_bytes(app(&ends->server), noise(100));
    fk_write_bytes(app(&ends->server), fk_skip(noise(3 * RECORD), 100));

    assert_int_equal(carry(&ends->server, &ends->client), 3 * (RECORD + RECORD_OVERHEAD));
    assert_has_read(&ends->client, noise(3 * RECORD));
}

static void flush_does_not_wait_for_the_turn_to_end(void **state)
{
    pair *ends = *state;

    fk_write_bytes(app(&ends->server), noise(10));
    assert_int_equal(fk_embedded_output(ends->server.channel).len, 0);
    fk_flush(app(&ends->server));
    assert_int_equal(fk_embedded_output(ends->server.channel).len, 10 + RECORD_OVERHEAD);
}

static void any_mix_of_writes_and_stalls_arrives_in_order(void **state)
{
    pair *ends = *state;

    for (uint64_t round = 0; round < 20; round++) {
        uint64_t seed = round;
        for (size_t at = 0, len; at < LARGE; at += len) {
            len = random_below(&seed, (size_t)1 << random_below(&seed, 17));
            len = MIN(len, LARGE - at);
            size_t kind = random_below(&seed, 8);
            if (kind == 0)
                write_from_file(app(&ends->server), at, len);
            else
                (kind == 1 ? write_as_chain : fk_write_bytes)(app(&ends->server),
                                                              fk_slice(noise(LARGE), at, len));
            if (random_below(&seed, 4) == 0)
                fk_embedded_set_writable(ends->server.channel, random_below(&seed, 2));
            if (random_below(&seed, 8) == 0)
                converse(ends);
        }
        fk_close(app(&ends->server));
        fk_embedded_set_writable(ends->server.channel, true);
        converse(ends);

        assert_has_read(&ends->client, noise(LARGE));
        assert_int_equal(ends->client.input_ends, 1);
        close_both(ends);
        open_both(ends);
    }
}

static void fill_up(fk_ctx *ctx, fk_msg msg)
{
    fk_write(ctx, msg);
    fk_set_full(ctx, true);
}

static void file_is_read_no_faster_than_the_socket_takes_it(void **state)
{
    static const fk_handler narrow = { .name = "narrow", .on_write = fill_up };
    pair *ends = *state;
    fk_ctx *ctx = app(&ends->server);

    assert_int_equal(fk_pipeline_add_first(ctx, (fk_stage){ .handler = &narrow }), 0);
    write_from_file(ctx, 0, 4 * RECORD);
    for (size_t records = 1; records <= 4; records++) {
        carry(&ends->server, &ends->client);
        assert_has_read(&ends->client, noise(records * RECORD));
        assert_int_equal(ends->server.writability_changes, 1);
        fk_set_full(fk_pipeline_find(ctx, narrow.name), false);
    }
    assert_int_equal(ends->server.writability_changes, 2);
}

static void file_that_ends_early_fails_the_channel(void **state)
{
    pair *ends = *state;

    write_from_file(app(&ends->server), LARGE - 10, 11);
    converse(ends);

    assert_int_equal(ends->server.error, -ENODATA);
    assert_int_equal(ends->client.input_ends, 0);
}

static void writes_during_the_handshake_meet_back_pressure(void **state)
{
    pair *ends = *state;
    size_t written = 0;

    for (; fk_is_writable(app(&ends->client)); written += 1000)
        fk_write_bytes(app(&ends->client), fk_slice(noise(LARGE), written, 1000));
    assert_int_equal(ends->client.writability_changes, 1);
    converse(ends);

    assert_int_equal(ends->client.writability_changes, 2);
    assert_has_read(&ends->server, noise(written));
}

static void pending_writes_have_a_limit(void **state)
{
    pair ends;

    (void)state;
    configure(&ends, (fk_tls_options){ IDENTITY("server"), .max_queued = 1000 },
              (fk_tls_options){ .ca_file = "root" }, "a.test");
    connect_both(&ends);
    fk_embedded_set_writable(ends.server.channel, false);
    fk_write_bytes(app(&ends.server), noise(LARGE));
    assert_true(fk_is_open(app(&ends.server)));
    fk_write_bytes(app(&ends.server), noise(1));
    converse(&ends);

    assert_int_equal(ends.server.error, -ENOBUFS);
    free_both(&ends);
}

static void pending_writes_count_as_queued_output(void **state)
{
    pair *ends = *state;

    fk_embedded_set_writable(ends->server.channel, false);
    fk_write_bytes(app(&ends->server), noise(LARGE));
    assert_in_range(fk_queued_output(app(&ends->server)), LARGE, LARGE + 100);

    fk_embedded_set_writable(ends->server.channel, true);
    converse(ends);
    assert_int_equal(fk_queued_output(app(&ends->server)), 0);
}

static void note_result(void *place, int result)
{
    *(int *)place = result;
}

static void write_and_listen(const side *end, int *result)
{
    *result = 1;
    fk_write_bytes(app(end), FK_LIT("hello"));
    assert_int_equal(fk_future_listen(fk_when_written(app(end)), note_result, result), 0);
    fk_embedded_advance(end->channel, 0);
}

static void future_waits_for_the_handshake_and_for_room(void **state)
{
    pair *ends = *state;
    int result;

    write_and_listen(&ends->client, &result);
    assert_int_equal(result, 1);
    converse(ends);
    assert_int_equal(result, 0);

    fk_embedded_set_writable(ends->client.channel, false);
    write_and_listen(&ends->client, &result);
    assert_int_equal(result, 1);
    fk_embedded_set_writable(ends->client.channel, true);
    assert_int_equal(result, 0);
}

static void future_fails_with_the_handshake(void **state)
{
    pair *ends = *state;
    int result;

    write_and_listen(&ends->client, &result);
    fk_embedded_feed(ends->client.channel, FK_LIT("not TLS"));
    assert_int_equal(result, -EPIPE);
}

static void close_waits_for_the_handshake_only_if_there_is_output(void **state)
{
    pair *ends = *state;

    fk_write_bytes(app(&ends->client), FK_LIT("hello"));
    fk_close(app(&ends->client));
    fk_write_bytes(app(&ends->client), FK_LIT("too late"));
    converse(ends);
    assert_has_read(&ends->server, FK_LIT("hello"));
    assert_int_equal(ends->server.input_ends, 1);

    close_both(ends);
    open_both(ends);
    fk_close(app(&ends->client));
    fk_embedded_advance(ends->client.channel, 0);
    assert_true(has_ended(&ends->client));
    assert_int_equal(ends->client.error, 0);
}

static void a_close_that_waits_for_the_handshake_stops_a_producer(void **state)
{
    pair *ends = *state;

    fk_write_bytes(app(&ends->client), FK_LIT("hello"));
    fk_close(app(&ends->client));
    assert_false(fk_is_writable(app(&ends->client)));
    converse(ends);
    assert_has_read(&ends->server, FK_LIT("hello"));
}

static void half_close_leaves_the_other_direction_open(void **state)
{
    pair *ends = *state;

    fk_write_bytes(app(&ends->client), FK_LIT("question"));
    fk_end_output(app(&ends->client));
    fk_write_bytes(app(&ends->client), FK_LIT("too late"));
    converse(ends);
    assert_ptr_equal(fk_embedded_next_written(ends->client.channel).type, &fk_output_end_type);
    assert_has_read(&ends->server, FK_LIT("question"));
    assert_int_equal(ends->server.input_ends, 1);

    fk_write_bytes(app(&ends->server), FK_LIT("answer"));
    converse(ends);
    assert_has_read(&ends->client, FK_LIT("answer"));
    assert_int_equal(ends->client.error, 0);
}

/* The client reads only the first record of a ticket, with a write batched. */
static void interrupt_a_ticket(pair *ends)
{
    enum { FRAGMENT = 512 };

    configure(ends, (fk_tls_options){ IDENTITY("server"), .ca_file = "root" },
              (fk_tls_options){ IDENTITY("client"), .ca_file = "root" }, "a.test");
    open_both(ends);
    const struct tls_connection *server = fk_state(fk_pipeline_find(app(&ends->server), "tls"));
    carry(&ends->client, &ends->server);
    SSL_set_max_send_fragment(server->handshake->ssl, FRAGMENT);
    carry(&ends->server, &ends->client);
    carry(&ends->client, &ends->server);

    fk_bytes tickets = output_of(&ends->server);
    fk_write_bytes(app(&ends->client), FK_LIT("before, "));
    fk_embedded_feed(ends->client.channel, fk_slice(tickets, 0, FRAGMENT + RECORD_OVERHEAD));
    fk_write_bytes(app(&ends->client), FK_LIT("during"));
    fk_close(app(&ends->client));
}

static void output_does_not_wait_for_the_rest_of_a_ticket(void **state)
{
    pair ends;

    (void)state;
    interrupt_a_ticket(&ends);
    carry(&ends.client, &ends.server);
    assert_has_read(&ends.server, FK_LIT("before, during"));
    assert_int_equal(ends.server.input_ends, 1);
    free_both(&ends);
}

static void removal_loses_no_write_silently(void **state)
{
    pair *ends = *state;

    fk_write_bytes(app(&ends->client), FK_LIT("batched"));
    assert_int_equal(fk_pipeline_remove(app(&ends->client), "tls"), 0);
    converse(ends);
    assert_has_read(&ends->server, FK_LIT("batched"));

    fk_embedded_set_writable(ends->server.channel, false);
    fk_write_bytes(app(&ends->server), FK_LIT("held up"));
    assert_int_equal(fk_pipeline_remove(app(&ends->server), "tls"), 0);
    converse(ends);
    assert_int_equal(ends->server.error, -ECANCELED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONNECTED(small_writes_of_a_turn_share_one_record),
        CONNECTED(records_are_filled_across_writes),
        CONNECTED(flush_does_not_wait_for_the_turn_to_end),
        OPENED(any_mix_of_writes_and_stalls_arrives_in_order),
        CONNECTED(file_is_read_no_faster_than_the_socket_takes_it),
        CONNECTED(file_that_ends_early_fails_the_channel),
        OPENED(writes_during_the_handshake_meet_back_pressure),
        cmocka_unit_test(pending_writes_have_a_limit),
        CONNECTED(pending_writes_count_as_queued_output),
        OPENED(future_waits_for_the_handshake_and_for_room),
        OPENED(future_fails_with_the_handshake),
        OPENED(close_waits_for_the_handshake_only_if_there_is_output),
        OPENED(a_close_that_waits_for_the_handshake_stops_a_producer),
        CONNECTED(half_close_leaves_the_other_direction_open),
        cmocka_unit_test(output_does_not_wait_for_the_rest_of_a_ticket),
        CONNECTED(removal_loses_no_write_silently),
    };
    return cmocka_run_group_tests(tests, make_certificates, remove_certificates);
}
