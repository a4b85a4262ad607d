/* Looking a name up for fk_connect(), beside other work that blocks. */
#include "lib/loop/internal.h"
#include "tests/unit/net/fixture.h"

#include <fyke/executor.h>

#include <semaphore.h>
#include <stdatomic.h>

static void wait_for(void *gate)
{
    sem_wait(gate);
}

static void do_nothing(void *gate)
{
    (void)gate;
}

static void a_look_up_does_not_wait_for_jobs_on_the_default_executor(void **state)
{
    fk_listener listener = { .address = "127.0.0.1:0", .pipeline = FK_PIPELINE(ECHO) };
    fk_job jobs[64];
    fk_ref listening;
    sem_t gate;
    char address[FK_ADDRESS_TEXT_SIZE];

    (void)state;
    sem_init(&gate, 0, 0);
    for (size_t i = 0; i < sizeof jobs / sizeof *jobs; i++) {
        jobs[i] = (fk_job){ .work = wait_for, .done = do_nothing, .arg = &gate };
        assert_int_equal(fk_executor_run(NULL, loop, &jobs[i]), 0);
    }
    assert_int_equal(fk_listen(loop, &listener, &listening), 0);
    snprintf(address, sizeof address, "localhost%s", strchr(address_of(listening), ':'));

    assert_int_equal(fk_connect(loop, address, FK_PIPELINE(APP), NULL, NULL), 0);
    TURN_UNTIL(fk_is_active(app()));

    for (size_t i = 0; i < sizeof jobs / sizeof *jobs; i++)
        sem_post(&gate);
    free_loop();
}

static atomic_int running;

static void count_and_wait_for(void *gate)
{
    running++;
    wait_for(gate);
}

static int connect_error;

static void note_error(fk_ctx *ctx, int err)
{
    (void)ctx;
    connect_error = err;
}

static void sixteen_look_ups_run_and_4096_wait(void **state)
{
    enum { RUNNING = 16, ALL = RUNNING + 4096 };
    static const fk_handler client = { .on_error = note_error };
    static fk_job jobs[ALL];
    sem_t gate;

    (void)state;
    sem_init(&gate, 0, 0);
    for (int i = 0; i < ALL; i++) {
        jobs[i] = (fk_job){ .work = count_and_wait_for, .done = do_nothing, .arg = &gate };
        assert_int_equal(fk__loop_run_lookup(loop, &jobs[i]), 0);
        TURN_UNTIL(running > i || running == RUNNING);
    }
    assert_int_equal(
        fk_connect(loop, "localhost:1", FK_PIPELINE({ .handler = &client }), NULL, NULL), 0);
    TURN_UNTIL(connect_error);
    assert_int_equal(connect_error, -EAGAIN);
    assert_int_equal(running, RUNNING);

    for (int i = 0; i < ALL; i++)
        sem_post(&gate);
    free_loop();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(a_look_up_does_not_wait_for_jobs_on_the_default_executor),
        LOOP_TEST(sixteen_look_ups_run_and_4096_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
