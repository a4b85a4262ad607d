/*
 * An envelope is a Unix socket with one unread message: a saved state and some descriptors. It
 * travels in place of the state's memfd. So a hand-off never has more than two descriptors, and the
 * master passes it on without knowing what is inside. The kernel keeps the contents together, and
 * closes them with the last copy of the envelope.
 */
#include "lib/ipc/envelope.h"

#include "lib/ipc/control.h"

#include <errno.h>
#include <unistd.h>

/* The message is the state's size, and then the state, unless the last descriptor has that. */
static int send_contents(int socket, const fk__handoff *contents, const int *fds, size_t count)
{
    bool has_file = fk__handoff_has_file(contents);
    uint64_t size = contents->state_size;
    fk__msg_buffers buffers = { .parts = { { &size, sizeof size },
                                           { contents->state, has_file ? 0 : size } } };
    int all[FK__MAX_PASSED_FDS];

    memcpy(all, fds, count * sizeof *fds);
    all[count] = contents->state_fd;
    struct msghdr message = fk__msg_with_fds(&buffers, 2, all, count + has_file);
    return sendmsg(socket, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int fk__envelope_seal(fk__handoff *handoff, fk_bytes state, const int *fds, size_t count)
{
    int envelope, sender;
    int err = fk__ipc_pair(&envelope, &sender);
    if (err)
        return err;

    fk__handoff contents = { 0 };
    err = fk__handoff_set_state(&contents, state);
    if (!err)
        err = send_contents(sender, &contents, fds, count);
    fk__handoff_drop_state(&contents);
    close(sender);
    if (err) {
        close(envelope);
        return err;
    }
    handoff->state_fd = envelope;
    handoff->state_size = SIZE_MAX;
    return 0;
}

/* A peek gives copies of the descriptors, so none is lost if this process has no room for all. */
int fk__envelope_open(fk__handoff *handoff, int fds[static FK__ENVELOPE_FDS])
{
    uint64_t size = 0;
    char state[FK__HANDOFF_INLINE];
    fk__msg_buffers buffers = { .parts = { { &size, sizeof size }, { state, sizeof state } } };
    struct msghdr message = fk__msg_with_room(&buffers, 2, FK__MAX_PASSED_FDS);
    ssize_t len = recvmsg(handoff->state_fd, &message, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (len < 0)
        return errno == ENOMEM ? -ENOMEM : -EPROTO;

    int all[FK__MAX_PASSED_FDS], err = 0;
    size_t count = fk__msg_get_fds(&message, all);
    bool has_file = size > FK__HANDOFF_INLINE;
    fk__handoff opened = *handoff;
    if (message.msg_flags & MSG_CTRUNC)
        err = -EMFILE;
    else if (size == 0 || (size_t)len != sizeof size + (has_file ? 0 : size) || count == 0 ||
             count - has_file > FK__ENVELOPE_FDS)
        err = -EPROTO;
    else if (!has_file)
        err = fk__handoff_set_state(&opened, fk_view(state, size));
    explicit_bzero(state, sizeof state); /* it may have keys */
    if (err) {
        while (count > 0)
            close(all[--count]);
        return err;
    }

    close(handoff->state_fd);
    opened.state_size = size;
    opened.state_fd = has_file ? all[--count] : -1;
    *handoff = opened;
    memcpy(fds, all, count * sizeof *fds);
    return (int)count;
}
