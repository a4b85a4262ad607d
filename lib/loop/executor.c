/* A pool of threads over one queue of jobs. A finished job goes back to its loop as a task. */
#include "lib/loop/state.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

enum { DEFAULT_THREADS = 4, DEFAULT_MAX_QUEUED = 4096 };

struct fk_executor {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    fk_job *first, **last_next;
    size_t queued, max_queued;
    size_t idle, started, max_threads;
    bool stopping;
    pthread_t threads[];
};

int fk_executor_new(fk_executor **out, const fk_executor_options *options)
{
    fk_executor_options given = options ? *options : (fk_executor_options){ 0 };
    if (given.threads < 0)
        return -EINVAL;

    size_t threads = given.threads ? (size_t)given.threads : DEFAULT_THREADS;
    fk_executor *executor = malloc(sizeof *executor + threads * sizeof(pthread_t));
    if (!executor)
        return -ENOMEM;
    *executor = (fk_executor){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .last_next = &executor->first,
        .max_queued = given.max_queued ? given.max_queued : DEFAULT_MAX_QUEUED,
        .max_threads = threads,
    };
    *out = executor;
    return 0;
}

void fk_executor_free(fk_executor *executor)
{
    if (!executor)
        return;
    pthread_mutex_lock(&executor->lock);
    executor->stopping = true;
    pthread_cond_broadcast(&executor->changed);
    pthread_mutex_unlock(&executor->lock);
    for (size_t i = 0; i < executor->started; i++)
        pthread_join(executor->threads[i], NULL);
    pthread_cond_destroy(&executor->changed);
    pthread_mutex_destroy(&executor->lock);
    free(executor);
}

/* NULL once the executor is stopping and has no more. */
static fk_job *wait_for_job(fk_executor *executor)
{
    pthread_mutex_lock(&executor->lock);
    executor->idle++;
    while (!executor->first && !executor->stopping)
        pthread_cond_wait(&executor->changed, &executor->lock);
    executor->idle--;

    fk_job *job = executor->first;
    if (job) {
        executor->first = job->next_;
        if (--executor->queued == 0)
            executor->last_next = &executor->first;
    }
    pthread_mutex_unlock(&executor->lock);
    return job;
}

static void *work(void *executor)
{
    for (fk_job *job; (job = wait_for_job(executor));) {
        job->work(job->arg);
        int err = fk_task_submit(job->loop_, &job->task_);
        assert(!err && "a loop takes tasks for as long as it has jobs");
        (void)err;
    }
    return NULL;
}

/* Signals are for the loop, so the thread is born with all of them blocked. */
static void start_thread(fk_executor *executor)
{
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&executor->threads[executor->started], NULL, work, executor) == 0)
        executor->started++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static int enqueue(fk_executor *executor, fk_job *job)
{
    if (executor->queued >= executor->idle && executor->started < executor->max_threads)
        start_thread(executor);
    if (executor->started == 0 || executor->queued >= executor->max_queued)
        return -EAGAIN;
    *executor->last_next = job;
    executor->last_next = &job->next_;
    executor->queued++;
    pthread_cond_signal(&executor->changed);
    return 0;
}

static void finish(void *arg)
{
    fk_job *job = arg;

    job->loop_->jobs--;
    job->done(job->arg);
}

int fk_executor_run(fk_executor *executor, fk_loop *loop, fk_job *job)
{
    if (loop->terminated)
        return -ESHUTDOWN;
    if (!executor && !loop->executor && fk_executor_new(&loop->executor, NULL) < 0)
        return -EAGAIN;
    if (!executor)
        executor = loop->executor;
    job->loop_ = loop;
    job->next_ = NULL;
    job->task_ = (fk_task){ .run = finish, .arg = job };

    pthread_mutex_lock(&executor->lock);
    int err = enqueue(executor, job);
    pthread_mutex_unlock(&executor->lock);
    if (!err)
        loop->jobs++;
    return err;
}
