/*
 * The cork: one buffer for each loop, where small writes wait until their sockets send them.
 * Usually the kernel then takes them all, so they never need a write queue or an allocation.
 *
 * Each socket has at most one entry, and only the newest entry can grow.
 */
#ifndef LIB_NET_CORK_H
#define LIB_NET_CORK_H

#include <fyke/handler.h>
#include <fyke/loop.h>

#include <sys/param.h>

enum { FK__CORK_ENTRIES = 512, FK__CORK_SIZE = 128 * 1024, FK__MAX_CORKED = 8192 };

typedef struct {
    fk_ctx *head; /* NULL once the entry is removed */
    uint32_t start, len;
} fk__cork_entry;

typedef struct fk__cork {
    fk_task task; /* sends what is left at the end of the turn */
    uint32_t count, len;
    uint32_t room; /* how much the newest entry may grow */
    fk__cork_entry entries[FK__CORK_ENTRIES];
    char bytes[FK__CORK_SIZE];
} fk__cork;

/* Whether one more entry of any size would fit. */
static inline bool fk__cork_has_room(const fk__cork *cork)
{
    return cork->count < FK__CORK_ENTRIES && cork->len <= FK__CORK_SIZE - FK__MAX_CORKED;
}

/* An entry's number starts at 1, so that a socket can keep 0 for none. */
static inline fk_bytes fk__cork_peek(const fk__cork *cork, uint16_t number)
{
    return fk_view(cork->bytes + cork->entries[number - 1].start, cork->entries[number - 1].len);
}

/* Makes an entry that may grow to `max` bytes. Returns its number, or 0 if the cork is full. */
static inline uint16_t fk__cork_open(fk__cork *cork, fk_ctx *head, size_t max)
{
    if (!fk__cork_has_room(cork))
        return 0;
    cork->entries[cork->count] = (fk__cork_entry){ .head = head, .start = cork->len };
    cork->room = (uint32_t)MIN(max, FK__MAX_CORKED);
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

/* Removes the entry. Its bytes stay valid until the next fk__cork_add(). */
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
