/* The wire format of control messages. */
#include "lib/ipc/control.h"

#include <errno.h>
#include <stdalign.h>
#include <string.h>
#include <sys/socket.h>

struct packet {
    uint32_t version;
    uint32_t type;
    int64_t timeout;
    uint64_t count;
};

int fk__ipc_pair(int *master_end, int *worker_end)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    *master_end = ends[0];
    *worker_end = ends[1];
    return 0;
}

int fk__control_send(int socket, fk__control message)
{
    struct packet packet = { FK__IPC_VERSION, message.type, message.timeout, message.count };
    return send(socket, &packet, sizeof packet, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

/* A packet, and room for exactly one descriptor. */
struct envelope {
    struct packet packet;
    struct iovec payload;
    alignas(struct cmsghdr) char rights[CMSG_SPACE(sizeof(int))];
};

static struct msghdr prepare(struct envelope *envelope)
{
    *envelope = (struct envelope){ .payload = { &envelope->packet, sizeof envelope->packet } };
    return (struct msghdr){ .msg_iov = &envelope->payload,
                            .msg_iovlen = 1,
                            .msg_control = envelope->rights,
                            .msg_controllen = CMSG_LEN(sizeof(int)) };
}

int fk__control_send_log(int socket, int file)
{
    struct envelope envelope;
    struct msghdr message = prepare(&envelope);
    struct cmsghdr rights = { .cmsg_len = CMSG_LEN(sizeof file),
                              .cmsg_level = SOL_SOCKET,
                              .cmsg_type = SCM_RIGHTS };
    envelope.packet = (struct packet){ .version = FK__IPC_VERSION, .type = FK__CONTROL_LOG };
    memcpy(envelope.rights, &rights, sizeof rights);
    memcpy(envelope.rights + CMSG_LEN(0), &file, sizeof file);
    return sendmsg(socket, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int fk__control_receive(int socket, fk__control *out)
{
    return fk__control_receive_with_file(socket, out, NULL);
}

int fk__control_receive_with_file(int socket, fk__control *out, int *file)
{
    struct envelope envelope;
    struct msghdr message = prepare(&envelope);
    if (file)
        *file = -1;
    else
        message.msg_controllen = 0; /* so the kernel closes any */

    ssize_t size;
    do /* A peer that left messages unread gives one reset, ahead of what it sent. */
        size = recvmsg(socket, &message, MSG_TRUNC | MSG_CMSG_CLOEXEC);
    while (size < 0 && errno == ECONNRESET);
    if (file && size >= 0 && message.msg_controllen >= CMSG_LEN(sizeof *file))
        memcpy(file, envelope.rights + CMSG_LEN(0), sizeof *file);

    struct packet packet = envelope.packet;
    if (size <= 0)
        return size < 0 ? -errno : -EPIPE;
    if (size != sizeof packet || packet.version != FK__IPC_VERSION ||
        packet.type >= FK__CONTROL_TYPES)
        return -EPROTO;
    *out = (fk__control){ (fk__control_type)packet.type, { packet.timeout }, packet.count };
    return 0;
}
