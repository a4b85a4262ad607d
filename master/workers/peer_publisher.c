/*
 * Publishes the peer table. Each change has three steps: the new table replaces the old one in its
 * socket, its generation is written to every arena's header, and the wakeup descriptor is
 * signalled. So a worker that sees a new generation always finds a table at least that new.
 */
#include "master/workers/peer_publisher.h"

#include "lib/ipc/control.h"
#include "shm/shared_header.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

static int open_descriptors(fk__peer_publisher *publisher)
{
    publisher->wakeup = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (publisher->wakeup < 0)
        return -errno;

    int err = fk__ipc_pair(&publisher->master_end, &publisher->shared_end);
    if (err)
        close(publisher->wakeup);
    publisher->open = !err;
    return err;
}

void fk__peer_publisher_close(fk__peer_publisher *publisher)
{
    if (!publisher->open)
        return;
    close(publisher->master_end);
    close(publisher->shared_end);
    close(publisher->wakeup);
}

int fk__peer_publisher_save(const fk__peer_publisher *publisher, fk__reload_state *reload_state)
{
    fk__record_fds fds = { 3, { publisher->master_end, publisher->shared_end, publisher->wakeup } };

    return publisher->open ? fk__record_add(reload_state, FK__RECORD_PEER_TABLE, "", fds,
                                            &publisher->header, sizeof publisher->header)
                           : 0;
}

void fk__peer_publisher_restore(fk__peer_publisher *publisher, const fk__reload_state *reload_state)
{
    const fk__record *record = fk__record_first(reload_state, FK__RECORD_PEER_TABLE);
    if (!record)
        return;
    publisher->open = publisher->stale = true;
    publisher->master_end = record->fds.at[0];
    publisher->shared_end = record->fds.at[1];
    publisher->wakeup = record->fds.at[2];
    memcpy(&publisher->header, record->data, sizeof publisher->header);
}

/* The master maps arena headers read-only, so it writes through the descriptor. */
static int write_field(int arena_fd, off_t offset, uint64_t value)
{
    return pwrite(arena_fd, &value, sizeof value, offset) < 0 ? -errno : 0;
}

static int post_entries(fk__peer_publisher *publisher, const fk__peer_table_entry *entries,
                        size_t count)
{
    publisher->header.generation++;
    int err = fk__peer_table_post(publisher->master_end, publisher->shared_end, publisher->header,
                                  entries, count);
    for (size_t i = 0; i < count && !err; i++)
        err = write_field(entries[i].arena_fd, offsetof(fk__arena_header, peer_table_generation),
                          publisher->header.generation);
    if (!err)
        eventfd_write(publisher->wakeup, 1);
    publisher->stale = err != 0;
    return err;
}

static fk__peer_table_entry entry_of(const fk__worker_process *worker)
{
    return (fk__peer_table_entry){ worker->arena->number, worker->arena_fd };
}

/* `new_worker` may be NULL. */
static int post(fk__peer_publisher *publisher, const fk__worker_process *new_worker)
{
    fk__peer_table_entry entries[FK__INDEXES] = { 0 };
    size_t count = 0;

    const fk__worker_process *worker;
    TAILQ_FOREACH (worker, publisher->workers, link)
        if (worker->state != FK__PROCESS_REAPED)
            entries[count++] = entry_of(worker);
    if (new_worker)
        entries[count++] = entry_of(new_worker);
    return post_entries(publisher, entries, count);
}

/* Numbers only grow, and skip the indexes that are taken. Index 0 is for loops outside a server. */
static int take_number(fk__peer_publisher *publisher)
{
    bool taken[FK__INDEXES] = { true };

    const fk__worker_process *worker;
    TAILQ_FOREACH (worker, publisher->workers, link)
        if (worker->state != FK__PROCESS_REAPED)
            taken[fk__index_of(worker->arena->number)] = true;
    for (size_t i = 0; i < FK__INDEXES; i++)
        if (!taken[fk__index_of(++publisher->header.newest)])
            return 0;
    return -EUSERS;
}

int fk__peer_publisher_add(fk__peer_publisher *publisher, const fk__worker_process *new_worker)
{
    int err = publisher->open ? 0 : open_descriptors(publisher);
    if (!err)
        err = take_number(publisher);
    if (!err)
        err = write_field(new_worker->arena_fd, offsetof(fk__arena_header, number),
                          publisher->header.newest);
    return err ? err : post(publisher, new_worker);
}

void fk__peer_publisher_remove(fk__peer_publisher *publisher, const fk__worker_process *worker)
{
    publisher->header.ended += FK__LOAD(worker->arena->published);
    publisher->stale = publisher->open;
}

void fk__peer_publisher_update(fk__peer_publisher *publisher)
{
    if (publisher->stale)
        post(publisher, NULL);
}
