/* Watches descriptors with level-triggered epoll, and signals through a watched signalfd. */
#include "lib/loop/state.h"

#include <fyke/log.h>

#include <bsd/stdlib.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

/*
 * Each epoll event carries its descriptor's generation. An event for a cancelled watch therefore
 * cannot reach a new watch that has the same descriptor number.
 */
struct fk__watched {
    fk_watch *watch;
    uint32_t generation;
};

int fk__poller_open(struct fk__poller *poller)
{
    poller->fd = epoll_create1(EPOLL_CLOEXEC);
    return poller->fd < 0 ? -errno : 0;
}

void fk__poller_close(struct fk__poller *poller)
{
    if (poller->fd >= 0)
        close(poller->fd);
    free(poller->by_fd);
}

static int make_room(struct fk__poller *poller, size_t fd)
{
    if (fd < poller->capacity)
        return 0;

    size_t capacity = fd + fd / 2 + 64;
    struct fk__watched *by_fd =
        recallocarray(poller->by_fd, poller->capacity, capacity, sizeof *by_fd);
    if (!by_fd)
        return -ENOMEM;
    poller->by_fd = by_fd;
    poller->capacity = capacity;
    return 0;
}

static int control(const struct fk__poller *poller, int operation, int fd, unsigned events)
{
    struct epoll_event event = {
        .events = (events & FK_READABLE ? EPOLLIN : 0U) | (events & FK_WRITABLE ? EPOLLOUT : 0U) |
                  (events & FK_HANGUP ? EPOLLRDHUP : 0U) | (events & FK__EDGE ? EPOLLET : 0U),
        .data.u64 = (uint64_t)poller->by_fd[fd].generation << 32 | (uint32_t)fd,
    };

    return epoll_ctl(poller->fd, operation, fd, &event) < 0 ? -errno : 0;
}

static int add(struct fk__poller *poller, fk_watch *watch, unsigned events)
{
    int err = watch->fd < 0 ? -EBADF : make_room(poller, (size_t)watch->fd);

    if (!err)
        err = control(poller, EPOLL_CTL_ADD, watch->fd, events);
    if (!err)
        poller->by_fd[watch->fd].watch = watch;
    return err;
}

static void cancel(struct fk__poller *poller, const fk_watch *watch)
{
    struct fk__watched *watched = &poller->by_fd[watch->fd];

    control(poller, EPOLL_CTL_DEL, watch->fd, 0);
    *watched = (struct fk__watched){ .generation = watched->generation + 1 };
}

int fk_watch_set(fk_loop *loop, fk_watch *watch, unsigned events)
{
    int err = 0;

    if (events == watch->events_)
        return 0;
    fk__loop_assert_thread(loop);
    if (!watch->ready ||
        events & ~(unsigned)(FK_READABLE | FK_WRITABLE | FK_BROKEN | FK_HANGUP | FK__EDGE))
        return -EINVAL;
    if (!events)
        cancel(&loop->poller, watch);
    else if (!watch->events_)
        err = add(&loop->poller, watch, events);
    else
        err = control(&loop->poller, EPOLL_CTL_MOD, watch->fd, events);
    if (!err)
        watch->events_ = events;
    return err;
}

/* Rounded up: waking early for a timer would only mean polling again. */
static int to_milliseconds(fk_time timeout)
{
    if (timeout >= FK_MS(INT_MAX))
        return timeout == FK_NEVER ? -1 : INT_MAX;
    return timeout <= 0 ? 0 : (int)((timeout + FK_MS(1) - 1) / FK_MS(1));
}

int fk__poller_wait(struct fk__poller *poller, fk_time timeout)
{
    int count = epoll_wait(poller->fd, poller->ready, FK__MAX_READY, to_milliseconds(timeout));

    if (count < 0 && errno != EINTR) {
        fk_log(FK_LOG_ERROR, "cannot poll: %s", strerror(errno));
        fk__poller_rebuild(poller);
        sleep(1);
    }
    return count < 0 ? 0 : count;
}

static unsigned events_for(const fk_watch *watch, uint32_t polled)
{
    if (polled & (EPOLLERR | EPOLLHUP))
        return watch->events_ | FK_BROKEN;
    return watch->events_ &
           ((polled & EPOLLIN ? FK_READABLE : 0U) | (polled & EPOLLOUT ? FK_WRITABLE : 0U) |
            (polled & EPOLLRDHUP ? FK_HANGUP : 0U));
}

static void call(const fk_watch *watch, unsigned events)
{
    void (*ready)(void *arg, unsigned events) = watch->ready; /* it may free the watch */

    ready(watch->arg, events);
    fk__stall_check("watch", (uintptr_t)ready);
}

int fk__poller_dispatch(struct fk__poller *poller, int count)
{
    int dispatched = 0;

    for (int i = 0; i < count; i++) {
        uint64_t key = poller->ready[i].data.u64;
        struct fk__watched watched = poller->by_fd[(uint32_t)key];
        if (!watched.watch || watched.generation != key >> 32)
            continue;

        unsigned events = events_for(watched.watch, poller->ready[i].events);
        if (events)
            call(watched.watch, events);
        dispatched++;
    }
    return dispatched;
}

/*
 * A descriptor that is closed while watched stays in epoll for as long as a copy of it is open.
 * Only a new epoll instance gets rid of it.
 */
void fk__poller_rebuild(struct fk__poller *poller)
{
    int old = poller->fd;
    int err = fk__poller_open(poller);

    for (size_t fd = 0; fd < poller->capacity && !err; fd++) {
        const fk_watch *watch = poller->by_fd[fd].watch;
        if (watch)
            err = control(poller, EPOLL_CTL_ADD, watch->fd, watch->events_);
        if (err == -EBADF)
            err = 0;
    }

    int unused = err ? poller->fd : old;
    if (err) {
        fk_log(FK_LOG_ERROR, "cannot rebuild the poller: %s", strerror(-err));
        poller->fd = old;
    }
    if (unused >= 0 && unused != poller->fd)
        close(unused);
}

struct fk__signals {
    fk_watch watch;
    sigset_t handled;
    struct {
        void (*handle)(void *arg, int number);
        void *arg;
    } by_number[NSIG];
};

static void read_signals(void *arg, unsigned events)
{
    struct fk__signals *signals = arg;
    struct signalfd_siginfo info;

    (void)events;
    while (read(signals->watch.fd, &info, sizeof info) == sizeof info) {
        int number = (int)info.ssi_signo;
        signals->by_number[number].handle(signals->by_number[number].arg, number);
    }
}

static struct fk__signals *new_signals(void)
{
    struct fk__signals *signals = calloc(1, sizeof *signals);

    if (signals) {
        signals->watch = (fk_watch){ .ready = read_signals, .arg = signals, .fd = -1 };
        sigemptyset(&signals->handled);
    }
    return signals;
}

int fk_loop_on_signal(fk_loop *loop, int number, void (*handle)(void *arg, int number), void *arg)
{
    if (!loop->signals)
        loop->signals = new_signals();
    struct fk__signals *signals = loop->signals;
    if (!signals)
        return -ENOMEM;
    if (!handle || number == SIGKILL || number == SIGSTOP ||
        sigaddset(&signals->handled, number) < 0)
        return -EINVAL;
    signals->by_number[number].handle = handle;
    signals->by_number[number].arg = arg;

    int fd = signalfd(signals->watch.fd, &signals->handled, SFD_NONBLOCK | SFD_CLOEXEC);
    if (fd < 0)
        return -errno;
    signals->watch.fd = fd;
    int err = fk_watch_set(loop, &signals->watch, FK_READABLE);
    return err ? err : -pthread_sigmask(SIG_BLOCK, &signals->handled, NULL);
}

void fk__signals_close(fk_loop *loop)
{
    if (loop->signals && loop->signals->watch.fd >= 0)
        close(loop->signals->watch.fd);
    free(loop->signals);
}
