/* What the tests of the loop share. A loop that fails to wake shows as a test that hangs. */
#ifndef TESTS_UNIT_LOOP_FIXTURE_H
#define TESTS_UNIT_LOOP_FIXTURE_H

#include "lib/loop/state.h"
#include "tests/support/allocation.h"
#include "tests/support/log.h"
#include "tests/support/unit.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* What has happened, a letter for each thing. */
static char events_seen[256];

static inline void record(void *text)
{
    strncat(events_seen, text, sizeof events_seen - strlen(events_seen) - 1);
}

/* Initializes a task or timer that adds to events_seen. */
#define RECORDS(text)                                                                              \
    {                                                                                              \
        .run = record, .arg = (void *)(text)                                                       \
    }

static inline void count(void *counter)
{
    ++*(int *)counter;
}

static inline void count_ready(void *counter, unsigned events)
{
    (void)events;
    count(counter);
}

/* Watches a new descriptor that is always readable. */
static inline void watch_busy_descriptor(fk_loop *loop, fk_watch *watch)
{
    watch->fd = eventfd(1, 0);
    assert_int_equal(fk_watch_set(loop, watch, FK_READABLE), 0);
}

static inline void close_watch(fk_loop *loop, fk_watch *watch)
{
    assert_int_equal(fk_watch_set(loop, watch, 0), 0);
    close(watch->fd);
}

/* A task that queues itself again for ever. */
typedef struct {
    fk_task task;
    fk_loop *loop;
    int runs;
} spinner;

static inline void spin(void *arg)
{
    spinner *self = arg;

    self->runs++;
    self->task.run = spin;
    self->task.arg = self;
    fk_task_queue(self->loop, &self->task);
}

static inline fk_loop *new_loop(fk_loop_options options)
{
    fk_loop *loop = NULL;

    events_seen[0] = '\0';
    assert_int_equal(fk_loop_new(&loop, &options), 0);
    return loop;
}

static inline pthread_t new_thread(void *(*run)(void *arg), void *arg)
{
    pthread_t thread;

    assert_int_equal(pthread_create(&thread, NULL, run, arg), 0);
    return thread;
}

/* No thread can start with a stack larger than any address space. */
static inline void allow_threads(bool allowed)
{
    pthread_attr_t defaults;

    pthread_attr_init(&defaults);
    pthread_attr_setstacksize(&defaults, allowed ? 8 << 20 : SIZE_MAX / 4);
    pthread_setattr_default_np(&defaults);
    pthread_attr_destroy(&defaults);
}

static inline int set_up_loop(void **state)
{
    *state = new_loop((fk_loop_options){ 0 });
    return 0;
}

static inline int set_up_manual_loop(void **state)
{
    events_seen[0] = '\0';
    return fk__loop_new_manual((fk_loop **)state);
}

static inline int tear_down_loop(void **state)
{
    fk_loop_free(*state);
    return 0;
}

#define LOOP_TEST(test) cmocka_unit_test_setup_teardown(test, set_up_loop, tear_down_loop)
#define MANUAL_TEST(test) cmocka_unit_test_setup_teardown(test, set_up_manual_loop, tear_down_loop)

#endif
