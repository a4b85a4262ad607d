/*
 * Tasks. The loop's own queues are circular lists, and a task is queued if its links are set.
 *
 * Other threads push tasks onto a lock-free stack. The stack's head also says whether the loop
 * sleeps: the loop swaps an empty stack for ASLEEP, so finding no task and going to sleep are one
 * atomic step, and no wakeup is lost. The one submitter that replaces ASLEEP writes to the eventfd.
 */
#include "lib/loop/state.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

static fk_task sentinels[3];
#define ASLEEP (&sentinels[0])
#define SHUT_DOWN (&sentinels[1])
#define BOTTOM (&sentinels[2]) /* ends the stack, so that every task in it has a link */

void fk__tasks_init(fk_task *list)
{
    list->next_ = list->prev_ = list;
}

static void append(fk_task *list, fk_task *task)
{
    if (task->next_)
        return;
    assert(task->run && "a task needs a function");
    task->next_ = list;
    task->prev_ = list->prev_;
    list->prev_->next_ = task;
    list->prev_ = task;
}

void fk_task_queue(fk_loop *loop, fk_task *task)
{
    fk__loop_assert_thread(loop);
    append(&loop->tasks, task);
}

void fk_task_queue_tail(fk_loop *loop, fk_task *task)
{
    fk__loop_assert_thread(loop);
    append(&loop->tail_tasks, task);
}

void fk_task_cancel(fk_task *task)
{
    if (!task->next_)
        return;
    assert(task->prev_ && "a submitted task cannot be cancelled");
    task->prev_->next_ = task->next_;
    task->next_->prev_ = task->prev_;
    task->next_ = task->prev_ = NULL;
}

bool fk__tasks_run_one(fk_task *list)
{
    fk_task *task = list->next_;

    if (task == list)
        return false;

    void (*run)(void *arg) = task->run; /* it may free the task */
    fk_task_cancel(task);
    run(task->arg);
    fk__stall_check("task", (uintptr_t)run);
    return true;
}

void fk__thread_use_signal_stack(fk__signal_stack *stack)
{
    stack_t current;

    if (sigaltstack(NULL, &current) == 0 && current.ss_flags & SS_DISABLE)
        sigaltstack(&(stack_t){ .ss_sp = stack->bytes, .ss_size = sizeof stack->bytes }, NULL);
}

int fk__thread_spawn(pthread_t *out, void *(*run)(void *arg), void *arg)
{
    sigset_t all;
    sigset_t before;

    /* A fault whose signal is blocked kills the process without a report. */
    sigfillset(&all);
    for (const int *number = (const int[]){ FK__FAULT_SIGNALS, 0 }; *number; number++)
        sigdelset(&all, *number);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int err = -pthread_create(out, NULL, run, arg);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return err;
}

/* From any thread. After a failure, the next call tries again. */
static int start_own_thread(fk_loop *loop)
{
    struct fk__loop_thread *thread = &loop->thread;
    if (!thread->run || thread->started)
        return 0;

    pthread_mutex_lock(&thread->lock);
    int err = thread->started ? 0 : fk__thread_spawn(&thread->id, thread->run, loop);
    thread->started = !err;
    pthread_mutex_unlock(&thread->lock);
    return err;
}

int fk_task_submit(fk_loop *loop, fk_task *task)
{
    assert(task->run && "a task needs a function");
    assert(!task->next_ && "submit only a task that is not queued");
    if (start_own_thread(loop) < 0)
        return -EAGAIN;

    int wakeup = loop->submitted.wakeup.fd; /* once the task is in, the loop may be freed */
    fk_task *newest = atomic_load(&loop->submitted.newest);

    do {
        if (newest == SHUT_DOWN) {
            task->next_ = NULL;
            return -ESHUTDOWN;
        }
        task->next_ = !newest || newest == ASLEEP ? BOTTOM : newest;
    } while (!atomic_compare_exchange_weak(&loop->submitted.newest, &newest, task));
    if (newest == ASLEEP)
        eventfd_write(wakeup, 1);
    return 0;
}

static void read_wakeups(void *arg, unsigned events)
{
    struct fk__submit_queue *queue = arg;
    eventfd_t count;

    (void)events;
    if (eventfd_read(queue->wakeup.fd, &count) == 0)
        queue->unread_wakeups -= (int64_t)count;
}

int fk__submit_queue_open(fk_loop *loop)
{
    struct fk__submit_queue *queue = &loop->submitted;

    queue->wakeup = (fk_watch){ .ready = read_wakeups, .arg = queue };
    queue->wakeup.fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    return queue->wakeup.fd < 0 ? -errno : fk_watch_set(loop, &queue->wakeup, FK_READABLE);
}

bool fk__submit_queue_sleep(struct fk__submit_queue *queue)
{
    fk_task *found = NULL;

    return atomic_compare_exchange_strong(&queue->newest, &found, ASLEEP) || found == SHUT_DOWN;
}

void fk__submit_queue_wake(struct fk__submit_queue *queue)
{
    fk_task *found = ASLEEP;

    if (!atomic_compare_exchange_strong(&queue->newest, &found, NULL) && found != SHUT_DOWN)
        queue->unread_wakeups++;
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

void fk__submit_queue_collect(fk_loop *loop)
{
    fk_task *newest = atomic_load(&loop->submitted.newest);

    if (newest && newest != SHUT_DOWN)
        queue_oldest_first(loop, atomic_exchange(&loop->submitted.newest, NULL));
}

void fk__submit_queue_shut_down(fk_loop *loop)
{
    fk_task *newest = atomic_exchange(&loop->submitted.newest, SHUT_DOWN);

    if (newest && newest != SHUT_DOWN)
        queue_oldest_first(loop, newest);
}

/* Wait for any submitter that has yet to write to the eventfd, whose number could be reused. */
void fk__submit_queue_close(fk_loop *loop)
{
    struct fk__submit_queue *queue = &loop->submitted;

    while (queue->unread_wakeups > 0) {
        poll(&(struct pollfd){ .fd = queue->wakeup.fd, .events = POLLIN }, 1, -1);
        read_wakeups(queue, FK_READABLE);
    }
    if (queue->wakeup.fd >= 0)
        close(queue->wakeup.fd);
}
