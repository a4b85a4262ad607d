/* Shards, their stage and subscriptions, with several embedded channels on one loop. */
#include "lib/shard/state.h"
#include "tests/support/allocation.h"
#include "tests/support/log.h"
#include "tests/unit/shard/counter.h"

#include <fyke/embedded.h>
#include <fyke/http.h>
#include <fyke/topic.h>

#include <openssl/core_names.h>
#include <openssl/evp.h>

static fk_loop *loop;
static fk_embedded *channel;
static struct counter last; /* as a reply showed it */

static void write_result(fk_ctx *ctx, const fk_reply *reply)
{
    fk_buf text = { 0 };

    if (reply->result > 0)
        memcpy(&last, reply->head.ptr, sizeof last);
    fk_buf_printf(&text, "%u=%d ", reply->shard, MAX(reply->result, -1));
    assert_int_equal(reply->tag, reply->shard);
    fk_write_bytes(ctx, fk_buf_bytes(&text));
    fk_buf_clear(&text);
}

/*
 * A digit calls that shard, '!' calls shard 0 with no on_reply, '.' closes, and the rest is echoed.
 */
static ssize_t decode(fk_ctx *ctx, fk_bytes in)
{
    unsigned shard = (unsigned)(in.ptr[0] - '0');

    if (shard < 10)
        fk_call(ctx, shard, (fk_payload){ 0 }, write_result, shard);
    else if (in.ptr[0] == '!')
        fk_call(ctx, 0, (fk_payload){ 0 }, NULL, 0);
    else if (in.ptr[0] == '.')
        fk_close(ctx);
    else
        fk_write_bytes(ctx, fk_slice(in, 0, 1));
    return 1;
}

static const fk_handler caller = { .name = "caller",
                                   .on_decode = decode,
                                   .on_save = fk_save_nothing };

static fk_embedded *new_channel(void)
{
    fk_embedded *added;

    assert_int_equal(
        fk_embedded_new_on(&added, loop,
                           FK_PIPELINE(fk_shards(), fk_topics(NULL), { .handler = &caller })),
        0);
    return added;
}

static int set_up(void **state)
{
    (void)state;
    memset(&counters, 0, sizeof counters);
    assert_int_equal(fk_embedded_loop_new(&loop), 0);
    assert_int_equal(fk_shards_start(loop, &counter_handler), 0);
    channel = new_channel();
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    fk_embedded_free(channel);
    fk_loop_free(loop);
    assert_int_equal(counters.alive, 0);
    return 0;
}

static void exchange_on(fk_embedded *embedded, const char *input, const char *output)
{
    fk_embedded_feed(embedded, fk_text(input));
    fk_bytes written = fk_embedded_output(embedded);
    char text[256];
    snprintf(text, sizeof text, "%.*s", (int)written.len, written.ptr);
    assert_string_equal(text, output);
}

static void exchange(const char *input, const char *output)
{
    exchange_on(channel, input, output);
}

static void channels_on_one_loop_share_shards_and_topics(void **state)
{
    (void)state;
    fk_embedded *other = new_channel();

    exchange("01", "0=1 1=1 ");
    exchange_on(other, "0", "0=2 ");
    fk_join(fk_embedded_head(other), FK_LIT("room"));
    fk_publish(fk_embedded_head(channel), FK_LIT("room"), FK_LIT("hello"));
    exchange_on(other, "", "hello");
    fk_embedded_free(other);
    exchange("0", "0=3 ");
}

static void note_reply(fk_ctx *ctx, const fk_reply *reply)
{
    (void)ctx;
    memcpy(&last, reply->head.ptr, sizeof last);
}

static void a_local_call_is_answered_at_once_with_no_allocation(void **state)
{
    (void)state;
    fail_allocation(1);
    fk_call(fk_embedded_head(channel), 3, (fk_payload){ .body = FK_LIT("x") }, note_reply, 0);
    assert_false(allocation_has_failed());
    fail_allocation(0);
    assert_int_equal(last.count, 1);
}

static void replies_writes_and_a_close_keep_their_order(void **state)
{
    (void)state;
    fk_shard_suspend(loop, 1, true);
    fk_shard_suspend(loop, 2, true);
    exchange("0a1b20c.d", "0=1 a");
    assert_int_equal(fk_queued_output(fk_embedded_head(channel)), 2);
    fk_shard_suspend(loop, 2, false);
    exchange("", "");
    fk_shard_suspend(loop, 1, false);
    exchange("", "1=1 b2=1 0=2 c");
    assert_null(fk_embedded_head(channel));
}

static void respond_with_count(fk_ctx *ctx, const fk_reply *reply)
{
    fk_http_respond(
        ctx, &(fk_http_response){ .id = (uint32_t)reply->tag, .status = 200 + reply->result });
}

static void read_request(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);

    if (fk_equal(request->path, FK_LIT("/count")))
        fk_call(ctx, 0, (fk_payload){ 0 }, respond_with_count, request->id);
    else
        fk_http_respond_error(ctx, request->id, 404, "no such page");
}

static void pipelined_http_requests_wait_for_a_call(void **state)
{
    (void)state;
    static const fk_handler pages = { .on_read = read_request };
    fk_embedded *http;

    assert_int_equal(
        fk_embedded_new_on(&http, loop,
                           FK_PIPELINE(fk_http_server(NULL), fk_shards(), { .handler = &pages })),
        0);
    fk_shard_suspend(loop, 0, true);
    exchange_on(http, "GET /count HTTP/1.1\r\nHost: a\r\n\r\nGET / HTTP/1.1\r\nHost: a\r\n\r\n",
                "");
    fk_shard_suspend(loop, 0, false);
    fk_embedded_advance(http, 0);

    fk_bytes output = fk_embedded_output(http);
    assert_memory_equal(output.ptr, "HTTP/1.1 201", 12);
    assert_non_null(memmem(output.ptr, output.len, "no such page", 12));
    fk_embedded_free(http);
}

static void a_channel_moves_once_its_calls_are_answered(void **state)
{
    (void)state;
    fk_follow(fk_embedded_head(channel), 4);
    fk_shard_suspend(loop, 0, true);
    exchange("!", "");
    assert_int_equal(fk_embedded_move(channel, NULL), -EAGAIN);
    fk_shard_suspend(loop, 0, false);
    exchange("0", "0=2 ");
    assert_int_equal(fk_embedded_move(channel, NULL), 0);
    assert_int_equal(fk__followed_shard(fk_embedded_head(channel)), 4);
}

static void a_call_outlives_its_channel(void **state)
{
    (void)state;
    fk_embedded *other = new_channel();

    fk_shard_suspend(loop, 0, true);
    exchange_on(other, "01x", "");
    fk_embedded_free(other);
    fk_shard_suspend(loop, 0, false);
    exchange("0", "0=2 ");
}

static void a_call_that_times_out_does_not_run(void **state)
{
    (void)state;
    fk_shard_suspend(loop, 0, true);
    exchange("01", "");
    fk_embedded_advance(channel, counter_handler.call_timeout - 1);
    exchange("!", "");
    fk_embedded_advance(channel, 1);
    exchange("", "0=-1 1=1 ");
    fk_embedded_advance(channel, counter_handler.call_timeout);
    assert_int_equal(fk_embedded_next_error(channel), FK_CALL_TIMED_OUT);

    fk_shard_suspend(loop, 0, false);
    fk_embedded_advance(channel, 0);
    assert_int_equal(fk_future_result(fk_future_call(loop, 0, (fk_payload){ 0 }, NULL)), 1);
}

static size_t undecoded(void)
{
    return fk_pending_bytes(fk_pipeline_find(fk_embedded_head(channel), "caller")).len;
}

static void a_shard_that_is_behind_pushes_back(void **state)
{
    (void)state;
    static char input[1001], large[1 << 20];
    size_t accepted = 0;

    fk_shard_suspend(loop, 0, true);
    exchange(memset(input, '!', 1000), "");
    assert_true(fk_is_paused(fk_embedded_head(channel)));
    assert_int_equal(undecoded(), 1000 - 4);

    fk_payload request = { .body = fk_view(large, sizeof large) };
    while (fk_loop_call(loop, 0, request, NULL, NULL) != -EAGAIN)
        accepted++;
    assert_int_equal(accepted, 1024 / 4 / counter_handler.count + 1);
    assert_int_equal(fk_loop_call(loop, 1, request, NULL, NULL), 0);

    fk_shard_suspend(loop, 0, false);
    exchange("0", "0=1044 ");
    assert_false(fk_is_paused(fk_embedded_head(channel)));

    fk_shard_suspend(loop, 0, true);
    exchange(input, "");
    assert_int_equal(undecoded(), 1000 - 128); /* its replies have been short */
}

static void call_again(void *arg, const fk_reply *reply)
{
    if (reply->result < 5000)
        assert_int_equal(fk_loop_call(loop, 0, (fk_payload){ 0 }, call_again, arg), 0);
    *(int *)arg = reply->result;
}

static void calls_from_callbacks_run_later_and_let_the_loop_turn(void **state)
{
    (void)state;
    int result = 0;

    assert_int_equal(fk_loop_call(loop, 0, (fk_payload){ 0 }, call_again, &result), 0);
    assert_int_equal(result, 1);
    fk_loop_turn(loop, 0);
    assert_in_range(result, 2, 4999);
    fk_embedded_advance(channel, 0);
    assert_int_equal(result, 5000);
}

static void a_future_has_the_result_and_the_bytes(void **state)
{
    (void)state;
    fk_buf reply = { 0 };

    fk_shard_suspend(loop, 2, true);
    fk_future *future =
        fk_future_keep(fk_future_call(loop, 2, (fk_payload){ .body = FK_LIT("body") }, &reply));
    assert_false(fk_future_is_done(future));
    fk_shard_suspend(loop, 2, false);
    fk_embedded_advance(channel, 0);
    assert_int_equal(fk_future_result(future), 1);
    assert_true(fk_equal(fk_skip(fk_buf_bytes(&reply), sizeof last), FK_LIT("body")));
    assert_int_equal(fk_future_result(fk_future_call(loop, 6, (fk_payload){ 0 }, NULL)), -EINVAL);
    fk_future_drop(future);
    fk_buf_clear(&reply);
}

static void set_timers(fk_shard *shard, fk_payload request)
{
    (void)request;
    fk_shard_set_timer(shard, 0, FK_MS(30));
    fk_shard_set_timer(shard, 1, FK_MS(5));
    fk_shard_set_timer(shard, 1, FK_NEVER);
    fk_shard_set_timer(shard, 3, FK_MS(10));
}

static void timers_move_with_their_shard_and_wait_while_it_is_frozen(void **state)
{
    (void)state;
    counters.on_call = set_timers;
    exchange("0", "0=1 ");
    assert_int_equal(fk_shard_move(loop, 0, NULL), 0);
    fk_embedded_advance(channel, FK_MS(9));
    assert_int_equal(counters.fired, 0);
    fk_shard_suspend(loop, 0, true);
    fk_embedded_advance(channel, FK_MS(100));
    assert_int_equal(counters.fired, 0);
    fk_shard_suspend(loop, 0, false);
    fk_embedded_advance(channel, 0);
    assert_int_equal(counters.fired, 2);
    assert_memory_equal(counters.timers, ((unsigned[]){ 3, 0 }), 2 * sizeof(unsigned));
}

static void a_move_that_fails_leaves_the_shard_as_it_was(void **state)
{
    (void)state;
    static fk_shard_handler next;

    exchange("0", "0=1 ");
    counters.save_err = -EIO;
    assert_int_equal(fk_shard_move(loop, 0, NULL), -EIO);
    counters.save_err = 0;
    counters.restore_err = -ENOSPC;
    assert_int_equal(fk_shard_move(loop, 0, NULL), -ENOSPC);
    counters.restore_err = 0;
    next = counter_handler;
    next.state_version = 2;
    assert_int_equal(fk_shard_move(loop, 0, &next), -EPROTO);
    exchange("0", "0=2 ");
    assert_int_equal(last.version, 0);

    next.oldest_state_version = 1;
    assert_int_equal(fk_shard_move(loop, 0, &next), 0);
    exchange("0", "0=3 ");
    assert_int_equal(last.version, 1);
    assert_int_equal(counters.moved_away, 2);
    assert_int_equal(counters.alive, counter_handler.count);
}

static void a_shard_is_told_when_its_state_is_lost(void **state)
{
    (void)state;
    static fk_shard_handler next;

    exchange("01", "0=1 1=1 ");
    assert_false(last.lost);
    fk_shard_lose(loop, 0);
    exchange("0", "0=1 ");
    assert_true(last.lost);

    next = counter_handler;
    next.state_version = 2;
    next.may_start_empty = true;
    assert_int_equal(fk_shard_move(loop, 1, &next), 0);
    exchange("1", "1=1 ");
    assert_true(last.lost);
}

static void misuse_is_refused_with_its_cause(void **state)
{
    (void)state;
    fk_embedded *bare;

    exchange("7", "");
    assert_int_equal(fk_embedded_next_error(channel), -EINVAL);
    assert_int_equal(fk_shards_start(loop, &counter_handler), -EEXIST);

    assert_int_equal(fk_embedded_new(&bare, FK_PIPELINE({ .handler = &caller })), 0);
    capture_log();
    assert_int_equal(fk_shards_start(fk_loop_of(fk_embedded_head(bare)), &(fk_shard_handler){ 0 }),
                     -EINVAL);
    exchange_on(bare, "0", "");
    const char *log = captured_log();
    assert_contains(log, "shards need on_call");
    assert_contains(log, "needs the stage fk_shards()");
    assert_int_equal(fk_embedded_next_error(bare), -ENOENT);
    fk_embedded_free(bare);
}

static void call_and_move(void *arg)
{
    (void)arg;
    fk_embedded *embedded = NULL;
    fk_loop *own = NULL;

    if (fk_embedded_loop_new(&own) == 0 && fk_shards_start(own, &counter_handler) == 0 &&
        fk_embedded_new_on(&embedded, own, FK_PIPELINE(fk_shards(), { .handler = &caller })) == 0) {
        fk_shard_suspend(own, 0, true);
        fk_embedded_feed(embedded, FK_LIT("0a1"));
        int err = fk_shard_move(own, 0, NULL);
        fk_embedded_advance(embedded, FK_SECONDS(1));
        assert_true((!err && fk_equal(fk_embedded_output(embedded), FK_LIT("0=1 a1=1 "))) ||
                    allocation_has_failed());
    }
    fk_embedded_free(embedded);
    fk_loop_free(own);
}

static void any_allocation_may_fail(void **state)
{
    (void)state;
    fail_each_allocation(call_and_move, NULL);
}

static void the_hash_is_siphash_2_4(void **state)
{
    (void)state;
    size_t size = sizeof(uint64_t);
    const OSSL_PARAM parameters[] = { OSSL_PARAM_size_t(OSSL_MAC_PARAM_SIZE, &size),
                                      OSSL_PARAM_END };
    const uint64_t *key = fk__shards_of(loop)->config.table->key;
    unsigned char text[200], digest[sizeof(uint64_t)];
    unsigned used = 0;
    uint64_t seed = 1;

    for (size_t len = 0; len < sizeof text; text[len++] = (unsigned char)random_next(&seed)) {
        assert_non_null(EVP_Q_mac(NULL, "SIPHASH", NULL, NULL, parameters, key, 2 * sizeof *key,
                                  text, len, digest, sizeof digest, NULL));
        assert_int_equal(fk_shard_hash(loop, fk_view(text, len)), fk_load_le(digest, size));
        used |= 1U << fk_shard_of(loop, fk_view(text, len));
    }
    assert_int_equal(used, (1U << counter_handler.count) - 1);
}

static fk_subscription *subscription;

static void take_two(void *text, const fk_topic_message *message)
{
    strncat(text, message->bytes.ptr, message->bytes.len);
    if (strlen(text) == 2)
        fk_unsubscribe(subscription);
}

static void a_subscription_needs_no_channel_and_can_end_itself(void **state)
{
    (void)state;
    char text[8] = "";

    assert_int_equal(fk_subscribe(&subscription, loop, FK_LIT("news"), take_two, text), 0);
    assert_int_equal(fk_loop_publish(loop, FK_LIT("other"), FK_LIT("x")), 0);
    for (const char *letter = "abc"; *letter; letter++)
        assert_int_equal(fk_loop_publish(loop, FK_LIT("news"), fk_view(letter, 1)), 0);
    assert_string_equal(text, "");
    fk_embedded_advance(channel, 0);
    assert_string_equal(text, "ab");
}

static void set_a_fifth_timer(fk_shard *shard, fk_payload request)
{
    (void)request;
    fk_shard_set_timer(shard, 4, 0);
}

static void call_for_a_fifth_timer(void *arg)
{
    (void)arg;
    counters.on_call = set_a_fifth_timer;
    exchange("0", "0=1 ");
}

static void there_are_4096_shards_at_most_with_4_timers_each(void **state)
{
    fk_shard_handler many = counter_handler;
    fk_loop *other;

    (void)state;
    assert_aborts(call_for_a_fifth_timer, NULL, "FK_SHARD_TIMERS");
    assert_int_equal(fk_embedded_loop_new(&other), 0);
    many.count = 4097;
    capture_log();
    assert_int_equal(fk_shards_start(other, &many), -EINVAL);
    assert_contains(captured_log(), "at most 4096 shards");
    many.count = 4096;
    assert_int_equal(fk_shards_start(other, &many), 0);
    fk_loop_free(other);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(channels_on_one_loop_share_shards_and_topics),
        TEST(a_local_call_is_answered_at_once_with_no_allocation),
        TEST(replies_writes_and_a_close_keep_their_order),
        TEST(pipelined_http_requests_wait_for_a_call),
        TEST(a_channel_moves_once_its_calls_are_answered),
        TEST(a_call_outlives_its_channel),
        TEST(a_call_that_times_out_does_not_run),
        TEST(a_shard_that_is_behind_pushes_back),
        TEST(calls_from_callbacks_run_later_and_let_the_loop_turn),
        TEST(a_future_has_the_result_and_the_bytes),
        TEST(timers_move_with_their_shard_and_wait_while_it_is_frozen),
        TEST(a_move_that_fails_leaves_the_shard_as_it_was),
        TEST(a_shard_is_told_when_its_state_is_lost),
        TEST(misuse_is_refused_with_its_cause),
        TEST(the_hash_is_siphash_2_4),
        TEST(a_subscription_needs_no_channel_and_can_end_itself),
        cmocka_unit_test(any_allocation_may_fail),
        TEST(there_are_4096_shards_at_most_with_4_timers_each),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
