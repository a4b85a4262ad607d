/* The headers that an application adds to the codec's own error responses. */
#include "tests/unit/http/fixture.h"

#include <errno.h>
#include <sys/param.h>

#define ORIGIN "oRigin: \thttps://a.example \r\n"
#define LONG "0123456789012345678901234567890123456789012345678901234567890123456789"

static size_t echo_origin(fk_ctx *ctx, const fk_http_request *request, int status,
                          fk_http_header *out)
{
    const fk_bytes *origin = fk_http_find_header(request, FK_LIT("origin"));

    assert_ptr_equal(ctx, fk_pipeline_find(ctx, "http"));
    assert_true(status >= 400);
    out[0] = (fk_http_header){ FK_LIT("Seen"), origin ? *origin : FK_LIT("none") };
    return 1;
}

static void connect_echoing(bool stream_bodies)
{
    static const char *const fields[] = { "origin", NULL };

    connect_with((fk_http_options){ .max_target = 64,
                                    .max_head = 64,
                                    .max_body = 10,
                                    .stream_bodies = stream_bodies,
                                    .error_headers = echo_origin,
                                    .error_fields = fields });
}

static void assert_seen(int status, const char *origin)
{
    const char *output = take_output();
    char expected[64];

    snprintf(expected, sizeof expected, "HTTP/1.1 %d ", status);
    assert_non_null(strstr(output, expected));
    snprintf(expected, sizeof expected, "\r\nSeen: %s\r\n", origin);
    assert_non_null(strstr(output, expected));
    assert_true(is_closed());
}

static void field_is_seen_however_the_rejected_request_is_split(void **state)
{
    static const struct {
        const char *text;
        int status;
    } cases[] = {
        { "GET /" LONG " HTTP/1.1\r\nHost: h\r\n" ORIGIN "\r\n", 414 },
        { POST("A: " LONG "\r\n" ORIGIN), 431 },
        { POST(ORIGIN "A: " LONG "\r\n"), 431 },
        { POST("Content-Length: 11\r\n" ORIGIN), 413 },
        { POST(ORIGIN "Bad Name: 1\r\n"), 400 },
        { "POST / HTTP/1.1\r\nHost:\r\n" ORIGIN "Transfer-Encoding:chunked\r\n\r\nb\r\n", 413 },
    };

    (void)state;
    for (size_t i = 0; i < 2 * COUNT(cases); i++) {
        fk_bytes text = fk_text(cases[i / 2].text);
        for (size_t step = 1; step <= text.len; step++) {
            connect_echoing(i % 2);
            for (size_t at = 0; at < text.len; at += step)
                feed_bytes(fk_slice(text, at, MIN(step, text.len - at)));
            assert_seen(cases[i / 2].status, "https://a.example");
        }
    }
}

static void field_is_seen_behind_any_amount_of_head(void **state)
{
    (void)state;
    connect_echoing(false);
    feed("GET /");
    for (int i = 0; i < 1000; i++)
        feed(LONG);
    assert_int_equal(fk_pending_bytes(fk_pipeline_find(rig.app, "http")).len, 0);
    feed(" HTTP/1.1\r\n");
    for (int i = 0; i < 1000; i++)
        feed("A: b\r\n");
    feed(ORIGIN);
    assert_seen(414, "https://a.example");
}

static void field_is_seen_in_a_request_that_times_out_or_lacks_memory(void **state)
{
    static const char *const starts[] = { "GET / HTTP/1.1\r\n" ORIGIN "Ho",
                                          POST(ORIGIN "Content-Length: 5\r\n") "ab" };

    (void)state;
    for (size_t i = 0; i < 2 * COUNT(starts); i++) {
        connect_echoing(i % 2);
        feed(starts[i / 2]);
        advance(FK_SECONDS(30));
        assert_seen(408, "https://a.example");

        connect_echoing(i % 2);
        feed(starts[i / 2]);
        fk_fire_error(fk_embedded_head(rig.channel), -ENOMEM);
        advance(0);
        assert_seen(503, "https://a.example");
    }
}

static void field_waits_with_its_error_for_earlier_answers(void **state)
{
    (void)state;
    connect_echoing(false);
    feed(GET("/") POST("A: " LONG "\r\n" ORIGIN));
    assert_output("");
    answer(1, "a");
    assert_seen(431, "https://a.example");
}

static void field_that_is_cut_short_invalid_or_past_the_head_is_not_seen(void **state)
{
    (void)state;
    connect_echoing(false);
    feed("GET /" LONG " HTTP/1.1\r\nOrigin: a\rb\r\n\r\n" ORIGIN);
    assert_seen(414, "none");

    connect_echoing(false);
    feed("GET /" LONG " HTTP/1.1\r\nOrigin: https://a.ex");
    assert_output("");
    advance(FK_SECONDS(2));
    assert_seen(414, "none");

    connect_echoing(false);
    feed("GET /" LONG);
    fire(fk_fire_input_end);
    assert_seen(414, "none");
}

static void request_that_a_close_leaves_unanswered_gets_the_headers_too(void **state)
{
    (void)state;
    connect_echoing(false);
    feed(GET("/"));
    fire(fk_close);
    assert_seen(503, "none");
}

static void field_is_seen_when_a_close_interrupts_the_body(void **state)
{
    (void)state;
    for (int streams = 0; streams < 2; streams++) {
        connect_echoing(streams);
        feed(POST(ORIGIN "Content-Length: 5\r\n") "ab");
        fire(fk_close);
        assert_seen(503, "https://a.example");
    }
}

static void invalid_interim_response_does_not_disturb_the_body(void **state)
{
    (void)state;
    connect_echoing(false);
    feed(POST(ORIGIN "Content-Length: 5\r\n") "ab");
    respond((fk_http_response){ .id = 1, .status = 103, .content_type = "\n" });
    assert_non_null(strstr(take_output(), "HTTP/1.1 500 "));
    feed("cde" GET("/"));
    answer(2, "b");
    assert_output(ANSWER("b"));
}

static size_t split_response(fk_ctx *ctx, const fk_http_request *request, int status,
                             fk_http_header *out)
{
    (void)ctx, (void)request, (void)status;
    out[0] = (fk_http_header){ FK_LIT("A"), FK_LIT("b\r\nC: d") };
    return 1;
}

static void invalid_headers_are_left_out(void **state)
{
    (void)state;
    connect_with((fk_http_options){ .error_headers = split_response });
    feed("GET / HTTP/1.1\r\n\r\n");
    assert_refused(400, "Host is missing");
}

static void field_is_seen_in_a_line_of_up_to_1_kib(void **state)
{
    char line[1100];

    (void)state;
    for (int size = 1024; size <= 1025; size++) {
        snprintf(line, sizeof line, "Origin:%*s\r\n\r\n", size - (int)strlen("Origin:\r"), "o");
        connect_echoing(false);
        feed("GET /" LONG " HTTP/1.1\r\n");
        feed(line);
        assert_seen(414, size == 1024 ? "o" : "none");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HTTP_TEST(field_is_seen_however_the_rejected_request_is_split),
        HTTP_TEST(field_is_seen_behind_any_amount_of_head),
        HTTP_TEST(field_is_seen_in_a_request_that_times_out_or_lacks_memory),
        HTTP_TEST(field_waits_with_its_error_for_earlier_answers),
        HTTP_TEST(field_that_is_cut_short_invalid_or_past_the_head_is_not_seen),
        HTTP_TEST(request_that_a_close_leaves_unanswered_gets_the_headers_too),
        HTTP_TEST(field_is_seen_when_a_close_interrupts_the_body),
        HTTP_TEST(invalid_interim_response_does_not_disturb_the_body),
        HTTP_TEST(invalid_headers_are_left_out),
        HTTP_TEST(field_is_seen_in_a_line_of_up_to_1_kib),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
