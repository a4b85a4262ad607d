/*
 * The cork: one buffer for each loop, where small writes wait until their sockets send them.
 * Usually the kernel then takes them all, so they never need a write queue or an allocation.
 *
 * Each socket has at most one entry, and only the newest entry can grow. For a broadcast to more
 * sockets than it has room for, the cork borrows memory from the pool until the turn ends.
 */
#ifndef LIB_NET_CORK_H
#define LIB_NET_CORK_H

#include <fyke/handler.h>
#include <fyke/loop.h>

#include <sys/param.h>

enum { FK__CORK_ENTRIES = 512, FK__CORK_SIZE = 128 * 1024, FK__MAX_CORKED = 8192 };

/* It grows up to so many times, and only for short writes: long ones are better shared. */
enum { FK__CORK_MAX_SCALE = 64, FK__CORK_SHORT_WRITE = 1024 };

typedef struct {
    fk_ctx *head; /* NULL once the entry is removed */
    uint32_t start, len;
} fk__cork_entry;

typedef struct fk__cork {
    fk_task task; /* sends what is left at the end of the turn */
    uint32_t count, len;
    uint32_t room;  /* how much the newest entry may grow */
    uint32_t scale; /* of `entries` and `bytes`, over its own arrays */
    fk__cork_entry *entries;
    char *bytes;
    fk__cork_entry own_entries[FK__CORK_ENTRIES];
    char own_bytes[FK__CORK_SIZE];
} fk__cork;

/* Empties it, and gives back what it has borrowed. A zeroed one needs this before it is used. */
static inline void fk__cork_reset(fk__cork *cork)
{
    if (cork->scale > 1)
        fk_free(cork->entries);
    cork->count = cork->len = 0;
    cork->scale = 1;
    cork->entries = cork->own_entries;
    cork->bytes = cork->own_bytes;
}

/* Whether one more entry of any size would fit. */
static inline bool fk__cork_has_room(const fk__cork *cork)
{
    return cork->count < cork->scale * FK__CORK_ENTRIES &&
           cork->len <= cork->scale * FK__CORK_SIZE - FK__MAX_CORKED;
}

/* Doubles it, unless that would take more than `affordable` bytes. Returns whether it did. */
static inline bool fk__cork_grow(fk__cork *cork, size_t affordable)
{
    uint32_t scale = 2 * cork->scale;
    size_t size = scale * (sizeof cork->own_entries + sizeof cork->own_bytes);
    fk__cork_entry *entries =
        scale <= FK__CORK_MAX_SCALE && size <= affordable ? fk_alloc(size) : NULL;
    if (!entries)
        return false;

    memcpy(entries, cork->entries, cork->count * sizeof *entries);
    cork->bytes = memcpy(entries + (size_t)scale * FK__CORK_ENTRIES, cork->bytes, cork->len);
    if (cork->scale > 1)
        fk_free(cork->entries);
    cork->entries = entries;
    cork->scale = scale;
    return true;
}

/* An entry's number starts at 1, so that a socket can keep 0 for none. */
static inline fk_bytes fk__cork_peek(const fk__cork *cork, uint16_t number)
{
    return fk_view(cork->bytes + cork->entries[number - 1].start, cork->entries[number - 1].len);
}

/* Makes an entry that may grow to `max` bytes, and returns its number. There must be room. */
static inline uint16_t fk__cork_open(fk__cork *cork, fk_ctx *head, size_t max)
{
    cork->entries[cork->count] = (fk__cork_entry){ .head = head, .start = cork->len };
    cork->room = (uint32_t)max;
    return (uint16_t)++cork->count;
}

static inline bool fk__cork_can_add(const fk__cork *cork, uint16_t number, size_t len)
{
    return number == cork->count && len <= cork->room;
}

/* Adds to the newest entry. */
static inline void fk__cork_add(fk__cork *cork, fk_bytes bytes)
{
    char *end = cork->bytes + cork->len;

    cork->entries[cork->count - 1].len += (uint32_t)bytes.len;
    cork->len += (uint32_t)bytes.len;
    cork->room -= (uint32_t)bytes.len;
    memcpy(end, bytes.ptr, bytes.len);
}

/* Removes the entry. Its bytes stay valid until the cork is next added to or grown. */
static inline fk_bytes fk__cork_take(fk__cork *cork, uint16_t *number)
{
    fk_bytes bytes = fk__cork_peek(cork, *number);

    cork->entries[*number - 1].head = NULL;
    if (*number == cork->count) {
        cork->len = cork->entries[--cork->count].start;
        cork->room = 0;
    }
    *number = 0;
    return bytes;
}

#endif
