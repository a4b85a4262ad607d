/*
 * Takes the shards that the master has given to this worker. One that has no owner starts empty.
 * Any other is fetched from its owner, one at a time, so both loops go on turning:
 *
 *   1. The taker sends TAKE, with the state versions that it knows. It travels like a call.
 *   2. The owner marks the shard as moving in the table, saves it, and replies with the state. It
 *      keeps its copy, frozen. Callers hold their calls back, and those on the way are refused.
 *   3. The taker restores the state, reading it in the owner's arena. It then commits the move by a
 *      compare-and-swap of the ownership, or cancels it likewise if the restore failed.
 *   4. The owner sees the change, and frees its copy or goes on with it. If the taker dies or is
 *      late, the owner cancels the move itself. A taker whose commit then fails frees its copy.
 *
 * Only one compare-and-swap can follow step 2, and neither copy runs a call before that. So there
 * is one owner at every moment, with the latest state. When an owner dies, the master takes its
 * shards from it in the same way. shm/shard_table.h lists the changes, and call.c keeps calls in
 * order.
 *
 * A reload adds two safeguards, since the new program may crash:
 *
 * - The new worker first tries all its shards: it restores each, and then cancels the move. So a
 *   program that crashes on some shard's state does so before it owns any.
 * - An old worker keeps its copy after step 4 until it retires, and is the shard's keeper in the
 *   table. The new owner clears that before it first runs a call or a timer. If it dies with the
 *   keeper still set, the master gives the shard back, and the copy goes on.
 */
#include "lib/shard/state.h"

#include <fyke/log.h>

/* An owner that does not answer for this long no longer holds up the moves from others. */
#define PATIENCE FK_MS(500)
#define RETRY_AFTER_REFUSAL FK_SECONDS(1)

static bool is_wanted(const fk_shard *shard, fk__shard_role role)
{
    return fk__taker_of(shard->shards->config.table, shard->number, role) == shard->shards->self;
}

static bool needs_trial(const fk_shard *shard)
{
    return !shard->is_tried && FK__LOAD(shard->shards->config.table->is_on_trial);
}

static bool has_tried_all(const fk__shards *shards)
{
    for (const fk_shard *shard = shards->all; shard < shards->all + shards->count; shard++)
        if (needs_trial(shard) && shard->phase == FK__SHARD_ABSENT &&
            is_wanted(shard, FK__TAKES_SHARDS))
            return false;
    return true;
}

/* The master undoes a reload whose workers cannot take the shards. */
static void report_refusal(fk_shard *shard, const char *step, int err)
{
    fk__shards *shards = shard->shards;

    fk_log(FK_LOG_ERROR, "shard %u stays where it is, since it cannot be %s: %s", shard->number,
           step, strerror(-err));
    FK__STORE(shards->config.table->refused, shards->config.generation);
    shards->take_at = fk_loop_now(shards->loop) + RETRY_AFTER_REFUSAL;
}

/* The shard may have started here meanwhile, if the owner died after making the offer. */
static void on_offer(void *arg, const fk_reply *reply)
{
    fk_shard *shard = arg;
    fk__shards *shards = shard->shards;
    fk__shard_peer *owner = fk__shard_peer_of(shards, shard->asked);
    int err = reply->result;

    if (owner)
        owner->is_asked = false;
    shard->asked = 0;
    shards->take_at = 0;
    fk__shards_poll_soon(shards);

    if (err == -EAGAIN || err == FK_CALL_LOST || shards->is_stopped)
        return;
    if (err) {
        report_refusal(shard, "saved", err);
    } else if (shard->phase != FK__SHARD_ABSENT || !is_wanted(shard, FK__TAKES_SHARDS)) {
        fk__shard_decline(shard, reply->body);
    } else {
        err = (needs_trial(shard) ? fk__shard_try : fk__shard_restore)(shard, reply->body);
        if (err && err != -ESTALE)
            report_refusal(shard, "restored", err);
    }
}

/* Returns whether it asked. */
static bool ask_for(fk_shard *shard, fk__ownership ownership)
{
    fk__shards *shards = shard->shards;
    fk__shard_peer *owner = fk__shard_peer_of(shards, fk__number_in(ownership));
    fk__shard_versions versions = fk__shard_versions_of(shard->handler);
    fk_payload request = { .head = fk_view(&versions, sizeof versions) };

    if (!owner || owner->is_asked || shard->asked ||
        fk__call(shard, FK__MAIL_TAKE, request, on_offer, shard) < 0)
        return false;
    owner->is_asked = true;
    shard->asked = fk__number_in(ownership);
    return true;
}

/* The search starts after the last that was asked for, so one that is refused blocks no other. */
void fk__shards_take(fk__shards *shards)
{
    fk_time now = fk_loop_now(shards->loop);
    unsigned first = shards->next_to_take, started = 0;
    bool may_commit = has_tried_all(shards);

    shards->has_all = true;
    for (unsigned i = 0; i < shards->count; i++) {
        fk_shard *shard = &shards->all[(first + i) % shards->count];
        if (shard->phase != FK__SHARD_ABSENT || !is_wanted(shard, FK__TAKES_ORPHANS))
            continue;

        fk__ownership ownership = fk__ownership_of(shard);
        if (!fk__number_in(ownership)) {
            started += fk__shard_start(shard, ownership) == 0;
        } else if (!is_wanted(shard, FK__TAKES_SHARDS)) {
            continue;
        } else if (now >= shards->take_at && (may_commit || needs_trial(shard)) &&
                   ask_for(shard, ownership)) {
            shards->take_at = now + PATIENCE;
            shards->next_to_take = shard->number + 1;
        }
        shards->has_all &= shard->phase != FK__SHARD_ABSENT;
    }
    if (!shards->has_all)
        fk__shards_poll_soon(shards);
    if (started)
        fk__shards_announce(shards);
}

/* For tests. */

static fk_shard *shard_for_test(fk_loop *loop, unsigned number)
{
    fk__shards *shards = fk__shards_of(loop);

    assert(shards && shards->sharing->peer_table < 0 && number < shards->count &&
           !shards->in_callback && "this needs a shard of fk_shards_start(), outside its calls");
    return &shards->all[number];
}

void fk_shard_suspend(fk_loop *loop, unsigned shard, bool suspended)
{
    fk_shard *own = shard_for_test(loop, shard);

    if (own->phase == (suspended ? FK__SHARD_SERVING : FK__SHARD_FROZEN))
        (suspended ? fk__shard_freeze : fk__shard_thaw)(own);
}

void fk_shard_lose(fk_loop *loop, unsigned shard)
{
    fk_shard *own = shard_for_test(loop, shard);

    fk__shard_stop(own);
    fk__change_owner(own->shards->config.table, shard, &own->ownership, 0, false);
    fk__shard_start(own, own->ownership);
    fk__shards_announce(own->shards);
}

/*
 * A fk_shard * must stay the same for the new copy, so the old one is stopped through a stand-in.
 */
int fk_shard_move(fk_loop *loop, unsigned shard, const fk_shard_handler *handler)
{
    fk_shard *own = shard_for_test(loop, shard);
    const fk_shard_handler *next = handler ? handler : own->handler;
    fk_buf state = { 0 };

    fk_shard_suspend(loop, shard, false);
    int err = own->phase == FK__SHARD_SERVING
                  ? fk__shard_save(own, fk__shard_versions_of(next), &state)
                  : -ENOMEM;
    if (!err) {
        fk_shard old = *own;
        own->phase = FK__SHARD_ABSENT;
        own->handler = next;
        err = fk__shard_restore(own, fk_buf_bytes(&state));
        if (err) {
            own->phase = old.phase;
            own->handler = old.handler;
            own->state = old.state;
            memcpy(own->deadlines, old.deadlines, sizeof old.deadlines);
            fk__shard_thaw(own);
        } else {
            old.phase = FK__SHARD_MOVED;
            fk__shard_stop(&old);
        }
    }
    fk_buf_clear(&state);
    return err;
}
