/* Starting threads. */
#include "lib/loop/thread.h"

#include <signal.h>

int fk__thread_spawn(pthread_t *out, void *(*run)(void *arg), void *arg)
{
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int err = -pthread_create(out, NULL, run, arg);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return err;
}

int fk__lazy_thread_start(fk__lazy_thread *thread)
{
    if (thread->started)
        return 0;

    pthread_mutex_lock(&thread->lock);
    int err = thread->started ? 0 : fk__thread_spawn(&thread->id, thread->run, thread->arg);
    thread->started = !err;
    pthread_mutex_unlock(&thread->lock);
    return err;
}
