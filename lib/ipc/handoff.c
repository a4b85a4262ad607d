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
    uint64_t state_size;
};

/* What one message's header points to. */
struct envelope {
    struct packet packet;
    struct iovec payload[2];
    alignas(struct cmsghdr) char rights[CMSG_SPACE(2 * sizeof(int))];
};

static size_t inline_size(const fk__handoff *handoff)
{
    return fk__handoff_has_file(handoff) ? 0 : handoff->state_size;
}

static size_t rights_size(const fk__handoff *handoff)
{
    return CMSG_LEN((fk__handoff_has_file(handoff) ? 2 : 1) * sizeof(int));
}

size_t fk__handoff_size(const fk__handoff *handoff)
{
    return sizeof(struct packet) + inline_size(handoff);
}

static struct mmsghdr prepare(struct envelope *envelope, struct iovec state, size_t rights)
{
    *envelope =
        (struct envelope){ .payload = { { &envelope->packet, sizeof envelope->packet }, state } };
    return (struct mmsghdr){ .msg_hdr = { .msg_iov = envelope->payload,
                                          .msg_iovlen = 2,
                                          .msg_control = envelope->rights,
                                          .msg_controllen = rights } };
}

static struct mmsghdr pack(struct envelope *envelope, const fk__handoff *handoff)
{
    struct iovec state = { handoff->state, inline_size(handoff) };
    struct mmsghdr message = prepare(envelope, state, rights_size(handoff));
    struct cmsghdr rights = { .cmsg_len = rights_size(handoff),
                              .cmsg_level = SOL_SOCKET,
                              .cmsg_type = SCM_RIGHTS };
    int fds[] = { handoff->fd, handoff->state_fd };
    memcpy(envelope->rights, &rights, sizeof rights);
    memcpy(envelope->rights + CMSG_LEN(0), fds, sizeof fds);
    envelope->packet =
        (struct packet){ FK__IPC_VERSION, handoff->listener, handoff->source, handoff->state_size };
    return message;
}

static int check(const struct envelope *envelope, const struct mmsghdr *message,
                 const fk__handoff *handoff, size_t rights)
{
    if (message->msg_hdr.msg_flags & MSG_CTRUNC)
        return -EMFILE;
    bool sound = !(message->msg_hdr.msg_flags & MSG_TRUNC) &&
                 envelope->packet.version == FK__IPC_VERSION &&
                 message->msg_len == fk__handoff_size(handoff) && rights == rights_size(handoff);
    return sound ? 0 : -EPROTO;
}

static fk__handoff unpack(const struct envelope *envelope, const struct mmsghdr *message)
{
    struct cmsghdr rights;
    int fds[2];
    memcpy(&rights, envelope->rights, sizeof rights);
    memcpy(fds, envelope->rights + CMSG_LEN(0), sizeof fds);

    const struct packet *packet = &envelope->packet;
    fk__handoff handoff = { .fd = fds[0],
                            .listener = packet->listener,
                            .source = packet->source,
                            .state_size = packet->state_size,
                            .state_fd = fds[1] };
    int err = check(envelope, message, &handoff, rights.cmsg_len);
    if (!err && inline_size(&handoff))
        err = fk__handoff_set_state(&handoff,
                                    fk_view(envelope->payload[1].iov_base, handoff.state_size));
    if (!err)
        return handoff;
    for (size_t i = 0; i < 2 && CMSG_LEN((i + 1) * sizeof(int)) <= rights.cmsg_len; i++)
        close(fds[i]);
    return (fk__handoff){ .fd = err };
}

int fk__handoff_send(int socket, fk__handoff *batch, size_t count)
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
        fk__handoff_close(&batch[i]);
    return sent;
}

int fk__handoff_receive(int socket, fk__handoff *batch, size_t count)
{
    struct envelope envelopes[FK__HANDOFF_BATCH];
    struct mmsghdr messages[FK__HANDOFF_BATCH];
    char states[FK__HANDOFF_BATCH][FK__HANDOFF_INLINE];
    count = MIN(count, FK__HANDOFF_BATCH);
    for (size_t i = 0; i < count; i++)
        messages[i] = prepare(&envelopes[i], (struct iovec){ states[i], sizeof states[i] },
                              sizeof envelopes[i].rights);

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
    return ioctl(socket, FIONREAD, &bytes) < 0 ? 0 : (size_t)bytes;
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
