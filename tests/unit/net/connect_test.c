/* Client channels. */
#include "tests/support/allocation.h"
#include "tests/unit/net/fixture.h"

/* A socket that listens and never accepts. Stores its address. */
static int open_server(int backlog, char text[FK_ADDRESS_TEXT_SIZE])
{
    (void)FK_ADDRESS_TEXT_SIZE;
    fk_address address;
    int fd;

    assert_int_equal(fk_address_parse(&address, "127.0.0.1:0"), 0);
    assert_int_equal(fk__listener_bind(&address, &(fk_listener){ .backlog = backlog }, &fd), 0);
    assert_int_equal(getsockname(fd, &address.any, &address.len), 0);
    fk_address_format(&address, text);
    return fd;
}

static void take_connection(int server)
{
    TURN_UNTIL((peer = accept4(server, NULL, NULL, SOCK_NONBLOCK)) >= 0);
    close(server);
}

static void writes_wait_until_the_channel_is_active(void **state)
{
    (void)state;
    const fk_stage *pipeline = FK_PIPELINE(PLAIN("a"));
    char address[FK_ADDRESS_TEXT_SIZE];
    int server = open_server(0, address);
    int connected;

    assert_int_equal(fk_connect(loop, address, pipeline, NULL, &served), 0);
    fk_write_bytes(app(), FK_LIT("early"));
    fk_flush(app());
    await(fk_when_active(app()), &connected);
    assert_int_equal(fk_peer_address(app(), &(fk_address){ 0 }), -ENOTCONN);
    assert_journal("a:added");

    take_connection(server);
    TURN_UNTIL(peer_has(5) && connected == 0);
    assert_journal("a:active");
    free_loop();
}

static void a_name_is_looked_up_and_a_close_still_sends_the_queue(void **state)
{
    (void)state;
    char address[FK_ADDRESS_TEXT_SIZE];
    char named[FK_ADDRESS_TEXT_SIZE];
    int server = open_server(0, address);

    snprintf(named, sizeof named, "localhost%s", strchr(address, ':'));
    assert_int_equal(fk_connect(loop, named, FK_PIPELINE(APP), NULL, NULL), 0);
    fk_write_bytes(app(), FK_LIT("note"));
    fk_close(app());
    take_connection(server);
    TURN_UNTIL(peer_is_at_end());
    assert_bytes(fk_buf_bytes(&received), "note");
    free_loop();
}

static void assert_connect_fails(const char *address, fk_time timeout, int err)
{
    const fk_stage *pipeline = FK_PIPELINE(PLAIN("a"));
    fk_socket_options options = { .connect_timeout = timeout };
    char expected[64];
    int connected;

    assert_int_equal(fk_connect(loop, address, pipeline, &options, &served), 0);
    await(fk_when_active(app()), &connected);
    TURN_UNTIL(connected != PENDING);
    assert_int_equal(connected, err);
    snprintf(expected, sizeof expected, "a:added a:error(%s) a:removed", strerrorname_np(-err));
    assert_journal(expected);
}

static void a_refusal_is_an_error_and_the_channel_is_never_active(void **state)
{
    (void)state;
    char address[FK_ADDRESS_TEXT_SIZE];
    fk_address bound;

    peer = socket(AF_INET, SOCK_STREAM, 0); /* holds the port without listening */
    assert_int_equal(fk_address_parse(&bound, "127.0.0.1:0"), 0);
    assert_int_equal(bind(peer, &bound.any, bound.len), 0);
    assert_int_equal(getsockname(peer, &bound.any, &bound.len), 0);
    assert_connect_fails(fk_address_format(&bound, address), 0, -ECONNREFUSED);
    free_loop();
}

static void a_server_with_a_full_backlog_times_out(void **state)
{
    (void)state;
    char address[FK_ADDRESS_TEXT_SIZE];
    int server = open_server(1, address);
    int first = dial(address);

    peer = dial(address);
    assert_connect_fails(address, FK_MS(20), -ETIMEDOUT);
    close(first);
    close(server);
    free_loop();
}

static void closing_cancels_the_attempt_even_during_the_look_up(void **state)
{
    (void)state;
    char address[FK_ADDRESS_TEXT_SIZE];
    char named[FK_ADDRESS_TEXT_SIZE];
    int connected;

    peer = open_server(0, address);
    snprintf(named, sizeof named, "localhost%s", strchr(address, ':'));
    assert_int_equal(fk_connect(loop, named, FK_PIPELINE(APP), NULL, NULL), 0);
    await(fk_when_active(app()), &connected);
    fk_close(app());
    free_loop();
    assert_int_equal(connected, -ECANCELED);
}

static void bad_arguments_make_no_channel(void **state)
{
    (void)state;
    const fk_stage *pipeline = FK_PIPELINE(PLAIN("a"));

    assert_int_equal(fk_connect(loop, NULL, pipeline, NULL, NULL), -EINVAL);
    assert_int_equal(fk_connect(loop, "127.0.0.1", pipeline, NULL, NULL), -EINVAL);
    assert_int_equal(
        fk_connect(loop, "0", pipeline, &(fk_socket_options){ .write_timeout = -1 }, NULL),
        -EINVAL);
    assert_journal("");
    free_loop();
}

static void top_up(fk_ctx *ctx, bool writable)
{
    while (writable && fk_is_writable(ctx))
        fk_write_bytes(ctx, pattern(0, 128));
}

static void a_client_that_keeps_its_output_full_still_reads(void **state)
{
    (void)state;
    const fk_stage *pipeline =
        FK_PIPELINE({ .handler = &(fk_handler){ .on_writability = top_up } }, PLAIN("a"), APP);
    char address[FK_ADDRESS_TEXT_SIZE];
    int server = open_server(0, address);

    assert_int_equal(
        fk_connect(loop, address, pipeline, &(fk_socket_options){ .high_water = 64 }, NULL), 0);
    take_connection(server);
    top_up(fk_pipeline_find(app(), "a"), true);
    TURN_UNTIL(peer_has(1024));
    peer_sends("stop");
    TURN_UNTIL(!peer_is_at_end() && strstr(journal, "a:read(stop)"));
    free_loop();
}

static void say_hello(fk_ctx *ctx)
{
    fk_write_bytes(ctx, FK_LIT("hello"));
}

static void talk_to_self(void *arg)
{
    (void)arg;
    fk_listener listener = { .address = "127.0.0.1:0", .pipeline = FK_PIPELINE(ECHO) };
    const fk_stage *client = FK_PIPELINE(NAMED("a", .on = "active", .act = say_hello));
    char named[FK_ADDRESS_TEXT_SIZE];
    fk_ref ref;

    if (open_loop(NULL) < 0)
        return;
    if (fk_listen(loop, &listener, &ref) == 0) {
        snprintf(named, sizeof named, "localhost%s", strchr(address_of(ref), ':'));
        if (fk_connect(loop, named, client, NULL, &served) == 0)
            TURN_UNTIL(!app() || strstr(journal, "read"));
    }
    assert_true(strstr(journal, "a:read(hello)") || allocation_has_failed());
    free_loop();
}

static void a_shortage_of_memory_hangs_and_leaks_nothing(void **state)
{
    (void)state;
    free_loop();
    fail_each_allocation(talk_to_self, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(writes_wait_until_the_channel_is_active),
        LOOP_TEST(a_name_is_looked_up_and_a_close_still_sends_the_queue),
        LOOP_TEST(a_refusal_is_an_error_and_the_channel_is_never_active),
        LOOP_TEST(a_server_with_a_full_backlog_times_out),
        LOOP_TEST(closing_cancels_the_attempt_even_during_the_look_up),
        LOOP_TEST(bad_arguments_make_no_channel),
        LOOP_TEST(a_client_that_keeps_its_output_full_still_reads),
        LOOP_TEST(a_shortage_of_memory_hangs_and_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
