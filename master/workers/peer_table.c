/* A change is posted, then written in every arena's header, and then the bell rings. */
#include "master/workers/peer_table.h"

#include "lib/ipc/control.h"
#include "shm/shared_header.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

static int open_peer_table(fk__peer_table *peer_table)
{
    peer_table->wakeup = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (peer_table->wakeup < 0)
        return -errno;

    int err = fk__ipc_pair(&peer_table->master_end, &peer_table->workers_end);
    if (err)
        close(peer_table->wakeup);
    peer_table->open = !err;
    return err;
}

void fk__peer_table_close(fk__peer_table *peer_table)
{
    if (!peer_table->open)
        return;
    close(peer_table->master_end);
    close(peer_table->workers_end);
    close(peer_table->wakeup);
}

int fk__peer_table_save(const fk__peer_table *peer_table, fk__estate *estate)
{
    fk__record_fds fds = {
        3, { peer_table->master_end, peer_table->workers_end, peer_table->wakeup }
    };

    return !peer_table->open || fk__estate_add(estate, FK__RECORD_PEER_TABLE, "", fds,
                                               &peer_table->notice, sizeof peer_table->notice)
               ? 0
               : -ENOMEM;
}

void fk__peer_table_restore(fk__peer_table *peer_table, const fk__estate *estate)
{
    const fk__record *record = fk__estate_first(estate, FK__RECORD_PEER_TABLE);
    if (!record)
        return;
    peer_table->open = peer_table->stale = true;
    peer_table->master_end = record->fds.at[0];
    peer_table->workers_end = record->fds.at[1];
    peer_table->wakeup = record->fds.at[2];
    memcpy(&peer_table->notice, record->data, sizeof peer_table->notice);
}

/* The master's view of a header is read-only. */
static int write_field(int arena_fd, off_t offset, uint64_t value)
{
    return pwrite(arena_fd, &value, sizeof value, offset) < 0 ? -errno : 0;
}

static int post_entries(fk__peer_table *peer_table, const fk__peer_table_entry *entries,
                        size_t count)
{
    peer_table->notice.generation++;
    int err = fk__peer_table_post(peer_table->master_end, peer_table->workers_end,
                                  peer_table->notice, entries, count);
    for (size_t i = 0; i < count && !err; i++)
        err = write_field(entries[i].arena_fd, offsetof(fk__arena_header, peer_table_generation),
                          peer_table->notice.generation);
    if (!err)
        eventfd_write(peer_table->wakeup, 1);
    peer_table->stale = err != 0;
    return err;
}

static fk__peer_table_entry entry_of(const fk__member *member)
{
    return (fk__peer_table_entry){ member->arena->number, member->arena_fd };
}

/* `newcomer` may be NULL. */
static int post(fk__peer_table *peer_table, const fk__member *newcomer)
{
    fk__peer_table_entry entries[FK__INDEXES] = { 0 };
    size_t count = 0;

    const fk__member *member;
    TAILQ_FOREACH (member, peer_table->members, link)
        if (member->state != FK__DEAD)
            entries[count++] = entry_of(member);
    if (newcomer)
        entries[count++] = entry_of(newcomer);
    return post_entries(peer_table, entries, count);
}

/* Numbers only grow, and skip the indexes that are taken. Index 0 is for loops outside a server. */
static int take_number(fk__peer_table *peer_table)
{
    bool taken[FK__INDEXES] = { true };

    const fk__member *member;
    TAILQ_FOREACH (member, peer_table->members, link)
        if (member->state != FK__DEAD)
            taken[fk__index_of(member->arena->number)] = true;
    for (size_t i = 0; i < FK__INDEXES; i++)
        if (!taken[fk__index_of(++peer_table->notice.newest)])
            return 0;
    return -EUSERS;
}

int fk__peer_table_admit(fk__peer_table *peer_table, const fk__member *newcomer)
{
    int err = peer_table->open ? 0 : open_peer_table(peer_table);
    if (!err)
        err = take_number(peer_table);
    if (!err)
        err = write_field(newcomer->arena_fd, offsetof(fk__arena_header, number),
                          peer_table->notice.newest);
    return err ? err : post(peer_table, newcomer);
}

void fk__peer_table_strike(fk__peer_table *peer_table, const fk__member *member)
{
    peer_table->notice.ended += FK__LOAD(member->arena->published);
    peer_table->stale = peer_table->open;
}

void fk__peer_table_update(fk__peer_table *peer_table)
{
    if (peer_table->stale)
        post(peer_table, NULL);
}
