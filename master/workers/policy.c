/* The three policies, as three ways to score a worker. */
#include "master/workers/policy.h"

#include "master/settings/settings.h"

#include <string.h>

/* The finaliser of SplitMix64: every bit of the input moves every bit of the result. */
static uint64_t mix(uint64_t bits)
{
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

uint64_t fk__source_of(const fk_address *peer)
{
    uint64_t halves[2] = { 0 };
    if (peer->any.sa_family == AF_INET)
        halves[0] = peer->ipv4.sin_addr.s_addr;
    else if (peer->any.sa_family == AF_INET6)
        memcpy(halves, &peer->ipv6.sin6_addr, sizeof halves);
    else
        return 0;
    return mix(mix(halves[0]) ^ halves[1]) | 1;
}

/* The lowest wins. Hashing the source with each seat moves only the sources of a seat that is out.
 */
static uint64_t score(int policy, const fk__member *member, uint64_t source)
{
    if (policy == FK__SOURCE_HASH)
        return mix(source + (uint64_t)member->slot);
    return policy == FK__LEAST_LOADED ? fk__member_load(member) : 0;
}

static bool has_room(const fk__member *member)
{
    return !member->queue.blocked && member->outbox_count < FK__HANDOFF_BATCH;
}

/* A worker does not know the source of a connection that it returns. */
static uint64_t source_of(const fk__handoff *handoff)
{
    fk_address peer = { .len = sizeof peer.local };
    if (handoff->state_size > 0 && getpeername(handoff->fd, &peer.any, &peer.len) == 0)
        return fk__source_of(&peer);
    return handoff->source;
}

fk__member *fk__policy_choose(int policy, fk__members *members, const fk__handoff *handoff)
{
    bool moving = handoff->state_size > 0;
    uint64_t source = policy == FK__SOURCE_HASH ? source_of(handoff) : 0;
    if (source == 0 && (moving || policy == FK__SOURCE_HASH))
        policy = FK__LEAST_LOADED;

    /* These wait for the best worker, which is only briefly behind. */
    bool patient = moving || policy == FK__SOURCE_HASH;
    fk__member *member, *best = NULL;
    uint64_t best_score = 0;
    TAILQ_FOREACH (member, members, link) {
        /* A state's version was compared with the current program's alone. */
        if (!member->available || (moving && member->former) || (!patient && !has_room(member)))
            continue;
        /* From a worker that is about to be replaced, it would only have to move again. */
        bool last_resort = moving && member->outdated && policy != FK__SOURCE_HASH;
        uint64_t its_score = last_resort ? UINT64_MAX : score(policy, member, source);
        if (!best || its_score < best_score) {
            best = member;
            best_score = its_score;
        }
    }
    if (!best || !has_room(best))
        return NULL;

    /* It goes to the back of the line, so ties are settled in turn. */
    TAILQ_REMOVE(members, best, link);
    TAILQ_INSERT_TAIL(members, best, link);
    return best;
}
