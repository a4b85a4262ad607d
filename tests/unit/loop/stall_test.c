/* The log line for a callback that blocks the loop. */
#include "tests/unit/loop/fixture.h"

#include <stdio.h>

static void block(void *unused)
{
    (void)unused;
    usleep(50000);
}

static void block_when_ready(void *unused, unsigned events)
{
    (void)events;
    block(unused);
}

static const char *log_of_a_turn(fk_loop *loop)
{
    capture_log();
    fk_loop_turn(loop, 0);
    return captured_log();
}

static const char *log_of_a_task(void (*run)(void *arg), fk_time max_stall)
{
    fk_loop *loop = new_loop((fk_loop_options){ .max_stall = max_stall });
    fk_task task = { .run = run };

    fk_task_queue(loop, &task);
    const char *log = log_of_a_turn(loop);
    fk_loop_free(loop);
    return log;
}

static void timers_and_watches_are_covered(void **state)
{
    fk_loop *loop = new_loop((fk_loop_options){ .max_stall = FK_MS(20) });
    fk_watch watch = { .ready = block_when_ready };
    fk_timer timer = { .run = block };

    (void)state;
    watch_busy_descriptor(loop, &watch);
    fk_timer_start(loop, &timer, 0);
    const char *log = log_of_a_turn(loop);
    assert_contains(log, "a watch blocked the loop for");
    assert_contains(log, "a timer blocked the loop for");
    close_watch(loop, &watch);
    fk_loop_free(loop);
}

static void the_line_for_a_task_has_a_command_that_names_it(void **state)
{
    const char *log = log_of_a_task(block, FK_MS(20));
    char function[64] = "";

    (void)state;
    assert_contains(log, "a task blocked the loop for");
    FILE *output = popen(strstr(log, "addr2line"), "r"); // NOLINT(cert-env33-c): as a user would
    assert_non_null(fgets(function, sizeof function, output));
    pclose(output);
    assert_string_equal(function, "block\n");
}

static void a_callback_within_the_limit_is_not_logged(void **state)
{
    (void)state;
    assert_string_equal(log_of_a_task(block, FK_SECONDS(100)), "");
}

/* Calls a handler as a pipeline does, under a name that does not outlive the call. */
static void call_handler(const char *name, void (*function)(void *arg))
{
    char copy[16];

    snprintf(copy, sizeof copy, "%s", name);
    fk__stall_call outer = fk__stall_set_handler(fk__stall_call_of(&(const char *){ copy }, 0));
    function(&(int){ 0 });
    fk__stall_set_handler(outer);
    explicit_bzero(copy, sizeof copy);
}

static void block_and_pass_on(void *unused)
{
    (void)unused;
    for (int i = 0; i < 100; i++) {
        usleep(2000);
        call_handler("encoder", count);
    }
}

static void decode(void *unused)
{
    (void)unused;
    call_handler("slow", block_and_pass_on);
    call_handler("after", count);
}

static void read_socket(void *unused)
{
    (void)unused;
    call_handler("decoder", decode);
}

static void the_handler_that_spent_the_time_is_named_and_not_its_neighbours(void **state)
{
    (void)state;
    assert_contains(log_of_a_task(read_socket, FK_MS(20)), "handler \"slow\" blocked the loop for");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(timers_and_watches_are_covered),
        cmocka_unit_test(the_line_for_a_task_has_a_command_that_names_it),
        cmocka_unit_test(a_callback_within_the_limit_is_not_logged),
        cmocka_unit_test(the_handler_that_spent_the_time_is_named_and_not_its_neighbours),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
