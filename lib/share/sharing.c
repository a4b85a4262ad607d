/*
 * Exports and pins on a loop: fyke/export.h, built on the protocol of shm/export.h.
 *
 * An export keeps a reference to its bytes until it is reclaimed, at the end of a turn. A pin is
 * wrapped in a counted block, so pinned bytes are kept and dropped like any others. The peer table
 * is applied only when it is needed, so a worker that shares nothing maps no peer.
 */
#include "lib/share/sharing.h"

#include "lib/buffer/block.h"
#include "lib/loop/internal.h"

#include <fyke/export.h>
#include <fyke/log.h>

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>

static_assert((int)FK_MAX_EXPORTS == FK__SLOTS && (int)FK_WORKER_INDEXES == FK__INDEXES,
              "the public limits are the shared header's");

/* The budget assumed for a loop that has no pool. */
enum { NOMINAL_BUDGET = 1 << 30 };

static int add_peer(void *peers, const fk__peer_table_header *table_header,
                    fk__peer_table_entry entry)
{
    return fk__peers_add(peers, table_header->generation, entry.number, entry.arena_fd);
}

static void wake_reader(fk__sharing *sharing)
{
    if (sharing->read_timer)
        fk__timer_run_by(sharing->loop, sharing->read_timer, fk_loop_now(sharing->loop));
}

void fk__sharing_remove_dead_peers(fk__sharing *sharing)
{
    fk__peer *peer, *next;

    wake_reader(sharing);
    TAILQ_FOREACH_SAFE (peer, &sharing->peers.list, link, next)
        if (peer->state == FK__PEER_DEAD && !peer->mailbox && !sharing->read_timer)
            fk__exports_remove_peer(&sharing->exports, peer);
}

static void serve_requests(fk__sharing *sharing)
{
    if (fk__exports_serve_requests(&sharing->exports))
        fk_task_queue_tail(sharing->loop, &sharing->reclaim);
}

static int apply_peer_table(fk__sharing *sharing)
{
    fk__peer_table_header table_header;
    int err = fk__peers_commit_header(&sharing->peers, 0);
    if (!err)
        err = fk_watch_set(sharing->loop, &sharing->wakeup, FK_READABLE | FK__EDGE);
    if (!err)
        err = fk__peer_table_read(sharing->peer_table, &table_header, add_peer, &sharing->peers);
    if (err)
        return err;

    sharing->table_header = table_header;
    fk__peers_end_update(&sharing->peers, table_header.generation);
    serve_requests(sharing);
    fk__sharing_remove_dead_peers(sharing);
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

static void on_wakeup(void *arg, unsigned events)
{
    (void)events;
    fk__sharing *sharing = arg;

    if (fk__sharing_refresh(sharing) < 0)
        fk_task_queue_tail(sharing->loop, &sharing->reclaim);
    serve_requests(sharing);
    wake_reader(sharing);
}

void fk__sharing_wake_all(fk__sharing *sharing)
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

/* Applying the peer table frees memory too, by unmapping the arenas of dead workers. */
static void reclaim(void *arg)
{
    fk__sharing *sharing = arg;
    int err = fk__sharing_refresh(sharing);
    bool is_requesting = fk__exports_publish_requests(&sharing->exports);

    if (is_requesting != sharing->is_requesting)
        (is_requesting ? fk_loop_hold : fk_loop_release)(sharing->loop);
    sharing->is_requesting = is_requesting;
    if (is_requesting)
        fk__sharing_wake_all(sharing);
    if (fk__exports_reclaim(&sharing->exports, release) || is_requesting || err)
        fk_timer_start(sharing->loop, &sharing->reclaim_again, FK__SHARING_RETRY);
}

/* Remaining pins are a leak, which the pool reports. Dropping such a pin later must not crash. */
static void close_sharing(fk__loop_extension *extension)
{
    fk__sharing *sharing = (fk__sharing *)extension;

    if (sharing->shards)
        sharing->shards->close(sharing->shards);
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

/* Initialises field by field: zeroing the whole struct would touch pages that are seldom used. */
static fk__sharing *new_sharing(fk_loop *loop)
{
    const fk__pool *pool = fk__loop_pool(loop);
    fk__sharing *sharing = calloc(1, sizeof *sharing);
    fk__shared_header *shared_header = sharing ? shared_header_for(loop) : NULL;
    if (!shared_header) {
        free(sharing);
        return NULL;
    }

    sharing->extension.close = close_sharing;
    sharing->loop = loop;
    sharing->peer_table = -1;
    sharing->wakeup = (fk_watch){ .ready = on_wakeup, .arg = sharing, .fd = -1 };
    sharing->reclaim = (fk_task){ .run = reclaim, .arg = sharing };
    sharing->reclaim_again = (fk_timer){ .run = reclaim, .arg = sharing };
    sharing->exports.peers = &sharing->peers;
    fk__peers_init(&sharing->peers, shared_header, pool ? fk__pool_arena(pool) : NULL);
    return sharing;
}

fk__sharing *fk__sharing_of(fk_loop *loop)
{
    fk__loop_extension **extension = fk__loop_extension_of(loop);

    if (!*extension)
        *extension = (fk__loop_extension *)new_sharing(loop);
    return (fk__sharing *)*extension;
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

static int keep_in_arena(fk_loop *loop, fk_bytes *out, fk_bytes bytes)
{
    fk__pool *pool = fk__loop_pool(loop);
    if (!pool)
        return fk_keep(out, bytes);

    const fk__arena_header *arena = fk__pool_arena(pool)->header;
    if ((uintptr_t)fk__block_publish(bytes) - (uintptr_t)arena >= fk__arena_size(arena))
        bytes.owner = NULL;

    fk__pool *outer = fk__block_use_pool(pool); /* between turns, a copy would be on the heap */
    int err = fk_keep(out, bytes);
    fk__block_use_pool(outer);
    return err;
}

int fk_export(fk_loop *loop, fk_bytes bytes, fk_export_id *out)
{
    fk_bytes kept;
    fk__sharing *sharing = fk__sharing_of(loop);
    int err = sharing ? keep_in_arena(loop, &kept, bytes) : -ENOMEM;
    if (err)
        return err;

    err = fk__export_add(&sharing->exports, fk__block_publish(kept), kept.len, kept.owner, out);
    if (err)
        fk_drop(&kept);
    else if (!fk__peers_are_current(&sharing->peers)) /* map the peers, to see their requests */
        fk_task_queue_tail(loop, &sharing->reclaim);
    return err;
}

void fk_withdraw(fk_loop *loop, fk_export_id id)
{
    fk__sharing *sharing = fk__sharing_of(loop);
    int err = sharing ? 0 : -ENOMEM;

    if (sharing && (!id || fk__peers_owner(&sharing->peers, id) == &sharing->peers.self))
        fk__export_withdraw(&sharing->exports, id);
    else if (sharing)
        err = fk__export_request_withdrawal(&sharing->exports, id);
    if (err)
        fk_log(FK_LOG_ERROR, "cannot withdraw another worker's export: %s", strerror(-err));
    else
        fk_task_queue_tail(loop, &sharing->reclaim);
}

unsigned fk_worker_index(fk_loop *loop)
{
    return fk__loop_pool(loop) ? fk__index_of(fk__loop_arena(loop)->number) : 0;
}

unsigned fk_export_owner(fk_export_id id)
{
    return fk__index_of(id >> FK__OWNER_SHIFT);
}

/* The data of a block that stands for pinned bytes. */
struct held_pin {
    fk__sharing *sharing;
    fk__pin *pin;
    uint64_t id;
    fk_block **recent; /* where it was noted */
};

static struct held_pin *held_pin_of(fk_block *block)
{
    return (struct held_pin *)block->data;
}

static fk_block **recent_entry(fk__sharing *sharing, uint64_t id)
{
    return &sharing->recent[(fk__slot_of(id) + 31 * fk_export_owner(id)) % FK__RECENT_PINS];
}

static void release_pin(void *state)
{
    const struct held_pin *held_pin = state;

    if (*held_pin->recent == fk__block_of(state))
        *held_pin->recent = NULL;
    fk__pin_drop(&held_pin->sharing->exports, held_pin->pin);
}

static int share(fk_bytes *out, const char *ptr, size_t len, fk_block *block)
{
    if (block)
        block->refs++;
    *out = (fk_bytes){ ptr, len, block };
    return 0;
}

/* Above the quota, or without memory for a block, the bytes are copied instead. */
static int pin_anew(fk__sharing *sharing, fk__peer *owner, uint64_t id, fk_block **recent,
                    fk_bytes *out)
{
    fk__pin *pin = fk__pin_take(&sharing->exports, owner, id);
    if (!pin)
        return -ENOENT;

    fk_block *block = fk__pin_is_within_quota(&sharing->exports, pin)
                          ? fk__block_borrow(pin->len, sizeof(struct held_pin), release_pin)
                          : NULL;
    if (!block) {
        int err = fk_keep(out, fk_view(pin->ptr, pin->len));
        fk__pin_drop(&sharing->exports, pin);
        return err;
    }

    *held_pin_of(block) = (struct held_pin){ sharing, pin, id, recent };
    *recent = block;
    *out = (fk_bytes){ pin->ptr, pin->len, block };
    return 0;
}

int fk__pin_bytes(fk__sharing *sharing, fk__peer *owner, uint64_t id, fk_bytes *out)
{
    *out = (fk_bytes){ .ptr = "" };
    if (owner == &sharing->peers.self) {
        const fk__export *own = fk__export_find(&sharing->exports, id);
        return own ? share(out, own->ptr, own->len, own->holder) : -ENOENT;
    }
    if (!fk__is_exported(owner, id))
        return -ENOENT;

    fk_block *recent = *recent_entry(sharing, id);
    if (recent && held_pin_of(recent)->id == id)
        return share(out, held_pin_of(recent)->pin->ptr, held_pin_of(recent)->pin->len, recent);
    return pin_anew(sharing, owner, id, recent_entry(sharing, id), out);
}

/* Pinned memory is not reused, so a pin at the same place has the same bytes, whatever its id. */
int fk__pin_located(fk__sharing *sharing, fk__peer *owner, uint64_t id, fk_bytes place,
                    fk_bytes *out)
{
    uint64_t hash = (uintptr_t)place.ptr * 0x9e3779b97f4a7c15 >> 32;
    fk_block **recent = &sharing->recent[hash % FK__RECENT_PINS];
    const fk__pin *held = *recent ? held_pin_of(*recent)->pin : NULL;

    if (held && held->ptr == place.ptr && held->len == place.len)
        return share(out, place.ptr, place.len, *recent);
    return pin_anew(sharing, owner, id, recent, out);
}

int fk_pin(fk_loop *loop, fk_export_id id, fk_bytes *out)
{
    *out = (fk_bytes){ .ptr = "" };
    fk__sharing *sharing = fk__sharing_of(loop);
    int err = sharing ? fk__sharing_refresh(sharing) : -ENOMEM;
    if (err)
        return err;

    fk__peer *owner = fk__peers_owner(&sharing->peers, id);
    return owner ? fk__pin_bytes(sharing, owner, id, out) : -ENOENT;
}
