/* From the fork to the worker's own code. */
#include "master/workers/spawn.h"

#include "master/process/machine.h"
#include "master/process/title.h"
#include "master/workers/metrics_segment.h"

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
        fk__fd_set_add(kept, fds.arena) < 0 || fk__fd_set_add(kept, fds.peer_table) < 0 ||
        fk__fd_set_add(kept, fds.wakeup) < 0) {
        fk_log(FK_LOG_ERROR, "a worker has no memory to start with");
        return -ENOMEM;
    }
    fk__fd_set_close_others(kept);
    return 0;
}

static int schedule(const fk__settings *settings, int slot)
{
    int err = settings->pin_cpus ? fk__machine_pin(slot) : 0;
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

static int become_worker(fk__blueprint *blueprint, int slot, fk__worker_fds fds)
{
    char number[16];
    snprintf(number, sizeof number, "%d", slot);
    fk__title_set(blueprint->name, "worker", number);
    unblock_signals();
    if (close_masters_descriptors(&blueprint->inherited, fds) < 0 ||
        schedule(blueprint->settings, slot) < 0 || fk__user_become(&blueprint->settings->user) < 0)
        return EXIT_FAILURE;
    return fk__worker_run(&blueprint->worker, fds);
}

static int fork_worker(fk__blueprint *blueprint, fk__peer_table *peer_table, fk__member *member,
                       int control)
{
    int err = fk__peer_table_admit(peer_table, member);
    if (err)
        return err;

    fflush(NULL); /* or the child's exit() would write it again */
    pid_t pid = fk__metrics_segment_fork(blueprint->metrics_segment_fd, member->slot,
                                         blueprint->generation);
    if (pid == 0)
        exit(become_worker(blueprint, member->slot,
                           (fk__worker_fds){ control, member->queue.far_end, member->arena_fd,
                                             peer_table->workers_end, peer_table->wakeup }));
    if (pid < 0)
        return pid;
    fk__member_attach(member, pid, blueprint->settings->watchdog_timeout);
    return 0;
}

fk__member *fk__spawn(fk__blueprint *blueprint, fk_loop *loop, fk__peer_table *peer_table, int slot)
{
    fk__member *member;
    int control;
    int err =
        fk__member_new(&member, loop, fk__settings_worker_memory(blueprint->settings), &control);
    if (!err) {
        member->slot = slot;
        member->generation = blueprint->generation;
        err = fork_worker(blueprint, peer_table, member, control);
        close(control);
        if (!err)
            return member;
        fk__peer_table_strike(peer_table, member);
        fk__member_free(member);
    }
    fk_log(FK_LOG_ERROR, "cannot start worker %d: %s", slot, fk__spawn_failure(err));
    return NULL;
}
