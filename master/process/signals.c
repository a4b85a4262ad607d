/*
 * The signal masks and actions of the master and its children. No signal that tools commonly send
 * to a server may end it without a drain. What the master does for each one is in master.c.
 *
 * A signal that has no meaning is ignored, not caught or blocked. Unlike a handler, SIG_IGN lasts
 * through a reload's exec. Unlike a blocked signal, it lets a worker set its own handler later.
 */
#include "master/process/signals.h"

#include <stdbool.h>
#include <stddef.h>

static sighandler_t action_of(int number)
{
    struct sigaction action;
    sigaction(number, NULL, &action);
    return action.sa_handler;
}

static bool has_handler(int number)
{
    return action_of(number) != SIG_DFL && action_of(number) != SIG_IGN;
}

void fk__signals_ignore_fatal(void)
{
    static const int fatal[] = { SIGUSR1, SIGUSR2, SIGALRM,   SIGVTALRM, SIGPROF,
                                 SIGIO,   SIGXCPU, SIGSTKFLT, SIGXFSZ };
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);

    /* Ignoring a blocked signal would discard one that came during a reload's exec. */
    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++)
        if (!sigismember(&blocked, fatal[i]) && !has_handler(fatal[i]))
            signal(fatal[i], SIG_IGN);
    for (int number = SIGRTMIN; number <= SIGRTMAX; number++)
        if (!has_handler(number))
            signal(number, SIG_IGN);
}

sigset_t fk__signals_of_master(void)
{
    static const int always[] = { SIGTERM, SIGINT, SIGCHLD, SIGHUP, SIGTTIN, SIGTTOU };
    static const int unless_handled[] = { SIGQUIT, SIGPWR, SIGUSR1, SIGUSR2 };
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < sizeof always / sizeof *always; i++)
        sigaddset(&signals, always[i]);
    for (size_t i = 0; i < sizeof unless_handled / sizeof *unless_handled; i++)
        if (!has_handler(unless_handled[i]))
            sigaddset(&signals, unless_handled[i]);
    return signals;
}

void fk__signals_block(void)
{
    sigset_t signals = fk__signals_of_master();
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signal(SIGCHLD, SIG_DFL); /* If it was inherited as ignored, waitpid() would find nothing. */
    signal(SIGPIPE, SIG_IGN);
}

/* The rest stay blocked: a terminal signals the whole group, and only the master is to react. */
void fk__signals_reset_for_worker(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    if (action_of(SIGUSR1) == SIG_IGN)
        sigaddset(&signals, SIGUSR1);
    if (action_of(SIGUSR2) == SIG_IGN)
        sigaddset(&signals, SIGUSR2);
    sigprocmask(SIG_UNBLOCK, &signals, NULL);
}

/* SIGPIPE stays ignored, so it can shut down cleanly when a killed master leaves its pipe unread.
 */
void fk__signals_reset_for_companion(void)
{
    sigset_t none;
    sigemptyset(&none);
    signal(SIGTERM, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
}
