/*
 * A composite buffer: many runs of bytes that read as one. Large parts are shared and small ones
 * are copied together. Written to a channel, it goes out in gathered sends. A zeroed one is empty.
 */
#ifndef FYKE_CHAIN_H
#define FYKE_CHAIN_H

#include <fyke/bytes.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fk_chain_part fk_chain_part;

/* Invariant: no part is empty, and `len` is their total. Callers only read the fields. */
typedef struct {
    fk_chain_part *first;
    fk_chain_part *last;
    size_t len;
} fk_chain;

/* Appends lent bytes. Returns 0, or -ENOMEM with the chain unchanged. */
int fk_chain_add(fk_chain *chain, fk_bytes lent);

/* Appends the contents of another chain. Returns 0, or -ENOMEM with only some of them added. */
int fk_chain_add_all(fk_chain *chain, const fk_chain *lent);

/* For walking from `first`: a part's bytes, lent until the chain changes, and the next or NULL. */
fk_bytes fk_chain_part_bytes(const fk_chain_part *part);
const fk_chain_part *fk_chain_part_next(const fk_chain_part *part);

/* Copies out the `size` bytes at `offset`, whatever parts they span. False if there are fewer. */
bool fk_chain_peek(const fk_chain *chain, size_t offset, void *out, size_t size);

/* Drops the first `size` bytes, of which there must be that many. */
void fk_chain_consume(fk_chain *chain, size_t size);

/* Drops everything. */
void fk_chain_clear(fk_chain *chain);

#ifdef __cplusplus
}
#endif

#endif
