/*
 * Places shards on workers. The master only says where each should be: the workers move them among
 * themselves (lib/shard/move.c), and the master watches the table to see how far they are.
 */
#include "master/workers/placement.h"

#include "master/config/settings.h"

#include <fyke/log.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#define POLL_INTERVAL FK_MS(10)

static_assert((int)FK__MAX_WORKERS <= FK__SHARD_SLOTS, "the table has room for every slot");

/* The data of the reload record. */
struct saved_shards {
    uint32_t format, count;
    fk__shard_versions versions;
};

/* Only a new program is checked: an undo has no choice. */
static int check_takeover(const fk__placement *placement, const struct saved_shards *running)
{
    if (running->format != FK__SHARD_FORMAT)
        fk_log(FK_LOG_ERROR, "this version of fyke cannot take the running shards: restart it");
    else if (running->count != placement->count)
        fk_log(FK_LOG_ERROR, "a change from %u shards to %u takes a restart", running->count,
               placement->count);
    else if (!fk__common_version(running->versions, placement->versions) &&
             !placement->versions.may_start_empty)
        fk_log(FK_LOG_ERROR,
               "the shards' state has version %u, and this program knows only %u to %u, by its "
               "oldest_state_version and state_version",
               running->versions.newest, placement->versions.oldest, placement->versions.newest);
    else
        return 0;
    return -EPROTO;
}

/* As kept descriptors, they last through reloads and workers inherit them. */
static int open_wakeups(int *wakeups, fk__reload_state *reload_state)
{
    for (int i = 0; i < FK__SHARD_WAKEUPS; i++) {
        char name[32];
        snprintf(name, sizeof name, "fyke shard wake-up %d", i);
        const fk__record *record = fk__record_claim(reload_state, FK__RECORD_KEPT, name);
        wakeups[i] = record ? record->fds.at[0] : eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
        if (wakeups[i] < 0)
            return -errno;
        if (!record && fk__record_add_fd(reload_state, FK__RECORD_KEPT, name, wakeups[i]) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int open_table(fk__shard_config *config, fk__reload_state *reload_state)
{
    void *table = NULL;
    int err = fk__region_map(reload_state, "fyke shard table", sizeof *config->table, &table);
    if (!err)
        err = open_wakeups(config->wakeups, reload_state);
    if (err) {
        fk_log(FK_LOG_ERROR, "cannot share the shard table: %s", strerror(-err));
        return err;
    }

    config->table = table;
    if (atomic_exchange(&config->table->generation, config->generation) == 0)
        arc4random_buf(config->table->key, sizeof config->table->key);
    return 0;
}

int fk__placement_open(fk__placement *placement, fk__shard_config *config,
                       const fk_shard_handler *handler, fk__reload_state *reload_state,
                       uint32_t generation, int workers, bool is_undo)
{
    int count = handler ? fk__shards_check_handler(handler) : 0;
    if (count < 0)
        return count;

    /* By default, each worker that the server starts with gets a shard. */
    const fk__record *record = fk__record_first(reload_state, FK__RECORD_SHARDS);
    const struct saved_shards *running = record ? (const void *)record->data : NULL;
    if (handler && !handler->count)
        count = MAX(count, running ? (int)running->count : workers);

    *config = (fk__shard_config){ .handler = handler,
                                  .count = (unsigned)count,
                                  .generation = generation };
    *placement = (fk__placement){ .count = config->count };
    if (handler)
        placement->versions = fk__shard_versions_of(handler);

    int err = running && !is_undo ? check_takeover(placement, running) : 0;
    if (!err && handler)
        err = open_table(config, reload_state);
    placement->table = config->table;
    if (placement->table)
        FK__STORE(placement->table->is_on_trial, running && !is_undo);
    return err;
}

void fk__placement_commit(const fk__placement *placement)
{
    if (placement->table)
        FK__STORE(placement->table->is_on_trial, false);
}

int fk__placement_save(const fk__placement *placement, fk__reload_state *reload_state)
{
    struct saved_shards saved = { FK__SHARD_FORMAT, placement->count, placement->versions };

    return placement->table ? fk__record_add(reload_state, FK__RECORD_SHARDS, "", FK__NO_FDS,
                                             &saved, sizeof saved)
                            : 0;
}

/* The slots are added one by one, and each takes from the others what they then have too many. */
void fk__placement_spread(fk__placement *placement, int slot_count)
{
    if (!placement->table || placement->slot_count == slot_count)
        return;

    uint16_t slots[FK__SHARDS] = { 0 };
    unsigned loads[FK__SHARD_SLOTS] = { placement->count };
    for (unsigned added = 1; added < (unsigned)slot_count; added++) {
        for (unsigned shard = 0; shard < placement->count; shard++) {
            uint16_t slot = slots[shard];
            if (loads[slot] > howmany(placement->count - slot, added + 1)) {
                loads[slot]--;
                loads[added]++;
                slots[shard] = (uint16_t)added;
            }
        }
    }
    for (unsigned shard = 0; shard < placement->count; shard++)
        FK__STORE(placement->table->slots[shard], slots[shard]);
    placement->slot_count = slot_count;
    placement->is_stale = true;
}

static fk__shard_role role_of(const fk__worker_process *worker)
{
    if (worker->outdated || worker->is_old)
        return FK__TAKES_ORPHANS;
    return worker->available ? FK__TAKES_FOLLOWERS : FK__TAKES_SHARDS;
}

void fk__placement_drop_copies(fk__placement *placement, const fk__worker_process *worker)
{
    for (unsigned shard = 0; shard < placement->count; shard++) {
        uint64_t keeper = worker->arena->number;
        if (atomic_compare_exchange_strong(&placement->table->keepers[shard], &keeper, 0))
            placement->is_stale = true;
    }
}

/* After an undo, a worker that has kept copies may be the one to stay. */
void fk__placement_set_worker(fk__placement *placement, int slot, const fk__worker_process *worker)
{
    uint64_t word =
        worker ? (uint64_t)role_of(worker) << FK__NUMBER_BITS | worker->arena->number : 0;

    if (placement->table && FK__LOAD(placement->table->workers[slot]) != word) {
        FK__STORE(placement->table->workers[slot], word);
        placement->is_stale = true;
        if (worker && role_of(worker) != FK__TAKES_ORPHANS)
            fk__placement_drop_copies(placement, worker);
    }
}

/* The worker that has yet to take the shard, or 0. */
static uint64_t awaited_taker(const fk__placement *placement, unsigned shard)
{
    uint64_t taker = fk__taker_of(placement->table, shard, FK__TAKES_SHARDS);

    return taker == fk__number_in(FK__LOAD(placement->table->owners[shard])) ? 0 : taker;
}

fk_time fk__placement_update(fk__placement *placement, int wakeup, fk_time now, fk_time patience)
{
    if (!placement->table)
        return FK_NEVER;
    if (placement->is_stale) {
        atomic_fetch_add(&placement->table->changes, 1);
        if (wakeup >= 0)
            eventfd_write(wakeup, 1);
        placement->is_stale = false;
    }

    uint64_t changes = FK__LOAD(placement->table->changes);
    if (changes != placement->changes || placement->moves > 0) {
        uint64_t tried = FK__LOAD(placement->table->tried);
        unsigned moves = 0;
        for (unsigned shard = 0; shard < placement->count; shard++)
            moves += awaited_taker(placement, shard) != 0;
        if (moves != placement->moves || tried != placement->tried)
            placement->stalled_at = fk_time_after(now, MAX(patience, FK__MOVE_TIMEOUT));
        placement->moves = moves;
        placement->tried = tried;
        placement->changes = changes;
    }
    placement->is_stalled = placement->moves > 0 && now >= placement->stalled_at;
    return placement->moves > 0 ? now + POLL_INTERVAL : FK_NEVER;
}

const char *fk__placement_failure(const fk__placement *placement)
{
    const fk__shard_table *table = placement->table;

    if (table && FK__LOAD(table->refused) == FK__LOAD(table->generation))
        return "a shard could not be saved or restored";
    if (placement->taker_has_died)
        return "a new worker died while the shards were moving";
    return placement->is_stalled ? "the shards did not move within --drain-timeout" : NULL;
}

bool fk__placement_has_shards(const fk__placement *placement, const fk__worker_process *worker)
{
    for (unsigned shard = 0; shard < placement->count; shard++)
        if (fk__number_in(FK__LOAD(placement->table->owners[shard])) == worker->arena->number)
            return true;
    return false;
}

/* A taker may commit or cancel the dead worker's last offer meanwhile. */
unsigned fk__placement_release(fk__placement *placement, const fk__worker_process *worker)
{
    fk__shard_table *table = placement->table;
    uint64_t number = worker->arena->number;
    unsigned released = 0, lost = 0;

    fk__placement_drop_copies(placement, worker);
    for (unsigned shard = 0; shard < placement->count; shard++) {
        placement->taker_has_died |= awaited_taker(placement, shard) == number;

        fk__ownership seen;
        while (fk__number_in(seen = FK__LOAD(table->owners[shard])) == number) {
            uint64_t keeper = FK__LOAD(table->keepers[shard]);
            if (fk__change_owner(table, shard, &seen, keeper, false)) {
                released++;
                lost += !keeper;
            }
        }
    }
    placement->taker_has_died |= released > 0 && !worker->is_old;
    placement->is_stale |= released > 0;
    return lost;
}
