#include "worker/gateway/redis/cluster/merge.h"

#include <errno.h>
#include <stdlib.h>

/* An integer's value, or an array's length. */
static int64_t total_of(const struct part *parts, size_t count)
{
    int64_t total = 0;

    for (size_t i = 0; i < count; i++) {
        fk_bytes reply = parts[i].reply;
        total += fk_resp_next(&reply).number;
    }
    return total;
}

static void join(fk_buf *out, const struct part *parts, size_t count)
{
    fk_buf_printf(out, "*%lld\r\n", (long long)total_of(parts, count));
    for (size_t i = 0; i < count; i++) {
        fk_bytes elements = parts[i].reply;
        fk_resp_next(&elements);
        fk_buf_put(out, elements);
    }
}

/* Arrays of :0 and :1 differ only in those digits. */
static void conjoin(fk_buf *out, const struct part *parts, size_t count)
{
    fk_buf_put(out, parts[0].reply);
    for (size_t i = 1; i < count; i++)
        for (size_t at = 0; at < fk_buf_len(out) && at < parts[i].reply.len; at++)
            if (parts[i].reply.ptr[at] == '0')
                out->start[at] = '0';
}

static fk_bytes pick_at_random(const struct part *parts, size_t count)
{
    fk_bytes choice = parts[0].reply;
    uint32_t seen = 0;

    for (size_t i = 0; i < count; i++) {
        fk_bytes reply = parts[i].reply;
        if (fk_resp_next(&reply).kind != FK_RESP_NULL && arc4random_uniform(++seen) == 0)
            choice = parts[i].reply;
    }
    return choice;
}

static int error_of(const struct part *parts, size_t count)
{
    for (size_t i = 1; i < count; i++)
        if (parts[i].err != parts[0].err)
            return parts[i].err == -ETIMEDOUT || parts[0].err == -ETIMEDOUT ? -ETIMEDOUT
                                                                            : -EINPROGRESS;
    return parts[0].err;
}

int merge_parts(fk_buf *out, enum merge merge, const struct part *parts, size_t count)
{
    int err = error_of(parts, count);
    if (err)
        return err;

    for (size_t i = 0; i < count; i++) {
        bool succeeded = parts[i].reply.ptr[0] != '-';
        if (succeeded == (merge == MERGE_ANY_SUCCESS)) {
            fk_buf_put(out, parts[i].reply);
            return 0;
        }
    }
    if (merge == MERGE_SUM)
        fk_buf_printf(out, ":%lld\r\n", (long long)total_of(parts, count));
    else if (merge == MERGE_JOIN)
        join(out, parts, count);
    else if (merge == MERGE_AND)
        conjoin(out, parts, count);
    else
        fk_buf_put(out, merge == MERGE_RANDOM ? pick_at_random(parts, count) : parts[0].reply);
    return 0;
}
