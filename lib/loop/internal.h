/* The loop's interface to the rest of the library. It does not depend on what a channel is. */
#ifndef LIB_LOOP_INTERNAL_H
#define LIB_LOOP_INTERNAL_H

#include "shm/pool.h"

#include <fyke/executor.h>
#include <fyke/loop.h>

#include <bsd/sys/queue.h>

/* Like fk_loop_new(), on a worker's existing arena. Owns `arena_fd`, even on failure. */
int fk__loop_new_in(fk_loop **out, const fk_loop_options *options, int arena_fd);

fk__arena_header *fk__loop_arena(fk_loop *loop);

/* NULL for the loop of an embedded channel. */
fk__pool *fk__loop_pool(fk_loop *loop);

/* A channel's entry in the loop's registry. A shutdown calls each, and waits until all leave. */
typedef struct fk__registration {
    void (*on_shutdown)(struct fk__registration *entry, bool at_once);
    uint32_t slot;
} fk__registration;

/* Returns 0, -ENOMEM or -ESHUTDOWN. */
int fk__loop_register(fk_loop *loop, fk__registration *entry);
void fk__loop_unregister(fk_loop *loop, fk__registration *entry);

/* Each entry has a fixed slot below fk__loop_registry_size(). An empty slot gives NULL. */
uint32_t fk__loop_registry_size(const fk_loop *loop);
fk__registration *fk__loop_registered_at(const fk_loop *loop, uint32_t slot);

/* A new generation number, never 0. A weak reference stores it to detect reuse of its slot. */
uint32_t fk__loop_new_generation(fk_loop *loop);

/* Makes a one-shot timer run no later than `deadline`, without reading the clock. */
void fk__timer_run_by(fk_loop *loop, fk_timer *timer, fk_time deadline);

/*
 * Like fk_executor_run(), on threads reserved for DNS lookups, so that no user's job delays them.
 */
int fk__loop_run_lookup(fk_loop *loop, fk_job *job);

/* Where lib/net keeps its buffer for small writes. The loop frees it. */
struct fk__cork **fk__loop_cork(fk_loop *loop);

/* How many executor jobs are unfinished. */
size_t fk__loop_jobs(const fk_loop *loop);

/* How many fk_loop_hold() calls have yet to be released. */
size_t fk__loop_holds(const fk_loop *loop);

/*
 * State that a higher layer attaches to the loop. It is closed after the last turn, before the
 * pool.
 */
typedef struct fk__loop_extension {
    void (*close)(struct fk__loop_extension *extension);
} fk__loop_extension;

/* Where the loop keeps it; NULL at first. */
fk__loop_extension **fk__loop_extension_of(fk_loop *loop);

/* Lets other processes know when the loop sleeps, so that they need wake it only then. */
typedef struct {
    bool (*may_sleep)(void *arg); /* before a poll that would wait */
    void (*after_poll)(void *arg);
    void *arg;
} fk__poll_hook;

/* `hook` is not copied, and may be NULL. */
void fk__loop_set_poll_hook(fk_loop *loop, const fk__poll_hook *hook);

/* Bytes from malloc() that fk_loop_spare_memory() counts as if they were the pool's. */
size_t *fk__loop_heap_charge(fk_loop *loop);

/* Likewise for channels and their handlers' states, which have a limit of their own. */
size_t *fk__loop_channel_memory(fk_loop *loop);

/* The copies of options that the loop's channels share. */
typedef LIST_HEAD(fk__configs, fk__config) fk__configs;
fk__configs *fk__loop_configs(fk_loop *loop);

/* For fk_watch_set(): report each write to an eventfd once, though nobody reads it. */
enum { FK__EDGE = 1 << 8 };

/* A loop for tests, with no pool, whose clock only fk__loop_advance() moves. */
int fk__loop_new_manual(fk_loop **out);

/* Moves that clock forward, and runs turns until nothing more is due. */
void fk__loop_advance(fk_loop *loop, fk_time time);

/* The signals that a thread's own instructions raise. The library's threads block all others. */
#define FK__FAULT_SIGNALS SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP

/* Where a signal handler can run after the thread's own stack has overflowed. */
typedef struct {
    char bytes[64 << 10];
} fk__signal_stack;

/* Does nothing if this thread has one. `stack` must last as long as the thread. */
void fk__thread_use_signal_stack(fk__signal_stack *stack);

#endif
