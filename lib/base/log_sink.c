/*
 * Writes log lines without blocking. O_NONBLOCK cannot simply be set, since the flag belongs to the
 * open file description, which a shell may share. So a pipe or terminal is reopened, a socket gets
 * MSG_DONTWAIT, and anything else is polled before each write.
 */
#include "lib/base/log_sink.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* Whether a plain write() does not wait for a reader. */
static bool is_nonblocking;

/* After su or sudo the terminal belongs to another user, and opens only as /dev/tty. */
static int reopen_nonblocking(void)
{
    int flags = O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    int fd = open("/proc/self/fd/2", flags);

    return fd < 0 && tcgetpgrp(STDERR_FILENO) >= 0 ? open("/dev/tty", flags) : fd;
}

void fk__log_sink_open(void)
{
    struct stat file = { 0 };

    signal(SIGPIPE, SIG_IGN);
    fstat(STDERR_FILENO, &file);
    is_nonblocking = S_ISREG(file.st_mode);
    int fd = S_ISFIFO(file.st_mode) || isatty(STDERR_FILENO) ? reopen_nonblocking() : -1;
    if (fd >= 0) {
        is_nonblocking = dup2(fd, STDERR_FILENO) >= 0;
        close(fd);
    }
}

void fk__log_sink_replace(int fd)
{
    struct stat log, output;

    if (fstat(STDERR_FILENO, &log) == 0 && fstat(STDOUT_FILENO, &output) == 0 &&
        log.st_dev == output.st_dev && log.st_ino == output.st_ino)
        dup2(fd, STDOUT_FILENO);
    dup2(fd, STDERR_FILENO);
}

/*
 * A writable pipe has room for a whole line, and the lock keeps our other processes from using it.
 */
static ssize_t write_if_ready(const char *bytes, size_t len)
{
    struct pollfd out = { .fd = STDERR_FILENO, .events = POLLOUT };
    ssize_t sent = send(STDERR_FILENO, bytes, len, MSG_DONTWAIT | MSG_NOSIGNAL);

    if (sent >= 0 || errno != ENOTSOCK)
        return sent;
    /* poll() fails if RLIMIT_NOFILE is 0. Write anyway, so that the log can say so. */
    return poll(&out, 1, 0) < 0 || out.revents == POLLOUT ? write(STDERR_FILENO, bytes, len) : 0;
}

static size_t write_some(const char *bytes, size_t len)
{
    ssize_t written;

    do
        written = is_nonblocking ? write(STDERR_FILENO, bytes, len) : write_if_ready(bytes, len);
    while (written < 0 && errno == EINTR);
    return written < 0 ? 0 : (size_t)written;
}

static void keep_rest(fk__log_sink *sink, const char *bytes, size_t len)
{
    if (len > 0)
        memmove(sink->rest, bytes, len);
    sink->rest_len = len;
}

static bool send_rest(fk__log_sink *sink)
{
    size_t len = sink->rest_len;

    len = MIN(len, sizeof sink->rest);
    if (len == 0)
        return true;
    size_t written = write_some(sink->rest, len);
    keep_rest(sink, sink->rest + written, len - written);
    return written == len;
}

bool fk__log_sink_put(fk__log_sink *sink, const char *line, size_t len)
{
    fk_time lease = fk__lease_acquire(&sink->lock);
    size_t written = send_rest(sink) && len > 0 ? write_some(line, len) : 0;

    if (written > 0 && written < len)
        keep_rest(sink, line + written, len - written);
    fk__lease_release(&sink->lock, lease);
    return written > 0;
}
