/*
 * A pool of threads. A job goes straight to an idle thread, or else waits in its lane's queue or in
 * the common one. A finished job goes back to its loop as a task.
 */
#include "lib/loop/state.h"

#include <errno.h>
#include <stdlib.h>

enum { DEFAULT_THREADS = 4, DEFAULT_MAX_QUEUED = 4096, RESOLVER_THREADS = 16 };

struct queue {
    fk_job *first, *last;
};

/* Invariant: a thread that has no job has an empty queue. */
struct thread {
    fk_executor *executor;
    pthread_t id;
    pthread_cond_t changed;
    fk_job *job;
    struct queue own;
    bool started;
};

struct fk_executor {
    pthread_mutex_t lock;
    struct queue common;
    size_t queued, max_queued, size;
    bool stopping;
    struct thread threads[];
};

int fk_executor_new(fk_executor **out, const fk_executor_options *options)
{
    fk_executor_options given = options ? *options : (fk_executor_options){ 0 };
    if (given.threads < 0)
        return -EINVAL;

    size_t size = given.threads ? (size_t)given.threads : DEFAULT_THREADS;
    fk_executor *executor = malloc(sizeof *executor + size * sizeof(struct thread));
    if (!executor)
        return -ENOMEM;
    *executor = (fk_executor){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .max_queued = given.max_queued ? given.max_queued : DEFAULT_MAX_QUEUED,
        .size = size,
    };
    for (size_t i = 0; i < size; i++)
        executor->threads[i] =
            (struct thread){ .executor = executor, .changed = PTHREAD_COND_INITIALIZER };
    *out = executor;
    return 0;
}

void fk_executor_free(fk_executor *executor)
{
    if (!executor)
        return;
    pthread_mutex_lock(&executor->lock);
    executor->stopping = true;
    pthread_mutex_unlock(&executor->lock);
    for (size_t i = 0; i < executor->size; i++) {
        struct thread *thread = &executor->threads[i];
        pthread_cond_signal(&thread->changed);
        if (thread->started)
            pthread_join(thread->id, NULL);
        pthread_cond_destroy(&thread->changed);
    }
    pthread_mutex_destroy(&executor->lock);
    free(executor);
}

/* NULL once the executor is stopping and has no more. */
static fk_job *wait_for_job(struct thread *thread)
{
    fk_executor *executor = thread->executor;

    pthread_mutex_lock(&executor->lock);
    while (!thread->job && !executor->stopping)
        pthread_cond_wait(&thread->changed, &executor->lock);
    fk_job *job = thread->job;
    pthread_mutex_unlock(&executor->lock);
    return job;
}

/* Alternates between the lane queue and the common queue, so that neither can starve the other. */
static void take_next_job(struct thread *thread)
{
    fk_executor *executor = thread->executor;

    pthread_mutex_lock(&executor->lock);
    bool takes_common = executor->common.first && (thread->job->lane || !thread->own.first);
    struct queue *queue = takes_common ? &executor->common : &thread->own;
    thread->job = queue->first;
    if (queue->first) {
        queue->first = queue->first->next_;
        executor->queued--;
    }
    pthread_mutex_unlock(&executor->lock);
}

static void *work(void *thread)
{
    fk__signal_stack signal_stack;

    fk__thread_use_signal_stack(&signal_stack);
    for (fk_job *job; (job = wait_for_job(thread));) {
        job->work(job->arg);
        take_next_job(thread);
        int err = fk_task_submit(job->loop_, &job->task_);
        assert(!err && "a loop takes tasks for as long as it has jobs");
        (void)err;
    }
    return NULL;
}

static bool start(struct thread *thread)
{
    if (!thread->started)
        thread->started = fk__thread_spawn(&thread->id, work, thread) == 0;
    return thread->started;
}

/* An idle thread, or else a new one, or else a busy one. NULL if none can start. */
static struct thread *any_thread(fk_executor *executor)
{
    struct thread *unstarted = NULL;
    struct thread *busy = NULL;

    for (size_t i = 0; i < executor->size; i++) {
        struct thread *thread = &executor->threads[i];
        if (thread->started && !thread->job)
            return thread;
        *(thread->started ? &busy : &unstarted) = thread;
    }
    return unstarted && start(unstarted) ? unstarted : busy;
}

static int enqueue(fk_executor *executor, fk_job *job)
{
    struct thread *thread =
        job->lane ? &executor->threads[job->lane % executor->size] : any_thread(executor);

    if (!thread || !start(thread))
        return -EAGAIN;
    if (!thread->job) {
        thread->job = job;
        pthread_cond_signal(&thread->changed);
        return 0;
    }
    if (executor->queued == executor->max_queued)
        return -EAGAIN;

    struct queue *queue = job->lane ? &thread->own : &executor->common;
    *(queue->first ? &queue->last->next_ : &queue->first) = job;
    queue->last = job;
    executor->queued++;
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
    fk__loop_assert_thread(loop);
    if (!job->work || !job->done)
        return -EINVAL;
    if (loop->state == FK__LOOP_TERMINATED)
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

int fk__loop_run_lookup(fk_loop *loop, fk_job *job)
{
    const fk_executor_options options = { .threads = RESOLVER_THREADS };

    if (!loop->resolver && fk_executor_new(&loop->resolver, &options) < 0)
        return -EAGAIN;
    return fk_executor_run(loop->resolver, loop, job);
}

size_t fk__loop_jobs(const fk_loop *loop)
{
    return loop->jobs;
}
