/* Looking a name up for fk_connect(), beside other work that blocks. */
#include "tests/unit/net/fixture.h"

#include <fyke/executor.h>

#include <semaphore.h>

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

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(a_look_up_does_not_wait_for_jobs_on_the_default_executor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
