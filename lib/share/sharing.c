/* Following the roster, and reclaiming at the end of a turn. */
#include "lib/share/sharing.h"

#include "lib/buffer/block.h"
#include "lib/loop/arena.h"

#include <fyke/log.h>

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>

/* What stands for a budget on a loop with no pool. */
enum { NOMINAL_BUDGET = 1 << 30 };

static int meet(void *peers, const fk__peer_table_header *notice, fk__peer_table_entry entry)
{
    return fk__peers_meet(peers, notice->generation, entry.number, entry.arena_fd);
}

static void forget_the_dead(fk__sharing *sharing)
{
    fk__peer *peer, *next;
    TAILQ_FOREACH_SAFE (peer, &sharing->peers.list, link, next)
        if (peer->dead)
            fk__exports_forget(&sharing->exports, peer);
}

static void meet_requests(fk__sharing *sharing)
{
    if (fk__exports_meet_requests(&sharing->exports))
        fk_task_queue_tail(sharing->loop, &sharing->reclaim);
}

static int apply_peer_table(fk__sharing *sharing)
{
    fk__peer_table_header notice;
    int err = fk__peers_back_shared_header(&sharing->peers, 0);
    if (!err)
        err = fk_watch_set(sharing->loop, &sharing->wakeup, FK_READABLE | FK__EDGE);
    if (!err)
        err = fk__peer_table_read(sharing->peer_table, &notice, meet, &sharing->peers);
    if (err)
        return err;

    sharing->notice = notice;
    fk__peers_settle(&sharing->peers, notice.generation);
    meet_requests(sharing);
    if (!sharing->reader)
        forget_the_dead(sharing);
    return 0;
}

int fk__sharing_refresh(fk__sharing *sharing)
{
    int err = fk__peers_are_current(&sharing->peers) ? 0 : apply_peer_table(sharing);

    if (err && !sharing->failing)
        fk_log(FK_LOG_ERROR, "cannot map the other workers' memory: %s%s", strerror(-err),
               err == -ENOMEM ? "; raise `ulimit -v` or lower --memory" : "");
    sharing->failing = err != 0;
    return err;
}

static void wake_reader(fk__sharing *sharing)
{
    if (sharing->reader)
        fk__timer_hasten(sharing->loop, sharing->reader, fk_loop_now(sharing->loop));
}

static void hear_wakeup(void *arg, unsigned events)
{
    (void)events;
    fk__sharing *sharing = arg;

    if (fk__sharing_refresh(sharing) < 0)
        fk_task_queue_tail(sharing->loop, &sharing->reclaim);
    meet_requests(sharing);
    wake_reader(sharing);
}

void fk__sharing_ring_wakeup(fk__sharing *sharing)
{
    if (sharing->wakeup.fd >= 0)
        eventfd_write(sharing->wakeup.fd, 1);
    wake_reader(sharing);
}

static void release(void *block)
{
    if (block)
        fk__block_release(block);
}

/* Applying the roster frees memory too: the arenas of the dead. */
static void reclaim(void *arg)
{
    fk__sharing *sharing = arg;
    int err = fk__sharing_refresh(sharing);
    bool is_requesting = fk__exports_show_requests(&sharing->exports);

    if (is_requesting != sharing->is_requesting)
        (is_requesting ? fk_loop_hold : fk_loop_release)(sharing->loop);
    sharing->is_requesting = is_requesting;
    if (is_requesting)
        fk__sharing_ring_wakeup(sharing);
    if (fk__exports_reclaim(&sharing->exports, release) || is_requesting || err)
        fk_timer_start(sharing->loop, &sharing->reclaim_again, FK__SHARING_RETRY);
}

/* Pins that are left are a leak, which the pool reports. Dropping one later must not crash. */
static void close_sharing(fk__loop_extension *guest)
{
    fk__sharing *sharing = (fk__sharing *)guest;

    if (sharing->topics)
        sharing->topics->close(sharing->topics);
    fk_task_cancel(&sharing->reclaim);
    fk_timer_cancel(sharing->loop, &sharing->reclaim_again);
    fk_watch_set(sharing->loop, &sharing->wakeup, 0);
    fk__exports_close(&sharing->exports, release);
    if (!fk__loop_pool(sharing->loop))
        free(sharing->peers.own);
    if (sharing->exports.pin_count == 0)
        free(sharing);
}

static fk__shared_header *shared_header_for(fk_loop *loop)
{
    if (fk__loop_pool(loop))
        return (fk__shared_header *)fk__loop_arena(loop);

    fk__shared_header *shared_header = calloc(1, sizeof *shared_header);
    if (shared_header)
        shared_header->header.current_budget = NOMINAL_BUDGET;
    return shared_header;
}

/* Field by field, since most of its pages are never touched. */
static fk__sharing *new_sharing(fk_loop *loop)
{
    const fk__pool *pool = fk__loop_pool(loop);
    fk__sharing *sharing = calloc(1, sizeof *sharing);
    fk__shared_header *shared_header = sharing ? shared_header_for(loop) : NULL;
    if (!shared_header) {
        free(sharing);
        return NULL;
    }

    sharing->guest.close = close_sharing;
    sharing->loop = loop;
    sharing->peer_table = -1;
    sharing->wakeup = (fk_watch){ .ready = hear_wakeup, .arg = sharing, .fd = -1 };
    sharing->reclaim = (fk_task){ .run = reclaim, .arg = sharing };
    sharing->reclaim_again = (fk_timer){ .run = reclaim, .arg = sharing };
    sharing->exports.peers = &sharing->peers;
    fk__peers_init(&sharing->peers, shared_header, pool ? fk__pool_arena(pool) : NULL);
    return sharing;
}

fk__sharing *fk__sharing_of(fk_loop *loop)
{
    fk__loop_extension **guest = fk__loop_extension_of(loop);

    if (!*guest)
        *guest = (fk__loop_extension *)new_sharing(loop);
    return (fk__sharing *)*guest;
}

int fk__sharing_attach(fk_loop *loop, int peer_table, int wakeup)
{
    fk__sharing *sharing = fk__sharing_of(loop);
    if (!sharing)
        return -ENOMEM;
    sharing->peer_table = peer_table;
    sharing->wakeup.fd = wakeup;
    return 0;
}
