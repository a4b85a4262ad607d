/*
 * A shard in the worker that owns it: the calls of its handler, its timers, and its state as bytes.
 * Those bytes cross upgrades. They are the ownership that offers them, their version, the timers'
 * deadlines, and what on_save wrote. Version 0 stands for a state that is dropped.
 */
#include "lib/shard/state.h"

#include "lib/buffer/block.h"

#include <fyke/log.h>

#include <stdlib.h>

fk_metric fk__shard_metrics[FK__SHARD_METRICS] = {
    [FK__SHARDS_OWNED] = { .name = "fyke_shards",
                           .help = "Shards that workers own.",
                           .kind = FK_GAUGE },
    [FK__LOCAL_CALLS] = { .name = "fyke_shard_calls_total",
                          .help = "Calls that shards have run, by where the caller was.",
                          .label = "where",
                          .value = "local" },
    [FK__REMOTE_CALLS] = { .name = "fyke_shard_calls_total", .label = "where", .value = "remote" },
    [FK__FAILED_CALLS] = { .name = "fyke_shard_calls_failed_total",
                           .help = "Calls that timed out, or whose shard's worker died." },
    [FK__SHARD_MOVES] = { .name = "fyke_shard_moves_total",
                          .help = "Shards that moved to another worker with their state." },
    [FK__SHARD_LOSSES] = { .name = "fyke_shard_losses_total",
                           .help = "Shards that lost their state, and started empty." },
};

/* Pair with leave(), around each call of the handler. */
static bool enter(const fk_shard *shard)
{
    bool outer = shard->shards->in_callback;

    shard->shards->in_callback = true;
    return outer;
}

static void leave(const fk_shard *shard, bool outer)
{
    shard->shards->in_callback = outer;
}

void *fk_shard_state(fk_shard *shard)
{
    return shard->state;
}

unsigned fk_shard_number(const fk_shard *shard)
{
    return shard->number;
}

fk_loop *fk_shard_loop(const fk_shard *shard)
{
    return shard->shards->loop;
}

bool fk_shard_has_moved(const fk_shard *shard)
{
    return shard->phase == FK__SHARD_MOVED;
}

void fk__shards_announce(fk__shards *shards)
{
    atomic_fetch_add(&shards->config.table->changes, 1);
    fk__sharing_wake_all(shards->sharing);
    fk__shards_schedule(shards);
}

static bool change_owner(fk_shard *shard, uint64_t owner, bool moving)
{
    return fk__change_owner(shard->shards->config.table, shard->number, &shard->ownership, owner,
                            moving);
}

static _Atomic uint64_t *keeper_of(const fk_shard *shard)
{
    return &shard->shards->config.table->keepers[shard->number];
}

/* Call it before anything that may change the state, or act on it. */
static void outdate_copy(fk_shard *shard)
{
    shard->is_unchanged = false;
    FK__STORE(*keeper_of(shard), 0);
    atomic_signal_fence(memory_order_seq_cst); /* a kill is a signal */
}

/* Timers. */

static size_t next_timer(const fk_shard *shard)
{
    size_t next = 0;

    for (size_t i = 1; i < FK_SHARD_TIMERS; i++)
        next = shard->deadlines[i] < shard->deadlines[next] ? i : next;
    return next;
}

static void arm_timer(fk_shard *shard)
{
    fk_time deadline = shard->deadlines[next_timer(shard)];

    if (shard->phase == FK__SHARD_SERVING && deadline != FK_NEVER)
        fk__timer_run_by(fk_shard_loop(shard), &shard->timer, deadline);
}

void fk_shard_set_timer(fk_shard *shard, unsigned timer, fk_time delay)
{
    assert(timer < FK_SHARD_TIMERS && shard->handler->on_timer && "a timer needs on_timer");
    shard->deadlines[timer] = fk_time_after(fk_loop_now(fk_shard_loop(shard)), delay);
    arm_timer(shard);
}

static void run_timer(void *arg)
{
    fk_shard *shard = arg;
    size_t timer = next_timer(shard);

    if (shard->deadlines[timer] <= fk_loop_now(fk_shard_loop(shard))) {
        if (shard->is_unchanged)
            outdate_copy(shard);
        shard->deadlines[timer] = FK_NEVER;
        bool outer = enter(shard);
        if (shard->handler->on_timer) /* an older program may have set it */
            shard->handler->on_timer(shard, (unsigned)timer);
        leave(shard, outer);
    }
    arm_timer(shard);
}

/* Starting and stopping. */

void fk__shard_init(fk_shard *shard, fk__shards *shards, unsigned number)
{
    *shard = (fk_shard){ .shards = shards,
                         .number = number,
                         .handler = shards->config.handler,
                         .timer = { .run = run_timer, .arg = shard } };
    TAILQ_INIT(&shard->calls);
    TAILQ_INIT(&shard->followers);
}

static void set_phase(fk_shard *shard, fk__shard_phase phase)
{
    fk_gauge_add(&fk__shard_metrics[FK__SHARDS_OWNED],
                 (phase == FK__SHARD_SERVING) - (shard->phase == FK__SHARD_SERVING));
    shard->phase = phase;
    fk_timer_cancel(fk_shard_loop(shard), &shard->timer);
    arm_timer(shard);
}

static int allocate_state(fk_shard *shard)
{
    shard->state = calloc(1, MAX(shard->handler->state_size, 1));
    for (size_t i = 0; i < FK_SHARD_TIMERS; i++)
        shard->deadlines[i] = FK_NEVER;
    return shard->state ? 0 : -ENOMEM;
}

static void serve_empty(fk_shard *shard, bool lost)
{
    outdate_copy(shard);
    fk_counter_add(&fk__shard_metrics[FK__SHARD_LOSSES], lost);
    set_phase(shard, FK__SHARD_SERVING);

    bool outer = enter(shard);
    if (shard->handler->on_start)
        shard->handler->on_start(shard, lost);
    leave(shard, outer);
}

int fk__shard_start(fk_shard *shard, fk__ownership seen)
{
    if (allocate_state(shard) < 0)
        return -ENOMEM;

    shard->ownership = seen;
    if (change_owner(shard, shard->shards->self, false))
        serve_empty(shard, seen != 0);
    else
        free(shard->state);
    return 0;
}

void fk__shard_stop(fk_shard *shard)
{
    if (shard->phase == FK__SHARD_ABSENT)
        return;
    if (shard->phase == FK__SHARD_SERVING) /* on_stop may act on the state, as its last holder */
        outdate_copy(shard);

    bool outer = enter(shard);
    if (shard->handler->on_stop)
        shard->handler->on_stop(shard);
    leave(shard, outer);
    set_phase(shard, FK__SHARD_ABSENT);
    free(shard->state);
}

/* Calls. */

/* A long part is shared whatever its block's size, since the reply is short-lived. */
static int hold_part(fk_bytes *out, fk_bytes part, char *room)
{
    if (part.len <= FK__MAX_COPIED_PART) {
        *out = fk_view(part.len ? memcpy(room, part.ptr, part.len) : room, part.len);
        return 0;
    }
    if (!part.owner)
        return fk_keep(out, part);
    part.owner->refs++;
    *out = part;
    return 0;
}

void fk__reply_drop(fk_reply *reply)
{
    fk_drop(&reply->head);
    fk_drop(&reply->body);
}

void fk_shard_reply(fk_shard *shard, fk_payload reply)
{
    fk__reply_buffer *buffer = shard->shards->replying;
    assert(buffer && buffer->reply.shard == shard->number && "a shard replies in its on_call");

    fk__reply_drop(&buffer->reply);
    bool failed = hold_part(&buffer->reply.head, reply.head, buffer->room[0]) ||
                  hold_part(&buffer->reply.body, reply.body, buffer->room[1]);
    buffer->reply.result = failed ? FK_CALL_LOST : 0;
    if (failed)
        fk__reply_drop(&buffer->reply);
}

void fk__shard_run(fk_shard *shard, fk_payload request, fk__reply_buffer *out)
{
    bool outer = enter(shard);

    if (shard->is_unchanged)
        outdate_copy(shard);
    out->reply = (fk_reply){ .shard = shard->number, .head = FK_LIT(""), .body = FK_LIT("") };
    shard->shards->replying = out;
    int result = shard->handler->on_call(shard, request);
    shard->shards->replying = NULL;
    leave(shard, outer);
    if (out->reply.result == 0)
        out->reply.result = result;
}

/* Moving. */

/*
 * Only the master changes a serving shard's ownership, and only after its owner's death. A worker
 * that a reload is replacing will keep its copy, unless another has one already.
 */
void fk__shard_freeze(fk_shard *shard)
{
    const fk__shard_config *config = &shard->shards->config;

    if (FK__LOAD(config->table->generation) != config->generation && !FK__LOAD(*keeper_of(shard)))
        FK__STORE(*keeper_of(shard), shard->shards->self);
    change_owner(shard, shard->shards->self, true);
    set_phase(shard, FK__SHARD_FROZEN);
}

bool fk__shard_take_back(fk_shard *shard)
{
    shard->ownership = fk__ownership_of(shard);
    if (fk__number_in(shard->ownership) != shard->shards->self)
        return false;

    outdate_copy(shard);
    set_phase(shard, FK__SHARD_SERVING);
    fk__shards_announce(shard->shards);
    return true;
}

/*
 * Returns whether a copy has neither been given back nor can be. The master may give it back and
 * then clear the keeper, so the keeper is read first.
 */
static bool is_obsolete(fk_shard *shard)
{
    bool is_kept = FK__LOAD(*keeper_of(shard)) == shard->shards->self;

    return !fk__shard_take_back(shard) && !is_kept;
}

/* If the taker has cancelled the move, the shard is this worker's under another ownership. */
void fk__shard_thaw(fk_shard *shard)
{
    change_owner(shard, shard->shards->self, false);
    set_phase(shard, FK__SHARD_MOVED);
    if (is_obsolete(shard))
        fk__shard_stop(shard);
}

/* Stopping them all at once would hold up this worker's connections. */
void fk__copies_check(fk__shards *shards)
{
    fk_shard *obsolete = NULL;

    for (fk_shard *shard = shards->all; shard < shards->all + shards->count; shard++)
        if (shard->phase == FK__SHARD_MOVED && is_obsolete(shard))
            obsolete = shard;
    if (obsolete) {
        fk__shard_stop(obsolete);
        shards->has_all = false; /* it may be one that this worker should start */
        fk_task_queue(shards->loop, &shards->check_copies);
    }
}

/* A pool that its shards have filled must still let them out, so the state is beyond the budget. */
static int call_on_save(fk_shard *shard, unsigned version, fk_buf *state)
{
    fk__pool *pool = fk__loop_pool(fk_shard_loop(shard));
    size_t budget = pool ? fk__pool_budget(pool) : 0;
    bool outer = enter(shard);

    if (pool)
        fk__pool_set_budget(pool, SIZE_MAX);
    fk_save_number(state, shard->ownership);
    fk_save_number(state, version);
    for (size_t i = 0; i < FK_SHARD_TIMERS; i++)
        fk_save_number(state, (uint64_t)shard->deadlines[i]);
    int err = version ? shard->handler->on_save(shard, version, state) : 0;
    if (pool)
        fk__pool_set_budget(pool, budget);
    leave(shard, outer);
    return !err && state->failed ? -ENOMEM : err;
}

int fk__shard_save(fk_shard *shard, fk__shard_versions taker, fk_buf *state)
{
    fk__shard_versions own = fk__shard_versions_of(shard->handler);
    unsigned version = fk__common_version(own, taker);
    if (!version && !own.may_start_empty && !taker.may_start_empty)
        return -EPROTO;

    fk__shard_freeze(shard);
    int err = call_on_save(shard, version, state);
    if (err)
        fk__shard_thaw(shard);
    return err;
}

void fk__shard_decline(fk_shard *shard, fk_bytes state)
{
    fk__ownership offer = fk_restore_number(&(fk_saved){ .rest = state });

    fk__change_owner(shard->shards->config.table, shard->number, &offer, fk__number_in(offer),
                     false);
    fk__shards_announce(shard->shards);
}

/* The state has no owner, so that what the handler keeps is copied out of the old arena. */
static int call_on_restore(fk_shard *shard, unsigned version, fk_saved saved)
{
    for (size_t i = 0; i < FK_SHARD_TIMERS; i++)
        shard->deadlines[i] = (fk_time)fk_restore_number(&saved);

    bool outer = enter(shard);
    int err = shard->handler->on_restore(shard, version, fk_view(saved.rest.ptr, saved.rest.len));
    leave(shard, outer);
    return err;
}

/* Leaves the shard frozen, unless there is no memory or no state to restore. */
static int load(fk_shard *shard, fk_bytes state)
{
    fk_saved saved = { .rest = state };
    shard->ownership = fk_restore_number(&saved);
    unsigned version = (unsigned)fk_restore_number(&saved);

    if (version == 0)
        return 0;
    if (allocate_state(shard) < 0)
        return -ENOMEM;
    set_phase(shard, FK__SHARD_FROZEN);
    return call_on_restore(shard, version, saved);
}

static void discard(fk_shard *shard, fk_bytes state)
{
    fk__shard_decline(shard, state);
    if (shard->phase == FK__SHARD_FROZEN)
        set_phase(shard, FK__SHARD_MOVED);
    fk__shard_stop(shard);
}

int fk__shard_try(fk_shard *shard, fk_bytes state)
{
    int err = load(shard, state);

    discard(shard, state);
    shard->is_tried = !err;
    atomic_fetch_add(&shard->shards->config.table->tried, !err);
    return err;
}

int fk__shard_restore(fk_shard *shard, fk_bytes state)
{
    int err = load(shard, state);

    if (!err && shard->phase == FK__SHARD_ABSENT) {
        err = fk__shard_start(shard, shard->ownership);
    } else if (!err && change_owner(shard, shard->shards->self, false)) {
        fk_counter_add(&fk__shard_metrics[FK__SHARD_MOVES], 1);
        shard->is_unchanged = true;
        set_phase(shard, FK__SHARD_SERVING);
    }
    if (shard->phase != FK__SHARD_SERVING) {
        discard(shard, state);
        return err ? err : -ESTALE;
    }
    fk__shards_announce(shard->shards);
    return 0;
}
