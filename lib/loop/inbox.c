/*
 * Tasks from other threads. One atomic word is both their queue and the loop's state: it is marked
 * ASLEEP only while empty, so going to sleep and finding no task are one step and no wake-up can be
 * lost. The one submitter that replaces the mark rings the bell.
 */
#include "lib/loop/state.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

static fk_task marks[3];
#define ASLEEP (&marks[0])
#define REFUSING (&marks[1])
#define BOTTOM (&marks[2]) /* ends the stack, so that every task in it has a link */

int fk_task_submit(fk_loop *loop, fk_task *task)
{
    assert(task->run && "a task needs a function");
    assert(!task->next_ && "submit only a task that is not queued");
    if (loop->thread.run && fk__lazy_thread_start(&loop->thread) < 0)
        return -EAGAIN;

    int wakeup = loop->inbox.wakeup.fd; /* once the task is in, the loop may be freed */
    fk_task *newest = atomic_load(&loop->inbox.newest);

    do {
        if (newest == REFUSING) {
            task->next_ = NULL;
            return -ESHUTDOWN;
        }
        task->next_ = !newest || newest == ASLEEP ? BOTTOM : newest;
    } while (!atomic_compare_exchange_weak(&loop->inbox.newest, &newest, task));
    if (newest == ASLEEP)
        eventfd_write(wakeup, 1);
    return 0;
}

static void hear_wakeup(void *arg, unsigned events)
{
    struct fk__inbox *inbox = arg;
    eventfd_t rings;

    (void)events;
    if (eventfd_read(inbox->wakeup.fd, &rings) == 0)
        inbox->rings_owed -= (int64_t)rings;
}

int fk__inbox_open(fk_loop *loop)
{
    struct fk__inbox *inbox = &loop->inbox;

    inbox->wakeup = (fk_watch){ .ready = hear_wakeup, .arg = inbox };
    inbox->wakeup.fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    return inbox->wakeup.fd < 0 ? -errno : fk_watch_set(loop, &inbox->wakeup, FK_READABLE);
}

bool fk__inbox_sleep(struct fk__inbox *inbox)
{
    fk_task *found = NULL;

    return atomic_compare_exchange_strong(&inbox->newest, &found, ASLEEP) || found == REFUSING;
}

void fk__inbox_wake(struct fk__inbox *inbox)
{
    fk_task *found = ASLEEP;

    if (!atomic_compare_exchange_strong(&inbox->newest, &found, NULL) && found != REFUSING)
        inbox->rings_owed++;
}

static void queue_oldest_first(fk_loop *loop, fk_task *newest)
{
    fk_task *oldest = NULL;

    while (newest != BOTTOM) {
        fk_task *task = newest;
        newest = task->next_;
        task->next_ = oldest;
        oldest = task;
    }
    while (oldest) {
        fk_task *task = oldest;
        oldest = task->next_;
        task->next_ = NULL;
        fk_task_queue(loop, task);
    }
}

void fk__inbox_collect(fk_loop *loop)
{
    fk_task *newest = atomic_load(&loop->inbox.newest);

    if (newest && newest != REFUSING)
        queue_oldest_first(loop, atomic_exchange(&loop->inbox.newest, NULL));
}

void fk__inbox_refuse_more(fk_loop *loop)
{
    fk_task *newest = atomic_exchange(&loop->inbox.newest, REFUSING);

    if (newest && newest != REFUSING)
        queue_oldest_first(loop, newest);
}

/* A ring still on its way must not land on a descriptor that has been reused. */
void fk__inbox_close(fk_loop *loop)
{
    struct fk__inbox *inbox = &loop->inbox;

    while (inbox->rings_owed > 0) {
        poll(&(struct pollfd){ .fd = inbox->wakeup.fd, .events = POLLIN }, 1, -1);
        hear_wakeup(inbox, FK_READABLE);
    }
    if (inbox->wakeup.fd >= 0)
        close(inbox->wakeup.fd);
}
