/* Cuts a stream of reads into whole replies. */
#ifndef LIB_REDIS_CUTTER_H
#define LIB_REDIS_CUTTER_H

#include "lib/redis/scanner.h"

#include <fyke/buf.h>

/* A zeroed cutter is ready for use. */
typedef struct {
    fk__scanner scanner;
    fk_buf gathered; /* the start of a reply that spans reads */
    bool discarding; /* that reply found no memory */
} fk__cutter;

/*
 * Takes bytes from `*in`, up to the end of the current reply. Returns:
 *   0        `*reply` is the whole reply, lent until fk__cutter_release() or the end of the read
 *   -ENOMEM  a whole reply has gone by, but was too large to hold; the next one is not harmed
 *   -EAGAIN  all of `*in` is taken, and the reply goes on
 *   -EPROTO  the stream is not RESP2
 */
int fk__cut(fk__cutter *cutter, fk_bytes *in, fk_bytes *reply);

/* Frees what the cutter holds. Call it after using each reply, and at the end of the stream. */
static inline void fk__cutter_release(fk__cutter *cutter)
{
    if (cutter->gathered.end)
        fk_buf_clear(&cutter->gathered);
}

#endif
