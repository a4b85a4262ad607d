/* A reply that lies in one read is a slice of it. Only one that spans reads is copied. */
#include "lib/redis/cutter.h"

#include <errno.h>

/* Room for the rest of a long string is taken at once, so that it is never moved. */
static void gather(fk__cutter *cutter, fk_bytes part)
{
    uint64_t awaited = fk__scan_awaited(&cutter->scanner);

    if (awaited < SIZE_MAX / 4 && fk_buf_reserve(&cutter->gathered, part.len + (size_t)awaited)) {
        fk_buf_put(&cutter->gathered, part);
    } else {
        fk_buf_clear(&cutter->gathered);
        cutter->discarding = true;
    }
}

int fk__cut(fk__cutter *cutter, fk_bytes *in, fk_bytes *reply)
{
    size_t used;
    int err = fk__scan(&cutter->scanner, *in, &used);
    if (err == -EPROTO)
        return err;

    fk_bytes part = fk_slice(*in, 0, used);
    *in = fk_skip(*in, used);
    if (!err && !cutter->discarding && fk_buf_len(&cutter->gathered) == 0) {
        *reply = part;
        return 0;
    }

    if (used && !cutter->discarding)
        gather(cutter, part);
    if (err)
        return err;
    *reply = fk_buf_bytes(&cutter->gathered);
    err = cutter->discarding ? -ENOMEM : 0;
    cutter->discarding = false;
    return err;
}
