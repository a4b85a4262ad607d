/* Watching descriptors, and signals. */
#include "tests/unit/loop/fixture.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>

static void note_events(void *seen, unsigned events)
{
    *(unsigned *)seen = events;
}

static unsigned events_in_a_turn(fk_loop *loop, fk_watch *watch, unsigned wanted)
{
    unsigned *seen = watch->arg;

    *seen = 0;
    assert_int_equal(fk_watch_set(loop, watch, wanted), 0);
    fk_loop_turn(loop, 0);
    return *seen;
}

static void a_watch_gets_what_it_asks_for_in_every_turn(void **state)
{
    const unsigned both = FK_READABLE | FK_WRITABLE;
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    fk_watch watch = { .ready = note_events, .arg = &(unsigned){ 0 }, .fd = ends[0] };
    assert_int_equal(events_in_a_turn(*state, &watch, FK_READABLE), 0);
    assert_int_equal(events_in_a_turn(*state, &watch, both), FK_WRITABLE);
    assert_int_equal(write(ends[1], "x", 1), 1);
    assert_int_equal(events_in_a_turn(*state, &watch, both), both);
    assert_int_equal(events_in_a_turn(*state, &watch, both), both);
    assert_int_equal(events_in_a_turn(*state, &watch, FK_READABLE), FK_READABLE);
    assert_int_equal(events_in_a_turn(*state, &watch, 0), 0);
    close(ends[1]);
    assert_int_equal(events_in_a_turn(*state, &watch, FK_READABLE), FK_READABLE | FK_BROKEN);
    close_watch(*state, &watch);
}

static void what_cannot_be_watched_is_refused(void **state)
{
    fk_watch first = { .ready = count_ready };
    fk_watch other = { .ready = count_ready, .fd = -1 };

    watch_busy_descriptor(*state, &first);
    assert_int_equal(fk_watch_set(*state, &first, 64), -EINVAL);
    assert_int_equal(fk_watch_set(*state, &(fk_watch){ 0 }, FK_READABLE), -EINVAL);
    assert_int_equal(fk_watch_set(*state, &other, FK_READABLE), -EBADF);
    other.fd = first.fd;
    assert_int_equal(fk_watch_set(*state, &other, FK_READABLE), -EEXIST);
    assert_int_equal(fk_watch_set(*state, &other, 0), 0);
    close_watch(*state, &first);
}

static void the_table_grows_for_a_high_descriptor(void **state)
{
    int reads = 0;
    fk_watch low = { .ready = count_ready, .arg = &reads };
    fk_watch high = low;

    watch_busy_descriptor(*state, &low);
    high.fd = fcntl(low.fd, F_DUPFD, 200);
    fail_allocation(1);
    assert_int_equal(fk_watch_set(*state, &high, FK_READABLE), -ENOMEM);
    assert_int_equal(fk_watch_set(*state, &high, FK_READABLE), 0);
    fk_loop_turn(*state, 0);
    assert_int_equal(reads, 2);
    close_watch(*state, &low);
    close_watch(*state, &high);
}

typedef struct rival {
    fk_watch watch;
    fk_loop *loop;
    struct rival *other;
    int calls;
} rival;

/* Closes the other, and watches a quiet descriptor with the same number in its place. */
static void replace_other(void *arg, unsigned events)
{
    rival *self = arg;
    fk_watch *other = &self->other->watch;

    count_ready(&self->calls, events);
    close_watch(self->loop, other);
    assert_int_equal(eventfd(0, 0), other->fd);
    assert_int_equal(fk_watch_set(self->loop, other, FK_READABLE), 0);
}

static void an_event_polled_before_a_close_reaches_nobody(void **state)
{
    rival two[2];

    for (size_t i = 0; i < 2; i++) {
        two[i] = (rival){ { .ready = replace_other, .arg = &two[i] }, *state, &two[1 - i], 0 };
        watch_busy_descriptor(*state, &two[i].watch);
    }
    fk_loop_turn(*state, 0);
    assert_int_equal(two[0].calls + two[1].calls, 1);
    close_watch(*state, &two[0].watch);
    close_watch(*state, &two[1].watch);
}

static const char *log_of_turns(fk_loop *loop, int turns)
{
    capture_log();
    while (turns--)
        fk_loop_turn(loop, 0);
    return captured_log();
}

static void the_512th_empty_wake_up_rebuilds_the_poller_and_watches_carry_over(void **state)
{
    fk_watch live = { .ready = note_events, .arg = &(unsigned){ 0 }, .fd = eventfd(0, 0) };
    fk_watch ghost = { .ready = count_ready };

    assert_int_equal(fk_watch_set(*state, &live, FK_READABLE), 0);
    watch_busy_descriptor(*state, &ghost);
    int copy = dup(ghost.fd);
    close(ghost.fd);
    assert_int_equal(fk_watch_set(*state, &ghost, 0), 0);

    assert_string_equal(log_of_turns(*state, 511), "");
    assert_contains(log_of_turns(*state, 1), "rebuilding the poller");
    assert_string_equal(log_of_turns(*state, 1024), "");
    eventfd_write(live.fd, 1);
    assert_int_equal(events_in_a_turn(*state, &live, FK_READABLE), FK_READABLE);
    assert_int_equal(events_in_a_turn(*state, &live, FK_WRITABLE), FK_WRITABLE);
    close_watch(*state, &live);
    close(copy);
}

static void a_poller_that_was_closed_by_mistake_is_replaced(void **state)
{
    fk_loop *loop = *state;
    int reads = 0;
    fk_watch watch = { .ready = count_ready, .arg = &reads };

    watch_busy_descriptor(loop, &watch);
    capture_log();
    close(loop->poller.fd);
    fk_loop_turn(loop, 0);
    assert_contains(captured_log(), "cannot poll");
    fk_loop_turn(loop, 0);
    assert_int_equal(reads, 1);
    close_watch(loop, &watch);
}

static void note_signal(void *seen, int number)
{
    *(int *)seen = number;
}

static void each_signal_reaches_its_own_function_on_the_loop(void **state)
{
    int seen[2] = { 0 };

    assert_int_equal(fk_loop_on_signal(*state, SIGUSR1, note_signal, &seen[0]), 0);
    assert_int_equal(fk_loop_on_signal(*state, SIGUSR2, note_signal, &seen[1]), 0);
    raise(SIGUSR2);
    raise(SIGUSR1);
    assert_int_equal(seen[0] | seen[1], 0);
    fk_loop_turn(*state, FK_NEVER);
    assert_int_equal(seen[0], SIGUSR1);
    assert_int_equal(seen[1], SIGUSR2);
}

static void a_signal_that_cannot_be_handled_is_refused(void **state)
{
    assert_int_equal(fk_loop_on_signal(*state, SIGKILL, note_signal, NULL), -EINVAL);
    assert_int_equal(fk_loop_on_signal(*state, 0, note_signal, NULL), -EINVAL);
    assert_int_equal(fk_loop_on_signal(*state, NSIG, note_signal, NULL), -EINVAL);
    assert_int_equal(fk_loop_on_signal(*state, SIGUSR1, NULL, NULL), -EINVAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(a_watch_gets_what_it_asks_for_in_every_turn),
        LOOP_TEST(what_cannot_be_watched_is_refused),
        LOOP_TEST(the_table_grows_for_a_high_descriptor),
        LOOP_TEST(an_event_polled_before_a_close_reaches_nobody),
        LOOP_TEST(the_512th_empty_wake_up_rebuilds_the_poller_and_watches_carry_over),
        LOOP_TEST(a_poller_that_was_closed_by_mistake_is_replaced),
        LOOP_TEST(each_signal_reaches_its_own_function_on_the_loop),
        LOOP_TEST(a_signal_that_cannot_be_handled_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
