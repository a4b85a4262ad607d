/* Queues of tasks, as rings. A task is queued if and only if its links are set. */
#include "lib/loop/state.h"

void fk__tasks_init(fk_task *ring)
{
    ring->next_ = ring->prev_ = ring;
}

bool fk__tasks_are_waiting(const fk_task *ring)
{
    return ring->next_ != ring;
}

static void append(fk_task *ring, fk_task *task)
{
    if (task->next_)
        return;
    assert(task->run && "a task needs a function");
    task->next_ = ring;
    task->prev_ = ring->prev_;
    ring->prev_->next_ = task;
    ring->prev_ = task;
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

bool fk__tasks_run_one(fk_task *ring)
{
    fk_task *task = ring->next_;

    if (task == ring)
        return false;

    void (*run)(void *arg) = task->run; /* it may free the task */
    fk_task_cancel(task);
    run(task->arg);
    fk__stall_check("task", (uintptr_t)run);
    return true;
}
