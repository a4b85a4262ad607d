/* What a loop offers the channels that live on it, without knowing what they are. */
#ifndef LIB_LOOP_INTERNAL_H
#define LIB_LOOP_INTERNAL_H

#include <fyke/executor.h>
#include <fyke/loop.h>

#include <bsd/sys/queue.h>

/* Something that a shutdown must end, and wait for. */
typedef struct fk__registration {
    void (*evict)(struct fk__registration *resident, bool at_once);
    uint32_t slot;
} fk__registration;

/* Returns 0, -ENOMEM or -ESHUTDOWN. */
int fk__loop_register(fk_loop *loop, fk__registration *resident);
void fk__loop_unregister(fk_loop *loop, fk__registration *resident);

/* Every resident has a slot below fk__loop_registry_size(). Any other slot gives NULL. */
uint32_t fk__loop_registry_size(const fk_loop *loop);
fk__registration *fk__loop_registered_at(const fk_loop *loop, uint32_t slot);

/* A number, never 0, that tells the users of one slot apart. */
uint32_t fk__loop_new_generation(fk_loop *loop);

/* Makes a one-shot timer run no later than `deadline`, without reading the clock. */
void fk__timer_hasten(fk_loop *loop, fk_timer *timer, fk_time deadline);

/* Like fk_executor_run(), on threads kept for looking up names, which no user's job can hold up. */
int fk__loop_run_lookup(fk_loop *loop, fk_job *job);

/* How many executor jobs have yet to come back. */
size_t fk__loop_jobs(const fk_loop *loop);

/* How many fk_loop_hold() calls have yet to be released. */
size_t fk__loop_holds(const fk_loop *loop);

/* What the loop shares with its peers. It is closed after the last turn, before the pool. */
typedef struct fk__loop_extension {
    void (*close)(struct fk__loop_extension *guest);
} fk__loop_extension;

/* Where the loop keeps it; NULL at first. */
fk__loop_extension **fk__loop_extension_of(fk_loop *loop);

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

/* Moves that clock, and takes turns until nothing more is due. */
void fk__loop_advance(fk_loop *loop, fk_time time);

#endif
