/* What a client may send and what it may not (RFC 6455, sections 5, 7.4 and 8.1). */
#include "tests/unit/websocket/fixture.h"

/* In place of a first byte: the payload goes on the wire as it is. */
enum { RAW = 0x100 };

struct piece {
    int first;
    fk_bytes payload;
};

#define F(first, payload)                                                                          \
    {                                                                                              \
        first, FK_LIT_INIT(payload)                                                                \
    }
#define NO_MASK "\0\0\0\0"
#define TEN "0123456789"
#define BYTES_123 TEN TEN TEN TEN TEN TEN TEN TEN TEN TEN TEN TEN "abc"

static void check_outcome(const char *name, const char *way, size_t at, const char *expected)
{
    fk_bytes head = FK_LIT(SWITCHED(""));
    fk_bytes all = take(&output);

    assert_true(all.len >= head.len && fk_equal(fk_slice(all, 0, head.len), head));
    output.len = all.len - head.len;
    memmove(output.bytes, all.ptr + head.len, output.len);

    const char *frames = take_frames();
    if (strcmp(frames, expected) != 0)
        fail_msg("%s, %s %zu: expected %s, got %s", name, way, at, expected, frames);
    assert_int_equal(is_closed(), strstr(expected, "close(") != NULL);
    assert_int_equal(rig.closures, is_closed());
}

/* Sends the input behind a handshake: cut at each byte, moved there too, and a byte at a time. */
static void check_input(const char *name, const char *expected)
{
    static char room[1024];
    fk_bytes head = FK_LIT(HANDSHAKE(""));
    fk_bytes frames = take(&input);
    fk_bytes all = fk_view(room, head.len + frames.len);

    assert_true(all.len <= sizeof room);
    memcpy(mempcpy(room, head.ptr, head.len), frames.ptr, frames.len);
    for (size_t cut = head.len - 3; cut <= all.len; cut++) {
        for (int moves = 0; moves < 2; moves++) {
            connect_plainly(NULL);
            feed(fk_slice(all, 0, cut));
            if (moves && !is_closed())
                assert_int_equal(move(), 0);
            feed(fk_skip(all, cut));
            check_outcome(name, moves ? "moved at" : "cut at", cut, expected);
        }
    }
    connect_plainly(NULL);
    for (size_t i = 0; i < all.len; i++)
        feed(fk_slice(all, i, 1));
    check_outcome(name, "in reads of", 1, expected);
}

static const struct {
    const char *name;
    struct piece pieces[6];
    const char *expected;
} cases[] = {
    // clang-format off
    { "5.1 unmasked", { F(RAW, "\x81\x02hi") }, "close(1002)" },
    { "5.1 unmasked and empty", { F(RAW, "\x89\x00") }, "close(1002)" },
    { "5.7 the RFC's example", { F(RAW, "\x81\x85\x37\xfa\x21\x3d\x7f\x9f\x4d\x51\x58") },
      "text(Hello)" },
    { "5.3 a mask of zeros", { F(RAW, "\x81\x82" NO_MASK "hi") }, "text(hi)" },
    { "5.2 empty messages", { F(TEXT, ""), F(BINARY, "") }, "text() binary()" },
    { "5.2 a length in 16 bits", { F(TEXT, BYTES_123 "def") }, "text(" BYTES_123 "def)" },
    { "5.2 125 in 16 bits", { F(RAW, "\x82\xfe\x00\x7d") }, "close(1002)" },
    { "5.2 65535 in 64 bits", { F(RAW, "\x82\xff\0\0\0\0\0\0\xff\xff") }, "close(1002)" },
    { "5.2 the top bit of a length", { F(RAW, "\x82\xff\x80\0\0\0\0\0\0\0") }, "close(1002)" },
    { "10.4 the longest length", { F(RAW, "\x82\xff\x7f\xff\xff\xff\xff\xff\xff\xff") },
      "close(1009)" },
    { "10.4 a length that wraps in 32 bits", { F(RAW, "\x82\xff\0\0\0\x01\0\0\0\x01") },
      "close(1009)" },
    { "10.4 16 MiB and a byte", { F(RAW, "\x82\xff\0\0\0\0\x01\0\0\x01") }, "close(1009)" },
    { "10.4 the same in two", { F(BINARY_PART, "a"), F(RAW, "\x80\xff\0\0\0\0\x01\0\0\0") },
      "close(1009)" },

    { "5.4 fragments", { F(TEXT_PART, "a"), F(NEXT_PART, "b"), F(LAST, "c") }, "text(abc)" },
    { "5.4 empty fragments", { F(TEXT_PART, ""), F(NEXT_PART, ""), F(LAST, "") }, "text()" },
    { "5.4 each message has the kind of its first",
      { F(BINARY_PART, "\xff"), F(LAST, "b"), F(TEXT_PART, "c"), F(LAST, "d") },
      "binary(\xff" "b) text(cd)" },
    { "5.4 control frames between fragments",
      { F(TEXT_PART, "a"), F(PING, "1"), F(NEXT_PART, "b"), F(PONG, "2"), F(LAST, "c") },
      "pong(1) text(abc)" },
    { "5.4 a pong does not wait for the message", { F(TEXT_PART, "a"), F(PING, "1") }, "pong(1)" },
    { "5.4 a close between fragments", { F(TEXT_PART, "a"), F(CLOSE, ""), F(LAST, "b") },
      "close()" },
    { "5.4 nothing to continue", { F(NEXT_PART, "a"), F(TEXT, "b") }, "close(1002)" },
    { "5.4 nothing left to finish", { F(TEXT_PART, "a"), F(LAST, "b"), F(LAST, "c") },
      "text(ab) close(1002)" },
    { "5.4 a message inside another", { F(TEXT_PART, "a"), F(TEXT, "b") }, "close(1002)" },
    { "5.4 inside an empty one", { F(BINARY_PART, ""), F(BINARY_PART, "b") }, "close(1002)" },

    { "5.5 a ping in fragments", { F(PING & ~LAST, "a"), F(LAST, "b") }, "close(1002)" },
    { "5.5 the longest ping", { F(PING, BYTES_123 "de") }, "pong(" BYTES_123 "de)" },
    { "5.5 a longer ping", { F(PING, BYTES_123 "def") }, "close(1002)" },
    { "5.5 a longer pong", { F(PONG, BYTES_123 "def") }, "close(1002)" },
    { "5.5 a longer close", { F(CLOSE, "\x03\xe8" BYTES_123 "d") }, "close(1002)" },
    { "5.5.2 each ping is answered", { F(PING, ""), F(PING, "\xfe\xff"), F(PING, "3") },
      "pong() pong(\xfe\xff) pong(3)" },
    { "5.5.3 a pong is not", { F(PONG, "1"), F(PING, "2") }, "pong(2)" },

    { "5.5.1 a close without a code", { F(CLOSE, "") }, "close()" },
    { "5.5.1 half a code", { F(CLOSE, "\x03") }, "close(1002)" },
    { "5.5.1 the longest reason", { F(CLOSE, "\x03\xe8" BYTES_123) }, "close(1000)" },
    { "5.5.1 a reason that is not UTF-8", { F(CLOSE, "\x03\xe8\xed\xa0\x80") }, "close(1007)" },
    { "5.5.1 a reason that is cut short", { F(CLOSE, "\x03\xe8\xc3") }, "close(1007)" },
    { "5.5.1 what comes before a close is answered",
      { F(TEXT, "a"), F(PING, "b"), F(CLOSE, "\x03\xe9") }, "text(a) pong(b) close(1001)" },
    { "5.5.1 what follows is not",
      { F(CLOSE, "\x03\xe8"), F(TEXT, "a"), F(PING, "b"), F(CLOSE, "\x03\xe9") }, "close(1000)" },
    { "7.1.7 nor what follows a violation",
      { F(TEXT, "a"), F(TEXT | 0x40, "b"), F(PING, "c"), F(TEXT, "d"), F(CLOSE, "") },
      "text(a) close(1002)" },

    { "5.6 the edges of Unicode",
      { F(TEXT, "\x7f\xc2\x80\xdf\xbf\xe0\xa0\x80\xed\x9f\xbf\xee\x80\x80\xef\xbf\xbf"),
        F(TEXT, "\xf0\x90\x80\x80\xf4\x8f\xbf\xbf") },
      "text(\x7f\xc2\x80\xdf\xbf\xe0\xa0\x80\xed\x9f\xbf\xee\x80\x80\xef\xbf\xbf) "
      "text(\xf0\x90\x80\x80\xf4\x8f\xbf\xbf)" },
    { "5.6 a character across fragments",
      { F(TEXT_PART, "\xf0"), F(NEXT_PART, "\x9f"), F(PING, "\xff"), F(NEXT_PART, ""),
        F(LAST, "\x90\x9f") }, "pong(\xff) text(\xf0\x9f\x90\x9f)" },
    { "8.1 a text that ends in a character", { F(TEXT, "a\xe2\x82") }, "close(1007)" },
    { "8.1 and then an empty fragment", { F(TEXT_PART, "\xc3"), F(LAST, "") }, "close(1007)" },
    { "8.1 a bad text after a good one", { F(TEXT, "abcd"), F(TEXT, "\x80") },
      "text(abcd) close(1007)" },
    { "8.1 fast: in a first fragment", { F(TEXT_PART, "a\xff") }, "close(1007)" },
    { "8.1 fast: beyond Unicode", { F(TEXT_PART, "\xf4"), F(NEXT_PART, "\x90") }, "close(1007)" },
    { "8.1 fast: a surrogate", { F(RAW, "\x81\xf0" NO_MASK "a\xed\xa0") }, "close(1007)" },
    { "8.1 fast: an overlong form", { F(RAW, "\x81\xf0" NO_MASK "a\xe0\x9f") }, "close(1007)" },
    { "8.1 fast: another", { F(RAW, "\x81\xf0" NO_MASK "a\xc1") }, "close(1007)" },
    { "8.1 not too fast", { F(RAW, "\x81\xf0" NO_MASK "a\xf4\x8f") }, "" },
    // clang-format on
};

static void each_case_ends_the_same_wherever_it_is_cut_or_moved(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        for (const struct piece *piece = cases[i].pieces; piece->payload.ptr; piece++) {
            if (piece->first == RAW)
                put(&input, piece->payload);
            else
                put_frame(piece->first, piece->payload);
        }
        check_input(cases[i].name, cases[i].expected);
    }
}

static void reserved_bits_and_opcodes_fail_at_the_first_byte(void **state)
{
    static const char alone[] = { TEXT_PART, BINARY_PART, (char)TEXT, (char)BINARY };
    static const char inside[] = { NEXT_PART, (char)LAST };
    static const char control[] = { (char)CLOSE, (char)PING, (char)PONG };

    for (int first = 0; first < 256; first++) {
        for (int mid_message = 0; mid_message < 2; mid_message++) {
            bool valid = memchr(control, first, sizeof control) ||
                         (mid_message ? memchr(inside, first, sizeof inside)
                                      : memchr(alone, first, sizeof alone));
            open_plainly(state);
            if (mid_message)
                send_frame(TEXT_PART, "a");
            feed(fk_view(&(char){ (char)first }, 1));
            assert_frames(valid ? "" : "close(1002)");
            assert_int_equal(is_closed(), !valid);
        }
    }
}

static void a_close_code_is_echoed_if_it_may_be_sent(void **state)
{
    static const unsigned valid[] = { 1000, 1001, 1002, 1003, 1007, 1008, 1009, 1010,
                                      1011, 1012, 1013, 1014, 3000, 3999, 4000, 4999 };
    static const unsigned invalid[] = { 0,    999,  1004, 1005, 1006, 1015,
                                        1016, 1100, 2000, 2999, 5000, 65535 };

    for (size_t i = 0; i < COUNT(valid); i++) {
        const char payload[] = { (char)(valid[i] >> 8), (char)valid[i], 'o', 'k' };
        open_plainly(state);
        put_frame(CLOSE, fk_view(payload, sizeof payload));
        feed(take(&input));
        assert_only_frame(CLOSE, fk_view(payload, sizeof payload));
        assert_ended_with((int)valid[i]);
        assert_string_equal(rig.reason, "ok");
    }
    for (size_t i = 0; i < COUNT(invalid); i++) {
        open_plainly(state);
        put_frame(CLOSE, fk_view((char[]){ (char)(invalid[i] >> 8), (char)invalid[i] }, 2));
        feed(take(&input));
        assert_only_frame(CLOSE, FK_LIT("\x03\xea"
                                        "a close frame has an invalid code"));
        assert_ended_with(FK_WS_ABNORMAL);
        assert_string_equal(rig.reason, "a close frame has an invalid code");
    }
}

static void feed_in_random_reads(uint64_t *seed, fk_bytes rest)
{
    while (rest.len > 0) {
        size_t len = 1 + random_below(seed, rest.len) / (1 + random_below(seed, 50));
        feed(fk_slice(rest, 0, len));
        rest = fk_skip(rest, len);
        if (!is_closed() && random_below(seed, 20) == 0)
            assert_int_equal(move(), 0);
    }
}

static void messages_come_back_however_they_are_fragmented_and_read(void **state)
{
    (void)state;
    static const size_t edges[] = { 0, 1, 125, 126, 127, 2048, 2049, 65535, 65536, 65537 };
    static char data[70000];
    uint64_t seed = 1;

    for (size_t i = 0; i < sizeof data; i++)
        data[i] = (char)random_next(&seed);
    for (size_t round = 0; round < 200; round++) {
        bool whole = round < COUNT(edges);
        fk_bytes message = fk_view(data, whole ? edges[round] : random_below(&seed, 5000));
        fk_bytes rest = message;
        int kind = BINARY_PART;
        for (; !whole && random_below(&seed, 4) > 0; kind = NEXT_PART) {
            size_t len = random_below(&seed, rest.len + 1);
            put_frame(kind, fk_slice(rest, 0, len));
            put_frame(PONG, fk_view(data, random_below(&seed, 126)));
            rest = fk_skip(rest, len);
        }
        put_frame(kind | LAST, rest);
        feed_in_random_reads(&seed, take(&input));
        assert_only_frame(BINARY, message);
    }
}

static void damaged_input_ends_the_same_however_it_is_read(void **state)
{
    uint64_t seed = 2;

    for (int round = 0; round < 1000; round++) {
        char sent[128];
        char first_output[512];
        open_plainly(state);
        put_frame(TEXT_PART, FK_LIT("gr\xc3"));
        put_frame(PING, FK_LIT("ping"));
        put_frame(LAST, FK_LIT("\xbcn \xf0\x9f\x90\x9f"));
        put_frame(BINARY, FK_LIT(TEN TEN));
        put_frame(CLOSE, FK_LIT("\x03\xe8ok"));
        fk_bytes damaged = fk_view(memcpy(sent, input.bytes, input.len), input.len);
        size_t at = random_below(&seed, damaged.len);
        sent[at] = (char)(sent[at] ^ 1 << random_below(&seed, 8));

        feed(damaged);
        fk_bytes expected = fk_view(memcpy(first_output, output.bytes, output.len), output.len);
        open_plainly(state);
        feed_in_random_reads(&seed, damaged);
        assert_true(fk_equal(take(&output), expected));
    }
}

static void a_bad_byte_is_found_anywhere_in_ascii(void **state)
{
    static char text[2300];

    for (size_t len = 300; len <= sizeof text; len += 2000) {
        for (size_t at = len - 300; at < len; at++) {
            open_plainly(state);
            memset(text, 'a', len);
            text[at] = '\x80';
            put_frame(TEXT, fk_view(text, len));
            feed(take(&input));
            assert_int_equal(rig.messages, 0);
            assert_ended_with(FK_WS_ABNORMAL);
        }
    }
}

static void write_as_text(fk_ctx *ctx, const fk_ws_message *message)
{
    fk_write(ctx, FK_MSG(fk_ws_message, &(fk_ws_message){ .data = fk_slice(message->data, 0, 1) }));
}

static void only_a_whole_text_that_was_read_goes_out_unchecked(void **state)
{
    for (int first = TEXT; first <= BINARY; first++) {
        open_plainly(state);
        rig.on_message = write_as_text;
        send_frame(first, first == TEXT ? "\xc3\xa9" : "\xc3");
        assert_string_equal(rig.reason, "the server made an invalid message");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WS_TEST(each_case_ends_the_same_wherever_it_is_cut_or_moved),
        WS_TEST(reserved_bits_and_opcodes_fail_at_the_first_byte),
        WS_TEST(a_close_code_is_echoed_if_it_may_be_sent),
        WS_TEST(messages_come_back_however_they_are_fragmented_and_read),
        WS_TEST(damaged_input_ends_the_same_however_it_is_read),
        WS_TEST(a_bad_byte_is_found_anywhere_in_ascii),
        WS_TEST(only_a_whole_text_that_was_read_goes_out_unchecked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
