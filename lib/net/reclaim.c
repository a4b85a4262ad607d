/*
 * Taking memory back from clients that have stopped in the middle of a message. They are searched
 * for only when memory is short, so that no list has to be kept up while it is not.
 */
#include "lib/loop/arena.h"
#include "lib/net/socket.h"
#include "lib/pipeline/decoder.h"

#include <fyke/log.h>

#include <stdlib.h>

/* How long input may stand still: when work waits for its memory, and when none does yet. */
#define URGENT_PATIENCE FK_MS(500)
#define PATIENCE FK_SECONDS(2)

#define SEARCH_INTERVAL FK_MS(25)

enum {
    GOAL_SHARE = 4,     /* this part of the budget is made spare, so that searches are rare */
    HARMLESS_SHARE = 16 /* unfinished input that takes no more is not what memory is short for */
};

struct holder {
    fk_ctx *decoder;
    fk__unfinished input;
};

struct segment {
    struct holder *stalled; /* may be NULL, to count only */
    size_t count;
    size_t stalled_bytes, all_bytes;
};

/* What the last search left, which answers the requests that follow it closely. */
static _Thread_local struct {
    const fk_loop *loop;
    fk_time expires;
    size_t reclaimable;
} last_search;

static void take_metrics_segment(fk_loop *loop, fk_time patience, struct segment *segment)
{
    fk_time latest = fk_loop_now(loop) - patience;

    for (uint32_t slot = 0; slot < fk__loop_registry_size(loop); slot++) {
        for (fk_ctx *ctx = fk__socket_accepted_at(loop, slot); ctx; ctx = fk__after(ctx)) {
            struct holder holder = { ctx, fk__decoder_unfinished(ctx) };
            segment->all_bytes += holder.input.size;
            if (holder.input.size == 0 || holder.input.since > latest)
                continue;
            if (segment->stalled)
                segment->stalled[segment->count] = holder;
            segment->count++;
            segment->stalled_bytes += holder.input.size;
        }
    }
}

static int compare_age(const void *left, const void *right)
{
    fk_time first = ((const struct holder *)left)->input.since;
    fk_time second = ((const struct holder *)right)->input.since;

    return (first > second) - (first < second);
}

static size_t share_of_budget(fk_loop *loop, size_t share)
{
    return fk__pool_budget(fk__loop_pool(loop)) / share;
}

/* Handlers that hear of it may end other channels, but no context is freed during this turn. */
static void drop_oldest(fk_loop *loop, const struct segment *segment, size_t needed)
{
    size_t goal = needed + share_of_budget(loop, GOAL_SHARE);
    size_t harmless = share_of_budget(loop, HARMLESS_SHARE);
    size_t count = 0;
    size_t bytes = 0;

    qsort(segment->stalled, segment->count, sizeof *segment->stalled, compare_age);
    for (; count < segment->count; count++) {
        size_t spare = fk_loop_spare_memory(loop);
        if (spare >= goal || (spare > needed && segment->all_bytes - bytes <= harmless))
            break;
        fk__decoder_drop_unfinished(segment->stalled[count].decoder);
        bytes += segment->stalled[count].input.size;
    }
    fk_log(FK_LOG_WARN,
           "memory is short: dropped the %zu oldest unfinished requests, which held %zu KiB", count,
           bytes / 1024);
}

/*
 * Drops nothing unless that leaves more than `needed` spare. Returns a bound on what another call
 * could free.
 */
static size_t reclaim(fk_loop *loop, size_t needed, fk_time patience)
{
    struct segment found = { 0 };

    take_metrics_segment(loop, patience, &found);
    if (found.count == 0 || found.all_bytes <= share_of_budget(loop, HARMLESS_SHARE))
        return 0;
    if (fk_loop_spare_memory(loop) + found.stalled_bytes <= needed)
        return found.stalled_bytes;

    struct segment listed = { .stalled = calloc(found.count, sizeof *listed.stalled) };
    if (!listed.stalled)
        return 0;
    take_metrics_segment(loop, patience, &listed);
    drop_oldest(loop, &listed, needed);
    free(listed.stalled);
    return SIZE_MAX;
}

bool fk__socket_make_room(fk_loop *loop, size_t size)
{
    size_t spare = fk_loop_spare_memory(loop);
    if (spare > size || !fk__loop_pool(loop))
        return spare > size;

    fk_time now = fk_loop_now(loop);
    if (last_search.loop == loop && now < last_search.expires &&
        last_search.reclaimable <= size - spare)
        return false;
    last_search.loop = loop;
    last_search.expires = now + SEARCH_INTERVAL;
    last_search.reclaimable = 0; /* for the handlers that are called meanwhile */
    last_search.reclaimable = reclaim(loop, size, URGENT_PATIENCE);
    return fk_loop_spare_memory(loop) > size;
}

bool fk_make_room(const fk_ctx *ctx, size_t size)
{
    fk_loop *loop = fk_loop_of(ctx);

    return ctx->channel->off_loop ? fk_loop_spare_memory(loop) > size
                                  : fk__socket_make_room(loop, size);
}

void fk__socket_keep_room(fk_loop *loop)
{
    if (fk_loop_spare_memory(loop) < share_of_budget(loop, GOAL_SHARE))
        reclaim(loop, 0, PATIENCE);
}
