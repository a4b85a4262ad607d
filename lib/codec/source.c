/* Sources are counted, so that `done` is called once whoever keeps or drops the message. */
#include "lib/codec/source.h"

#include <assert.h>
#include <errno.h>
#include <stdatomic.h>

struct fk__transfer {
    fk_source source;
    atomic_uint holders; /* an offloaded handler lets go on its own thread */
};

static int hold(void *body)
{
    (*(fk__transfer **)body)->holders++;
    return 0;
}

static void let_go(void *body)
{
    fk__transfer *transfer = *(fk__transfer **)body;

    if (--transfer->holders == 0) {
        fk__transfer_finish(transfer, -EPIPE);
        fk_free(transfer);
    }
}

static const fk_type transfer_type = { "chunk source", sizeof(fk__transfer *), hold, let_go };

fk__transfer *fk__transfer_in(fk_msg msg)
{
    return msg.type == &transfer_type ? *(fk__transfer *const *)msg.body : NULL;
}

ssize_t fk__transfer_read(fk__transfer *transfer, char *room, size_t size)
{
    ssize_t len = transfer->source.read(transfer->source.arg, room, size);

    assert(len <= (ssize_t)size && "a source gives no more than it was asked for");
    return len;
}

void fk__transfer_finish(fk__transfer *transfer, int err)
{
    fk_source source = transfer->source;

    transfer->source.done = NULL;
    if (source.done)
        source.done(source.arg, err);
}

void fk_write_source(fk_ctx *ctx, const fk_source *source)
{
    assert(source->read && "a source needs a read function");

    fk__transfer *transfer = fk_alloc(sizeof *transfer);
    if (!transfer) {
        fk_fail(ctx, -ENOMEM);
        fk__transfer_finish(&(fk__transfer){ .source = *source }, -ENOMEM);
        return;
    }
    *transfer = (fk__transfer){ *source, 1 };
    fk_write(ctx, (fk_msg){ &transfer_type, &transfer });
    let_go(&transfer);
}
