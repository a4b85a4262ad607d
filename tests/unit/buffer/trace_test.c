/* The leak detector. Given an argument, this is a program that leaks. */
#include "tests/unit/buffer/fixture.h"

#include <fyke/loop.h>

#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void *forgotten[3];

__attribute__((noinline)) static void forgetful_function(void *count)
{
    for (volatile size_t i = 0; i < *(size_t *)count; i++)
        forgotten[i] = fk_alloc(100);
}

static size_t occurrences(const char *text, const char *part)
{
    size_t count = 0;

    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

static void a_report_names_each_site_once(void **state)
{
    (void)state;
    forgetful_function(&(size_t){ 3 });
    capture_log();
    size_t first = fk_leaks_report();
    size_t second = fk_leaks_report();
    const char *log = captured_log();

    assert_true(first == 3 && second == 3);
    assert_contains(log, "leak: 300 bytes in 3 blocks");
    assert_contains(log, "forgetful_function");
    assert_contains(log, "trace_test.c:");
    assert_int_equal(occurrences(log, "leak:"), 1);
    for (size_t i = 0; i < 3; i++)
        fk_free(forgotten[i]);
    assert_int_equal(fk_leaks_report(), 0);
}

static int leak_on_a_loop(void)
{
    fk_task task = { .run = forgetful_function, .arg = &(size_t){ 1 } };
    fk_loop *loop;

    if (fk_loop_new(&loop, NULL) < 0)
        return EXIT_FAILURE;
    fk_task_queue(loop, &task);
    fk_loop_free(loop);
    _exit(EXIT_SUCCESS);
}

static int leak_in_a_child(void)
{
    void *inherited = fk_alloc(7);

    if (fork() == 0) {
        forgetful_function(&(size_t){ 2 });
        return EXIT_SUCCESS;
    }
    wait(NULL);
    fk_free(inherited);
    return EXIT_SUCCESS;
}

static int leak(const char *where)
{
    if (strcmp(where, "loop") == 0)
        return leak_on_a_loop();
    if (strcmp(where, "child") == 0)
        return leak_in_a_child();
    forgetful_function(&(size_t){ 1 });
    return EXIT_SUCCESS;
}

static const char *log_of_leaking(const char *where, const char *setting, int expected_status)
{
    int status = 0;

    capture_log();
    if (fork() == 0) {
        putenv((char *)setting);
        execl("/proc/self/exe", "trace_test", where, NULL);
        _exit(127);
    }
    wait(&status);

    const char *log = captured_log();
    assert_true(WIFEXITED(status));
    assert_int_equal(WEXITSTATUS(status), expected_status);
    return log;
}

static void freeing_a_loop_always_reports_a_leak_and_the_variable_adds_where(void **state)
{
    (void)state;
    const char *log = log_of_leaking("loop", "FYKE_TRACE_LEAKS=0", EXIT_SUCCESS);
    assert_contains(log, "never dropped; FYKE_TRACE_LEAKS=1 shows where");
    assert_null(strstr(log, "allocated by"));
    assert_contains(log_of_leaking("loop", "FYKE_TRACE_LEAKS=1", EXIT_SUCCESS),
                    "forgetful_function");
}

static void an_exiting_child_reports_its_own_leaks_and_not_what_it_inherited(void **state)
{
    (void)state;
    const char *log = log_of_leaking("child", "FYKE_TRACE_LEAKS=1", EXIT_SUCCESS);
    assert_contains(log, "200 bytes in 2 blocks");
    assert_int_equal(occurrences(log, "leak:"), 1);
}

static void a_leak_fails_a_unit_test(void **state)
{
    (void)state;
    assert_contains(log_of_leaking("main", "FYKE_TRACE_LEAKS=1", EXIT_FAILURE), "in 1 block,");
}

static void without_addr2line_the_report_has_addresses(void **state)
{
    (void)state;
    assert_contains(log_of_leaking("main", "PATH=/nonexistent", EXIT_FAILURE), "trace_test 0x");
}

static void *churn(void *unused)
{
    for (int i = 0; i < 1000; i++)
        fk_free(fk_alloc(16));
    return unused;
}

static void threads_are_traced_side_by_side(void **state)
{
    pthread_t other;

    (void)state;
    assert_int_equal(pthread_create(&other, NULL, churn, NULL), 0);
    churn(NULL);
    pthread_join(other, NULL);
    assert_int_equal(fk_leaks_report(), 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_report_names_each_site_once),
        cmocka_unit_test(freeing_a_loop_always_reports_a_leak_and_the_variable_adds_where),
        cmocka_unit_test(an_exiting_child_reports_its_own_leaks_and_not_what_it_inherited),
        cmocka_unit_test(a_leak_fails_a_unit_test),
        cmocka_unit_test(without_addr2line_the_report_has_addresses),
        cmocka_unit_test(threads_are_traced_side_by_side),
    };

    return argc > 1 ? leak(argv[1]) : cmocka_run_group_tests(tests, NULL, NULL);
}
