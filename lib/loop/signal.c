/* Signals as loop events, through a signalfd. */
#include "lib/loop/state.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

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
