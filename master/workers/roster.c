/* A change is posted, then written in every arena's header, and then the bell rings. */
#include "master/workers/roster.h"

#include "lib/ipc/control.h"
#include "shm/board.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

static int open_roster(fk__roster *roster)
{
    roster->bell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (roster->bell < 0)
        return -errno;

    int err = fk__ipc_pair(&roster->master_end, &roster->workers_end);
    if (err)
        close(roster->bell);
    roster->open = !err;
    return err;
}

void fk__roster_close(fk__roster *roster)
{
    if (!roster->open)
        return;
    close(roster->master_end);
    close(roster->workers_end);
    close(roster->bell);
}

int fk__roster_save(const fk__roster *roster, fk__estate *estate)
{
    fk__record_fds fds = { 3, { roster->master_end, roster->workers_end, roster->bell } };

    return !roster->open || fk__estate_add(estate, FK__RECORD_ROSTER, "", fds, &roster->notice,
                                           sizeof roster->notice)
               ? 0
               : -ENOMEM;
}

void fk__roster_restore(fk__roster *roster, const fk__estate *estate)
{
    const fk__record *record = fk__estate_first(estate, FK__RECORD_ROSTER);
    if (!record)
        return;
    roster->open = roster->stale = true;
    roster->master_end = record->fds.at[0];
    roster->workers_end = record->fds.at[1];
    roster->bell = record->fds.at[2];
    memcpy(&roster->notice, record->data, sizeof roster->notice);
}

/* The master's view of a header is read-only. */
static int write_field(int arena_fd, off_t offset, uint64_t value)
{
    return pwrite(arena_fd, &value, sizeof value, offset) < 0 ? -errno : 0;
}

static int post_entries(fk__roster *roster, const fk__roster_entry *entries, size_t count)
{
    roster->notice.generation++;
    int err =
        fk__roster_post(roster->master_end, roster->workers_end, roster->notice, entries, count);
    for (size_t i = 0; i < count && !err; i++)
        err = write_field(entries[i].arena_fd, offsetof(fk__arena_header, roster_generation),
                          roster->notice.generation);
    if (!err)
        eventfd_write(roster->bell, 1);
    roster->stale = err != 0;
    return err;
}

static fk__roster_entry entry_of(const fk__member *member)
{
    return (fk__roster_entry){ member->arena->number, member->arena_fd };
}

/* `newcomer` may be NULL. */
static int post(fk__roster *roster, const fk__member *newcomer)
{
    fk__roster_entry entries[FK__INDEXES] = { 0 };
    size_t count = 0;

    const fk__member *member;
    TAILQ_FOREACH (member, roster->members, link)
        if (member->state != FK__DEAD)
            entries[count++] = entry_of(member);
    if (newcomer)
        entries[count++] = entry_of(newcomer);
    return post_entries(roster, entries, count);
}

/* Numbers only grow, and skip the indexes that are taken. Index 0 is for loops outside a server. */
static int take_number(fk__roster *roster)
{
    bool taken[FK__INDEXES] = { true };

    const fk__member *member;
    TAILQ_FOREACH (member, roster->members, link)
        if (member->state != FK__DEAD)
            taken[fk__index_of(member->arena->number)] = true;
    for (size_t i = 0; i < FK__INDEXES; i++)
        if (!taken[fk__index_of(++roster->notice.newest)])
            return 0;
    return -EUSERS;
}

int fk__roster_admit(fk__roster *roster, const fk__member *newcomer)
{
    int err = roster->open ? 0 : open_roster(roster);
    if (!err)
        err = take_number(roster);
    if (!err)
        err = write_field(newcomer->arena_fd, offsetof(fk__arena_header, number),
                          roster->notice.newest);
    return err ? err : post(roster, newcomer);
}

void fk__roster_strike(fk__roster *roster, const fk__member *member)
{
    roster->notice.ended += FK__LOAD(member->arena->published);
    roster->stale = roster->open;
}

void fk__roster_update(fk__roster *roster)
{
    if (roster->stale)
        post(roster, NULL);
}
