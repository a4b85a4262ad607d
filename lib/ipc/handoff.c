/* Batches of descriptors in flight, and the room to receive them. */
#include "lib/ipc/handoff.h"

#include "lib/ipc/control.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <stdalign.h>
#include <stdbool.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAX_COUNTED = 64 };

struct packet {
    uint32_t version;
    uint32_t listener;
    uint64_t source;
};

/* What one message's header points to. */
struct envelope {
    struct packet packet;
    struct iovec payload;
    alignas(struct cmsghdr) char rights[CMSG_SPACE(sizeof(int))];
};

/* CMSG_LEN leaves out the padding, into which the kernel would put a second descriptor. */
static struct mmsghdr prepare(struct envelope *envelope)
{
    *envelope = (struct envelope){ .payload = { &envelope->packet, sizeof envelope->packet } };
    return (struct mmsghdr){ .msg_hdr = { .msg_iov = &envelope->payload,
                                          .msg_iovlen = 1,
                                          .msg_control = envelope->rights,
                                          .msg_controllen = CMSG_LEN(sizeof(int)) } };
}

static struct mmsghdr pack(struct envelope *envelope, const fk__handoff *handoff)
{
    struct mmsghdr message = prepare(envelope);
    struct cmsghdr rights = { .cmsg_len = CMSG_LEN(sizeof(int)),
                              .cmsg_level = SOL_SOCKET,
                              .cmsg_type = SCM_RIGHTS };
    memcpy(envelope->rights, &rights, sizeof rights);
    memcpy(envelope->rights + CMSG_LEN(0), &handoff->fd, sizeof(int));
    envelope->packet = (struct packet){ FK__IPC_VERSION, handoff->listener, handoff->source };
    return message;
}

static fk__handoff unpack(const struct envelope *envelope, const struct mmsghdr *message)
{
    int flags = message->msg_hdr.msg_flags;
    if (message->msg_hdr.msg_controllen == 0)
        return (fk__handoff){ .fd = flags & MSG_CTRUNC ? -EMFILE : -EPROTO };

    const struct packet *packet = &envelope->packet;
    fk__handoff handoff = { .listener = packet->listener, .source = packet->source };
    memcpy(&handoff.fd, envelope->rights + CMSG_LEN(0), sizeof(int));
    if (flags & (MSG_TRUNC | MSG_CTRUNC) || message->msg_len != sizeof *packet ||
        packet->version != FK__IPC_VERSION) {
        close(handoff.fd);
        return (fk__handoff){ .fd = -EPROTO };
    }
    return handoff;
}

int fk__handoff_send(int socket, const fk__handoff *batch, size_t count)
{
    struct envelope envelopes[FK__HANDOFF_BATCH];
    struct mmsghdr messages[FK__HANDOFF_BATCH];
    count = MIN(count, FK__HANDOFF_BATCH);
    for (size_t i = 0; i < count; i++)
        messages[i] = pack(&envelopes[i], &batch[i]);

    int sent = sendmmsg(socket, messages, (unsigned)count, MSG_NOSIGNAL);
    if (sent < 0)
        return -errno;
    for (size_t i = 0; i < count && i < (size_t)sent; i++)
        close(batch[i].fd);
    return sent;
}

int fk__handoff_receive(int socket, fk__handoff *batch, size_t count)
{
    struct envelope envelopes[FK__HANDOFF_BATCH];
    struct mmsghdr messages[FK__HANDOFF_BATCH];
    count = MIN(count, FK__HANDOFF_BATCH);
    for (size_t i = 0; i < count; i++)
        messages[i] = prepare(&envelopes[i]);

    int received = recvmmsg(socket, messages, (unsigned)count, MSG_CMSG_CLOEXEC, NULL);
    if (received < 0)
        return -errno;

    /* The end of the stream reads as empty messages. */
    size_t taken = 0;
    for (size_t i = 0; i < count && i < (size_t)received; i++)
        if (messages[i].msg_len > 0)
            batch[taken++] = unpack(&envelopes[i], &messages[i]);
    return taken > 0 ? (int)taken : -EPIPE;
}

size_t fk__handoff_waiting(int socket)
{
    int bytes = 0;
    return ioctl(socket, FIONREAD, &bytes) < 0 ? 0 : (size_t)bytes / sizeof(struct packet);
}

/* The lowest free number is always given out first, so the highest ones are nearly always free. */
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
