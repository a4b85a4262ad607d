/* Threads for work that blocks. They start when first needed, so an executor can precede a fork. */
#ifndef FYKE_EXECUTOR_H
#define FYKE_EXECUTOR_H

#include <fyke/loop.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fk_executor fk_executor;

typedef struct {
    int threads;       /* 0 is 4 */
    size_t max_queued; /* jobs that may wait for a thread; 0 is 4,096 */
    uint64_t reserved_[2];
} fk_executor_options;

/* Owned by the caller, who sets the named fields. It must stay in place until `done` is called. */
typedef struct fk_job {
    void (*work)(void *arg); /* on an executor's thread */
    void (*done)(void *arg); /* afterwards, on the loop */
    void *arg;
    unsigned lane; /* 0 is any thread; the jobs of another lane run on one thread, in order */
    fk_loop *loop_;
    struct fk_job *next_;
    fk_task task_;
} fk_job;

/* Makes an executor; `options` may be NULL. Returns 0, -EINVAL or -ENOMEM. */
int fk_executor_new(fk_executor **out, const fk_executor_options *options);

/* Waits for the work that was accepted, then frees the executor. */
void fk_executor_free(fk_executor *executor);

/*
 * From the loop's thread: starts the job, on the loop's own small executor if `executor` is NULL.
 * Returns 0, and both of the job's functions will be called, since fk_loop_free() waits for them;
 * -EAGAIN if the queue is full or its thread cannot start; -ESHUTDOWN if the loop has shut down; or
 * -EINVAL if the job lacks a function.
 */
int fk_executor_run(fk_executor *executor, fk_loop *loop, fk_job *job);

#ifdef __cplusplus
}
#endif

#endif
