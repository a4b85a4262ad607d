/* Tasks from other threads, and waking the loop for them. */
#include "tests/unit/loop/fixture.h"

#include <semaphore.h>

enum { SENDERS = 4, LETTERS = 250 };

typedef struct sender sender;

typedef struct {
    fk_task task;
    sender *from;
} letter;

struct sender {
    fk_loop *loop;
    letter letters[LETTERS];
    int in_order;
};

static void read_letter(void *arg)
{
    letter *self = arg;

    self->from->in_order += self == &self->from->letters[self->from->in_order];
}

static void *send_letters(void *arg)
{
    sender *self = arg;

    for (letter *one = self->letters; one < self->letters + LETTERS; one++) {
        *one = (letter){ { .run = read_letter, .arg = one }, self };
        fk_task_submit(self->loop, &one->task);
    }
    return NULL;
}

static eventfd_t wakeups(const fk_loop *loop)
{
    eventfd_t total = 0;

    if (eventfd_read(loop->submitted.wakeup.fd, &total) == 0)
        eventfd_write(loop->submitted.wakeup.fd, total);
    return total;
}

static void a_thousand_tasks_in_one_sleep_wake_it_once_and_keep_their_order(void **state)
{
    static sender senders[SENDERS];
    pthread_t threads[SENDERS];
    fk_loop *loop = *state;

    assert_true(fk__submit_queue_sleep(&loop->submitted));
    for (size_t i = 0; i < SENDERS; i++) {
        senders[i].loop = loop;
        threads[i] = new_thread(send_letters, &senders[i]);
    }
    for (size_t i = 0; i < SENDERS; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(wakeups(loop), 1);
    fk__submit_queue_wake(&loop->submitted);
    fk__loop_advance(loop, 0);
    for (size_t i = 0; i < SENDERS; i++)
        assert_int_equal(senders[i].in_order, LETTERS);
}

static void a_task_that_comes_before_the_sleep_sends_no_wakeup_but_prevents_it(void **state)
{
    fk_loop *loop = *state;
    fk_task task = RECORDS("t");

    assert_int_equal(fk_task_submit(loop, &task), 0);
    assert_int_equal(wakeups(loop), 0);
    assert_false(fk__submit_queue_sleep(&loop->submitted));
    fk__loop_advance(loop, 0);
    assert_string_equal(events_seen, "t");
}

enum { RALLY = 5000 };

typedef struct {
    fk_loop *loop;
    sem_t returned;
    int hits;
} rally;

static void hit_back(void *arg)
{
    rally *game = arg;

    game->hits++;
    sem_post(&game->returned);
}

static void *serve(void *arg)
{
    rally *game = arg;
    fk_task ball = { .run = hit_back, .arg = game };

    for (int i = 0; i < RALLY; i++) {
        fk_task_submit(game->loop, &ball);
        sem_wait(&game->returned);
    }
    return NULL;
}

/* This loop has no timer, so nothing else would wake it. */
static void no_wake_up_is_lost_while_the_loop_falls_asleep(void **state)
{
    rally game = { .loop = *state };

    sem_init(&game.returned, 0, 0);
    pthread_t server = new_thread(serve, &game);
    while (game.hits < RALLY)
        fk_loop_turn(*state, FK_NEVER);
    pthread_join(server, NULL);
    fk__loop_advance(*state, 0);
    assert_int_equal(game.hits, RALLY);
    assert_int_equal(game.loop->submitted.unread_wakeups, 0);
}

static void submit_a_queued_task(void *loop)
{
    fk_task task = RECORDS("");

    fk_task_queue(loop, &task);
    fk_task_submit(loop, &task);
}

static void cancel_a_submitted_task(void *loop)
{
    fk_task task = RECORDS("");

    fk_task_submit(loop, &task);
    fk_task_cancel(&task);
}

static void misuse_names_the_rule(void **state)
{
    assert_aborts(submit_a_queued_task, *state, "submit only a task that is not queued");
    assert_aborts(cancel_a_submitted_task, *state, "a submitted task cannot be cancelled");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MANUAL_TEST(a_thousand_tasks_in_one_sleep_wake_it_once_and_keep_their_order),
        MANUAL_TEST(a_task_that_comes_before_the_sleep_sends_no_wakeup_but_prevents_it),
        MANUAL_TEST(no_wake_up_is_lost_while_the_loop_falls_asleep),
        LOOP_TEST(misuse_names_the_rule),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
