/* The gRPC stage, fed with the messages of an HTTP/2 stream. */
#include "tests/support/unit.h"

#include <fyke/embedded.h>
#include <fyke/grpc.h>
#include <fyke/migration.h>

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

enum { LIMIT = 300, NO_STATUS = -1 };

/* What the method's handler was told, and what the client was sent. */
static int told, status;
static fk_buf body;
static bool pauses;

static void echo_read(fk_ctx *ctx, fk_msg msg)
{
    assert_false(fk_is_paused(ctx));
    fk_write(ctx, msg);
    if (pauses)
        fk_pause(ctx);
}

static void echo_end(fk_ctx *ctx)
{
    fk_grpc_finish(ctx, FK_GRPC_OK, NULL);
}

static void unary_read(fk_ctx *ctx, fk_msg msg)
{
    echo_read(ctx, msg);
    echo_end(ctx);
}

static void echo_event(fk_ctx *ctx, fk_msg event)
{
    (void)ctx;
    if (event.type != &fk_grpc_status_type)
        return;
    assert_int_equal(told, NO_STATUS);
    told = (int)FK_AS(fk_grpc_status, event)->code;
}

static const fk_handler echo = { .name = "echo",
                                 .on_read = echo_read,
                                 .on_input_end = echo_end,
                                 .on_event = echo_event,
                                 .on_save = fk_save_nothing };
static const fk_handler unary = {
    .name = "echo", .on_read = unary_read, .on_event = echo_event, .on_save = fk_save_nothing
};
static const fk_grpc_method methods[] = {
    { .name = "/t/Stream", .handler = &echo, .client_streams = true },
    { .name = "/t/Unary", .handler = &unary },
    { .name = NULL },
};
static fk_grpc_options options = { .methods = methods, .max_message = LIMIT };
static fk_stage stages[2];

static fk_embedded *start(const char *method, const char *timeout)
{
    fk_http_header headers[] = { { FK_LIT("content-type"), FK_LIT("application/grpc") },
                                 { FK_LIT("grpc-timeout"), fk_text(timeout ? timeout : "") } };
    fk_http_request request = { .method = FK_LIT("POST"),
                                .path = fk_text(method),
                                .headers = headers,
                                .header_count = timeout ? 2 : 1,
                                .body_follows = true,
                                .version = 20 };
    fk_embedded *channel;

    told = status = NO_STATUS;
    pauses = false;
    stages[0] = fk_grpc_server(&options);
    assert_int_equal(fk_embedded_new(&channel, stages), 0);
    fk_embedded_feed_msg(channel, FK_MSG(fk_http_request, &request));
    return channel;
}

static void stop(fk_embedded *channel)
{
    fk_embedded_free(channel);
    fk_buf_clear(&body);
}

/* Takes what has been written, and returns the status so far. */
static int collect(fk_embedded *channel)
{
    for (fk_msg msg; (msg = fk_embedded_next_written(channel)).type;) {
        const fk_http_response *head = FK_AS(fk_http_response, msg);
        const fk_http_chunk *chunk = FK_AS(fk_http_chunk, msg);
        if (!head && !chunk)
            continue;
        assert_int_equal(status, NO_STATUS);
        fk_buf_put(&body, head ? head->body : chunk->data);
        if (head ? head->body_follows : !chunk->last)
            continue;

        const fk_http_header *field = head ? head->headers : chunk->trailers;
        char digits[3] = { 0 };
        assert_true(fk_equal(field->name, FK_LIT("grpc-status")));
        memcpy(digits, field->value.ptr, MIN(field->value.len, 2));
        status = (int)strtol(digits, NULL, 10);
    }
    return status;
}

static fk_ctx *handler_of(fk_embedded *channel)
{
    return fk_pipeline_find(fk_embedded_head(channel), "echo");
}

/* Makes a request's body, with perhaps one fault. Returns its status, and what is echoed first. */
static int make_body(uint64_t *seed, bool is_unary, fk_buf *out, size_t *echoed)
{
    size_t count = random_below(seed, is_unary ? 3 : 8), fault = random_below(seed, 6);

    for (size_t i = 0; i < count; i++) {
        size_t sizes[] = { 0, 1, LIMIT, random_below(seed, LIMIT) };
        size_t size = sizes[random_below(seed, 4)];
        fk_buf_put_be(out, 5, size);
        while (size-- > 0)
            fk_buf_put_be(out, 1, random_next(seed));
    }
    *echoed = is_unary && (count != 1 || fault < 3) ? 0 : fk_buf_len(out);

    if (fault == 0) { /* a flag */
        fk_buf_put_be(out, 1, 1 + random_below(seed, 255));
        fk_buf_put_be(out, 4, 0);
    } else if (fault == 1) { /* a size */
        fk_buf_put_be(out, 5, random_below(seed, 2) ? LIMIT + 1 : UINT32_MAX);
    } else if (fault == 2) { /* an early end */
        fk_buf_put(out, fk_slice(FK_LIT("\0\0\0\0\4abcd"), 0, 1 + random_below(seed, 8)));
    }
    if (is_unary && count + (fault < 3) != 1)
        return FK_GRPC_UNIMPLEMENTED;
    return fault == 1 ? FK_GRPC_RESOURCE_EXHAUSTED : fault < 3 ? FK_GRPC_INTERNAL : FK_GRPC_OK;
}

static void splits_pauses_and_moves_change_no_message_or_status(void **state)
{
    (void)state;
    for (uint64_t round = 0; round < 3000; round++) {
        uint64_t seed = round;
        bool is_unary = random_below(&seed, 3) == 0;
        fk_buf input = { 0 };
        size_t echoed;
        int expected = make_body(&seed, is_unary, &input, &echoed);
        fk_embedded *channel = start(is_unary ? "/t/Unary" : "/t/Stream", NULL);

        fk_bytes rest = fk_buf_bytes(&input);
        for (fk_http_chunk chunk = { 0 }; !chunk.last;) {
            size_t len = random_below(&seed, random_below(&seed, 2) ? 7 : 4 * LIMIT);
            chunk.data = fk_slice(rest, 0, MIN(len, rest.len));
            rest = fk_skip(rest, chunk.data.len);
            chunk.last = rest.len == 0 && random_below(&seed, 2);
            pauses = random_below(&seed, 3) == 0;
            fk_embedded_feed_msg(channel, FK_MSG(fk_http_chunk, &chunk));
            collect(channel);
            if (random_below(&seed, 4) == 0)
                assert_int_equal(fk_embedded_move(channel, NULL), 0);
            else if (random_below(&seed, 2))
                fk_resume(handler_of(channel));
        }
        pauses = false;
        fk_resume(handler_of(channel));
        fk_embedded_advance(channel, 0);

        if (collect(channel) != expected || told != (expected ? expected : NO_STATUS) ||
            !fk_equal(fk_buf_bytes(&body), fk_slice(fk_buf_bytes(&input), 0, echoed)))
            fail_msg("seed %d: status %d, not %d", (int)round, status, expected);
        fk_buf_clear(&input);
        stop(channel);
    }
}

static void a_deadline_in_each_unit_outlasts_a_move(void **state)
{
    static const struct {
        const char *text;
        fk_time delay;
    } cases[] = { { "2H", FK_SECONDS(7200) },
                  { "3M", FK_SECONDS(180) },
                  { "04S", FK_SECONDS(4) },
                  { "5m", FK_MS(5) },
                  { "6u", 6000 },
                  { "99999999n", 99999999 } };

    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        fk_embedded *channel = start("/t/Stream", cases[i].text);
        fk_embedded_advance(channel, cases[i].delay - 1);
        assert_int_equal(fk_embedded_move(channel, NULL), 0);

        fk_ctx *ctx = handler_of(channel);
        assert_int_equal(fk_grpc_deadline(ctx), fk_loop_now(fk_loop_of(ctx)) + 1);
        assert_int_equal(collect(channel), NO_STATUS);
        fk_embedded_advance(channel, 1);
        assert_int_equal(collect(channel), FK_GRPC_DEADLINE_EXCEEDED);
        assert_int_equal(told, FK_GRPC_DEADLINE_EXCEEDED);
        assert_false(fk_is_writable(ctx));
        stop(channel);
    }
}

static void a_missing_or_huge_timeout_is_no_deadline(void **state)
{
    const char *cases[] = { NULL, "99999999H" };

    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        fk_embedded *channel = start("/t/Stream", cases[i]);
        assert_int_equal(fk_grpc_deadline(handler_of(channel)), FK_NEVER);
        stop(channel);
        assert_int_equal(told, FK_GRPC_CANCELLED);
    }
}

static void a_malformed_timeout_starts_no_handler(void **state)
{
    const char *cases[] = { "", "S", "1", "11", "1s", "-1S", "1 S", "1.5S", "123456789n" };

    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        fk_embedded *channel = start("/t/Stream", cases[i]);
        assert_int_equal(collect(channel), FK_GRPC_INTERNAL);
        assert_null(handler_of(channel));
        stop(channel);
    }
}

static void a_close_or_a_lack_of_memory_still_gives_a_status(void **state)
{
    (void)state;
    fk_embedded *channel = start("/t/Stream", NULL);
    fk_close(handler_of(channel));
    assert_int_equal(collect(channel), FK_GRPC_UNKNOWN);
    stop(channel);

    channel = start("/t/Stream", NULL);
    fk_fire_error(fk_embedded_head(channel), -ENOMEM);
    assert_int_equal(collect(channel), FK_GRPC_RESOURCE_EXHAUSTED);
    stop(channel);
}

static void a_kept_status_owns_its_text(void **state)
{
    char text[] = "gone";
    fk_http_header field = { FK_LIT("why"), fk_text(text) };
    fk_grpc_status lent = { FK_GRPC_NOT_FOUND, fk_text(text), &field, 1 };
    fk_msg msg;

    (void)state;
    assert_int_equal(fk_msg_keep(&msg, FK_MSG(fk_grpc_status, &lent)), 0);
    text[0] = 'x';
    assert_true(fk_equal(FK_AS(fk_grpc_status, msg)->message, FK_LIT("gone")));
    assert_true(fk_equal(FK_AS(fk_grpc_status, msg)->metadata->value, FK_LIT("gone")));
    fk_msg_drop(&msg);
}

static void a_message_has_4_mib_by_default(void **state)
{
    char prefix[5] = { 0 };
    fk_http_chunk chunk = { .data = fk_view(prefix, sizeof prefix) };

    (void)state;
    options.max_message = 0;
    for (unsigned excess = 0; excess <= 1; excess++) {
        fk_embedded *channel = start("/t/Unary", NULL);
        fk_store_be(prefix + 1, 4, (4U << 20) + excess);
        fk_embedded_feed_msg(channel, FK_MSG(fk_http_chunk, &chunk));
        assert_int_equal(collect(channel), excess ? FK_GRPC_RESOURCE_EXHAUSTED : NO_STATUS);
        stop(channel);
    }
    options.max_message = LIMIT;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(splits_pauses_and_moves_change_no_message_or_status),
        cmocka_unit_test(a_deadline_in_each_unit_outlasts_a_move),
        cmocka_unit_test(a_missing_or_huge_timeout_is_no_deadline),
        cmocka_unit_test(a_malformed_timeout_starts_no_handler),
        cmocka_unit_test(a_close_or_a_lack_of_memory_still_gives_a_status),
        cmocka_unit_test(a_kept_status_owns_its_text),
        cmocka_unit_test(a_message_has_4_mib_by_default),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
