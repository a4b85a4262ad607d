/* The wire format of control messages. */
#include "lib/ipc/control.h"

#include <errno.h>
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

int fk__control_receive(int socket, fk__control *out)
{
    struct packet packet;
    ssize_t size;
    do /* A peer that left messages unread gives one reset, ahead of what it sent. */
        size = recv(socket, &packet, sizeof packet, MSG_TRUNC);
    while (size < 0 && errno == ECONNRESET);

    if (size <= 0)
        return size < 0 ? -errno : -EPIPE;
    if (size != sizeof packet || packet.version != FK__IPC_VERSION ||
        packet.type >= FK__CONTROL_TYPES)
        return -EPROTO;
    *out = (fk__control){ (fk__control_type)packet.type, { packet.timeout }, packet.count };
    return 0;
}
