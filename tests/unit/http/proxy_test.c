/* The PROXY protocol's stage, trusted proxies, and X-Forwarded-For. */
#include "tests/support/log.h"
#include "tests/support/unit.h"

#include <fyke/attribute.h>
#include <fyke/embedded.h>
#include <fyke/executor.h>
#include <fyke/offload.h>
#include <fyke/proxy.h>

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <sys/param.h>

#define V2 "\r\n\r\n\0\r\nQUIT\n"
#define IPV4_BLOCK "\xc0\x00\x02\x01\x0a\x00\x00\x01\x04\xd2\x00\x50"
#define V1_LINE "PROXY TCP4 192.0.2.1 10.0.0.1 1234 80\r\n"

static uint64_t seed = 2014;

/* What the handler after the stage has seen. An embedded channel has no peer of its own: "<->". */
static char seen[4096];

static void note(fk_bytes text)
{
    size_t len = strlen(seen);

    snprintf(seen + len, sizeof seen - len, "%.*s", (int)text.len, text.ptr);
}

static void note_peer(fk_ctx *ctx)
{
    char text[FK_ADDRESS_TEXT_SIZE];
    fk_address peer;

    note(FK_LIT("<"));
    note(fk_text(fk_peer_address(ctx, &peer) == 0 ? fk_address_format(&peer, text) : "-"));
    note(FK_LIT(">"));
}

static void note_read(fk_ctx *ctx, fk_msg msg)
{
    (void)ctx;
    note(*FK_AS(fk_bytes, msg));
}

static void note_drain(fk_ctx *ctx)
{
    (void)ctx;
    note(FK_LIT("(drain)"));
}

static void note_inactive(fk_ctx *ctx)
{
    (void)ctx;
    note(FK_LIT("."));
}

static int note_restore(fk_ctx *ctx, fk_bytes state)
{
    (void)state;
    note_peer(ctx);
    return 0;
}

static const fk_handler witness = { .name = "witness",
                                    .on_active = note_peer,
                                    .on_read = note_read,
                                    .on_drain = note_drain,
                                    .on_inactive = note_inactive,
                                    .on_save = fk_save_nothing,
                                    .on_restore = note_restore };

static fk_embedded *open_channel(void)
{
    fk_embedded *channel;

    seen[0] = '\0';
    assert_int_equal(
        fk_embedded_new(&channel, FK_PIPELINE(fk_proxy_protocol(NULL), { .handler = &witness })),
        0);
    return channel;
}

/* Feeds the input in pieces of up to `most` bytes. Returns whether the channel is still open. */
static bool play(fk_bytes in, size_t most)
{
    fk_embedded *channel = open_channel();

    while (in.len && fk_embedded_head(channel)) {
        size_t len = most == SIZE_MAX ? in.len : 1 + random_below(&seed, MIN(most, in.len));
        fk_embedded_feed(channel, fk_slice(in, 0, len));
        in = fk_skip(in, len);
    }
    bool is_open = fk_embedded_head(channel);
    fk_embedded_free(channel);
    return is_open;
}

/* With `expected` empty, the connection must be refused. */
static void assert_gives(fk_bytes in, const char *expected)
{
    static const size_t pieces[] = { SIZE_MAX, 1, 20 };

    for (size_t i = 0; i < sizeof pieces / sizeof *pieces; i++) {
        capture_log();
        bool is_open = play(in, pieces[i]);
        const char *log = captured_log();
        assert_string_equal(seen, expected);
        assert_int_equal(is_open, *expected != '\0');
        assert_true(!is_open || !*log);
    }
}

static void a_header_gives_the_client_and_passes_the_rest_on(void **state)
{
    (void)state;
    assert_gives(FK_LIT(V1_LINE "PROXY x"), "<192.0.2.1:1234>PROXY x.");
    assert_gives(FK_LIT("PROXY TCP6 2001:DB8::1 ::1 65535 0\r\nx"), "<[2001:db8::1]:65535>x.");
    assert_gives(FK_LIT(V2 "\x21\x11\0\x0c" IPV4_BLOCK "x"), "<192.0.2.1:1234>x.");
    assert_gives(FK_LIT(V2 "\x21\x11\0\x14" IPV4_BLOCK "\x04\0\0\xea\0\2hix"),
                 "<192.0.2.1:1234>x.");
}

static void a_header_without_a_tcp_client_leaves_the_peer(void **state)
{
    (void)state;
    assert_gives(FK_LIT("PROXY UNKNOWN\r\nx"), "<->x.");
    assert_gives(FK_LIT("PROXY UNKNOWN anything at all\r\nx"), "<->x.");
    assert_gives(FK_LIT(V2 "\x20\0\0\0x"), "<->x.");
    assert_gives(FK_LIT(V2 "\x20\x11\0\x0c" IPV4_BLOCK "x"), "<->x.");
    assert_gives(FK_LIT(V2 "\x20\xff\0\2..x"), "<->x.");
    assert_gives(FK_LIT(V2 "\x21\0\0\2..x"), "<->x.");
    assert_gives(FK_LIT(V2 "\x21\x12\0\x0c" IPV4_BLOCK "x"), "<->x.");
}

static void anything_else_is_refused(void **state)
{
    const fk_bytes inputs[] = {
        FK_LIT("G"),
        FK_LIT("\x16\x03\x01"),
        FK_LIT("PROXY \n"),
        FK_LIT("PROXY \r\n"),
        FK_LIT("PROXY UNKNOWN\n"),
        FK_LIT("PROXY UNKNOWNS\r\n"),
        FK_LIT("PROXY UDP4 192.0.2.1 10.0.0.1 1234 80\r\n"),
        FK_LIT("PROXY TCP6 192.0.2.1 10.0.0.1 1234 80\r\n"),
        FK_LIT("PROXY TCP4 ::1 10.0.0.1 1234 80\r\n"),
        FK_LIT("PROXY TCP4 192.0.2.1 ::1 1234 80\r\n"),
        FK_LIT("PROXY TCP4  192.0.2.1 10.0.0.1 1234 80\r\n"),
        FK_LIT("PROXY TCP4 192.0.2.01 10.0.0.1 1234 80\r\n"),
        FK_LIT("PROXY TCP4 192.0.2.1\0 10.0.0.1 1234 80\r\n"),
        FK_LIT("PROXY TCP4 192.0.2.1 10.0.0.1 01234 80\r\n"),
        FK_LIT("PROXY TCP4 192.0.2.1 10.0.0.1 +1 80\r\n"),
        FK_LIT("PROXY TCP4 192.0.2.1 10.0.0.1 1234 65536\r\n"),
        FK_LIT("PROXY TCP4 192.0.2.1 10.0.0.1 1234\r\n"),
        FK_LIT("PROXY TCP4 192.0.2.1 10.0.0.1 1234 80 \r\n"),
        FK_LIT(V2 "\x11\x11\0\x0c"),
        FK_LIT(V2 "\x22\x11\0\x0c"),
        FK_LIT(V2 "\x21\x41\0\x0c"),
        FK_LIT(V2 "\x21\x13\0\x0c"),
        FK_LIT(V2 "\x21\x21\0\x0c" IPV4_BLOCK),
        FK_LIT(V2 "\x21\x31\0\x0c" IPV4_BLOCK),
        FK_LIT(V2 "\x21\x11\0\x0e" IPV4_BLOCK "\x04\0"),
        FK_LIT(V2 "\x21\x11\0\x10" IPV4_BLOCK "\x04\0\2.."),
    };
    char line[128];

    (void)state;
    for (size_t i = 0; i < sizeof inputs / sizeof *inputs; i++)
        assert_gives(inputs[i], "");
    snprintf(line, sizeof line, "%-105s\r\n", "PROXY UNKNOWN");
    assert_gives(fk_text(line), "<->.");
    snprintf(line, sizeof line, "%-106s\r\n", "PROXY UNKNOWN");
    assert_gives(fk_text(line), "");
}

static void a_checksum_must_match(void **state)
{
    char header[] = V2 "\x21\x11\0\x16" IPV4_BLOCK "\3\0\4\x55\x2a\x6f\x55\4\0\0";
    fk_bytes in = fk_view(header, sizeof header - 1);

    (void)state;
    assert_gives(in, "<192.0.2.1:1234>.");
    header[16]++; /* the client's address */
    assert_gives(in, "");
    assert_gives(FK_LIT(V2 "\x21\x11\0\x0f" IPV4_BLOCK "\3\0\0"), "");
}

static void put_random(fk_buf *out, size_t count)
{
    while (count--)
        fk_buf_put_be(out, 1, random_below(&seed, 3) ? random_below(&seed, 256) : 0);
}

/* Writes a valid header, and what the witness must see of it followed by an x. */
static void put_random_header(fk_buf *out, char *expected, size_t size)
{
    int family = random_below(&seed, 2) ? AF_INET : AF_INET6;
    size_t width = family == AF_INET ? 4 : 16;
    char source[INET6_ADDRSTRLEN], destination[INET6_ADDRSTRLEN];
    fk_buf block = { 0 };

    put_random(&block, 2 * width + 4);
    inet_ntop(family, block.start, source, sizeof source);
    inet_ntop(family, block.start + width, destination, sizeof destination);
    unsigned port = (unsigned)fk_load_be(block.start + 2 * width, 2);
    snprintf(expected, size, family == AF_INET ? "<%s:%u>x." : "<[%s]:%u>x.", source, port);

    for (size_t tlvs = random_below(&seed, 4); tlvs > 0; tlvs--) {
        size_t len = random_below(&seed, 300);
        fk_buf_put_be(&block, 1, 4 + random_below(&seed, 252)); /* 3 is the checksum */
        fk_buf_put_be(&block, 2, len);
        put_random(&block, len);
    }
    if (random_below(&seed, 2)) {
        fk_buf_printf(out, "PROXY TCP%d %s %s %u 443\r\n", family == AF_INET ? 4 : 6, source,
                      destination, port);
    } else {
        fk_buf_put(out, family == AF_INET ? FK_LIT(V2 "\x21\x11") : FK_LIT(V2 "\x21\x21"));
        fk_buf_put_be(out, 2, fk_buf_len(&block));
        fk_buf_put(out, fk_buf_bytes(&block));
    }
    fk_buf_clear(&block);
}

static void random_headers_are_read_back_and_damaged_ones_do_not_depend_on_splits(void **state)
{
    char expected[sizeof seen];
    size_t refused = 0;

    (void)state;
    for (int i = 0; i < 500; i++) {
        fk_buf in = { 0 };
        put_random_header(&in, expected, sizeof expected);
        fk_buf_put(&in, FK_LIT("x"));
        assert_gives(fk_buf_bytes(&in), expected);

        in.start[random_below(&seed, MIN(fk_buf_len(&in), 60))] = (char)random_next(&seed);
        capture_log();
        bool is_open = play(fk_buf_bytes(&in), SIZE_MAX);
        memcpy(expected, seen, sizeof seen);
        bool is_open_if_split = play(fk_buf_bytes(&in), 9);
        captured_log();
        assert_int_equal(is_open, is_open_if_split);
        assert_int_equal(strcspn(seen, ">"), strcspn(expected, ">"));
        assert_memory_equal(seen, expected, strcspn(seen, ">"));
        refused += !is_open;
        fk_buf_clear(&in);
    }
    assert_in_range(refused, 100, 450);
}

static void a_trickle_does_not_extend_the_timeout_and_a_header_ends_it(void **state)
{
    fk_embedded *channel = open_channel();

    (void)state;
    fk_embedded_advance(channel, FK_SECONDS(9));
    fk_embedded_feed(channel, FK_LIT("PROXY"));
    assert_non_null(fk_embedded_head(channel));
    capture_log();
    fk_embedded_advance(channel, FK_SECONDS(1));
    captured_log();
    assert_null(fk_embedded_head(channel));
    fk_embedded_free(channel);
    assert_string_equal(seen, "");

    channel = open_channel();
    fk_embedded_feed(channel, FK_LIT(V1_LINE));
    fk_embedded_advance(channel, FK_SECONDS(100));
    assert_non_null(fk_embedded_head(channel));
    fk_embedded_free(channel);

    const fk_proxy_options negative = { .timeout = -1 };
    assert_int_equal(fk_embedded_new(&channel, FK_PIPELINE(fk_proxy_protocol(&negative))), -EINVAL);
}

static void a_move_and_a_drain_wait_for_the_header(void **state)
{
    fk_embedded *channel = open_channel();

    (void)state;
    assert_int_equal(fk_embedded_move(channel, NULL), -EAGAIN);
    fk_fire_drain(fk_embedded_head(channel));
    fk_embedded_feed(channel, FK_LIT(V1_LINE));
    for (int i = 0; i < 2; i++) {
        assert_int_equal(fk_embedded_move(channel, NULL), 0);
        fk_embedded_feed(channel, FK_LIT("x"));
    }
    fk_embedded_advance(channel, FK_SECONDS(100));
    assert_string_equal(seen, "<192.0.2.1:1234>(drain)<192.0.2.1:1234>x<192.0.2.1:1234>x");
    fk_embedded_free(channel);
}

static void an_offloaded_handler_sees_the_client(void **state)
{
    fk_offload offload = { .stage.handler = &witness };
    fk_embedded *channel;

    (void)state;
    seen[0] = '\0';
    assert_int_equal(fk_executor_new(&offload.executor, NULL), 0);
    assert_int_equal(
        fk_embedded_new(&channel, FK_PIPELINE(fk_proxy_protocol(NULL),
                                              { &fk_offload_handler, &offload, NULL })),
        0);
    fk_embedded_feed(channel, FK_LIT(V1_LINE "x"));
    assert_string_equal(seen, "<192.0.2.1:1234>x");
    fk_embedded_free(channel);
    fk_executor_free(offload.executor);
}

/* Trusted proxies. */

static int trust_some(void **state)
{
    (void)state;
    return fk_trust_proxy("10.0.0.0/23") || fk_trust_proxy("2001:db8:8000::/33") ||
           fk_trust_proxy("192.0.2.9");
}

static fk_address address_of(const char *text)
{
    fk_address address;

    assert_int_equal(fk_address_parse(&address, text), 0);
    return address;
}

static bool is_trusted(const char *text)
{
    fk_address address = address_of(text);

    return fk_is_trusted_proxy(&address);
}

static void a_network_has_exactly_its_addresses(void **state)
{
    static const char *const bad[] = { "",      "*",  "host",      "10.0.0",      "10.0.0.1:80",
                                       "[::1]", "/8", "10.0.0.0/", "10.0.0.0/33", "::/129",
                                       "::/-1" };

    (void)state;
    assert_true(is_trusted("10.0.1.255:1") && is_trusted("[::ffff:10.0.0.0]:1"));
    assert_true(is_trusted("192.0.2.9:1") && is_trusted("[2001:db8:ffff::1]:1"));
    assert_false(is_trusted("10.0.2.0:1") || is_trusted("9.255.255.255:1"));
    assert_false(is_trusted("192.0.2.8:1") || is_trusted("[2001:db8:7fff::1]:1"));
    assert_false(is_trusted("[::10.0.0.1]:1") || is_trusted("unix:/a"));
    assert_int_equal(fk_trust_proxy("unix"), 0);
    assert_true(is_trusted("unix:/a"));
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        assert_non_null(fk_check_trusted_proxy(bad[i]));
        assert_int_equal(fk_trust_proxy(bad[i]), -EINVAL);
    }
}

/* The request has two X-Forwarded-For fields. */
static void assert_client(const char *peer, fk_bytes first, fk_bytes second, const char *expected)
{
    const fk_http_header headers[] = { { FK_LIT("X-Forwarded-For"), first },
                                       { FK_LIT("X-Real-IP"), FK_LIT("198.51.100.99") },
                                       { FK_LIT("x-forwarded-for"), second } };
    fk_http_request request = { .headers = headers, .header_count = 3 };
    fk_embedded *channel = open_channel();
    fk_address address = address_of(peer);
    char text[FK_ADDRESS_TEXT_SIZE];

    assert_int_equal(fk_attribute_set(fk_embedded_head(channel), FK_MSG(fk_real_peer, &address)),
                     0);
    assert_int_equal(fk_http_client_address(fk_embedded_head(channel), &request, &address), 0);
    assert_string_equal(fk_address_format(&address, text), expected);
    fk_embedded_free(channel);
}

static void the_client_is_the_last_entry_that_is_not_trusted(void **state)
{
    static const char *const cases[][4] = {
        { "203.0.113.7:5", "", "198.51.100.1, 10.0.0.3", "203.0.113.7:5" },
        { "10.0.0.2:5", "", "", "10.0.0.2:5" },
        { "10.0.0.2:5", "", "198.51.100.1, 203.0.113.7,\t10.0.0.3", "203.0.113.7:0" },
        { "10.0.0.2:5", "198.51.100.1", "203.0.113.7", "203.0.113.7:0" },
        { "10.0.0.2:5", "198.51.100.1, 2001:db8::1", ",10.0.0.3 ,, ", "[2001:db8::1]:0" },
        { "10.0.0.2:5", "", "10.0.0.4, 10.0.0.3", "10.0.0.4:0" },
        { "10.0.0.2:5", "", "[2001:db8::1]:443, 10.0.0.3:80", "[2001:db8::1]:443" },
        { "10.0.0.2:5", "198.51.100.1", "unknown, 10.0.0.3", "10.0.0.3:0" },
        { "10.0.0.2:5", "", "198.51.100.1, 203.0.113.7:99999", "10.0.0.2:5" },
    };

    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_client(cases[i][0], fk_text(cases[i][1]), fk_text(cases[i][2]), cases[i][3]);
}

static void nothing_that_a_client_sends_changes_its_address(void **state)
{
    static const char *const parts[] = {
        "10.0.0.3", "198.51.100.1", "::1", ",", ",", " ", ":", "[", "]", "80"
    };

    (void)state;
    for (int i = 0; i < 2000; i++) {
        fk_buf forged = { 0 };
        for (size_t count = 1 + random_below(&seed, 8); count > 0; count--)
            fk_buf_put(&forged, fk_text(parts[random_below(&seed, sizeof parts / sizeof *parts)]));
        assert_client("203.0.113.7:5", fk_buf_bytes(&forged), fk_buf_bytes(&forged),
                      "203.0.113.7:5");
        fk_buf_put(&forged, FK_LIT(", 203.0.113.7"));
        assert_client("10.0.0.2:5", fk_buf_bytes(&forged), FK_LIT("10.0.0.3"), "203.0.113.7:0");
        fk_buf_clear(&forged);
    }
}

static void a_drain_waits_a_second_for_the_header(void **state)
{
    fk_embedded *channel = open_channel();

    (void)state;
    fk_fire_drain(fk_embedded_head(channel));
    fk_embedded_advance(channel, FK_MS(999));
    assert_non_null(fk_embedded_head(channel));
    capture_log();
    fk_embedded_advance(channel, FK_MS(1));
    captured_log();
    assert_null(fk_embedded_head(channel));
    fk_embedded_free(channel);
}

/* A NOOP fills what the addresses leave, and one byte of data follows. */
static void a_header_of_version_2_may_be_as_long_as_its_field_can_say(void **state)
{
    static char input[16 + 0xffff + 1] = V2 "\x21\x11\xff\xff" IPV4_BLOCK "\x04\xff\xf0";

    (void)state;
    input[sizeof input - 1] = 'x';
    assert_true(play(fk_view(input, sizeof input), 1000));
    assert_string_equal(seen, "<192.0.2.1:1234>x.");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_header_gives_the_client_and_passes_the_rest_on),
        cmocka_unit_test(a_header_without_a_tcp_client_leaves_the_peer),
        cmocka_unit_test(anything_else_is_refused),
        cmocka_unit_test(a_checksum_must_match),
        cmocka_unit_test(random_headers_are_read_back_and_damaged_ones_do_not_depend_on_splits),
        cmocka_unit_test(a_trickle_does_not_extend_the_timeout_and_a_header_ends_it),
        cmocka_unit_test(a_move_and_a_drain_wait_for_the_header),
        cmocka_unit_test(an_offloaded_handler_sees_the_client),
        cmocka_unit_test(a_network_has_exactly_its_addresses),
        cmocka_unit_test(the_client_is_the_last_entry_that_is_not_trusted),
        cmocka_unit_test(nothing_that_a_client_sends_changes_its_address),
        cmocka_unit_test(a_drain_waits_a_second_for_the_header),
        cmocka_unit_test(a_header_of_version_2_may_be_as_long_as_its_field_can_say),
    };

    return cmocka_run_group_tests(tests, trust_some, NULL);
}
