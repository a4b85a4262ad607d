/* The client against a model of an address that leads to a replica for some connections. */
#include "tests/unit/redis/fixture.h"

#include <fyke/address.h>

enum { MAX_COMMANDS = 48 };

/* Each command is "KIND NUMBER": W writes, R reads, and P runs on a replica too, as PUBLISH does.
 */
static struct {
    int listener, peer;
    int connections;
    int replica_connections; /* the first so many */
    int pings;
    bool is_in_transaction, is_aborted;
    int queued[MAX_COMMANDS], queued_count;
    int runs[MAX_COMMANDS]; /* of each W and P */
    int last_run;
} model;

static void say(const char *reply)
{
    assert_int_equal(send(model.peer, reply, strlen(reply), MSG_NOSIGNAL), strlen(reply));
}

static void run(int number)
{
    assert_true(number > model.last_run); /* so none runs twice, or out of order */
    model.last_run = number;
    model.runs[number]++;
}

static void end_transaction(void)
{
    for (int i = 0; i < model.queued_count && !model.is_aborted; i++)
        run(model.queued[i]);
    say(model.is_aborted ? "-EXECABORT no\r\n" : "*0\r\n");
    model.is_in_transaction = model.is_aborted = false;
    model.queued_count = 0;
}

static void answer(fk_bytes command)
{
    fk_resp_next(&command);
    char kind = fk_resp_next(&command).text.ptr[0];
    int number = command.len ? (int)strtol(fk_resp_next(&command).text.ptr, NULL, 10) : -1;
    char reply[16];

    snprintf(reply, sizeof reply, ":%d\r\n", number);
    if (kind == 'M') {
        model.is_in_transaction = true;
        say("+OK\r\n");
    } else if (kind == 'E') {
        end_transaction();
    } else if (number < 0) {
        model.pings++;
        say("+PONG\r\n");
    } else if (kind == 'W' && model.connections <= model.replica_connections) {
        model.is_aborted = model.is_in_transaction;
        say("-READONLY no\r\n");
    } else if (model.is_in_transaction) {
        if (kind != 'R')
            model.queued[model.queued_count++] = number;
        say("+QUEUED\r\n");
    } else {
        if (kind != 'R')
            run(number);
        say(reply);
    }
}

/* Each turn's commands are few enough to come in one read. */
static void step(void)
{
    char input[4096];
    int newcomer = accept4(model.listener, NULL, NULL, SOCK_NONBLOCK);

    if (newcomer >= 0) {
        close(model.peer);
        model.peer = newcomer;
        model.connections++;
    }
    ssize_t size = read(model.peer, input, sizeof input);
    for (fk_bytes rest = fk_view(input, size > 0 ? (size_t)size : 0); rest.len;)
        answer(fk_resp_next_value(&rest));
    fk__loop_advance(the.loop, FK_MS(10));
    fk_loop_turn(the.loop, 0);
}

static void step_for(fk_time time)
{
    for (fk_time passed = 0; passed < time; passed += FK_MS(10))
        step();
}

static bool may_resend(void *arg, fk_bytes command, fk_bytes reply)
{
    (void)arg;
    fk_resp_next(&command);
    return fk_starts_with(reply, FK_LIT("-READONLY")) || fk_resp_next(&command).text.ptr[0] == 'R';
}

static void begin(fk_redis_options options, int replica_connections)
{
    char url[128];
    int listener = model.listener;

    close_client();
    close(model.peer);
    memset(&model, 0, sizeof model);
    model.listener = listener;
    model.peer = model.last_run = -1;
    model.replica_connections = replica_connections;
    the.ups = 0;
    the.recorded = the.checked = 0;

    snprintf(url, sizeof url, "unix:%s", the.socket);
    options.url = url;
    options.on_link = count_link_changes;
    assert_int_equal(fk_redis_open(&the.redis, the.loop, &options), 0);
    step_for(FK_MS(100));
    assert_int_equal(the.ups, 1);
}

static int set_up_model(void **state)
{
    fk_address address = { .local.sun_family = AF_UNIX };

    assert_int_equal(set_up(state), 0);
    the.loop->now = fk_clock_now();
    the.loop->manual_clock = true;
    memcpy(address.local.sun_path, the.socket, sizeof the.socket);
    model.peer = -1;
    model.listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    assert_int_equal(bind(model.listener, &address.any, sizeof address.local), 0);
    return listen(model.listener, 16);
}

static int tear_down_model(void **state)
{
    (void)state;
    close(model.peer);
    close(model.listener);
    return tear_down();
}

/* Notes each command's kind by its number, and returns the next number. */
static int call_at_random(unsigned *seed, char *kinds, int number, bool with_publishes)
{
    bool is_transaction = rand_r(seed) % 4 == 0;
    char script[128];
    int len = 0;

    if (is_transaction) {
        kinds[number++] = 'M';
        len += sprintf(script, "MULTI\n");
    }
    for (int i = 0, count = 1 + rand_r(seed) % 3; i < count; i++, number++) {
        kinds[number] = "WRWRP"[rand_r(seed) % (with_publishes ? 5 : 4)];
        if (is_transaction && i == count - 1)
            kinds[number] = 'W';
        len += sprintf(script + len, "%c %d\n", kinds[number], number);
    }
    if (is_transaction) {
        kinds[number++] = 'E';
        sprintf(script + len, "EXEC\n");
    }
    call(script);
    return number;
}

static void check_results(const char *kinds, int count, bool all_must_run)
{
    assert_int_equal(the.recorded, count);
    for (int i = 0; i < count; i++) {
        const result *got = &the.results[i];
        assert_int_equal(got->err, 0);
        assert_true(got->text[0] != '-' || !all_must_run);
        if (got->text[0] == ':')
            assert_int_equal(strtol(got->text + 1, NULL, 10), i);
        if (kinds[i] == 'M')
            assert_string_equal(got->text, "+OK\r\n");
        else if (kinds[i] == 'E')
            assert_int_equal(model.runs[i - 1], got->text[0] == '*');
        else if (kinds[i] != 'R' && got->text[0] != '+')
            assert_int_equal(model.runs[i], got->text[0] == ':');
    }
}

static void commands_run_once_and_in_order_or_say_that_they_did_not(void **state)
{
    (void)state;
    for (unsigned round = 0; round < 400; round++) {
        unsigned seed = round;
        bool with_publishes = round % 2;
        char kinds[MAX_COMMANDS];
        int count = 0;

        begin((fk_redis_options){ .may_resend = may_resend }, 1 + rand_r(&seed) % 3);
        while (count < MAX_COMMANDS - 5) {
            count = call_at_random(&seed, kinds, count, with_publishes);
            step_for(FK_MS(10) * (rand_r(&seed) % 3));
        }
        step_for(FK_SECONDS(1));
        check_results(kinds, count, !with_publishes);
    }
}

static void rejection_is_given_within_the_timeout(void **state)
{
    (void)state;
    begin((fk_redis_options){ .may_resend = may_resend }, 1000);
    call("W 0");
    step_for(FK_SECONDS(5));
    assert_int_equal(the.recorded, 1);
    expect_reply("-READONLY no\r\n");
    assert_in_range(model.connections, 5, 20);
}

static void without_may_resend_readonly_reconnects_seldom_and_repeats_nothing(void **state)
{
    (void)state;
    begin((fk_redis_options){ 0 }, 1);
    for (int i = 0; i < 2; i++) {
        assert_int_equal(model.connections, 1);
        call("W 0");
        step_for(FK_SECONDS(2));
        expect_reply("-READONLY no\r\n");
    }
    assert_int_equal(model.runs[0], 0);
    call("W 1");
    step_for(FK_MS(100));
    expect_reply(":1\r\n");
}

static void idle_link_is_pinged_until_it_is_stale(void **state)
{
    static fk_time stale_before;

    (void)state;
    begin((fk_redis_options){ .keepalive = FK_SECONDS(1), .stale_before = &stale_before }, 0);
    step_for(FK_MS(3500));
    assert_int_equal(model.pings, 1 + 3);
    assert_int_equal(model.connections, 1);

    stale_before = fk_loop_now(the.loop);
    step_for(FK_SECONDS(5));
    assert_int_equal(model.connections, 2);
}

#define MODEL_TEST(test) cmocka_unit_test_setup_teardown(test, set_up_model, tear_down_model)

int main(void)
{
    const struct CMUnitTest tests[] = {
        MODEL_TEST(commands_run_once_and_in_order_or_say_that_they_did_not),
        MODEL_TEST(rejection_is_given_within_the_timeout),
        MODEL_TEST(without_may_resend_readonly_reconnects_seldom_and_repeats_nothing),
        MODEL_TEST(idle_link_is_pinged_until_it_is_stale),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
