/*
 * What a server does with all its accepted channels, whatever their transport: draining and
 * aborting them, and keeping their memory within the budget.
 *
 * When memory is short, clients that have stalled in the middle of a message lose that input,
 * oldest first. They are searched for only then, so no list has to be kept up while there is
 * enough.
 */
#include "lib/loop/internal.h"
#include "lib/net/accept.h"
#include "lib/pipeline/decoder.h"

#include <fyke/log.h>

#include <stdlib.h>

/* How long input may stand still: when work waits for its memory, and when none does yet. */
#define URGENT_STALL FK_MS(500)
#define IDLE_STALL FK_SECONDS(2)

#define SEARCH_INTERVAL FK_MS(25)

/* Divisors of the budget. */
enum {
    CHANNEL_SHARE = 2,   /* the most for channels themselves, so that their requests have room */
    GOAL_SHARE = 4,      /* dropping goes on until this much is spare, so that searches are rare */
    HARMLESS_SHARE = 16, /* unfinished input that takes no more is not what memory is short for */
};

struct stalled {
    fk_ctx *decoder;
    fk__unfinished input;
};

struct search {
    struct stalled *stalled;
    size_t count, capacity;
    size_t stalled_bytes, unfinished_bytes;
};

/* The result of the last search, which answers the calls that follow it closely. */
static _Thread_local struct {
    const fk_loop *loop;
    fk_time expires;
    size_t reclaimable;
} last_search;

fk_ctx *fk__accepted_in_slot(const fk_loop *loop, uint32_t slot)
{
    fk_ctx *head = fk__head_at(loop, slot);

    return head && fk__transport_of(head)->accepted ? head : NULL;
}

static void for_each_accepted(fk_loop *loop, void (*visit)(fk_ctx *head))
{
    for (uint32_t slot = 0; slot < fk__loop_registry_size(loop); slot++) {
        fk_ctx *head = fk__accepted_in_slot(loop, slot);
        if (head)
            visit(head);
    }
}

static void drain(fk_ctx *head)
{
    if (head->channel->draining || !fk_is_open(head))
        return;
    head->channel->draining = true;
    fk_fire_drain(head);
}

static void drain_if_unmovable(fk_ctx *head)
{
    if (head->channel->move == FK__MOVE_REFUSED)
        drain(head);
}

void fk__accepted_drain_all(fk_loop *loop)
{
    for_each_accepted(loop, drain);
}

void fk__accepted_drain_unmovable(fk_loop *loop)
{
    for_each_accepted(loop, drain_if_unmovable);
}

void fk__accepted_abort_all(fk_loop *loop)
{
    for_each_accepted(loop, fk_abort);
}

static size_t share_of_budget(fk_loop *loop, size_t share)
{
    return fk__pool_budget(fk__loop_pool(loop)) / share;
}

bool fk__accepted_at_limit(fk_loop *loop)
{
    return fk__loop_pool(loop) &&
           *fk__loop_channel_memory(loop) >= share_of_budget(loop, CHANNEL_SHARE);
}

static bool grow(struct search *search)
{
    size_t capacity = 2 * search->capacity + 64;
    struct stalled *grown = reallocarray(search->stalled, capacity, sizeof *grown);

    if (grown) {
        search->stalled = grown;
        search->capacity = capacity;
    }
    return grown;
}

static void find_stalled(fk_loop *loop, fk_time min_age, struct search *search)
{
    for (uint32_t slot = 0; slot < fk__loop_registry_size(loop); slot++) {
        for (fk_ctx *ctx = fk__accepted_in_slot(loop, slot); ctx; ctx = fk__after(ctx)) {
            fk__unfinished input = fk__decoder_unfinished(ctx);
            search->unfinished_bytes += input.size;
            if (input.size == 0 || input.age < min_age)
                continue;
            if (search->count == search->capacity && !grow(search))
                return;
            search->stalled[search->count++] = (struct stalled){ ctx, input };
            search->stalled_bytes += input.size;
        }
    }
}

static int oldest_first(const void *left, const void *right)
{
    fk_time first = ((const struct stalled *)left)->input.age;
    fk_time second = ((const struct stalled *)right)->input.age;

    return (first < second) - (first > second);
}

/* The handlers that get the error may end other channels, but no context is freed meanwhile. */
static void drop_oldest(fk_loop *loop, const struct search *search, size_t needed)
{
    size_t goal = needed + share_of_budget(loop, GOAL_SHARE);
    size_t harmless = share_of_budget(loop, HARMLESS_SHARE);
    size_t count = 0;
    size_t bytes = 0;

    qsort(search->stalled, search->count, sizeof *search->stalled, oldest_first);
    for (; count < search->count; count++) {
        size_t spare = fk_loop_spare_memory(loop);
        if (spare >= goal || (spare > needed && search->unfinished_bytes - bytes <= harmless))
            break;
        fk__decoder_drop_unfinished(search->stalled[count].decoder);
        bytes += search->stalled[count].input.size;
    }
    fk_log(FK_LOG_WARN,
           "memory is short: dropped the %zu oldest unfinished requests, which held %zu KiB", count,
           bytes / 1024);
}

/*
 * Drops nothing unless that leaves more than `needed` spare. Returns a bound on what another call
 * could free.
 */
static size_t reclaim(fk_loop *loop, size_t needed, fk_time min_age)
{
    struct search search = { 0 };

    find_stalled(loop, min_age, &search);
    bool is_harmless = search.unfinished_bytes <= share_of_budget(loop, HARMLESS_SHARE);
    size_t reclaimable = is_harmless ? 0 : search.stalled_bytes;
    if (reclaimable > 0 && search.stalled && fk_loop_spare_memory(loop) + reclaimable > needed) {
        drop_oldest(loop, &search, needed);
        reclaimable = SIZE_MAX;
    }
    free(search.stalled);
    return reclaimable;
}

__attribute__((cold, noinline)) static bool reclaim_for(fk_loop *loop, size_t size)
{
    fk_time now = fk_loop_now(loop);

    if (last_search.loop == loop && now < last_search.expires &&
        last_search.reclaimable <= size - fk_loop_spare_memory(loop))
        return false;
    last_search.loop = loop;
    last_search.expires = now + SEARCH_INTERVAL;
    last_search.reclaimable = 0; /* for the handlers that are called meanwhile */
    last_search.reclaimable = reclaim(loop, size, URGENT_STALL);
    return fk_loop_spare_memory(loop) > size;
}

bool fk__accepted_make_room(fk_loop *loop, size_t size)
{
    return fk_loop_spare_memory(loop) > size || (fk__loop_pool(loop) && reclaim_for(loop, size));
}

bool fk_make_room(const fk_ctx *ctx, size_t size)
{
    fk_loop *loop = fk_loop_of(ctx);

    return ctx->channel->is_proxy ? fk_loop_spare_memory(loop) > size
                                  : fk__accepted_make_room(loop, size);
}

void fk__accepted_keep_room(fk_loop *loop)
{
    if (fk_loop_spare_memory(loop) < share_of_budget(loop, GOAL_SHARE))
        reclaim(loop, 0, IDLE_STALL);
}
