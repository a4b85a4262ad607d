/*
 * A client's cursor is the master's own, followed by POSITION_DIGITS more digits that hold the
 * master's index and the map's fingerprint. Some servers use all 64 bits, so the whole may be
 * longer than that.
 */
#include "worker/gateway/redis/cluster_scan.h"

#include <ctype.h>
#include <inttypes.h>

enum { POSITION_DIGITS = 7, FINGERPRINTS = 9749, MAX_MASTERS = 1024 };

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
    fk_bytes digits = frame_next(&frame.args);
    size_t split = digits.len > POSITION_DIGITS ? digits.len - POSITION_DIGITS : 0;
    uint64_t cursor = 0, position;

    if ((split && !read_cursor(fk_slice(digits, 0, split), &cursor)) ||
        !read_cursor(fk_skip(digits, split), &position))
        return false;
    *scan = (struct scan){
        .fingerprint = (unsigned)(position % FINGERPRINTS),
        .master = position / FINGERPRINTS,
        .cursor = cursor,
    };
    return true;
}

static bool matches_map(const struct scan *scan, const struct slot_map *map)
{
    return scan->fingerprint == map->fingerprint % FINGERPRINTS &&
           scan->master < map->topology->master_count;
}

bool scan_needs_map(const struct scan *scan, const struct slot_map *map)
{
    return scan->cursor == 0 || !matches_map(scan, map);
}

static void put_cursor(fk_buf *out, uint64_t cursor)
{
    size_t start = fk_buf_len(out);

    fk_buf_printf(out, "%" PRIu64, cursor);
    frame_end_argument(out, start);
}

struct node *scan_step(struct scan *scan, const struct slot_map *map, fk_bytes command, fk_buf *out)
{
    struct frame frame = frame_open(command);

    if (scan->cursor == 0 && scan->master == 0)
        scan->fingerprint = map->fingerprint % FINGERPRINTS;
    if (!matches_map(scan, map))
        return NULL;
    scan->master_count = map->topology->master_count;
    frame_next(&frame.args);
    fk_buf_printf(out, "*%zu\r\n$4\r\nSCAN\r\n", frame.count);
    put_cursor(out, scan->cursor);
    fk_buf_put(out, frame.args);
    return map->masters[scan->master];
}

static void put_client_cursor(fk_buf *out, const struct scan *scan)
{
    size_t position = scan->master * FINGERPRINTS + scan->fingerprint;
    size_t start = fk_buf_len(out);

    if (scan->cursor)
        fk_buf_printf(out, "%" PRIu64 "%0*zu", scan->cursor, POSITION_DIGITS, position);
    else
        fk_buf_printf(out, "%zu", scan->master == scan->master_count ? 0 : position);
    frame_end_argument(out, start);
}

void scan_put_reply(struct scan scan, fk_bytes reply, fk_buf *out)
{
    fk_bytes keys = reply;

    if (fk_resp_next(&keys).kind != FK_RESP_ARRAY ||
        !read_cursor(frame_next(&keys), &scan.cursor)) {
        fk_buf_put(out, reply);
        return;
    }
    if (scan.master_count > MAX_MASTERS) {
        fk_buf_put(out, FK_LIT("-ERR the cluster is too large for one SCAN cursor\r\n"));
        return;
    }
    scan.master += scan.cursor == 0;
    fk_buf_put(out, FK_LIT("*2\r\n"));
    put_client_cursor(out, &scan);
    fk_buf_put(out, keys);
}
