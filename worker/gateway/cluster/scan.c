#include "worker/gateway/cluster/scan.h"

#include <ctype.h>
#include <inttypes.h>

/* The digits of a client's cursor, in these bases from the lowest. The rest is the master's. */
enum { FINGERPRINTS = 4093, MASTERS = 1024 };

static bool read_cursor(fk_bytes digits, uint64_t *cursor)
{
    *cursor = 0;
    for (size_t i = 0; i < digits.len; i++)
        if (!isdigit((unsigned char)digits.ptr[i]) || __builtin_mul_overflow(*cursor, 10, cursor) ||
            __builtin_add_overflow(*cursor, digits.ptr[i] - '0', cursor))
            return false;
    return digits.len > 0;
}

bool scan_read(struct scan *scan, fk_bytes command)
{
    struct frame frame = frame_open(command);
    uint64_t cursor;

    if (!read_cursor(frame_next(&frame.args), &cursor))
        return false;
    *scan = (struct scan){
        .fingerprint = (unsigned)(cursor % FINGERPRINTS),
        .master = cursor / FINGERPRINTS % MASTERS,
        .cursor = cursor / FINGERPRINTS / MASTERS,
    };
    return true;
}

static bool fits(const struct scan *scan, const struct topology *topology)
{
    return scan->fingerprint == topology->fingerprint % FINGERPRINTS &&
           scan->master < topology->master_count;
}

bool scan_needs_map(const struct scan *scan, const struct topology *topology)
{
    return scan->cursor == 0 || !fits(scan, topology);
}

static void put_cursor(fk_buf *out, uint64_t cursor)
{
    size_t start = fk_buf_len(out);

    fk_buf_printf(out, "%" PRIu64, cursor);
    frame_end_argument(out, start);
}

struct node *scan_step(struct scan *scan, const struct topology *topology, fk_bytes command,
                       fk_buf *out)
{
    struct frame frame = frame_open(command);

    if (scan->cursor == 0 && scan->master == 0)
        scan->fingerprint = topology->fingerprint % FINGERPRINTS;
    if (!fits(scan, topology))
        return NULL;
    scan->master_count = topology->master_count;
    frame_next(&frame.args);
    fk_buf_printf(out, "*%zu\r\n$4\r\nSCAN\r\n", frame.count);
    put_cursor(out, scan->cursor);
    fk_buf_put(out, frame.args);
    return topology->masters[scan->master];
}

void scan_put_reply(struct scan scan, fk_bytes reply, fk_buf *out)
{
    fk_bytes keys = reply;

    if (fk_resp_next(&keys).kind != FK_RESP_ARRAY ||
        !read_cursor(frame_next(&keys), &scan.cursor)) {
        fk_buf_put(out, reply);
        return;
    }
    scan.master += scan.cursor == 0;

    uint64_t next = (scan.cursor * MASTERS + scan.master) * FINGERPRINTS + scan.fingerprint;
    if (scan.master_count > MASTERS || scan.cursor >= UINT64_MAX / MASTERS / FINGERPRINTS) {
        fk_buf_put(out, FK_LIT("-ERR the cluster is too large for one SCAN cursor\r\n"));
        return;
    }
    fk_buf_put(out, FK_LIT("*2\r\n"));
    put_cursor(out, scan.master == scan.master_count ? 0 : next);
    fk_buf_put(out, keys);
}
