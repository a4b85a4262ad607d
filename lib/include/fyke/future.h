/*
 * Futures: results that come later. A result is -errno for a failure, and 0 or more for a success.
 * Whoever produces it holds the promise; whoever waits for it listens to the future.
 *
 * A function that returns a future lends it until you return to the loop, so most uses need no
 * release. It returns NULL if memory is short, which fk_future_listen() then reports.
 * All of this belongs to the loop's thread.
 */
#ifndef FYKE_FUTURE_H
#define FYKE_FUTURE_H

#include <fyke/executor.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fk_future fk_future;
typedef struct fk_promise fk_promise;

/*
 * Calls `listener` once with the result: from a task, never inside another call, and in the order
 * of listening. Returns 0, or -ENOMEM and it will not be called.
 */
int fk_future_listen(fk_future *future, void (*listener)(void *arg, int result), void *arg);

/* Whether there is a result yet. */
bool fk_future_is_done(const fk_future *future);

/* The result of a future that is done. */
int fk_future_result(const fk_future *future);

/* Makes a lent future last until fk_future_drop(), and returns it. Both accept NULL. */
fk_future *fk_future_keep(fk_future *future);
void fk_future_drop(fk_future *future);

/*
 * Runs `work` on a thread, as fk_executor_run() does. The result is what `work` returns, or the
 * error with which the executor refused it. If the future is NULL, `work` does not run.
 */
fk_future *fk_future_run(fk_executor *executor, fk_loop *loop, int (*work)(void *arg), void *arg);

/* Done when all the parts are: with the first failure among them, or 0. */
fk_future *fk_future_all(fk_loop *loop, fk_future *const *parts, size_t count);

/* A promise with no result yet, or NULL. Free it before its loop. */
fk_promise *fk_promise_new(fk_loop *loop);

/* The promise's future, or NULL for NULL. */
fk_future *fk_promise_future(fk_promise *promise);

/* Sets the result, unless there is one: the first wins. Returns whether this one did. */
bool fk_promise_complete(fk_promise *promise, int result);

/* Lets go of a promise, which may be NULL. One without a result fails with -ECANCELED. */
void fk_promise_free(fk_promise *promise);

#ifdef __cplusplus
}
#endif

#endif
