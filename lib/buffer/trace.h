/* The leak detector: a record of where each block was allocated, kept until the block is freed. */
#ifndef LIB_BUFFER_TRACE_H
#define LIB_BUFFER_TRACE_H

#include "shm/pool.h"

#include <fyke/bytes.h>

typedef struct fk__trace fk__trace;

/* Whether new blocks get a record. It may change only while one thread runs, outside any turn. */
extern bool fk__tracing;

/* Records a block from `pool`, which may be NULL, with the stack from `caller` outwards. */
fk__trace *fk__trace_new(fk__pool *pool, size_t size, const void *caller);

/* Ends the record, and returns its pool. */
fk__pool *fk__trace_free(fk__trace *trace);

/* How many records there are. */
size_t fk__trace_count(void);

/* Like fk_leaks_report(), for the blocks of one pool, or for all if it is NULL. */
void fk__trace_report(const fk__pool *pool);

#endif
