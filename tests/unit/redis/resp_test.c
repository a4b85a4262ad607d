/* Writing commands, framing a stream into replies, and walking them. */
#include "lib/redis/framer.h"
#include "tests/support/unit.h"

#include <fyke/log.h>
#include <fyke/loop.h>
#include <fyke/resp.h>

#include <errno.h>
#include <inttypes.h>

enum { REPLIES = 4 };

/* Where each reply of a stream ends, and what came after the last one. */
typedef struct {
    size_t ends[64];
    size_t count;
    int last;
} frames;

/* Feeds the stream in reads of 1 to `largest` bytes. */
static frames frame_stream(fk_bytes stream, size_t largest, uint64_t *seed)
{
    fk__framer framer = { 0 };
    frames found = { 0 };
    size_t start = 0;

    for (fk_bytes rest = stream; rest.len && found.last != -EPROTO;) {
        size_t size = seed ? 1 + random_below(seed, largest) : largest;
        fk_bytes in = fk_slice(rest, 0, size < rest.len ? size : rest.len), reply;
        rest = fk_skip(rest, in.len);
        while (in.len && (found.last = fk__framer_next(&framer, &in, &reply)) == 0) {
            assert_true(fk_equal(reply, fk_slice(stream, start, reply.len)));
            assert_true(found.count < 64);
            found.ends[found.count++] = start += reply.len;
            fk_resp_next_value(&reply);
            assert_int_equal(reply.len, 0);
            fk__framer_release(&framer);
        }
    }
    fk__framer_release(&framer);
    return found;
}

static void put_random_bytes(fk_buf *out, size_t len, fk_bytes alphabet, uint64_t *seed)
{
    while (len--)
        fk_buf_put(out, fk_slice(alphabet, random_below(seed, alphabet.len), 1));
}

static void put_random_reply(fk_buf *out, uint64_t *seed)
{
    for (size_t values = 1; values > 0; values--) {
        size_t len = random_below(seed, 12);
        switch (random_below(seed, 6)) {
        case 0:
            put_random_bytes(out, 1, FK_LIT("+-"), seed);
            put_random_bytes(out, len, FK_LIT("a$*\r\0"), seed);
            break;
        case 1:
            fk_buf_printf(out, ":%" PRId64, (int64_t)random_next(seed) / ((int64_t)1 << 5 * len));
            break;
        case 2:
            fk_buf_put(out, len % 2 ? FK_LIT("$-1") : FK_LIT("*-1"));
            break;
        case 3:
            fk_buf_printf(out, "$%zu\r\n", len);
            put_random_bytes(out, len, FK_LIT("1$*\r\n\0"), seed);
            break;
        default:
            fk_buf_printf(out, "*%zu", len % 4);
            values += len % 4;
        }
        fk_buf_put(out, FK_LIT("\r\n"));
    }
}

static void assert_same_wherever_split(fk_bytes stream, const frames *expected, uint64_t *seed)
{
    const frames found[] = { frame_stream(stream, stream.len, NULL), frame_stream(stream, 1, NULL),
                             frame_stream(stream, 5, seed),
                             frame_stream(stream, stream.len, seed) };

    for (size_t i = 0; i < sizeof found / sizeof *found; i++) {
        assert_memory_equal(found[i].ends, expected->ends, sizeof expected->ends);
        assert_int_equal(found[i].last, expected->last);
    }
}

static void frame_random_streams(void *arg)
{
    static const char damage[] = "+-:$*\r\n019x";

    (void)arg;
    for (uint64_t round = 0; round < 3000; round++) {
        uint64_t seed = round;
        fk_buf stream = { 0 };
        frames expected = { 0 };
        while (expected.count < REPLIES) {
            put_random_reply(&stream, &seed);
            expected.ends[expected.count++] = fk_buf_len(&stream);
        }
        fk_bytes bytes = fk_buf_bytes(&stream);
        assert_same_wherever_split(bytes, &expected, &seed);

        stream.start[random_below(&seed, bytes.len)] = damage[random_below(&seed, sizeof damage)];
        expected = frame_stream(bytes, bytes.len, NULL);
        assert_same_wherever_split(bytes, &expected, &seed);
        fk_buf_clear(&stream);
    }
}

/* On a loop, as in the client: damage can announce any length, and the pool must refuse it. */
static void random_streams_are_framed_alike_wherever_split_even_when_damaged(void **state)
{
    fk_loop *loop;
    fk_task task = { .run = frame_random_streams };

    (void)state;
    fk_log_set_level(FK_LOG_ERROR); /* the long task is no news */
    assert_int_equal(fk_loop_new(&loop, &(fk_loop_options){ .memory = 16 << 20 }), 0);
    fk_task_queue(loop, &task);
    fk_loop_turn(loop, 0);
    fk_loop_free(loop);
}

static void what_is_not_resp2_is_refused(void **state)
{
    static const char *const garbage[] = {
        "\r\n",
        "%1\r\n",
        ":\r\n",
        ":-\r\n",
        ":--1\r\n",
        ":+1\r\n",
        ":01\r\n",
        ":-0\r\n",
        ":1x\r\n",
        ":1\n",
        ":1\rx",
        "$-2\r\n",
        "*-2\r\n",
        "$1\r\nab\r\n",
        "$1\r\na\rx",
        ":9223372036854775808\r\n",
        ":-9223372036854775809\r\n",
        "$18446744073709551617\r\n",
        "*9223372036854775807\r\n*9223372036854775807\r\n",
    };

    (void)state;
    for (size_t i = 0; i < sizeof garbage / sizeof *garbage; i++)
        assert_same_wherever_split(fk_text(garbage[i]), &(frames){ .last = -EPROTO }, NULL);
}

static void depth_has_no_limit(void **state)
{
    fk_buf stream = { 0 };

    (void)state;
    for (int i = 0; i < 200000; i++)
        fk_buf_put(&stream, FK_LIT("*1\r\n"));
    fk_buf_put(&stream, FK_LIT(":1\r\n"));
    assert_int_equal(frame_stream(fk_buf_bytes(&stream), 1, NULL).ends[0], fk_buf_len(&stream));
    fk_buf_clear(&stream);
}

static void assert_next(fk_bytes *reply, fk_resp_kind kind, const char *text, int64_t number)
{
    fk_resp_item item = fk_resp_next(reply);

    assert_int_equal(item.kind, kind);
    assert_true(fk_equal(item.text, fk_text(text)));
    assert_int_equal(item.number, number);
}

static void items_are_read_in_order(void **state)
{
    fk_bytes reply = FK_LIT("*8\r\n+OK\r\n-ERR a\rb\nc\r\n:-9223372036854775808\r\n"
                            ":9223372036854775807\r\n$2\r\n\r\n\r\n*-1\r\n*1\r\n*0\r\n$0\r\n\r\n");

    (void)state;
    assert_int_equal(frame_stream(reply, 1, NULL).ends[0], reply.len);
    assert_next(&reply, FK_RESP_ARRAY, "", 8);
    assert_next(&reply, FK_RESP_STATUS, "OK", 0);
    assert_next(&reply, FK_RESP_ERROR, "ERR a\rb\nc", 0);
    assert_next(&reply, FK_RESP_INTEGER, "-9223372036854775808", INT64_MIN);
    assert_next(&reply, FK_RESP_INTEGER, "9223372036854775807", INT64_MAX);
    assert_next(&reply, FK_RESP_STRING, "\r\n", 0);
    assert_next(&reply, FK_RESP_NULL, "", 0);
    assert_true(fk_equal(fk_resp_next_value(&reply), FK_LIT("*1\r\n*0\r\n")));
    assert_next(&reply, FK_RESP_STRING, "", 0);
    assert_next(&reply, FK_RESP_NULL, "", 0);
}

static void arguments_are_written_as_they_are(void **state)
{
    fk_bytes args[] = { FK_LIT("SET"), FK_LIT(""), FK_LIT("a\0\r\n") };
    fk_buf out = { 0 };

    (void)state;
    fk_resp_put_command(&out, args, 3);
    assert_true(
        fk_equal(fk_buf_bytes(&out), FK_LIT("*3\r\n$3\r\nSET\r\n$0\r\n\r\n$4\r\na\0\r\n\r\n")));
    fk_buf_clear(&out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_streams_are_framed_alike_wherever_split_even_when_damaged),
        cmocka_unit_test(what_is_not_resp2_is_refused),
        cmocka_unit_test(depth_has_no_limit),
        cmocka_unit_test(items_are_read_in_order),
        cmocka_unit_test(arguments_are_written_as_they_are),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
