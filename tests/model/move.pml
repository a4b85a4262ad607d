/*
 * The protocol of lib/shard/move.c and lib/shard/call.c, for Spin: a shard moves under calls.
 *
 * Two workers offer one shard to each other. A move may be committed, declined by the taker or
 * cancelled by the owner, and either worker may be killed at any step. Worker 0 is being replaced,
 * so it keeps its copy until the master lets it go. Meanwhile a third pipelines calls. The claims: a
 * call runs at most once, in order, and on the latest state; every call is answered; one is reported
 * lost only if a worker that had come to it was killed; and a shard that is given back has a copy.
 *
 * The mailboxes are channels here: ring.pml shows that they behave so. Calls have no deadlines.
 * Each WITHOUT_ macro removes one safeguard, and must make a claim fail.
 */
#define CALLS 3
#define OFFERS 2
#define NOBODY 2

/* The word in the shard table. */
#define OWNER(word) ((word) & 3)
#define IS_MOVING(word) ((word) & 4)
#define NEXT(word, owner, moving) (((word) & ~7) + 8 + 4 * (moving) + (owner))
byte table, keeper = NOBODY;

mtype = { ABSENT, SERVING, FROZEN, KEPT, REPLY, MOVED };

chan calls[2] = [CALLS] of { byte, byte };   /* its number, from 1, and the ownership */
chan answers[2] = [CALLS] of { mtype };
chan offers[2] = [OFFERS] of { byte, byte }; /* the ownership, and the state */
byte begun[2];                               /* the last call that each has come to run */
byte killed = NOBODY, offered;

/* What the claims are checked against. A state is how many calls have run since the shard started. */
byte latest, last_run;
bool has_run[CALLS + 1], is_answered[CALLS + 1];

/* The compare-and-swap. It leaves the new ownership in `seen`, if `swapped`. */
inline change_owner(seen, owner, moving) {
    swapped = table == seen;
    table = (swapped -> NEXT(seen, owner, moving) : table);
    seen = (swapped -> table : seen)
}

inline take_back() {
    d_step {
        if
        :: OWNER(table) == me -> phase = SERVING; ownership = table; keeper = NOBODY
        :: else -> phase = KEPT; ownership = 0
        fi
    }
}

inline check_copy() {
#ifdef WITHOUT_KEEPER_FIRST
    take_back();
    d_step { phase = (phase == KEPT && keeper != me -> ABSENT : phase) }
#else
    if
    :: keeper == me -> take_back()
    :: else -> d_step { take_back(); phase = (phase == KEPT -> ABSENT : phase) }
    fi
#endif
}

inline end_offer() {
    d_step { change_owner(ownership, me, 0); swapped = false }
    check_copy()
}

inline serve() {
#ifndef WITHOUT_OFFER_CHECK
    if
    :: phase == FROZEN && table != ownership -> end_offer()
    :: else
    fi;
#endif
#ifndef WITHOUT_COPY_CHECK
    if
    :: phase == KEPT -> take_back()
    :: else
    fi;
#endif
    if
#if defined(WITHOUT_FREEZE)
    :: phase == ABSENT || (phase == SERVING && seen != ownership) -> answers[me] ! MOVED
#elif defined(WITHOUT_OWNERSHIP_CHECK)
    :: phase != SERVING -> answers[me] ! MOVED
#else
    :: phase != SERVING || seen != ownership -> answers[me] ! MOVED
#endif
    :: else ->
#ifndef WITHOUT_BEGUN_NOTE
       begun[me] = call;
#endif
       d_step {
#ifndef WITHOUT_OUTDATING
           keeper = NOBODY;
#endif
           assert(call > last_run && state == latest);
           last_run = call; has_run[call] = true; state++; latest++
       }
       answers[me] ! REPLY
    fi
}

inline take() {
    if
    :: d_step { /* the restore succeeds */
           phase == ABSENT;
#ifdef WITHOUT_COMMIT_SWAP
           seen = table;
#endif
           change_owner(seen, me, 0);
           if
           :: swapped -> phase = SERVING; ownership = seen; state = saved
           :: else
           fi
       }
    :: d_step { change_owner(seen, 1 - me, 0) }
    fi
}

proctype worker(byte me) {
    mtype phase = (me == 0 -> SERVING : ABSENT);
    byte ownership, state, call, seen, saved;
    bool swapped;

    {
        do
        :: calls[me] ? call, seen -> serve(); d_step { call = 0; seen = 0 }
        :: d_step {
               phase == SERVING && offered < OFFERS;
               offered++; keeper = (me == 0 -> 0 : keeper);
               change_owner(ownership, me, 1); swapped = false; phase = FROZEN
           }
           offers[1 - me] ! ownership, state
        :: phase == FROZEN -> end_offer()
        :: phase == KEPT && (keeper != me || OWNER(table) == me) -> check_copy()
        :: phase == ABSENT && OWNER(table) == me -> assert(false)
        :: offers[me] ? seen, saved -> take(); d_step { seen = 0; saved = 0; swapped = false }
        :: d_step { /* it starts empty */
               phase == ABSENT && OWNER(table) == NOBODY;
               table = NEXT(table, me, 0); ownership = table; phase = SERVING; state = 0; latest = 0
           }
        od
    } unless { killed == me }
}

/* It sends nothing under a new ownership until the calls that it sent under the old one are back. */
#ifdef WITHOUT_HOLDING_BACK
#define MAY_SEND true
#else
#define MAY_SEND (in_flight == 0 || table == sent_under)
#endif

inline land() {
    in_flight--;
    call = 0;
    unsent = (in_flight == 0 -> 1 : unsent);
    do
    :: unsent <= CALLS && is_answered[unsent] -> unsent++
    :: else -> break
    od
}

inline take_answer(w) {
    answers[w] ? answer; sent[w] ? call;
    is_answered[call] = answer == REPLY; answer = 0;
    land()
}

active proctype caller() {
    chan sent[2] = [CALLS] of { byte };
    byte unsent = 1, in_flight, sent_under, call;
    mtype answer;

    do
    :: atomic {
           unsent <= CALLS && !IS_MOVING(table) && OWNER(table) != NOBODY && MAY_SEND &&
               OWNER(table) != killed;
           sent_under = table; sent[OWNER(table)] ! unsent; in_flight++
       }
       atomic { calls[OWNER(sent_under)] ! unsent, sent_under; unsent++ }
    :: atomic { take_answer(0) }
    :: atomic { take_answer(1) }
    :: atomic { /* A dead worker's calls that it had not come to are sent again. */
           killed != NOBODY && len(answers[killed]) == 0 && len(sent[killed]) > 0;
           sent[killed] ? call;
           is_answered[call] = call <= begun[killed];
           land()
       }
    :: timeout -> break
    od;
    for (call : 1 .. CALLS) {
        assert(is_answered[call] && (has_run[call] || (killed != NOBODY && begun[killed] == call)))
    }
}

/* The kernel, and then the master. */
init {
    atomic { run worker(0); run worker(1) }
    if
    :: killed = 0
    :: killed = 1
    :: skip
    fi;
    atomic {
        killed != NOBODY && OWNER(table) == killed;
        keeper = (keeper == killed -> NOBODY : keeper);
        table = NEXT(table, keeper, 0)
    }
    atomic { keeper != NOBODY -> keeper = NOBODY } /* the reload is undone */
}
