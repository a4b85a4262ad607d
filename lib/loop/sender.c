/*
 * No request outlives the call that submits it: with MSG_DONTWAIT a send is over at once. So the
 * kernel keeps no buffer or descriptor, and a socket can close or move as if there were no ring.
 */
#include "lib/loop/sender.h"

#include "lib/loop/state.h"

#include <errno.h>
#include <liburing.h>
#include <stdlib.h>

enum { MIN_BATCH = 3 /* fewer cost less by send() */, FLAGS = MSG_DONTWAIT | MSG_NOSIGNAL };

void fk__sender_open(fk_loop *loop)
{
    const char *wanted = getenv("FYKE_IO_URING");
    struct io_uring *ring = wanted && strcmp(wanted, "0") == 0 ? NULL : malloc(sizeof *ring);

    if (!ring || io_uring_queue_init(FK__MAX_SENDS, ring, 0) < 0) {
        free(ring);
        return;
    }
    loop->ring = ring;
    if (!(ring->features & IORING_FEAT_NATIVE_WORKERS)) /* before Linux 5.12 */
        fk__sender_close(loop);
}

void fk__sender_close(fk_loop *loop)
{
    if (loop->ring)
        io_uring_queue_exit(loop->ring);
    free(loop->ring);
    loop->ring = NULL;
}

/* Returns how many of the first sends the kernel has run. */
static size_t send_by_ring(struct io_uring *ring, fk__send *sends, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct io_uring_sqe *request = io_uring_get_sqe(ring);
        io_uring_prep_send(request, sends[i].fd, sends[i].bytes.ptr, sends[i].bytes.len,
                           sends[i].flags | FLAGS);
        request->user_data = i;
    }

    int submitted = io_uring_submit(ring);
    for (int left = submitted; left > 0;) {
        struct io_uring_cqe *completion;
        if (io_uring_wait_cqe(ring, &completion) < 0) /* a signal */
            continue;
        sends[completion->user_data].result = completion->res;
        io_uring_cqe_seen(ring, completion);
        left--;
    }
    return submitted > 0 ? (size_t)submitted : 0;
}

void fk__loop_send(fk_loop *loop, fk__send *sends, size_t count)
{
    size_t done = 0;

    assert(count <= FK__MAX_SENDS && "a batch fits the ring");
    if (loop->ring && count >= MIN_BATCH) {
        done = send_by_ring(loop->ring, sends, count);
        if (done < count) /* the rest are still in the ring, and must never be submitted */
            fk__sender_close(loop);
    }
    for (fk__send *each = sends + done; each < sends + count; each++) {
        each->result = send(each->fd, each->bytes.ptr, each->bytes.len, each->flags | FLAGS);
        if (each->result < 0)
            each->result = -errno;
    }
}
