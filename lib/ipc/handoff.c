/*
 * Sends and receives connections in batches, one system call for each batch. A message is a packet
 * and the socket's descriptor. The saved state of a moving connection follows the packet, or is in
 * a memfd if it is long, since a message must fit in the socket's buffer.
 */
#include "lib/ipc/handoff.h"

#include "lib/ipc/control.h"
#include "lib/ipc/fd_passing.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

enum { MAX_COUNTED = 64 };

struct packet {
    uint32_t version;
    uint32_t listener;
    uint64_t source;
    uint64_t state_size;
};

/* What one message's header points to. */
struct buffers {
    struct packet packet;
    fk__msg_buffers msg;
};

/* Returns a descriptor or -errno. */
static int write_to_memfd(fk_bytes state)
{
    int fd = memfd_create("fyke-state", MFD_CLOEXEC);
    if (fd < 0)
        return -errno;
    while (state.len > 0) {
        ssize_t written = write(fd, state.ptr, state.len);
        if (written < 0) {
            int err = -errno;
            close(fd);
            return err;
        }
        state = fk_skip(state, (size_t)written);
    }
    return fd;
}

int fk__handoff_set_state(fk__handoff *handoff, fk_bytes state)
{
    if (state.len > FK__HANDOFF_INLINE) {
        handoff->state_fd = write_to_memfd(state);
        if (handoff->state_fd < 0)
            return handoff->state_fd;
    } else {
        handoff->state = malloc(state.len);
        if (!handoff->state)
            return -ENOMEM;
        memcpy(handoff->state, state.ptr, state.len);
    }
    handoff->state_size = state.len;
    return 0;
}

int fk__handoff_get_state(fk__handoff *handoff, fk_bytes *state)
{
    if (fk__handoff_has_file(handoff) && !handoff->state) {
        void *view = mmap(NULL, handoff->state_size, PROT_READ, MAP_PRIVATE, handoff->state_fd, 0);
        if (view == MAP_FAILED)
            return -errno;
        handoff->state = view;
    }
    *state = fk_view(handoff->state, handoff->state_size);
    return 0;
}

void fk__handoff_drop_state(fk__handoff *handoff)
{
    if (fk__handoff_has_file(handoff)) {
        if (handoff->state)
            munmap(handoff->state, handoff->state_size);
        close(handoff->state_fd);
    } else if (handoff->state) {
        explicit_bzero(handoff->state, handoff->state_size); /* it may hold TLS keys */
        free(handoff->state);
    }
    handoff->state = NULL;
    handoff->state_size = 0;
}

void fk__handoff_close(fk__handoff *handoff)
{
    fk__handoff_drop_state(handoff);
    close(handoff->fd);
}

static size_t inline_size(const fk__handoff *handoff)
{
    return fk__handoff_has_file(handoff) ? 0 : handoff->state_size;
}

static size_t fd_count(const fk__handoff *handoff)
{
    return fk__handoff_has_file(handoff) ? 2 : 1;
}

size_t fk__handoff_size(const fk__handoff *handoff)
{
    return sizeof(struct packet) + inline_size(handoff);
}

static void point_at(struct buffers *buffers, void *state, size_t state_size)
{
    buffers->msg.parts[0] = (struct iovec){ &buffers->packet, sizeof buffers->packet };
    buffers->msg.parts[1] = (struct iovec){ state, state_size };
}

static struct msghdr pack(struct buffers *buffers, const fk__handoff *handoff)
{
    int fds[] = { handoff->fd, handoff->state_fd };
    buffers->packet =
        (struct packet){ FK__IPC_VERSION, handoff->listener, handoff->source, handoff->state_size };
    point_at(buffers, handoff->state, inline_size(handoff));
    return fk__msg_with_fds(&buffers->msg, 2, fds, fd_count(handoff));
}

static fk__handoff unpack(const struct buffers *buffers, const struct mmsghdr *message)
{
    int fds[2] = { -1, -1 }, err = 0;
    size_t count = fk__msg_get_fds(&message->msg_hdr, fds);
    struct packet packet =
        message->msg_len >= sizeof packet ? buffers->packet : (struct packet){ 0 };
    fk__handoff handoff = { .fd = fds[0],
                            .listener = packet.listener,
                            .source = packet.source,
                            .state_size = packet.state_size,
                            .state_fd = fds[1] };

    if (message->msg_hdr.msg_flags & MSG_CTRUNC)
        err = -EMFILE;
    else if (message->msg_hdr.msg_flags & MSG_TRUNC || packet.version != FK__IPC_VERSION ||
             message->msg_len != fk__handoff_size(&handoff) || count != fd_count(&handoff))
        err = -EPROTO;
    else if (inline_size(&handoff))
        err = fk__handoff_set_state(&handoff,
                                    fk_view(buffers->msg.parts[1].iov_base, handoff.state_size));
    if (!err)
        return handoff;
    while (count > 0)
        close(fds[--count]);
    return (fk__handoff){ .fd = err };
}

int fk__handoff_send(int socket, fk__handoff *batch, size_t count)
{
    struct buffers buffers[FK__HANDOFF_BATCH];
    struct mmsghdr messages[FK__HANDOFF_BATCH];
    count = MIN(count, FK__HANDOFF_BATCH);
    for (size_t i = 0; i < count; i++)
        messages[i].msg_hdr = pack(&buffers[i], &batch[i]);

    int sent = sendmmsg(socket, messages, (unsigned)count, MSG_NOSIGNAL);
    if (sent < 0)
        return -errno;
    for (size_t i = 0; i < count && i < (size_t)sent; i++)
        fk__handoff_close(&batch[i]);
    return sent;
}

int fk__handoff_receive(int socket, fk__handoff *batch, size_t count)
{
    struct buffers buffers[FK__HANDOFF_BATCH];
    struct mmsghdr messages[FK__HANDOFF_BATCH];
    char states[FK__HANDOFF_BATCH][FK__HANDOFF_INLINE];
    count = MIN(count, FK__HANDOFF_BATCH);
    for (size_t i = 0; i < count; i++) {
        point_at(&buffers[i], states[i], sizeof states[i]);
        messages[i].msg_hdr = fk__msg_with_room(&buffers[i].msg, 2, 2);
    }

    int received = recvmmsg(socket, messages, (unsigned)count, MSG_CMSG_CLOEXEC, NULL);
    if (received < 0)
        return -errno;

    /* The end of the stream reads as empty messages. */
    size_t taken = 0;
    for (size_t i = 0; i < count && i < (size_t)received; i++) {
        if (messages[i].msg_len > 0)
            batch[taken++] = unpack(&buffers[i], &messages[i]);
        if (messages[i].msg_len > sizeof(struct packet))
            explicit_bzero(states[i], messages[i].msg_len - sizeof(struct packet));
    }
    return taken > 0 ? (int)taken : -EPIPE;
}

size_t fk__handoff_waiting(int socket)
{
    int bytes = 0;
    return ioctl(socket, FIONREAD, &bytes) < 0 ? 0 : (size_t)bytes;
}

/*
 * A quick test with one system call. The kernel gives out the lowest free descriptor first, so the
 * highest ones are nearly always free, and poll() reports those as POLLNVAL.
 */
static bool highest_are_free(size_t count)
{
    struct pollfd probes[MAX_COUNTED];
    int limit = getdtablesize();
    for (size_t i = 0; i < count; i++)
        probes[i] = (struct pollfd){ .fd = limit - 1 - (int)i };
    if (poll(probes, count, 0) != (int)count)
        return false;
    for (size_t i = 0; i < count; i++)
        if (probes[i].revents != POLLNVAL)
            return false;
    return true;
}

size_t fk__free_descriptors(size_t enough)
{
    assert(enough <= MAX_COUNTED && "descriptors are counted on the stack");
    if (highest_are_free(enough))
        return enough;

    int opened[MAX_COUNTED];
    size_t count = 0;
    while (count < enough && (opened[count] = eventfd(0, EFD_CLOEXEC)) >= 0)
        count++;
    for (size_t i = 0; i < count; i++)
        close(opened[i]);
    return count;
}
