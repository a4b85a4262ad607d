/* A loop's pool and arena, for workers, whose arenas the master creates. */
#ifndef LIB_LOOP_ARENA_H
#define LIB_LOOP_ARENA_H

#include "shm/pool.h"

#include <fyke/loop.h>

/* Like fk_loop_new(), but options->memory is not used. Owns `arena_fd`, even on failure. */
int fk__loop_new_in(fk_loop **out, const fk_loop_options *options, int arena_fd);

fk__arena_header *fk__loop_arena(fk_loop *loop);

/* NULL for the loop of an embedded channel. */
fk__pool *fk__loop_pool(fk_loop *loop);

#endif
