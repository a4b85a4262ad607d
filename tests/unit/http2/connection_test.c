/* An HTTP/2 connection: its start and end, bad input, and moves. */
#include "tests/unit/http2/fixture.h"

#include <fyke/transport.h>

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static void only_a_first_request_can_be_the_preface(void **state)
{
    (void)state;
    open_channel((fk_http_options){ 0 }, (fk_stage){ 0 });
    feed(FK_LIT("GET / HTTP/1.1\r\nHost: h\r\n\r\n"));
    respond((fk_http_response){ .id = 1 });
    assert_true(fk_starts_with(fk_embedded_output(rig.channel), FK_LIT("HTTP/1.1 200")));
    feed(FK_LIT(PREFACE));
    assert_true(fk_starts_with(fk_embedded_output(rig.channel), FK_LIT("HTTP/1.1 505")));
}

static void a_malformed_request_resets_its_stream_and_still_updates_the_table(void **state)
{
    (void)state;
    static const char *const requests[] = {
        ":method=GET :scheme=http",
        GET("/") " :path=/",
        GET("/") " :status=200",
        "a=b " GET("/"),
        GET("http://h/"),
        GET("/") " a_long_name_with_one_Capital=1",
        GET("/") " a:b=1",
        GET("/") " a=\r",
        GET("/") " a=\tb",
        GET("/") " connection=close",
        GET("/") " te=gzip",
        GET("/") " host=other",
        GET("/") " content-length=1",
        GET("/") " content-length=x",
    };
    uint32_t id = 1;

    for (size_t i = 0; i < sizeof requests / sizeof *requests; i++, id += 2) {
        char expected[32];
        snprintf(expected, sizeof expected, "RST %u 1;", id);
        send_fields(id, END, requests[i]);
        assert_output(expected);
    }
    send_fields(id, END, GET("/") " te=trailers a_b=1");
    assert_input("GET /? [host=h][te=trailers][a_b=1]<>");
}

static void a_connection_error_names_the_last_stream_and_fails_the_open_ones(void **state)
{
    (void)state;
    send_fields(1, END, GET("/"));
    send_frame(HTTP2_HEADERS, HTTP2_END_HEADERS, 3, FK_LIT("\xff\x7f"));
    assert_output("GOAWAY 0 last=1 9;");
    assert_input("GET /? [host=h]<>{ECONNABORTED}");
    assert_true(is_closed());
}

static void the_tables_size_may_change_only_before_a_blocks_fields(void **state)
{
    static const char *const broken[] = { "\x82\x86\x84\x20", "\x82\x80", "\x82\xbe",
                                          "\x82\x41\2h" };

    send_frame(HTTP2_HEADERS, END | HTTP2_END_HEADERS, 1, FK_LIT("\x20\x82\x86\x84\1\1h"));
    assert_input("GET /? [host=h]<>");
    for (size_t i = 0; i < sizeof broken / sizeof *broken; i++) {
        connect_plainly(state);
        send_frame(HTTP2_HEADERS, END | HTTP2_END_HEADERS, 1, fk_text(broken[i]));
        assert_output("GOAWAY 0 last=0 9;");
    }
}

static void a_stream_past_the_limit_is_refused(void **state)
{
    (void)state;
    connect_with((fk_http_options){ .max_streams = 1 });
    send_fields(1, END, GET("/"));
    send_fields(3, 0, POST);
    send_data(3, END, "ignored");
    assert_output("RST 3 7;");
    respond((fk_http_response){ .id = 1 });
    send_fields(5, END, GET("/"));
    assert_non_null(app_of(5));
}

static void send_ping(uint32_t id)
{
    (void)id;
    send_frame(HTTP2_PING, 0, 0, FK_LIT("12345678"));
}

static void send_and_reset(uint32_t id)
{
    send_fields(id, END, GET("/"));
    send_number(HTTP2_RST_STREAM, id, HTTP2_CANCEL);
}

static void send_empty_data(uint32_t id)
{
    if (id == 1)
        send_fields(1, 0, POST);
    send_data(1, 0, "");
}

static void send_empty_continuation(uint32_t id)
{
    send_frame(id == 1 ? HTTP2_HEADERS : HTTP2_CONTINUATION, 0, 1, FK_LIT(""));
}

/* The first adds a long field to the table, and each byte of the second refers to it. */
static void send_expanding_block(uint32_t id)
{
    char block[2048] = "\x40\1a\x7f\xf1\x0e";

    memset(block + (id == 1 ? 6 : 0), id == 1 ? 'a' : 0xbe, 2032);
    send_frame(HTTP2_HEADERS, HTTP2_END_HEADERS, id, fk_view(block, id == 1 ? 2038 : 100));
}

static void each_flood_ends_the_connection(void **state)
{
    void (*const floods[])(
        uint32_t) = { send_ping,       set_initial_window,      send_and_reset,
                      send_empty_data, send_empty_continuation, send_expanding_block };

    for (size_t i = 0; i < sizeof floods / sizeof *floods; i++) {
        connect_plainly(state);
        for (uint32_t count = 0; count < 10000 && !is_closed(); count++)
            floods[i](2 * count + 1);
        assert_true(is_closed());
        assert_non_null(strstr(strstr(take_output(), "GOAWAY"), " 11;"));
    }
}

static void pings_at_a_modest_rate_are_no_flood_and_do_not_keep_a_connection(void **state)
{
    (void)state;
    for (int i = 0; i < 7499; i++) {
        send_ping(0);
        advance(FK_MS(10));
        assert_output("PING 0 END;");
    }
    advance(FK_MS(10));
    assert_output("GOAWAY 0 last=0 0;");
    assert_true(is_closed());
}

static void a_block_that_never_ends_times_out(void **state)
{
    (void)state;
    send_empty_continuation(1);
    advance(FK_SECONDS(29));
    send_empty_continuation(3);
    advance(FK_SECONDS(1));
    assert_output("GOAWAY 0 last=0 11;");
}

static void a_window_that_never_opens_ends_the_connection(void **state)
{
    (void)state;
    set_initial_window(0);
    send_fields(1, END, GET("/"));
    respond((fk_http_response){ .id = 1, .body = FK_LIT("a") });
    advance(FK_SECONDS(59));
    take_output();
    advance(FK_SECONDS(1));
    assert_output("GOAWAY 0 last=1 0;RST 1 8;");
    assert_true(is_closed());
}

static void one_shut_window_ends_only_its_stream_while_other_responses_flow(void **state)
{
    (void)state;
    set_initial_window(1);
    send_fields(1, END, GET("/"));
    respond((fk_http_response){ .id = 1, .body = FK_LIT("ab") });
    advance(FK_SECONDS(59));
    send_fields(3, END, GET("/"));
    respond((fk_http_response){ .id = 3, .body = FK_LIT("a") });
    take_output();
    advance(FK_SECONDS(1));
    assert_output("RST 1 8;");
    assert_false(is_closed());
}

static void a_drain_serves_the_requests_that_are_on_their_way(void **state)
{
    (void)state;
    send_fields(1, END, GET("/"));
    fk_fire_drain(fk_embedded_head(rig.channel));
    assert_output("GOAWAY 0 last=2147483647 0;PING 0;");
    send_fields(3, END, GET("/"));
    send_frame(HTTP2_PING, HTTP2_ACK, 0, FK_LIT("draining"));
    send_fields(5, END, GET("/"));
    assert_output("GOAWAY 0 last=3 0;");
    assert_input("GET /? [host=h]<>{drain}{drain}GET /? [host=h]<>");
    respond((fk_http_response){ .id = 1 });
    assert_false(is_closed());
    respond((fk_http_response){ .id = 3 });
    assert_true(is_closed());
}

static void after_the_end_of_input_whole_requests_have_a_time_to_be_answered(void **state)
{
    (void)state;
    send_fields(1, END, GET("/"));
    send_fields(3, 0, POST " content-length=1");
    fk_channel_hang_up(fk_embedded_head(rig.channel));
    fk_fire_input_end(fk_embedded_head(rig.channel));
    assert_output_has("HEADERS 3 :status=400");
    advance(FK_SECONDS(299));
    assert_output("");
    advance(FK_SECONDS(1));
    assert_output_has("HEADERS 1 :status=504");
    assert_true(is_closed());
}

/* Requests that repeat a block. */

static void send_twice_in_one_read(unsigned flags, fk_bytes block, const char *body)
{
    fk_buf frames = { 0 };

    rig.gathered = &frames;
    for (uint32_t id = 1; id <= 3; id += 2) {
        send_frame(HTTP2_HEADERS, HTTP2_END_HEADERS | flags, id, block);
        if (body)
            send_data(id, END, id == 1 ? body : "");
    }
    rig.gathered = NULL;
    feed(fk_buf_bytes(&frames));
    fk_buf_clear(&frames);
}

/* A GET with :authority, which it does not add to the table. */
#define STATIC_GET "\x82\x86\x84\x01\x01h"

static void a_repeated_block_has_its_own_stream_and_body(void **state)
{
    (void)state;
    send_twice_in_one_read(0, FK_LIT(STATIC_GET), "one");
    assert_input("GET /? [host=h]<one>GET /? [host=h]<>");
    respond((fk_http_response){ .id = 3, .status = 204 });
    assert_output("HEADERS 3 :status=204 END;");
}

static void a_block_that_adds_to_the_table_does_so_each_time(void **state)
{
    (void)state;
    send_twice_in_one_read(END, FK_LIT(STATIC_GET "\x40\x01x\x01y"), NULL);
    send_frame(HTTP2_HEADERS, HTTP2_END_HEADERS | END, 5,
               FK_LIT(STATIC_GET "\xbf")); /* the older */
    assert_input("GET /? [host=h][x=y]<>GET /? [host=h][x=y]<>GET /? [host=h][x=y]<>");
}

/* Each bad entry takes the index of one that has been found valid, and is then used twice. */
static void a_bad_entry_of_the_table_is_refused_each_time(void **state)
{
    static const char *const additions[] = {
        STATIC_GET "\x40\x01x\x01\r", STATIC_GET "\x40\x01X\x01y",
        "\x3f\x45" STATIC_GET "\x40\x01x\x01\r",
        "\x3f\x45\x40\x01x\x01\r", /* straight after an update of the size */
    };

    for (size_t i = 0; i < sizeof additions / sizeof *additions; i++) {
        connect_plainly(state);
        send_frame(HTTP2_HEADERS, HTTP2_END_HEADERS | END, 1,
                   FK_LIT(STATIC_GET "\x40\x01x\x01y\xbe"));
        assert_input("GET /? [host=h][x=y][x=y]<>");
        send_frame(HTTP2_HEADERS, HTTP2_END_HEADERS | END, 3, fk_text(additions[i]));
        for (uint32_t id = 5; id <= 9; id += 2)
            send_frame(HTTP2_HEADERS, HTTP2_END_HEADERS | END, id,
                       id < 9 ? FK_LIT(STATIC_GET "\xbe") : FK_LIT(STATIC_GET "\xbf"));
        assert_output("RST 3 1;RST 5 1;RST 7 1;");
        assert_input("GET /? [host=h][x=y]<>");
    }
}

static void pause_connection(fk_ctx *ctx, fk_msg msg)
{
    (void)msg;
    fk_pause(fk_connection_context(ctx));
}

static void a_repeated_block_waits_for_a_pause_and_heeds_the_limit(void **state)
{
    (void)state;
    connect_with((fk_http_options){ .max_streams = 1 });
    rig.on_read = pause_connection;
    send_twice_in_one_read(END, FK_LIT(STATIC_GET), NULL);
    assert_output("");
    fk_resume(fk_connection_context(app_of(1)));
    assert_output("RST 3 7;");

    connect_with((fk_http_options){ .max_streams = 1 });
    send_twice_in_one_read(END, FK_LIT(STATIC_GET), NULL);
    assert_output("RST 3 7;");
}

/* Moving. */

static void move(void)
{
    assert_int_equal(fk_embedded_move(rig.channel, NULL), 0);
}

/* It uses and adds entries, of which some are bad. The table never has fewer than four. */
static void make_random_block(uint64_t *seed, fk_buf *block)
{
    fk_buf_clear(block);
    if (random_below(seed, 8) == 0) /* a size of 160 or 4096 */
        fk_buf_put(block, random_below(seed, 2) ? FK_LIT("\x3f\x81\x01") : FK_LIT("\x3f\xe1\x1f"));
    fk_buf_put(block, FK_LIT(STATIC_GET));
    for (size_t count = random_below(seed, 4); count > 0; count--) {
        if (random_below(seed, 3) > 0)
            fk_buf_printf(block, "%c", (int)(0xbe + random_below(seed, 4)));
        else
            fk_buf_printf(block, "\x40\x01%c\x01%c", "abcdefgX"[random_below(seed, 8)],
                          "1234567\r"[random_below(seed, 8)]);
    }
}

/* Appends what the application and the client get. After a move, nothing is known to be valid. */
static void run_random_blocks(uint64_t seed, bool in_one_read, fk_buf *outcome)
{
    fk_buf frames = { 0 }, block = { 0 };

    connect_plainly(NULL);
    rig.gathered = in_one_read ? &frames : NULL;
    fk_buf_put(&block, FK_LIT(STATIC_GET "\x40\x01x\x01y"));
    for (uint32_t id = 1; id < 80; id += 2) {
        if (id > 8 && random_below(&seed, 2))
            make_random_block(&seed, &block);
        send_frame(HTTP2_HEADERS, HTTP2_END_HEADERS | END, id, fk_buf_bytes(&block));
        if (!in_one_read)
            move();
    }
    rig.gathered = NULL;
    if (in_one_read)
        feed(fk_buf_bytes(&frames));
    assert_false(is_closed());
    fk_buf_put(outcome, fk_text(take_output()));
    fk_buf_put(outcome, fk_text(take(&rig.input)));
    fk_buf_put(outcome, fk_view("", 1));
    fk_buf_clear(&frames);
    fk_buf_clear(&block);
}

static void blocks_mean_the_same_together_as_decoded_afresh(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 30; seed++) {
        fk_buf together = { 0 }, afresh = { 0 };

        run_random_blocks(seed, true, &together);
        run_random_blocks(seed, false, &afresh);
        assert_string_equal(together.start, afresh.start);
        fk_buf_clear(&together);
        fk_buf_clear(&afresh);
    }
}

static void a_skipped_id_is_told_from_a_reset_one_after_a_move(void **state)
{
    (void)state;
    for (uint32_t id = 1; id <= 33; id += 4)
        send_fields(id, 0, POST " connection=close");
    move();
    take_output();
    send_fields(5, END, "trailer=late");
    assert_output("");
    send_fields(3, END, GET("/"));
    assert_output("GOAWAY 0 last=33 1;");
}

static void a_deferred_stream_delays_the_move_until_it_is_answered(void **state)
{
    (void)state;
    fk_file_region file = { memfd_create("body", 0), 0, 4 };

    assert_int_equal(write(file.fd, "file", 4), 4);
    set_initial_window(1);
    send_fields(1, END, GET("/"));
    send_fields(3, END, GET("/"));
    fk_http_deferred *deferred = fk_http_defer(app_of(1), &(fk_http_request){ .id = 1 });
    assert_int_equal(fk_embedded_move(rig.channel, NULL), -EAGAIN);
    fk_http_complete(deferred, &(fk_http_response){ .file = &file });
    close(file.fd);
    take_output();
    take(&rig.input);

    move();
    assert_int_equal(connection_state(app_of(3))->streams, 2);
    set_initial_window(10);
    assert_output("SETTINGS 0 END;DATA 1 ile END;");
    assert_input("");
}

static void echo(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);

    if (!request) {
        fk_write(ctx, msg);
        return;
    }
    fk_http_respond(ctx, &(fk_http_response){ .id = request->id,
                                              .headers = &request->headers[1],
                                              .header_count = 1,
                                              .body = request->body,
                                              .body_follows = request->body_follows });
}

enum { STREAMS = 6 };

/* Interleaved requests that use the table, then enough window for every response. */
static void gather_session(uint64_t *seed, size_t sizes[STREAMS])
{
    greet();
    set_initial_window((uint32_t)random_below(seed, 200));
    for (uint32_t i = 0; i < STREAMS; i++) {
        char fields[128];
        snprintf(fields, sizeof fields, POST " n=%zu", random_below(seed, 3));
        send_fields_split(2 * i + 1, 0, fields, 1 + random_below(seed, 20));
    }
    for (int round = 0; round < 20; round++) {
        uint32_t i = (uint32_t)random_below(seed, STREAMS);
        size_t len = random_below(seed, 100);
        send_frame(HTTP2_DATA, 0, 2 * i + 1, fk_skip(pattern(sizes[i] + len), sizes[i]));
        sizes[i] += len;
        send_number(HTTP2_WINDOW_UPDATE, 2 * i + 1, 1 + (uint32_t)random_below(seed, 50));
    }
    for (uint32_t i = 0; i < STREAMS; i++) {
        if (random_below(seed, 2))
            send_fields(2 * i + 1, END, "t=1");
        else
            send_data(2 * i + 1, END, "");
    }
    set_initial_window(10000);
}

static size_t count_of(const char *text, const char *part)
{
    size_t count = 0;

    while ((text = strstr(text, part)))
        text++, count++;
    return count;
}

static void splits_and_moves_at_any_byte_change_no_response(void **state)
{
    (void)state;
    for (uint64_t round = 0; round < 100; round++) {
        uint64_t seed = round;
        size_t sizes[STREAMS] = { 0 };
        fk_buf session = { 0 };

        open_channel((fk_http_options){ .stream_bodies = round % 2 }, (fk_stage){ 0 });
        rig.on_read = echo;
        rig.on_active = round % 3 ? NULL : fk_pause; /* until the next move */
        rig.gathered = &session;
        gather_session(&seed, sizes);
        rig.gathered = NULL;
        for (fk_bytes rest = fk_buf_bytes(&session); rest.len > 0;) {
            size_t len = 1 + random_below(&seed, round < 4 ? 1 : 8 * round);
            len = len < rest.len ? len : rest.len;
            feed(fk_slice(rest, 0, len));
            rest = fk_skip(rest, len);
            move();
        }
        fk_buf_clear(&session);

        const char *output = take_output();
        assert_int_equal(count_of(output, ":status=200 n="), STREAMS);
        assert_int_equal(count_of(output, " END;") - count_of(output, "SETTINGS 0 END;"), STREAMS);
        assert_int_equal(count_of(output, "RST") + count_of(output, "GOAWAY"), 0);
        for (size_t i = 0; i < STREAMS; i++)
            assert_true(fk_equal(fk_buf_bytes(&rig.bodies[2 * i + 1]), pattern(sizes[i])));
    }
}

static void damaged_sessions_get_whole_frames_and_leak_nothing(void **state)
{
    (void)state;
    for (uint64_t round = 0; round < 500; round++) {
        uint64_t seed = round;
        size_t sizes[STREAMS] = { 0 };
        fk_buf session = { 0 };

        open_channel((fk_http_options){ .stream_bodies = round % 2 }, (fk_stage){ 0 });
        rig.gathered = &session;
        gather_session(&seed, sizes);
        rig.gathered = NULL;
        for (size_t skipped = sizeof PREFACE, i = 0; i < 4; i++) {
            char *byte =
                &session.start[skipped + random_below(&seed, fk_buf_len(&session) - skipped)];
            *byte = (char)(*byte ^ 1 << random_below(&seed, 8));
        }
        feed(fk_buf_bytes(&session));
        fk_buf_clear(&session);
        assert_int_equal(is_closed(), strstr(take_output(), "GOAWAY") != NULL);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HTTP2_TEST(only_a_first_request_can_be_the_preface),
        HTTP2_TEST(a_malformed_request_resets_its_stream_and_still_updates_the_table),
        HTTP2_TEST(a_connection_error_names_the_last_stream_and_fails_the_open_ones),
        HTTP2_TEST(the_tables_size_may_change_only_before_a_blocks_fields),
        HTTP2_TEST(a_stream_past_the_limit_is_refused),
        HTTP2_TEST(each_flood_ends_the_connection),
        HTTP2_TEST(pings_at_a_modest_rate_are_no_flood_and_do_not_keep_a_connection),
        HTTP2_TEST(a_block_that_never_ends_times_out),
        HTTP2_TEST(a_window_that_never_opens_ends_the_connection),
        HTTP2_TEST(one_shut_window_ends_only_its_stream_while_other_responses_flow),
        HTTP2_TEST(a_drain_serves_the_requests_that_are_on_their_way),
        HTTP2_TEST(after_the_end_of_input_whole_requests_have_a_time_to_be_answered),
        HTTP2_TEST(a_repeated_block_has_its_own_stream_and_body),
        HTTP2_TEST(a_block_that_adds_to_the_table_does_so_each_time),
        HTTP2_TEST(a_bad_entry_of_the_table_is_refused_each_time),
        HTTP2_TEST(a_repeated_block_waits_for_a_pause_and_heeds_the_limit),
        HTTP2_TEST(blocks_mean_the_same_together_as_decoded_afresh),
        HTTP2_TEST(a_skipped_id_is_told_from_a_reset_one_after_a_move),
        HTTP2_TEST(a_deferred_stream_delays_the_move_until_it_is_answered),
        HTTP2_TEST(splits_and_moves_at_any_byte_change_no_response),
        HTTP2_TEST(damaged_sessions_get_whole_frames_and_leak_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
