/* Supervision: keeping a worker in every seat. */
#include "master/workers/crew.h"

#include "lib/metrics/standard.h"
#include "master/workers/dispatch.h"

#include "lib/base/log.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

void fk__crew_init(fk__crew *crew, fk_loop *loop, fk__blueprint *blueprint, int slot_count)
{
    *crew = (fk__crew){ .loop = loop, .blueprint = blueprint, .slot_count = slot_count };
    TAILQ_INIT(&crew->members);
    crew->peer_table.members = &crew->members;
}

void fk__crew_free(fk__crew *crew)
{
    fk__member *member, *next;
    TAILQ_FOREACH_SAFE (member, &crew->members, link, next)
        fk__member_free(member);
    fk__peer_table_close(&crew->peer_table);
}

int fk__crew_save(const fk__crew *crew, fk__estate *estate)
{
    const fk__member *member;
    uint64_t digest = fk__state_versions_digest(&crew->blueprint->worker.state_versions);
    if (!fk__estate_add(estate, FK__RECORD_FORMATS, "", FK__NO_FDS, &digest, sizeof digest))
        return -ENOMEM;

    int err = fk__peer_table_save(&crew->peer_table, estate);
    TAILQ_FOREACH (member, &crew->members, link)
        err = err ? err : fk__member_save(member, estate);
    return err;
}

/* Of two that serve in one seat, the later has only just got ready. */
static void slot_again(fk__crew *crew, fk__member *member)
{
    fk__worker_slot *slot = &crew->slots[member->slot];
    if (member->state == FK__STARTING ||
        (slot->holder && slot->holder->ready_at < member->ready_at)) {
        slot->successor = member;
        return;
    }
    if (slot->holder)
        slot->successor = slot->holder;
    slot->holder = member;
}

/* Whether this program reads all the states that the one before the exec did. */
static bool has_same_formats(const fk__crew *crew, const fk__estate *estate)
{
    const fk__state_versions *state_versions = &crew->blueprint->worker.state_versions;
    const fk__record *record = fk__estate_first(estate, FK__RECORD_FORMATS);
    uint64_t digest = fk__state_versions_digest(state_versions);
    return record ? memcmp(record->data, &digest, sizeof digest) == 0
                  : fk__state_versions_read_first_versions(state_versions);
}

/* A worker that was retired before the exec compared its versions with another program's. */
int fk__crew_restore(fk__crew *crew, const fk__estate *estate)
{
    fk__peer_table_restore(&crew->peer_table, estate);
    FK__EACH_RECORD (record, estate, FK__RECORD_WORKER) {
        fk__member *member;
        int err = fk__member_restore(&member, crew->loop, record);
        if (member)
            TAILQ_INSERT_TAIL(&crew->members, member, link);
        if (err || !member)
            return err;
        member->former = member->generation != crew->blueprint->generation;
        if (member->state < FK__DISMISSED)
            slot_again(crew, member);
        else if (member->former && !has_same_formats(crew, estate))
            fk__queue_refuse_returns(&member->queue);
    }
    return 0;
}

void fk__crew_renew(fk__crew *crew)
{
    fk__member *member;
    TAILQ_FOREACH (member, &crew->members, link)
        member->outdated |= member->former;
}

bool fk__crew_is_renewed(const fk__crew *crew)
{
    for (int i = 0; i < crew->slot_count; i++)
        if (!crew->slots[i].holder || crew->slots[i].holder->former)
            return false;
    return true;
}

bool fk__crew_has_former_workers(const fk__crew *crew)
{
    const fk__member *member;
    TAILQ_FOREACH (member, &crew->members, link)
        if (member->state != FK__DEAD && member->former)
            return true;
    return false;
}

void fk__crew_resize(fk__crew *crew)
{
    const fk__settings *settings = crew->blueprint->settings;
    crew->unbalanced |= settings->workers > crew->slot_count;
    crew->slot_count = settings->workers;
    for (int i = crew->slot_count; i < FK__MAX_WORKERS; i++)
        crew->slots[i] = (fk__worker_slot){ 0 };

    fk__member *member;
    TAILQ_FOREACH (member, &crew->members, link) {
        if (member->slot >= crew->slot_count)
            fk__member_retire(member, &crew->blueprint->worker);
        else if (member->state < FK__DISMISSED)
            fk__member_set_budget(member, fk__settings_worker_memory(settings));
    }
}

static void promote_successor(const fk__crew *crew, fk__worker_slot *slot)
{
    fk__member *old = slot->holder;
    if (old) {
        fk_log(FK_LOG_INFO, "worker %d (pid %d) makes way for pid %d", old->slot, old->pid,
               slot->successor->pid);
        fk__member_retire(old, &crew->blueprint->worker);
    }
    slot->holder = slot->successor;
    slot->successor = NULL;
}

static bool is_replacing(const fk__crew *crew)
{
    for (int i = 0; i < crew->slot_count; i++)
        if (crew->slots[i].holder && crew->slots[i].successor)
            return true;
    return false;
}

static fk_time fill_slot(fk__crew *crew, int index)
{
    fk__worker_slot *slot = &crew->slots[index];
    if (slot->successor || (slot->holder && (!slot->holder->outdated || is_replacing(crew))))
        return FK_NEVER;

    fk_time now = fk_loop_now(crew->loop);
    if (now < slot->backoff.not_before)
        return slot->backoff.not_before;
    slot->successor = fk__spawn(crew->blueprint, crew->loop, &crew->peer_table, index);
    if (slot->successor) {
        TAILQ_INSERT_TAIL(&crew->members, slot->successor, link);
        return FK_NEVER;
    }
    crew->failures++;
    crew->failed_starts++;
    fk__backoff_note(&slot->backoff, now, 0);
    return slot->backoff.not_before;
}

fk_time fk__crew_fill_slots(fk__crew *crew)
{
    for (int i = 0; i < crew->slot_count; i++)
        if (crew->slots[i].successor && crew->slots[i].successor->state == FK__SERVING)
            promote_successor(crew, &crew->slots[i]);
    if (crew->unbalanced && fk__crew_is_renewed(crew)) {
        fk__dispatch_rebalance(&crew->members, crew->blueprint->settings->dispatch);
        crew->unbalanced = false;
    }

    fk_time next = FK_NEVER;
    unsigned failures = crew->failures;
    for (int i = 0; i < crew->slot_count; i++) {
        fk_time due = fill_slot(crew, i);
        next = MIN(next, due);
        if (crew->failures != failures) /* The others would fail alike: they get the next turn. */
            return 0;
    }
    return next;
}

bool fk__crew_is_complete(const fk__crew *crew)
{
    for (int i = 0; i < crew->slot_count; i++)
        if (!crew->slots[i].holder)
            return false;
    return true;
}

bool fk__crew_has_extras(const fk__crew *crew)
{
    const fk__member *member;
    TAILQ_FOREACH (member, &crew->members, link)
        if (member->state != FK__DEAD && member->slot >= crew->slot_count)
            return true;
    return false;
}

static void log_end(const fk__member *member, int status)
{
    char fate[FK__FATE_SIZE];
    if (member->why_killed)
        fk__log_always(FK_LOG_ERROR, "worker %d (pid %d) was killed because %s", member->slot,
                       member->pid, member->why_killed);
    else
        fk__log_always(member->draining && status == 0 ? FK_LOG_DEBUG : FK_LOG_ERROR,
                       "worker %d (pid %d) %s", member->slot, member->pid,
                       fk__child_fate(status, fate));
}

static void vacate(fk__crew *crew, const fk__member *member)
{
    fk__worker_slot *slot = &crew->slots[member->slot];
    if (slot->holder == member)
        slot->holder = NULL;
    else if (slot->successor == member)
        slot->successor = NULL;
    else
        return;

    fk_time now = fk_loop_now(crew->loop);
    fk__backoff_note(&slot->backoff, now, member->ready_at ? now - member->ready_at : 0);
    fk_counter_add(&fk__standard[FK__RESTARTS], !member->draining);
    crew->failures++;
    crew->failed_starts += !member->ready_at && !member->former;
}

void fk__crew_reap(fk__crew *crew, pid_t pid, int status)
{
    fk__member *member;
    TAILQ_FOREACH (member, &crew->members, link) {
        if (member->pid == pid && member->state != FK__DEAD) {
            log_end(member, status);
            vacate(crew, member);
            fk__peer_table_strike(&crew->peer_table, member);
            fk__member_bury(member);
            fk__peer_table_update(&crew->peer_table);
        }
    }
}

void fk__crew_sweep(fk__crew *crew)
{
    fk__peer_table_update(&crew->peer_table);

    fk__member *member, *next;
    TAILQ_FOREACH_SAFE (member, &crew->members, link, next) {
        if (member->state == FK__DEAD && fk__queue_is_empty(&member->queue)) {
            TAILQ_REMOVE(&crew->members, member, link);
            fk__member_free(member);
        }
    }
}
