/* Handlers that run on an executor's threads. */
#include "tests/support/allocation.h"
#include "tests/unit/net/fixture.h"

#include <fyke/offload.h>

#include <pthread.h>
#include <semaphore.h>

enum { LARGE = 2 << 20 };

static pthread_t loop_thread;
static sem_t gate;

/* Opens once, and stays open. */
static void wait_at_gate(void)
{
    sem_wait(&gate);
    sem_post(&gate);
}

static void close_gate(void)
{
    loop_thread = pthread_self();
    sem_init(&gate, 0, 0);
}

static int remember_thread(fk_ctx *ctx, const void *cfg)
{
    (void)cfg;
    *(pthread_t *)fk_state(ctx) = pthread_self();
    return pthread_equal(pthread_self(), loop_thread) ? -EDEADLK : 0;
}

static void pass_slowly(fk_ctx *ctx, fk_msg msg)
{
    wait_at_gate();
    if (pthread_equal(*(pthread_t *)fk_state(ctx), pthread_self()))
        fk_fire_read(ctx, msg);
    else
        fk_fail(ctx, -EXDEV);
}

static const fk_handler slow = {
    .name = "slow",
    .state_size = sizeof(pthread_t),
    .on_added = remember_thread,
    .on_read = pass_slowly,
};

static void read_text(const char *text)
{
    fk_fire_read(app(), FK_MSG(fk_bytes, &(fk_bytes){ text, strlen(text), NULL }));
}

/* The journal is the probe's alone while it runs, and is read only after the channel has ended. */
static void a_handler_gets_its_whole_life_in_order(void **state)
{
    (void)state;
    int closed;

    SERVE(APP, FK_OFFLOAD(NULL, .handler = &probe_handler, .cfg = &(probe){ .name = "a" }), ECHO);
    await(fk_when_closed(app()), &closed);
    peer_sends("x");
    TURN_UNTIL(peer_has(1));
    shutdown(peer, SHUT_WR);
    TURN_UNTIL(closed == 0);
    assert_journal("a:added a:active a:read(x) a:complete a:write(x) a:complete a:event(hangup) "
                   "a:end a:close a:inactive a:removed");
    free_loop();
}

static void a_channel_that_ends_waits_for_what_is_queued(void **state)
{
    (void)state;
    close_gate();
    SERVE(APP, FK_OFFLOAD(NULL, .handler = &slow), PLAIN("a"));
    read_text("1");
    read_text("2");
    fk_fail(app(), -ECONNRESET);
    peer_sends("unwanted");
    TURN_UNTIL(loop_is_idle());
    assert_null(strstr(journal, "inactive"));
    sem_post(&gate);
    TURN_UNTIL(!app());
    assert_journal("a:active a:read(1) a:read(2) a:error(ECONNRESET) a:inactive a:removed");
    free_loop();
}

static void writes_that_wait_for_the_handler_count_as_queued_output(void **state)
{
    (void)state;
    static const fk_handler encoder = { .name = "encoder", .on_write = fk_write };

    SERVE(FK_OFFLOAD(NULL, .handler = &encoder), APP);
    fk_write_bytes(app(), FK_LIT("12345"));
    assert_int_equal(fk_queued_output(app()), 5);
    TURN_UNTIL(peer_has(5));
    assert_int_equal(fk_queued_output(app()), 0);
    free_loop();
}

static void a_full_queue_stops_reading_and_loses_nothing(void **state)
{
    (void)state;
    size_t sent = 0;

    close_gate();
    SERVE(APP, FK_OFFLOAD(NULL, .handler = &slow), ECHO);
    while (sent < LARGE) {
        ssize_t count = write(peer, pattern(sent, 4096).ptr, 4096);
        sent += count > 0 ? (size_t)count : 0;
        if (count < 0 && fk_is_paused(app()))
            break;
        fk_loop_turn(loop, 0);
    }
    assert_true(sent < LARGE / 2);
    sem_post(&gate);
    shutdown(peer, SHUT_WR);
    TURN_UNTIL(peer_is_at_end());
    assert_received_pattern(sent);
    free_loop();
}

static void ignoring_the_pause_fails_the_channel(void **state)
{
    (void)state;
    close_gate();
    SERVE(APP, FK_OFFLOAD(NULL, .handler = &slow));
    fk_bytes megabyte = pattern(0, 1 << 20);
    for (int i = 0; i < 64; i++)
        fk_fire_read(app(), FK_MSG(fk_bytes, &megabyte));
    assert_true(fk_is_open(app()));
    read_text("one too many");
    assert_false(fk_is_open(app()));
    sem_post(&gate);
    free_loop();
}

static void write_slowly(fk_ctx *ctx, fk_msg msg)
{
    wait_at_gate();
    fk_write(ctx, msg);
}

static void queued_writes_push_back_and_a_future_and_a_close_stay_behind_them(void **state)
{
    (void)state;
    size_t written = 0;
    int result;

    close_gate();
    SERVE(FK_OFFLOAD(NULL, .handler = &(fk_handler){ .on_write = write_slowly }), APP);
    for (; fk_is_writable(app()); written += 1000)
        fk_write_bytes(app(), pattern(written, 1000));
    assert_in_range(written, 1, 65536);
    await(fk_when_written(app()), &result);
    TURN_UNTIL(loop_is_idle());
    assert_int_equal(result, PENDING);

    sem_post(&gate);
    TURN_UNTIL(fk_is_writable(app()));
    fk_write_bytes(app(), pattern(written, 1));
    fk_close(app());
    TURN_UNTIL(peer_is_at_end() && result == 0);
    assert_received_pattern(written + 1);
    free_loop();
}

static void produce(fk_ctx *ctx, bool writable)
{
    size_t *produced = fk_state(ctx);

    for (; writable && fk_is_writable(ctx) && *produced < LARGE; *produced += 4096)
        fk_write_bytes(ctx, pattern(*produced, 4096));
    if (*produced == LARGE)
        fk_end_output(ctx);
}

static void start_producing(fk_ctx *ctx)
{
    produce(ctx, true);
}

static void a_producer_off_the_loop_is_told_when_to_stop_and_go(void **state)
{
    (void)state;
    static const fk_handler producer = { .state_size = sizeof(size_t),
                                         .on_active = start_producing,
                                         .on_writability = produce };

    listener_config.options = (fk_socket_options){ .high_water = 100000, .max_queued = 300000 };
    SERVE(FK_OFFLOAD(NULL, .handler = &producer));
    TURN_UNTIL(loop_is_idle());
    TURN_UNTIL(peer_is_at_end());
    assert_received_pattern(LARGE);
    free_loop();
}

/* Echoes each message when the next arrives, and so holds bytes between calls. */
static void lag(fk_ctx *ctx, fk_msg msg)
{
    fk_bytes *held = fk_state(ctx);

    fk_write_bytes(ctx, *held);
    fk_drop(held);
    if (fk_keep(held, *FK_AS(fk_bytes, msg)) < 0 || held->owner == FK_AS(fk_bytes, msg)->owner)
        fk_fail(ctx, -EFAULT);
}

static void release(fk_ctx *ctx)
{
    fk_drop(fk_state(ctx));
}

static const fk_handler lagger = { .state_size = sizeof(fk_bytes),
                                   .on_read = lag,
                                   .on_removed = release };

static void bytes_kept_off_the_loop_are_copies(void **state)
{
    (void)state;
    SERVE(APP, FK_OFFLOAD(NULL, .handler = &lagger));
    assert_int_equal(write(peer, pattern(0, 2048).ptr, 2048), 2048);
    fk_loop_turn(loop, 0);
    peer_sends("next");
    TURN_UNTIL(peer_has(2048));
    assert_received_pattern(2048);
    free_loop();
}

/* Echoes one byte each time its deadline passes. */
static ssize_t drip(fk_ctx *ctx, fk_bytes in)
{
    fk_write_bytes(ctx, fk_slice(in, 0, 1));
    fk_pause(ctx);
    fk_set_deadline(ctx, FK_MS(1));
    return 1;
}

static void a_decoder_can_pause_and_set_deadlines_off_the_loop(void **state)
{
    (void)state;
    SERVE(
        FK_OFFLOAD(NULL, .handler = &(fk_handler){ .on_decode = drip, .on_deadline = fk_resume }));
    peer_sends("drops");
    shutdown(peer, SHUT_WR);
    TURN_UNTIL(peer_is_at_end());
    assert_bytes(fk_buf_bytes(&received), "drops");
    free_loop();
}

static void expire_at_once(fk_ctx *ctx)
{
    fk_set_deadline(ctx, 0);
}

static void cancel_deadline(fk_ctx *ctx, fk_msg msg)
{
    wait_at_gate();
    fk_set_deadline(ctx, FK_NEVER);
    fk_write(ctx, msg);
}

static void a_deadline_that_was_cancelled_while_queued_does_not_fire(void **state)
{
    (void)state;
    static const fk_handler timed = { .on_active = expire_at_once,
                                      .on_read = cancel_deadline,
                                      .on_deadline = fk_abort };

    close_gate();
    SERVE(APP, FK_OFFLOAD(NULL, .handler = &timed));
    fk_loop_turn(loop, 0); /* the first job has only on_active, so the read precedes the deadline */
    read_text("x");
    TURN_UNTIL(loop_is_idle());
    sem_post(&gate);
    TURN_UNTIL(peer_has(1));
    read_text("y");
    TURN_UNTIL(peer_has(2));
    free_loop();
}

static void removal_by_name_keeps_the_order(void **state)
{
    (void)state;
    close_gate();
    SERVE(APP, FK_OFFLOAD(NULL, .handler = &slow), ECHO);
    fk_ref ref = fk_ref_of(fk_pipeline_find(app(), "slow"));
    read_text("1");
    assert_int_equal(fk_pipeline_remove(app(), "slow"), 0);
    assert_null(fk_pipeline_find(app(), "slow"));
    read_text("2");
    peer_sends("3");
    sem_post(&gate);
    TURN_UNTIL(peer_has(3));
    assert_bytes(fk_buf_bytes(&received), "123");
    assert_null(fk_ref_get(ref));
    free_loop();
}

static void a_replaced_handler_still_writes_through_those_before_it(void **state)
{
    (void)state;
    static const fk_handler writer = { .name = "writer", .on_write = write_slowly };

    close_gate();
    SERVE(PLAIN("a"), APP, FK_OFFLOAD(NULL, .handler = &writer));
    fk_write_bytes(fk_pipeline_end(app()), FK_LIT("1"));
    assert_int_equal(fk_pipeline_replace(app(), "writer", (fk_stage)ECHO), 0);
    fk_write_bytes(fk_pipeline_end(app()), FK_LIT("2"));
    assert_int_equal(fk_pipeline_remove(app(), "echo"), 0);
    TURN_UNTIL(loop_is_idle());
    sem_post(&gate);
    TURN_UNTIL(peer_has(2));
    assert_journal("a:write(1) a:write(2)");
    free_loop();
}

static ssize_t try_edits(fk_ctx *ctx, fk_bytes in)
{
    (void)in;
    bool as_promised = fk_pipeline_add_last(ctx, (fk_stage)ECHO) == -EINVAL &&
                       fk_peer_address(ctx, &(fk_address){ 0 }) == 0;

    fk_write_bytes(ctx, as_promised ? FK_LIT("ok ") : FK_LIT("no "));
    fk_remove(ctx);
    return 1;
}

static void a_handler_can_remove_itself_but_make_no_other_edit(void **state)
{
    (void)state;
    SERVE(FK_OFFLOAD(NULL, .handler = &(fk_handler){ .on_decode = try_edits }), ECHO);
    peer_sends("-rest");
    TURN_UNTIL(peer_has(7));
    peer_sends("!");
    TURN_UNTIL(peer_has(8));
    assert_bytes(fk_buf_bytes(&received), "ok rest!");
    free_loop();
}

static int refuse(fk_ctx *ctx, const void *cfg)
{
    (void)ctx;
    (void)cfg;
    return -EPERM;
}

static void a_failing_on_added_fails_the_channel(void **state)
{
    (void)state;
    SERVE(APP, FK_OFFLOAD(NULL, .handler = &(fk_handler){ .on_added = refuse }), PLAIN("a"));
    assert_int_equal(fk_pipeline_add_last(app(), (fk_stage)FK_OFFLOAD(NULL, .cfg = NULL)), -EINVAL);
    TURN_UNTIL(!app());
    assert_journal("a:error(EPERM) a:inactive a:removed");
    free_loop();
}

static int occupy(void *arg)
{
    (void)arg;
    wait_at_gate();
    return 0;
}

static void an_executor_that_refuses_fails_the_channel(void **state)
{
    (void)state;
    fk_executor *executor;

    close_gate();
    assert_int_equal(
        fk_executor_new(&executor, &(fk_executor_options){ .threads = 1, .max_queued = 1 }), 0);
    for (int accepted = 0; accepted < 2; fk_loop_turn(loop, FK_MS(1)))
        accepted += !fk_future_is_done(fk_future_run(executor, loop, occupy, NULL));
    SERVE(APP, FK_OFFLOAD(executor, .handler = &slow), PLAIN("a"));
    read_text("dropped");
    TURN_UNTIL(!app());
    assert_journal("a:active a:error(EAGAIN) a:inactive a:removed");
    sem_post(&gate);
    free_loop();
    fk_executor_free(executor);
}

static void channels_keep_to_their_threads(void **state)
{
    (void)state;
    const fk_stage *pipeline = FK_PIPELINE(FK_OFFLOAD(NULL, .handler = &slow), ECHO);
    int peers[9];

    close_gate();
    sem_post(&gate);
    for (size_t i = 0; i < 9; i++) {
        assert_int_equal(serve_pair(pipeline), 0);
        peers[i] = peer;
    }
    for (size_t round = 0; round < 20; round++) {
        for (size_t i = 0; i < 9; i++)
            assert_int_equal(write(peers[i], "x", 1), 1);
        for (size_t i = 0; i < 9; i++)
            TURN_UNTIL(read(peers[i], &(char){ 0 }, 1) == 1);
    }
    for (size_t i = 0; i < 8; i++)
        close(peers[i]);
    free_loop();
}

static void the_embedded_channel_waits_for_the_thread(void **state)
{
    (void)state;
    OPEN(FK_OFFLOAD(NULL, .handler = &lagger));
    feed("one");
    feed("two");
    assert_bytes(fk_embedded_output(channel), "one");
    free_channel();
    free_loop();
}

static void echo_late(void *arg)
{
    (void)arg;
    const fk_stage *pipeline = FK_PIPELINE(APP, FK_OFFLOAD(NULL, .handler = &lagger));
    char echoed[8];

    if (open_loop(NULL) < 0)
        return;
    if (serve_pair(pipeline) == 0) {
        read_text("1");
        read_text("2");
        read_text("3");
        shutdown(peer, SHUT_WR);
        TURN_UNTIL(!app());
        ssize_t count = read(peer, echoed, sizeof echoed);
        assert_true(count == 2 || allocation_has_failed());
        assert_memory_equal(echoed, "12", (size_t)count);
    }
    free_loop();
}

static void a_shortage_of_memory_hangs_and_leaks_nothing(void **state)
{
    (void)state;
    free_loop();
    fail_each_allocation(echo_late, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(a_handler_gets_its_whole_life_in_order),
        LOOP_TEST(a_channel_that_ends_waits_for_what_is_queued),
        LOOP_TEST(writes_that_wait_for_the_handler_count_as_queued_output),
        LOOP_TEST(a_full_queue_stops_reading_and_loses_nothing),
        LOOP_TEST(ignoring_the_pause_fails_the_channel),
        LOOP_TEST(queued_writes_push_back_and_a_future_and_a_close_stay_behind_them),
        LOOP_TEST(a_producer_off_the_loop_is_told_when_to_stop_and_go),
        LOOP_TEST(bytes_kept_off_the_loop_are_copies),
        LOOP_TEST(a_decoder_can_pause_and_set_deadlines_off_the_loop),
        LOOP_TEST(a_deadline_that_was_cancelled_while_queued_does_not_fire),
        LOOP_TEST(removal_by_name_keeps_the_order),
        LOOP_TEST(a_replaced_handler_still_writes_through_those_before_it),
        LOOP_TEST(a_handler_can_remove_itself_but_make_no_other_edit),
        LOOP_TEST(a_failing_on_added_fails_the_channel),
        LOOP_TEST(an_executor_that_refuses_fails_the_channel),
        LOOP_TEST(channels_keep_to_their_threads),
        LOOP_TEST(the_embedded_channel_waits_for_the_thread),
        LOOP_TEST(a_shortage_of_memory_hangs_and_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
