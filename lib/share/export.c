/* Exports as counted bytes. */
#include "lib/buffer/block.h"
#include "lib/loop/arena.h"
#include "lib/share/sharing.h"

#include <fyke/export.h>
#include <fyke/log.h>

#include <errno.h>

static_assert((int)FK_MAX_EXPORTS == FK__SLOTS && (int)FK_WORKER_INDEXES == FK__INDEXES,
              "the public limits are the board's");

static int keep_in_arena(fk_loop *loop, fk_bytes *out, fk_bytes bytes)
{
    fk__pool *pool = fk__loop_pool(loop);
    if (!pool)
        return fk_keep(out, bytes);

    const fk__arena_header *arena = fk__pool_arena(pool)->header;
    if ((uintptr_t)bytes.ptr - (uintptr_t)arena >= fk__arena_size(arena))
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

    err = fk__export_add(&sharing->exports, kept.ptr, kept.len, kept.owner, out);
    if (err)
        fk_drop(&kept);
    else if (!fk__peers_are_current(&sharing->peers)) /* it must meet them to hear their requests */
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
