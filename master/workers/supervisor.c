/* Fills the slots: starts workers, restarts those that die, and replaces the outdated ones. */
#include "master/workers/supervisor.h"

#include "lib/base/log.h"
#include "lib/metrics/registry.h"
#include "lib/metrics/standard.h"
#include "master/workers/dispatch.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

/* How many retired workers of a slot may wait for downloads. Each holds its share of --memory. */
enum { MAX_RETIRED = 8 };

/*
 * An arena has addresses for four times its first budget, and saving a shard needs some of them. So
 * a worker with shards is replaced if scaling raises its budget above this many times the first.
 */
enum { MAX_GROWTH = 3 };

void fk__supervisor_init(fk__supervisor *supervisor, fk_loop *loop, fk__spawn_config *spawn,
                         fk__placement *shards, int slot_count)
{
    *supervisor = (fk__supervisor){ .loop = loop,
                                    .spawn = spawn,
                                    .shards = shards,
                                    .slot_count = slot_count,
                                    .budget = fk__settings_worker_memory(spawn->settings) };
    TAILQ_INIT(&supervisor->workers);
    supervisor->peers.workers = &supervisor->workers;
}

void fk__supervisor_free(fk__supervisor *supervisor)
{
    fk__worker_process *worker, *next;
    TAILQ_FOREACH_SAFE (worker, &supervisor->workers, link, next)
        fk__worker_process_free(worker);
    fk__peer_publisher_close(&supervisor->peers);
}

int fk__supervisor_save(const fk__supervisor *supervisor, fk__reload_state *reload_state)
{
    const fk__worker_process *worker;
    uint64_t digest = fk__state_versions_digest(&supervisor->spawn->worker.state_versions);
    if (fk__record_add(reload_state, FK__RECORD_STATE_VERSIONS, "", FK__NO_FDS, &digest,
                       sizeof digest))
        return -ENOMEM;

    int err = fk__peer_publisher_save(&supervisor->peers, reload_state);
    if (!err)
        err = fk__placement_save(supervisor->shards, reload_state);
    TAILQ_FOREACH (worker, &supervisor->workers, link)
        err = err ? err : fk__worker_process_save(worker, reload_state);
    return err;
}

/*
 * A slot may have two serving workers at the exec. The one that got ready later is the successor.
 */
static void restore_slot(fk__supervisor *supervisor, fk__worker_process *worker)
{
    fk__worker_slot *slot = &supervisor->slots[worker->slot];
    if (worker->state == FK__PROCESS_STARTING ||
        (slot->current && slot->current->ready_at < worker->ready_at)) {
        slot->successor = worker;
        return;
    }
    if (slot->current)
        slot->successor = slot->current;
    slot->current = worker;
}

/*
 * Whether this program reads the same state versions as the one before the exec. A master that
 * wrote no digest read only the first version of each.
 */
static bool has_same_state_versions(const fk__supervisor *supervisor,
                                    const fk__reload_state *reload_state)
{
    const fk__state_versions *state_versions = &supervisor->spawn->worker.state_versions;
    const fk__record *record = fk__record_first(reload_state, FK__RECORD_STATE_VERSIONS);
    uint64_t digest = fk__state_versions_digest(state_versions);
    return record ? memcmp(record->data, &digest, sizeof digest) == 0
                  : fk__state_versions_read_first_versions(state_versions);
}

/*
 * A worker that was retired before the exec checked its connections' states against the program of
 * that time. If this program reads other versions, that worker must drain them instead.
 */
int fk__supervisor_restore(fk__supervisor *supervisor, const fk__reload_state *reload_state)
{
    fk__peer_publisher_restore(&supervisor->peers, reload_state);
    FK__EACH_RECORD (record, reload_state, FK__RECORD_WORKER) {
        fk__worker_process *worker;
        int err = fk__worker_process_restore(&worker, supervisor->loop, record);
        if (worker)
            TAILQ_INSERT_TAIL(&supervisor->workers, worker, link);
        if (err || !worker)
            return err;
        worker->is_old = worker->generation != supervisor->spawn->generation;
        if (worker->state < FK__PROCESS_EXITING)
            restore_slot(supervisor, worker);
        else if (worker->is_old && !has_same_state_versions(supervisor, reload_state))
            fk__queue_refuse_returns(&worker->queue);
    }
    return 0;
}

void fk__supervisor_replace_old(fk__supervisor *supervisor)
{
    fk__worker_process *worker;
    TAILQ_FOREACH (worker, &supervisor->workers, link)
        worker->outdated |= worker->is_old;
}

bool fk__supervisor_is_replaced(const fk__supervisor *supervisor)
{
    for (int i = 0; i < supervisor->slot_count; i++)
        if (!supervisor->slots[i].current || supervisor->slots[i].current->is_old)
            return false;
    return supervisor->shards->moves == 0;
}

bool fk__supervisor_has_old_workers(const fk__supervisor *supervisor)
{
    const fk__worker_process *worker;
    TAILQ_FOREACH (worker, &supervisor->workers, link)
        if (worker->state != FK__PROCESS_REAPED && worker->is_old)
            return true;
    return false;
}

static int count_newer_retired(const fk__supervisor *supervisor, const fk__worker_process *worker)
{
    int count = 0;
    const fk__worker_process *other;
    TAILQ_FOREACH (other, &supervisor->workers, link)
        count += other->slot == worker->slot && other->state == FK__PROCESS_EXITING &&
                 other->ready_at > worker->ready_at;
    return count;
}

static void retire(const fk__supervisor *supervisor, fk__worker_process *worker)
{
    fk__placement_drop_copies(supervisor->shards, worker);
    fk__worker_process_retire(worker, &supervisor->spawn->worker);

    const fk__worker_process *other;
    TAILQ_FOREACH (other, &supervisor->workers, link)
        if (other->slot == worker->slot && count_newer_retired(supervisor, other) >= MAX_RETIRED)
            fk__worker_process_refuse_extensions(other);
}

static bool has_lost_slot(const fk__supervisor *supervisor, const fk__worker_process *worker)
{
    const fk__worker_slot *slot = &supervisor->slots[worker->slot];
    return worker->state < FK__PROCESS_EXITING && worker != slot->current &&
           worker != slot->successor;
}

/* A slot that scaling removed has no successor to read what is left in its UDP sockets. */
static bool has_datagrams(const fk__supervisor *supervisor, const fk__worker_process *worker)
{
    return worker->slot >= supervisor->slot_count &&
           fk__udp_sockets_has_slot(supervisor->spawn->udp, worker->slot);
}

/* Retires the workers that have lost their slots, and have no shards or datagrams left. */
static void retire_displaced(const fk__supervisor *supervisor)
{
    fk__worker_process *worker;
    TAILQ_FOREACH (worker, &supervisor->workers, link)
        if (has_lost_slot(supervisor, worker) && !has_datagrams(supervisor, worker) &&
            !fk__placement_has_shards(supervisor->shards, worker))
            retire(supervisor, worker);
}

/* For a worker that loses its slot. If it got SIGSTOP, it could not give up its shards. */
static void displace(fk__worker_process *worker)
{
    worker->outdated = true;
    fk__worker_process_continue(worker);
}

static void set_budgets(fk__supervisor *supervisor, size_t budget)
{
    const fk__worker_process *worker;
    supervisor->budget = budget;
    TAILQ_FOREACH (worker, &supervisor->workers, link)
        if (worker->slot < supervisor->slot_count && worker->state < FK__PROCESS_EXITING)
            fk__worker_process_set_budget(worker, budget, supervisor->slot_count);
}

/* Workers keep a larger budget until the new ones have taken the shards that fill it. */
void fk__supervisor_resize(fk__supervisor *supervisor)
{
    const fk__settings *settings = supervisor->spawn->settings;
    supervisor->unbalanced |= settings->workers > supervisor->slot_count;
    supervisor->slot_count = settings->workers;
    for (int i = supervisor->slot_count; i < FK__MAX_WORKERS; i++)
        supervisor->slots[i] = (fk__worker_slot){ 0 };
    fk__udp_sockets_resize(supervisor->spawn->udp, supervisor->slot_count);

    fk__worker_process *worker;
    size_t share = fk__settings_worker_memory(settings);
    TAILQ_FOREACH (worker, &supervisor->workers, link) {
        if (worker->state >= FK__PROCESS_EXITING)
            continue;
        if (worker->slot >= supervisor->slot_count)
            displace(worker);
        else if (supervisor->shards->table && share / MAX_GROWTH > worker->arena->budget)
            worker->outdated = true;
    }
    retire_displaced(supervisor);
    set_budgets(supervisor, supervisor->shards->table ? MAX(share, supervisor->budget) : share);
}

void fk__supervisor_scale(fk__supervisor *supervisor, int workers)
{
    fk__settings *settings = supervisor->spawn->settings;
    if (workers == settings->workers)
        return;
    fk_log(FK_LOG_INFO, "scaling from %d to %d workers", settings->workers, workers);
    settings->workers = workers;
    fk__supervisor_resize(supervisor);
}

static void promote_successor(const fk__supervisor *supervisor, fk__worker_slot *slot)
{
    fk__worker_process *old = slot->current;
    if (old) {
        fk_log(FK_LOG_INFO, "worker %d (pid %d) makes way for pid %d", old->slot, old->pid,
               slot->successor->pid);
        displace(old);
    }
    slot->current = slot->successor;
    slot->successor = NULL;
    if (!slot->current->is_old)
        fk__udp_sockets_bind_slot(supervisor->spawn->udp, slot->current);
}

static bool is_replacing(const fk__supervisor *supervisor)
{
    for (int i = 0; i < supervisor->slot_count; i++)
        if (supervisor->slots[i].current && supervisor->slots[i].successor)
            return true;
    return fk__placement_is_moving(supervisor->shards);
}

/* Starts a worker if the slot needs one. Returns when to try again, or FK_NEVER. */
static fk_time fill_slot(fk__supervisor *supervisor, int index)
{
    fk__worker_slot *slot = &supervisor->slots[index];
    if (slot->successor ||
        (slot->current && (!slot->current->outdated || is_replacing(supervisor))))
        return FK_NEVER;

    fk_time now = fk_loop_now(supervisor->loop);
    if (now < slot->backoff.not_before)
        return slot->backoff.not_before;
    slot->successor = fk__spawn(supervisor->spawn, supervisor->loop, &supervisor->peers, index);
    if (slot->successor) {
        TAILQ_INSERT_TAIL(&supervisor->workers, slot->successor, link);
        return FK_NEVER;
    }
    supervisor->failures++;
    supervisor->failed_starts++;
    fk__backoff_fail(&slot->backoff, now, 0);
    return slot->backoff.not_before;
}

/* A dead worker is kept until the dispatcher has emptied its queue. */
static void free_reaped(fk__supervisor *supervisor)
{
    fk__worker_process *worker, *next;
    TAILQ_FOREACH_SAFE (worker, &supervisor->workers, link, next) {
        if (worker->state == FK__PROCESS_REAPED && fk__queue_is_empty(&worker->queue)) {
            TAILQ_REMOVE(&supervisor->workers, worker, link);
            fk__worker_process_free(worker);
        }
    }
}

/* Tells the workers which shards are theirs. Returns when to look again, or FK_NEVER. */
static fk_time place_shards(fk__supervisor *supervisor)
{
    const fk__settings *settings = supervisor->spawn->settings;
    if (!supervisor->shards->table)
        return FK_NEVER;

    fk__placement_spread(supervisor->shards, supervisor->slot_count);
    for (int i = 0; i < supervisor->slot_count; i++)
        fk__placement_set_worker(supervisor->shards, i, supervisor->slots[i].current);
    fk_time next = fk__placement_update(supervisor->shards,
                                        supervisor->peers.open ? supervisor->peers.wakeup : -1,
                                        fk_loop_now(supervisor->loop), settings->drain_timeout);

    size_t share = fk__settings_worker_memory(settings);
    if (supervisor->budget > share && fk__supervisor_is_complete(supervisor))
        set_budgets(supervisor, share);
    return next;
}

fk_time fk__supervisor_run(fk__supervisor *supervisor)
{
    fk__peer_publisher_update(&supervisor->peers);
    free_reaped(supervisor);
    for (int i = 0; i < supervisor->slot_count; i++)
        if (supervisor->slots[i].successor &&
            supervisor->slots[i].successor->state == FK__PROCESS_SERVING)
            promote_successor(supervisor, &supervisor->slots[i]);

    fk_time next = place_shards(supervisor);
    fk_time udp_due =
        fk__udp_sockets_run(supervisor->spawn->udp, &supervisor->workers, supervisor->slot_count,
                            supervisor->spawn->settings->drain_timeout);
    next = MIN(next, udp_due);
    retire_displaced(supervisor);
    if (supervisor->shards->is_stale) /* a worker has copies to free */
        next = 0;
    if (supervisor->unbalanced && fk__supervisor_is_replaced(supervisor)) {
        fk__dispatch_rebalance(&supervisor->workers, supervisor->spawn->settings->dispatch);
        supervisor->unbalanced = false;
    }

    unsigned failures = supervisor->failures;
    for (int i = 0; i < supervisor->slot_count; i++) {
        fk_time due = fill_slot(supervisor, i);
        next = MIN(next, due);
        if (supervisor->failures !=
            failures) /* The other slots would fail too, so run the loop before trying them. */
            return 0;
    }
    return next;
}

bool fk__supervisor_is_complete(const fk__supervisor *supervisor)
{
    for (int i = 0; i < supervisor->slot_count; i++)
        if (!supervisor->slots[i].current)
            return false;
    return !fk__placement_is_moving(supervisor->shards);
}

bool fk__supervisor_has_extra_workers(const fk__supervisor *supervisor)
{
    const fk__worker_process *worker;
    TAILQ_FOREACH (worker, &supervisor->workers, link)
        if (worker->state != FK__PROCESS_REAPED && worker->slot >= supervisor->slot_count)
            return true;
    return false;
}

static void log_exit(const fk__worker_process *worker, int status)
{
    char description[FK__EXIT_TEXT_SIZE];
    if (worker->kill_reason)
        fk__log_always(FK_LOG_ERROR, "worker %d (pid %d) was killed because %s", worker->slot,
                       worker->pid, worker->kill_reason);
    else
        fk__log_always(worker->draining && status == 0 ? FK_LOG_DEBUG : FK_LOG_ERROR,
                       "worker %d (pid %d) %s", worker->slot, worker->pid,
                       fk__describe_exit(status, description));
}

static void vacate_slot(fk__supervisor *supervisor, const fk__worker_process *worker)
{
    fk__worker_slot *slot = &supervisor->slots[worker->slot];
    if (slot->current == worker)
        slot->current = NULL;
    else if (slot->successor == worker)
        slot->successor = NULL;
    else
        return;

    fk_time now = fk_loop_now(supervisor->loop);
    fk__backoff_fail(&slot->backoff, now, worker->ready_at ? now - worker->ready_at : 0);
    fk_counter_add(&fk__standard[FK__RESTARTS], !worker->draining);
    supervisor->failures++;
    supervisor->failed_starts += !worker->ready_at && !worker->is_old;
}

/* At a stop, every worker ends with its shards. */
static void release_shards(const fk__supervisor *supervisor, const fk__worker_process *worker)
{
    unsigned count = fk__placement_release(supervisor->shards, worker);
    if (count > 0 && !FK__LOAD(fk__metrics()->segment->stopping))
        fk__log_always(FK_LOG_ERROR, "worker %d (pid %d) had %u shards, which start empty",
                       worker->slot, worker->pid, count);
}

void fk__supervisor_reap(fk__supervisor *supervisor, pid_t pid, int status)
{
    fk__worker_process *worker;
    TAILQ_FOREACH (worker, &supervisor->workers, link) {
        if (worker->pid == pid && worker->state != FK__PROCESS_REAPED) {
            log_exit(worker, status);
            release_shards(supervisor, worker);
            vacate_slot(supervisor, worker);
            fk__peer_publisher_remove(&supervisor->peers, worker);
            fk__worker_process_mark_reaped(worker);
            fk__peer_publisher_update(&supervisor->peers);
        }
    }
}
