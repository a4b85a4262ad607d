/*
 * Exports and pins: hazard pointers across processes. tests/model/pins.pml checks this protocol.
 *
 *   export   (owner)   fill the bytes and the slot; store the slot's id
 *   pin      (reader)  store the id in its OWN board; fence; load the slot's id; miss if it differs
 *   unpin    (reader)  store 0
 *   withdraw (owner)   store 0 in the slot's id
 *   reclaim  (owner)   fence; test the roster; scan the living peers' pins; free what none has
 *   request  (anyone)  show the id in its OWN board, until the owner has seen it and withdrawn
 *
 * Of the two fences, one comes first: the reader sees the withdrawal, or the owner sees the pin.
 */
#ifndef SHM_EXPORT_H
#define SHM_EXPORT_H

#include "shm/peers.h"

/* The owner's own record of a slot. */
typedef struct {
    const char *ptr;
    size_t len;
    void *holder;        /* what keeps the bytes */
    uint32_t generation; /* of its last id */
    uint32_t below : 31; /* the next in its stack, plus 1 */
    bool pinned : 1;     /* during a scan */
} fk__export;

typedef struct fk__pin {
    const char *ptr;
    size_t len;
    fk__peer *owner; /* NULL while it is vacant */
    struct fk__pin *below;
} fk__pin;

/* Starts zeroed but for `peers`. Its pages are touched only as they are needed. */
typedef struct {
    fk__peers *peers;
    uint32_t used;                     /* the slots from here on are untouched */
    uint32_t vacant, spent, withdrawn; /* stacks: the top slot plus 1, or 0 */
    uint64_t *requests; /* ids of others' exports, to be withdrawn; the board shows the newest */
    size_t request_count, request_capacity;
    bool requests_backed;
    size_t pin_count;
    fk__pin *vacant_pin;
    fk__pin pins[FK__PINS];
    fk__export records[FK__SLOTS];
} fk__exports;

/* Exports bytes in the arena. Returns 0, -ENOSPC if there is no slot, or -ENOMEM. */
int fk__export_add(fk__exports *exports, const char *ptr, size_t len, void *holder, uint64_t *out);

/* A current export of this worker's own, or NULL. */
const fk__export *fk__export_find(const fk__exports *exports, uint64_t id);

/* Does nothing unless `id` is one of those. */
void fk__export_withdraw(fk__exports *exports, uint64_t id);

/* Notes that another worker's export is to be withdrawn. Returns 0 or -ENOMEM. */
int fk__export_request_withdrawal(fk__exports *exports, uint64_t id);

/*
 * Forgets the requests that have been met, and shows others in the board. Returns whether any are
 * left: if so, wake the peers, and call it again soon.
 */
bool fk__exports_show_requests(fk__exports *exports);

/* Withdraws what any peer, living or dead, asks for. Returns whether there was anything. */
bool fk__exports_meet_requests(fk__exports *exports);

/*
 * Releases the withdrawn exports that nobody pins, but none if the roster has changed. Returns
 * whether any are left. It takes time for each pin and each withdrawal, and none for other exports.
 */
bool fk__exports_reclaim(fk__exports *exports, void (*release)(void *holder));

/* Pins an export of another worker. Returns NULL for a miss. */
fk__pin *fk__pin_take(fk__exports *exports, fk__peer *owner, uint64_t id);
void fk__pin_drop(fk__exports *exports, fk__pin *pin);

/* Whether a new pin may be held. If not, copy its bytes and drop it before taking another. */
bool fk__pin_is_within_quota(const fk__exports *exports, const fk__pin *pin);

static inline bool fk__is_exported(const fk__peer *owner, uint64_t id)
{
    return id != 0 && fk__slot_of(id) < FK__LOAD(owner->shared_header->backed_slots) &&
           FK__LOAD(owner->shared_header->slots[fk__slot_of(id)].id) == id;
}

/* Lets go of a peer's arena. What is pinned there stays readable, at the same addresses. */
void fk__exports_forget(fk__exports *exports, fk__peer *owner);

/*
 * Forgets every peer, and releases every export without withdrawing it. Peers may go on reading
 * those, so write no more in the arena.
 */
void fk__exports_close(fk__exports *exports, void (*release)(void *holder));

#endif
