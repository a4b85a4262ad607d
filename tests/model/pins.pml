/*
 * The protocol of shm/export.h and master/workers/peer_publisher.c, for Spin: pin, reclaim and join.
 *
 * An owner uses one slot for export after export. Two readers are admitted and pin any id, and the
 * first is killed and reaped at any step. A process that is stopped, or an owner that is killed, is
 * one that takes no more steps, which the search covers too. The claim: bytes that are pinned are
 * never freed or reused. The owner withdraws at any step, so that covers a withdrawal which another
 * worker has requested.
 *
 * The two stores that a later load could overtake wait in a store buffer, as on a real processor.
 * Each WITHOUT_ macro removes one safeguard, and must make the claim fail.
 */
#define READERS 2
#define EXPORTS 2

/* Shared memory. */
byte content;      /* the id whose bytes the buffer holds, or 0 */
byte slot;
byte pin[READERS];
byte generation;   /* in the owner's header */

/* Store buffers. */
bool withdrawal_waits;
byte pin_waits[READERS];

/* The master's peer table, and the kernel's facts. */
byte posted;
bool listed[READERS], forked[READERS], killed[READERS];

inline flush_withdrawal() {
    d_step { slot = (withdrawal_waits -> 0 : slot); withdrawal_waits = false }
}

inline flush_pin(r) {
    d_step { pin[r] = (pin_waits[r] -> pin_waits[r] : pin[r]); pin_waits[r] = 0 }
}

active proctype processor() {
end:
    do
    :: atomic { withdrawal_waits -> flush_withdrawal() }
    :: atomic { pin_waits[0] -> flush_pin(0) }
    :: atomic { pin_waits[1] -> flush_pin(1) }
    od
}

inline post(r, is_listed) {
    d_step { listed[r] = is_listed; posted++ }
    generation = posted
}

active proctype master() {
end:
    do
    :: !forked[0] -> post(0, true); forked[0] = true
    :: forked[0] && !forked[1] -> post(1, true); forked[1] = true
    :: killed[0] && listed[0] -> post(0, false)
    od
}

proctype reader(byte me) {
    byte id;
end:
    forked[me];
    {
        do
        :: select (id : 1 .. EXPORTS);
           pin_waits[me] = id;
#ifndef WITHOUT_PIN_FENCE
           flush_pin(me);
#endif
           if
           :: slot == id -> assert(content == id)
           :: else
           fi;
           d_step { pin_waits[me] = 0; pin[me] = 0; id = 0 }
        od
    } unless { killed[me] }
}

active proctype owner() {
    byte id, applied, r;
    bool mapped[READERS], pinned;

    for (id : 1 .. EXPORTS) {
        content = id;
        flush_withdrawal();
        slot = id;
        withdrawal_waits = true;
retry:
        if /* reading the peer table may fail, or come too early */
        :: d_step { mapped[0] = listed[0]; mapped[1] = listed[1]; applied = posted }
        :: skip
        fi;
#ifndef WITHOUT_RECLAIM_FENCE
        flush_withdrawal();
#endif
#ifndef WITHOUT_TABLE_CHECK
        if
        :: generation > applied -> goto retry
        :: else
        fi;
#endif
        pinned = false;
#ifndef WITHOUT_SCAN
        for (r : 0 .. READERS - 1) {
            pinned = pinned || (mapped[r] && pin[r] == id)
        }
#endif
        if
        :: pinned -> goto retry
        :: else -> content = 0
        fi
    }
}

init {
    atomic { run reader(0); run reader(1) }
end:
    forked[0] -> killed[0] = true
}
