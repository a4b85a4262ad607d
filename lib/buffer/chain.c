/*
 * Composite buffers, as a list of parts. A large part shares its block, and small ones are copied
 * together, so that a send has few segments.
 */
#include "lib/buffer/block.h"

#include <fyke/chain.h>

#include <assert.h>
#include <errno.h>
#include <sys/param.h>

/*
 * A part is at the start of its own block. Copied bytes follow it; shared ones are in another
 * block.
 */
struct fk_chain_part {
    fk_chain_part *next;
    fk_bytes bytes;
    size_t room; /* for more copied bytes */
    char copied[];
};

enum {
    MIN_SHARED = 1024, /* below this, a copy costs less than one more segment in a send */
    MIN_ROOM = 128 - sizeof(fk_block) - sizeof(fk_chain_part),
    MAX_ROOM = 32 * 1024 - sizeof(fk_block) - sizeof(fk_chain_part),
};

static fk_chain_part *append_part(fk_chain *chain, size_t room)
{
    fk_block *block = fk__block_new(sizeof(fk_chain_part) + room);
    if (!block)
        return NULL;

    fk_chain_part *part = (fk_chain_part *)block->data;
    *part = (fk_chain_part){ .bytes = { part->copied, 0, block },
                             .room = block->capacity - sizeof *part };
    *(chain->last ? &chain->last->next : &chain->first) = part;
    chain->last = part;
    return part;
}

static int add_shared(fk_chain *chain, fk_bytes lent)
{
    fk_chain_part *part = append_part(chain, 0);
    if (!part)
        return -ENOMEM;

    lent.owner->refs++;
    part->bytes = lent;
    part->room = 0;
    return 0;
}

static bool is_copy(fk_chain_part *part)
{
    return part->bytes.owner == fk__block_of(part);
}

/*
 * Consecutive copies get ever larger parts. A copy after a shared part, often a header, gets
 * little.
 */
static size_t room_for(const fk_chain *chain, size_t len)
{
    size_t before = chain->last && is_copy(chain->last) ? chain->last->bytes.len : 0;
    size_t room = before > MAX_ROOM / 4 ? MAX_ROOM : 4 * before;

    room = MAX(room, MIN_ROOM);
    return MAX(room, len);
}

static int add_copy(fk_chain *chain, fk_bytes lent)
{
    fk_chain_part *part = chain->last;

    if (!part || part->room < lent.len)
        part = append_part(chain, room_for(chain, lent.len));
    if (!part)
        return -ENOMEM;
    memcpy((char *)part->bytes.ptr + part->bytes.len, lent.ptr, lent.len);
    part->bytes.len += lent.len;
    part->room -= lent.len;
    return 0;
}

int fk_chain_add(fk_chain *chain, fk_bytes lent)
{
    if (lent.len == 0)
        return 0;

    bool share = lent.len >= MIN_SHARED && fk__block_is_worth_sharing(lent);
    int err = share ? add_shared(chain, lent) : add_copy(chain, lent);
    if (!err)
        chain->len += lent.len;
    return err;
}

int fk_chain_add_all(fk_chain *chain, const fk_chain *lent)
{
    int err = 0;

    assert(chain != lent && "a chain cannot be added to itself");
    for (const fk_chain_part *part = lent->first; part && !err; part = part->next)
        err = fk_chain_add(chain, part->bytes);
    return err;
}

fk_bytes fk_chain_part_bytes(const fk_chain_part *part)
{
    return part->bytes;
}

const fk_chain_part *fk_chain_part_next(const fk_chain_part *part)
{
    return part->next;
}

bool fk_chain_peek(const fk_chain *chain, size_t offset, void *out, size_t size)
{
    if (offset > chain->len || size > chain->len - offset)
        return false;
    for (const fk_chain_part *part = chain->first; size > 0; part = part->next) {
        size_t skipped = MIN(offset, part->bytes.len);
        size_t taken = MIN(size, part->bytes.len - skipped);
        out = mempcpy(out, part->bytes.ptr + skipped, taken);
        offset -= skipped;
        size -= taken;
    }
    return true;
}

static void free_part(fk_chain_part *part)
{
    if (!is_copy(part))
        fk__block_release(part->bytes.owner);
    fk__block_release(fk__block_of(part));
}

void fk_chain_consume(fk_chain *chain, size_t size)
{
    assert(size <= chain->len && "consume no more than was added");
    chain->len -= size;
    while (chain->first && size >= chain->first->bytes.len) {
        fk_chain_part *consumed = chain->first;
        size -= consumed->bytes.len;
        chain->first = consumed->next;
        free_part(consumed);
    }
    if (chain->first)
        chain->first->bytes = fk_skip(chain->first->bytes, size);
    else
        chain->last = NULL;
}

void fk_chain_clear(fk_chain *chain)
{
    fk_chain_consume(chain, chain->len);
}
