/* Both sides of HTTP/2's default limits. */
#include "tests/unit/http2/fixture.h"

#include <sys/param.h>

enum { KIB = 1024, MIB = KIB * KIB, MAX_BLOCK = 128 * KIB };

/* GET / from the static table, with the authority "h". */
#define REQUEST "\x82\x86\x84\1\1h"

static void assert_calmed(void)
{
    const char *goaway = strstr(take_output(), "GOAWAY");

    assert_true(goaway && strstr(goaway, " 11;")); /* ENHANCE_YOUR_CALM */
}

static void send_pings(int count)
{
    while (count-- > 0)
        send_frame(HTTP2_PING, HTTP2_END_STREAM, 0, FK_LIT("an ACK.."));
}

static void a_burst_of_8000_frames_is_followed_by_250_a_second(void **state)
{
    (void)state;
    advance(FK_SECONDS(1));
    send_pings(8000);
    advance(FK_SECONDS(1));
    send_pings(250);
    assert_false(is_closed());
    send_pings(1);
    assert_calmed();
}

static void a_reset_counts_as_8_frames(void **state)
{
    (void)state;
    advance(FK_SECONDS(1));
    for (uint32_t i = 0; i <= 1000; i++) {
        assert_false(is_closed());
        send_fields(2 * i + 1, END, GET("/"));
        send_number(HTTP2_RST_STREAM, 2 * i + 1, HTTP2_CANCEL);
    }
    assert_calmed();
}

static void a_block_has_64_more_continuations_than_it_needs(void **state)
{
    (void)state;
    for (uint32_t id = 1, count = MAX_BLOCK / HTTP2_MAX_PAYLOAD + 64; id <= 3; id += 2, count++) {
        send_frame(HTTP2_HEADERS, END, id, FK_LIT(REQUEST));
        for (uint32_t i = 1; i <= count; i++)
            send_frame(HTTP2_CONTINUATION, i == count ? HTTP2_END_HEADERS : 0, id, FK_LIT(""));
        assert_int_equal(app_of(id) != NULL, id == 1);
    }
    assert_calmed();
}

/* Sends a request whose other fields take `size` bytes, as sent. */
static void send_large_request(uint32_t id, size_t size)
{
    enum { FIELD_SIZE = 4 * KIB, VALUE_SIZE = FIELD_SIZE - 6 };
    fk_buf block = { 0 };

    fk_buf_put(&block, FK_LIT(REQUEST));
    for (; size > 0; size -= FIELD_SIZE) {
        fk_buf_put(&block, FK_LIT("\0\1a\x7f\xfb\x1e")); /* the name, and VALUE_SIZE */
        fk_buf_put(&block, pattern(VALUE_SIZE));
    }
    fk_bytes rest = fk_buf_bytes(&block);
    for (unsigned type = HTTP2_HEADERS; rest.len > 0; type = HTTP2_CONTINUATION) {
        fk_bytes piece = fk_slice(rest, 0, MIN(rest.len, (size_t)HTTP2_MAX_PAYLOAD));
        rest = fk_skip(rest, piece.len);
        send_frame(type, (type == HTTP2_HEADERS ? END : 0) | (rest.len ? 0 : HTTP2_END_HEADERS), id,
                   piece);
    }
    fk_buf_clear(&block);
}

static void a_block_of_twice_the_limits_ends_the_connection(void **state)
{
    (void)state;
    send_large_request(1, MAX_BLOCK - 4 * KIB);
    assert_output_has(":status=431");
    send_large_request(3, MAX_BLOCK + 4 * KIB);
    assert_calmed();
}

static void max_head_is_capped_at_1_mib(void **state)
{
    (void)state;
    connect_with((fk_http_options){ .max_target = SIZE_MAX, .max_head = SIZE_MAX });
    send_large_request(1, 4 * MIB - 16 * KIB);
    assert_output_has(":status=431");
    send_large_request(3, 4 * MIB + 4 * KIB);
    assert_calmed();
}

static void a_frame_has_16_kib_and_30_seconds(void **state)
{
    char header[HTTP2_FRAME_HEADER];

    (void)state;
    http2_store_frame(header, (struct http2_frame){ HTTP2_MAX_PAYLOAD + 1, HTTP2_HEADERS, 0, 1 });
    feed(fk_view(header, sizeof header));
    assert_output("GOAWAY 0 last=0 6;");

    connect_plainly(state);
    http2_store_frame(header, (struct http2_frame){ HTTP2_MAX_PAYLOAD, HTTP2_HEADERS, 0, 1 });
    feed(fk_view(header, sizeof header));
    advance(FK_SECONDS(29));
    feed(FK_LIT("\x82"));
    assert_false(is_closed());
    advance(FK_SECONDS(1));
    assert_calmed();
}

static void the_header_table_has_4_kib(void **state)
{
    (void)state;
    send_frame(HTTP2_HEADERS, END | HTTP2_END_HEADERS, 1, FK_LIT("\x3f\xe1\x1f" REQUEST));
    assert_non_null(app_of(1));
    send_frame(HTTP2_HEADERS, END | HTTP2_END_HEADERS, 3, FK_LIT("\x3f\xe2\x1f" REQUEST));
    assert_output_has("GOAWAY 0 last=1 9;");
}

static void a_stream_is_reset_with_64_mib_unsent(void **state)
{
    fk_bytes piece;

    (void)state;
    set_initial_window(0);
    send_fields(1, END, GET("/"));
    respond((fk_http_response){ .id = 1, .body_follows = true });
    take(&rig.input);
    assert_int_equal(fk_keep(&piece, pattern(MIB)), 0);
    int count = 0;
    for (; app_of(1) && count < 100; count++)
        write_chunk((fk_http_chunk){ .id = 1, .data = piece });
    fk_drop(&piece);

    assert_in_range(count, 65, 66);
    assert_input("{ENOBUFS}");
    assert_output_has("RST 1 ");
    assert_false(is_closed());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HTTP2_TEST(a_burst_of_8000_frames_is_followed_by_250_a_second),
        HTTP2_TEST(a_reset_counts_as_8_frames),
        HTTP2_TEST(a_block_has_64_more_continuations_than_it_needs),
        HTTP2_TEST(a_block_of_twice_the_limits_ends_the_connection),
        HTTP2_TEST(max_head_is_capped_at_1_mib),
        HTTP2_TEST(a_frame_has_16_kib_and_30_seconds),
        HTTP2_TEST(the_header_table_has_4_kib),
        HTTP2_TEST(a_stream_is_reset_with_64_mib_unsent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
