/* A stream keeps the contract of fyke/http.h, and touches no other. */
#include "lib/http/syntax.h"
#include "tests/unit/http2/fixture.h"

#include <fyke/attribute.h>
#include <fyke/completion.h>
#include <fyke/socket.h>

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define JSON " content-type=application/json "

static void requests_arrive_as_in_http_1_and_are_answered_in_any_order(void **state)
{
    (void)state;
    fk_http_header headers[] = { { FK_LIT("X-Up"), FK_LIT(" v ") },
                                 { FK_LIT("Keep-Alive"), FK_LIT("1") } };

    send_fields(1, END, GET("/a?b") " cookie=x=1 accept=* host=H cookie=y=2");
    send_fields(3, END, ":method=HEAD :scheme=https :path=/ host=h");
    assert_input("GET /a?b [host=h][accept=*][cookie=x=1; y=2]<>HEAD /? [host=h]<>");
    respond((fk_http_response){ .id = 3, .body = FK_LIT("abc") });
    respond((fk_http_response){ .id = 1, .status = 103 });
    respond((fk_http_response){ .id = 1,
                                .status = 404,
                                .content_type = "a/b",
                                .headers = headers,
                                .header_count = 2,
                                .body = FK_LIT("no"),
                                .close = true });
    assert_output("HEADERS 3 :status=200 content-length=3 END;HEADERS 1 :status=103;"
                  "HEADERS 1 :status=404 content-type=a/b x-up=v content-length=2;DATA 1 no END;");
    assert_null(app_of(1));
    assert_false(is_closed());
}

static void a_body_is_aggregated_with_its_trailers(void **state)
{
    (void)state;
    send_fields(1, 0, POST " content-length=4 expect=100-continue");
    assert_output("HEADERS 1 :status=100;");
    send_data(1, 0, "ab");
    send_frame(HTTP2_DATA, HTTP2_PADDED, 1, FK_LIT("\2cd\0\0"));
    assert_input("");
    send_fields(1, END, "sum=7");
    assert_input("POST /? [host=h][content-length=4][expect=100-continue]<abcd>[sum=7]");
}

static void reject_head(fk_ctx *ctx, const fk_http_request *request)
{
    fk_http_respond(ctx, &(fk_http_response){ .id = request->id, .status = 401 });
}

static void a_head_can_be_rejected_and_its_body_is_then_ignored(void **state)
{
    (void)state;
    rig.on_head = reject_head;
    send_fields(1, 0, POST " expect=100-continue");
    assert_output("HEADERS 1 :status=401 content-length=0 END;");
    advance(FK_SECONDS(1));
    assert_output("RST 1 0;");
    send_data(1, 0, "on its way");
    send_fields(1, END, "late=trailer");
    assert_output("");
    assert_input("");
}

static void stream_head(fk_ctx *ctx, const fk_http_request *request)
{
    fk_http_stream_body(ctx, request->id);
}

static void withhold(fk_ctx *ctx, fk_msg msg)
{
    if (FK_AS(fk_http_request, msg))
        fk_http_withhold_continue(ctx, FK_AS(fk_http_request, msg)->id);
}

static void a_streamed_body_has_no_limit_and_may_outlast_its_response(void **state)
{
    (void)state;
    rig.on_head = stream_head;
    rig.on_read = withhold;
    send_fields(1, 0, POST " expect=100-continue");
    assert_output("WINDOW 1 983041;");
    respond((fk_http_response){ .id = 1, .status = 100 });
    respond((fk_http_response){ .id = 1, .status = 204 });
    send_data(1, 0, "a");
    send_data(1, END, "b");
    assert_input("POST /? [host=h][expect=100-continue]<ab>");
    assert_output("HEADERS 1 :status=100;HEADERS 1 :status=204 END;");
    assert_null(app_of(1));
}

static void a_paused_stream_keeps_its_window_shut_while_others_go_on(void **state)
{
    (void)state;
    connect_with((fk_http_options){ .stream_bodies = true });
    rig.on_active = fk_pause;
    send_fields(1, 0, POST);
    for (int i = 0; i < 3; i++)
        send_frame(HTTP2_DATA, 0, 1, pattern(HTTP2_MAX_PAYLOAD));
    rig.on_active = NULL;
    send_fields(3, END, GET("/"));
    assert_input("GET /? [host=h]<>");
    assert_output("");

    advance(FK_SECONDS(60));
    assert_int_equal(fk_embedded_move(rig.channel, NULL), 0); /* pauses stay behind */
    assert_input("POST /? [host=h]<(49152)");
    assert_output("WINDOW 1 507905;");

    fk_pause(app_of(1));
    send_data(1, 0, "a");
    send_fields(1, END, "b=c");
    assert_input("");
    fk_resume(app_of(1));
    advance(0);
    assert_input("a>[b=c]");
}

static void expect_question_mark(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);

    (void)ctx;
    assert_int_equal(request->query.ptr == fk__http_empty_query,
                     fk_equal(request->path, FK_LIT("/a")));
}

static void a_waiting_request_moves_with_its_empty_query(void **state)
{
    (void)state;
    rig.on_read = expect_question_mark;
    for (uint32_t id = 1; id <= 3; id += 2) {
        rig.on_active = fk_pause;
        send_fields(id, END, id == 1 ? GET("/a?") : GET("/b"));
        assert_input("");
        rig.on_active = NULL;
        assert_int_equal(fk_embedded_move(rig.channel, NULL), 0);
        assert_input(id == 1 ? "GET /a? [host=h]<>" : "GET /b? [host=h]<>");
    }
}

static void data_beyond_the_window_resets_only_its_stream(void **state)
{
    (void)state;
    rig.on_active = fk_pause;
    send_fields(1, 0, POST);
    for (int i = 0; i < 4; i++)
        send_frame(HTTP2_DATA, 0, 1, pattern(HTTP2_MAX_PAYLOAD));
    assert_output("RST 1 3;");
    assert_false(is_closed());
}

static void a_shut_window_makes_only_its_stream_unwritable(void **state)
{
    (void)state;
    set_initial_window(2);
    send_fields(1, END, GET("/"));
    send_fields(3, END, GET("/"));
    respond((fk_http_response){ .id = 1, .body = pattern(70000), .body_follows = true });
    assert_false(fk_is_writable(app_of(1)));
    assert_true(fk_is_writable(app_of(3)));
    respond((fk_http_response){ .id = 3, .body = FK_LIT("ok") });
    assert_output("SETTINGS 0 END;HEADERS 1 :status=200;DATA 1 ab;"
                  "HEADERS 3 :status=200 content-length=2;DATA 3 ok END;");

    send_number(HTTP2_WINDOW_UPDATE, 1, 100000);
    assert_true(fk_is_writable(app_of(1)));
    write_chunk((fk_http_chunk){ .id = 1, .last = true });
    assert_null(strstr(take_output(), "END"));
    assert_int_equal(fk_buf_len(&rig.bodies[1]), HTTP2_INITIAL_WINDOW - 2);
    send_number(HTTP2_WINDOW_UPDATE, 0, 100000);
    assert_output("DATA 1 (4467);DATA 1  END;");
    assert_true(fk_equal(fk_buf_bytes(&rig.bodies[1]), pattern(70000)));
}

static void streams_take_turns_a_frame_each(void **state)
{
    (void)state;
    send_fields(1, END, GET("/"));
    send_fields(3, END, GET("/"));
    fk_embedded_set_writable(rig.channel, false);
    respond((fk_http_response){ .id = 1, .body = pattern(40000) });
    respond((fk_http_response){ .id = 3, .body = pattern(20000) });
    take_output();
    fk_embedded_set_writable(rig.channel, true);
    assert_output("DATA 1 (16384);DATA 3 (16384);DATA 1 (16384);DATA 3 (3616) END;"
                  "DATA 1 (7232) END;");
}

static void a_stated_length_allows_trailers_and_is_enforced(void **state)
{
    (void)state;
    fk_http_header trailer = { FK_LIT("Grpc-Status"), FK_LIT("0") };

    for (uint32_t id = 1; id <= 5; id += 2) {
        send_fields(id, END, GET("/"));
        respond((fk_http_response){ .id = id, .body_follows = true, .length = 2 });
    }
    take_output();
    write_chunk((fk_http_chunk){ .id = 1, .data = FK_LIT("abc") });
    write_chunk((fk_http_chunk){ .id = 3, .data = FK_LIT("a"), .last = true });
    write_chunk((fk_http_chunk){
        .id = 5, .data = FK_LIT("ab"), .last = true, .trailers = &trailer, .trailer_count = 1 });
    assert_output("RST 1 2;RST 3 2;DATA 5 ab;HEADERS 5 grpc-status=0 END;");
}

static void a_producer_stops_when_its_chunks_are_discarded(void **state)
{
    (void)state;
    connect_with((fk_http_options){ .stream_bodies = true });
    send_fields(1, 0, ":method=HEAD :scheme=http :authority=h :path=/");
    respond((fk_http_response){ .id = 1, .body_follows = true });
    write_chunk((fk_http_chunk){ .id = 1, .data = FK_LIT("a") });
    assert_false(fk_is_writable(app_of(1)));
}

static void a_file_that_is_too_short_resets_only_its_stream(void **state)
{
    (void)state;
    fk_file_region file = { memfd_create("body", 0), 1, 3 };

    assert_int_equal(write(file.fd, "0123", 4), 4);
    send_fields(1, END, GET("/"));
    send_fields(3, END, GET("/"));
    respond((fk_http_response){ .id = 1, .body = FK_LIT("a"), .file = &file });
    file.len++;
    respond((fk_http_response){ .id = 3, .file = &file });
    close(file.fd);
    assert_output("HEADERS 1 :status=200 content-length=4;DATA 1 a;DATA 1 123 END;"
                  "HEADERS 3 :status=200 content-length=4;DATA 3 123;RST 3 2;");
    assert_false(is_closed());
}

static void a_large_head_is_continued_and_an_invalid_one_becomes_a_500(void **state)
{
    (void)state;
    fk_http_header large = { FK_LIT("a"), pattern(20000) }, bad = { FK_LIT("a"), FK_LIT("\n") };

    for (uint32_t id = 1; id <= 5; id += 2)
        send_fields(id, END, GET("/"));
    respond((fk_http_response){ .id = 1, .headers = &large, .header_count = 1 });
    assert_output_has("HEADERS 1 :status=200 END;CONTINUATION 1 a=abc");
    respond((fk_http_response){ .id = 3, .headers = &bad, .header_count = 1 });
    assert_output_has("HEADERS 3 :status=500" JSON);
    respond((fk_http_response){ .id = 5, .status = 101 });
    assert_output_has("HEADERS 5 :status=500" JSON);
}

static void a_close_an_abort_and_a_reset_each_end_one_stream(void **state)
{
    (void)state;
    for (uint32_t id = 1; id <= 9; id += 2)
        send_fields(id, END, GET("/"));
    take(&rig.input);
    assert_int_equal(connection_state(app_of(9))->streams, 5);

    fk_close(app_of(1));
    assert_output_has("HEADERS 1 :status=503" JSON);
    respond((fk_http_response){ .id = 3, .body_follows = true });
    fk_close(app_of(3));
    fk_abort(app_of(5));
    send_number(HTTP2_RST_STREAM, 7, HTTP2_CANCEL);
    assert_output("HEADERS 3 :status=200;RST 3 2;RST 5 2;");
    assert_input("{hangup}{ECONNRESET}");
    assert_int_equal(connection_state(app_of(9))->streams, 1);

    fk_fail(fk_embedded_head(rig.channel), -EPIPE);
    assert_false(fk_is_open(app_of(9)));
    advance(0);
    assert_input("{EPIPE}{EPIPE}");
}

static int last_status;

static void note_status(int status)
{
    last_status = status;
}

static size_t echo_origin(fk_ctx *ctx, const fk_http_request *request, int status,
                          fk_http_header *out)
{
    (void)ctx, (void)status;
    memcpy(out, request->headers, request->header_count * sizeof *out);
    return request->header_count;
}

static void assert_refused(int status)
{
    char expected[128];

    snprintf(expected, sizeof expected, ":status=%d" JSON "origin=o ", status);
    assert_output_has(expected);
    assert_int_equal(last_status, status);
    assert_input("");
}

static void limits_and_timeouts_get_the_codecs_answers(void **state)
{
    (void)state;
    connect_with((fk_http_options){ .max_target = 4,
                                    .max_head = 64,
                                    .max_body = 3,
                                    .on_status = note_status,
                                    .error_headers = echo_origin,
                                    .error_fields = (const char *[]){ "Origin", NULL } });
    send_fields(1, END, GET("/long") " origin=o");
    assert_refused(414);
    send_fields(3, END,
                GET("/") " a=0123456789012345678901234567890123456789012345678901 origin=o");
    assert_refused(431);
    send_fields(5, 0, POST " origin=o content-length=4");
    assert_refused(413);
    send_fields(7, 0, POST " origin=o");
    send_data(7, 0, "abcd");
    assert_refused(413);
    send_fields(9, END, GET("/") " origin=o expect=more");
    assert_refused(417);
    send_fields(11, 0, ":method=CONNECT :authority=h:1 origin=o");
    assert_refused(501);
    send_fields(13, 0, POST " origin=o");
    advance(FK_SECONDS(29));
    send_data(13, 0, "a");
    advance(FK_SECONDS(1));
    assert_refused(408);
    assert_false(is_closed());
}

static void new_requests_wait_while_much_is_queued(void **state)
{
    (void)state;
    set_initial_window(0);
    for (uint32_t id = 1; id <= 17; id += 2) {
        send_fields(id, END, GET("/"));
        if (id < 17)
            respond((fk_http_response){ .id = id, .body = pattern(1 << 20) });
    }
    assert_null(app_of(17));
    send_number(HTTP2_RST_STREAM, 1, HTTP2_CANCEL);
    assert_non_null(app_of(17));
}

static void note_result(fk_ctx *ctx, int result)
{
    (void)ctx;
    fk_buf_printf(&rig.input, "{written %d}", result);
}

static void a_barrier_waits_for_the_window(void **state)
{
    (void)state;
    set_initial_window(0);
    send_fields(1, END, GET("/"));
    respond((fk_http_response){ .id = 1, .body = FK_LIT("a"), .body_follows = true });
    fk_then(app_of(1), fk_when_written(app_of(1)), note_result);
    advance(0);
    assert_input("GET /? [host=h]<>");
    set_initial_window(1);
    assert_input("{written 0}");
}

static int additions;

static int count_addition(fk_ctx *ctx, const void *cfg)
{
    (void)ctx, (void)cfg;
    additions++;
    return 0;
}

static int add_helper(fk_ctx *ctx, const void *cfg)
{
    static const fk_handler helper = { .name = "helper", .on_added = count_addition };

    (void)cfg;
    return fk_pipeline_add_after(ctx, "http", (fk_stage){ .handler = &helper });
}

static void a_stream_has_each_handler_once_and_the_connections_peer(void **state)
{
    (void)state;
    static const fk_handler adder = { .name = "adder", .on_added = add_helper };
    fk_address peer, seen;

    open_channel((fk_http_options){ 0 }, (fk_stage){ .handler = &adder });
    assert_int_equal(fk_address_parse(&peer, "192.0.2.1:7"), 0);
    fk_attribute_set(fk_embedded_head(rig.channel), FK_MSG(fk_real_peer, &peer));
    greet();
    send_fields(1, END, GET("/"));
    assert_int_equal(additions, 2);
    assert_non_null(fk_pipeline_find(app_of(1), "helper"));
    assert_int_equal(fk_peer_address(app_of(1), &seen), 0);
    assert_memory_equal(&seen.ipv4, &peer.ipv4, sizeof peer.ipv4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HTTP2_TEST(requests_arrive_as_in_http_1_and_are_answered_in_any_order),
        HTTP2_TEST(a_body_is_aggregated_with_its_trailers),
        HTTP2_TEST(a_head_can_be_rejected_and_its_body_is_then_ignored),
        HTTP2_TEST(a_streamed_body_has_no_limit_and_may_outlast_its_response),
        HTTP2_TEST(a_paused_stream_keeps_its_window_shut_while_others_go_on),
        HTTP2_TEST(a_waiting_request_moves_with_its_empty_query),
        HTTP2_TEST(data_beyond_the_window_resets_only_its_stream),
        HTTP2_TEST(a_shut_window_makes_only_its_stream_unwritable),
        HTTP2_TEST(streams_take_turns_a_frame_each),
        HTTP2_TEST(a_stated_length_allows_trailers_and_is_enforced),
        HTTP2_TEST(a_producer_stops_when_its_chunks_are_discarded),
        HTTP2_TEST(a_file_that_is_too_short_resets_only_its_stream),
        HTTP2_TEST(a_large_head_is_continued_and_an_invalid_one_becomes_a_500),
        HTTP2_TEST(a_close_an_abort_and_a_reset_each_end_one_stream),
        HTTP2_TEST(limits_and_timeouts_get_the_codecs_answers),
        HTTP2_TEST(new_requests_wait_while_much_is_queued),
        HTTP2_TEST(a_barrier_waits_for_the_window),
        HTTP2_TEST(a_stream_has_each_handler_once_and_the_connections_peer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
