/* Each request has a connection of its own. */
#include "master/control/remote.h"

#include "master/control/folders.h"

#include <bsd/string.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define POLL_INTERVAL_MS 5

/* Whoever listens must be the folder's owner, who could otherwise lead root anywhere. */
static int dial(const fk__remote *remote, pid_t *pid)
{
    fk_address address =
        fk__folder_address(remote->folder, fk__wire_file(remote->stem, FK__SOCKET_SUFFIX).text);
    struct ucred peer;
    struct stat folder;
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;

    int err = -EACCES;
    if (connect(fd, &address.any, address.len) < 0 || fstat(remote->folder, &folder) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) < 0) {
        err = errno == ENOENT || errno == ECONNREFUSED ? -ESRCH : -errno;
    } else if (peer.uid == folder.st_uid) {
        *pid = peer.pid;
        return fd;
    }
    close(fd);
    return err;
}

/* A master listens before it writes its card, so a card without a listener is a dead one's. */
int fk__remote_open(fk__remote *remote, int folder, const char *stem)
{
    *remote = (fk__remote){ .folder = folder };
    strlcpy(remote->stem, stem, sizeof remote->stem);
    int fd = dial(remote, &remote->pid);
    if (fd == -ESRCH)
        fk__wire_remove(folder, stem);
    if (fd < 0)
        return fd;
    close(fd);

    fd = openat(folder, fk__wire_file(stem, FK__CARD_SUFFIX).text,
                O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? -ESRCH : -errno;
    remote->card = fk__wire_read_text(fd);
    close(fd);
    remote->folder = remote->card ? fcntl(folder, F_DUPFD_CLOEXEC, 0) : -1;
    if (remote->folder >= 0)
        return 0;
    int err = -errno;
    free(remote->card);
    return err;
}

void fk__remote_close(fk__remote *remote)
{
    close(remote->folder);
    free(remote->card);
}

static int await_answer(int fd, fk_time deadline)
{
    for (fk_time left; (left = deadline - fk_clock_now()) > 0;) {
        int wait = (int)(MIN(left, FK_SECONDS(60)) / FK_MS(1)) + 1;
        if (poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, wait) > 0)
            return 0;
    }
    return -ETIMEDOUT;
}

int fk__remote_ask(const fk__remote *remote, const char *request, fk_time deadline, char **text)
{
    int fd = dial(remote, &(pid_t){ 0 });
    if (fd < 0)
        return fd;
    int err = send(fd, request, strlen(request), MSG_NOSIGNAL) < 0 ? -ECONNRESET
                                                                   : await_answer(fd, deadline);
    int status = err ? err : fk__wire_receive(fd, text);
    close(fd);
    return status;
}

int fk__remote_figures(const fk__remote *remote, fk_time deadline, fk__figures **out)
{
    char *text = NULL;
    int status = fk__remote_ask(remote, "figures", deadline, &text);
    *out = status == 0 && text ? fk__figures_read(text) : NULL;
    free(text);
    return status < 0 ? status : *out ? 0 : -EPROTO;
}

/* One that its parent has yet to reap has ended too. */
static bool is_running(pid_t pid)
{
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    FILE *file = fopen(text, "re");
    if (!file)
        return false;
    const char *name_end = fgets(text, sizeof text, file) ? strrchr(text, ')') : NULL;
    fclose(file);
    return name_end && strncmp(name_end, ") Z", strlen(") Z")) != 0;
}

int fk__remote_await_end(const fk__remote *remote, fk_time deadline)
{
    while (is_running(remote->pid)) {
        if (fk_clock_now() > deadline)
            return -ETIMEDOUT;
        poll(NULL, 0, POLL_INTERVAL_MS);
    }
    return 0;
}

bool fk__card_next(const char **rest, fk_bytes *label, fk_bytes *text)
{
    const char *tab = strchr(*rest, '\t');
    const char *end = tab ? strchr(tab, '\n') : NULL;
    if (!end)
        return false;
    *label = (fk_bytes){ .ptr = *rest, .len = (size_t)(tab - *rest) };
    *text = (fk_bytes){ .ptr = tab + 1, .len = (size_t)(end - tab - 1) };
    *rest = end + 1;
    return true;
}
