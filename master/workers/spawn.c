/* From the fork to the worker's own code. */
#include "master/workers/spawn.h"

#include "master/process/machine.h"
#include "master/process/title.h"
#include "master/workers/census.h"

#include <fyke/log.h>

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

const char *fk__spawn_failure(int err)
{
    if (err == -EFBIG)
        return "shared memory is a sparse file of four times a worker's budget, which is too "
               "large: raise `ulimit -f` or lower --memory";
    return err == -EMFILE ? "too many open files: raise `ulimit -n`" : strerror(-err);
}

/* The master's loop and pool stay as they are, unused: freeing them would act on the master's. */
static int close_masters_descriptors(fk__fd_set *kept, fk__worker_fds fds)
{
    if (fk__fd_set_add(kept, fds.control) < 0 || fk__fd_set_add(kept, fds.queue) < 0 ||
        fk__fd_set_add(kept, fds.arena) < 0 || fk__fd_set_add(kept, fds.roster) < 0 ||
        fk__fd_set_add(kept, fds.bell) < 0) {
        fk_log(FK_LOG_ERROR, "a worker has no memory to start with");
        return -ENOMEM;
    }
    fk__fd_set_close_others(kept);
    return 0;
}

static int schedule(const fk__settings *settings, int seat)
{
    int err = settings->pin_cpus ? fk__machine_pin(seat) : 0;
    if (err) {
        fk_log(FK_LOG_ERROR, "cannot apply --pin-cpus: %s", strerror(-err));
    } else if (settings->priority != FK__INHERITED_PRIORITY &&
               setpriority(PRIO_PROCESS, 0, settings->priority) < 0) {
        err = -errno;
        fk_log(FK_LOG_ERROR, "cannot apply --priority %d: %s", settings->priority, strerror(-err));
    }
    return err;
}

static void add_if_ignored(sigset_t *signals, int number)
{
    struct sigaction action;
    if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
        sigaddset(signals, number);
}

/* The other signals stay blocked: what a terminal sends the whole group is the master's to act on.
 */
static void unblock_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    add_if_ignored(&signals, SIGUSR1);
    add_if_ignored(&signals, SIGUSR2);
    sigprocmask(SIG_UNBLOCK, &signals, NULL);
}

static int become_worker(fk__blueprint *blueprint, int seat, fk__worker_fds fds)
{
    char number[16];
    snprintf(number, sizeof number, "%d", seat);
    fk__title_set(blueprint->name, "worker", number);
    unblock_signals();
    if (close_masters_descriptors(&blueprint->inherited, fds) < 0 ||
        schedule(blueprint->settings, seat) < 0 || fk__user_become(&blueprint->settings->user) < 0)
        return EXIT_FAILURE;
    return fk__worker_run(&blueprint->worker, fds);
}

static int fork_worker(fk__blueprint *blueprint, fk__roster *roster, fk__member *member,
                       int control)
{
    int err = fk__roster_admit(roster, member);
    if (err)
        return err;

    fflush(NULL); /* or the child's exit() would write it again */
    pid_t pid = fk__census_fork(blueprint->census_fd, member->seat, blueprint->generation);
    if (pid == 0)
        exit(become_worker(blueprint, member->seat,
                           (fk__worker_fds){ control, member->queue.far_end, member->arena_fd,
                                             roster->workers_end, roster->bell }));
    if (pid < 0)
        return pid;
    fk__member_attach(member, pid, blueprint->settings->watchdog_timeout);
    return 0;
}

fk__member *fk__spawn(fk__blueprint *blueprint, fk_loop *loop, fk__roster *roster, int seat)
{
    fk__member *member;
    int control;
    int err =
        fk__member_new(&member, loop, fk__settings_worker_memory(blueprint->settings), &control);
    if (!err) {
        member->seat = seat;
        member->generation = blueprint->generation;
        err = fork_worker(blueprint, roster, member, control);
        close(control);
        if (!err)
            return member;
        fk__roster_strike(roster, member);
        fk__member_free(member);
    }
    fk_log(FK_LOG_ERROR, "cannot start worker %d: %s", seat, fk__spawn_failure(err));
    return NULL;
}
