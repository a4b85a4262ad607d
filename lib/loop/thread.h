/* The threads that fyke starts. */
#ifndef LIB_LOOP_THREAD_H
#define LIB_LOOP_THREAD_H

#include <pthread.h>
#include <stdatomic.h>

/* Starts a thread with every signal blocked, since signals are for loops. Returns 0 or -errno. */
int fk__thread_spawn(pthread_t *out, void *(*run)(void *arg), void *arg);

/* A thread that starts when it is first needed. */
typedef struct {
    void *(*run)(void *arg);
    void *arg;
    pthread_mutex_t lock;
    atomic_bool started;
    pthread_t id;
} fk__lazy_thread;

/* From any thread: starts it unless that is done. Returns 0 or -errno, and may be tried again. */
int fk__lazy_thread_start(fk__lazy_thread *thread);

#endif
