#include "worker/gateway/redis/cache/peers.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

void peers_join(struct peers *peers, struct peer_list *list, fk_loop *loop, uint64_t settings)
{
    unsigned index = fk_worker_index(loop);

    *peers = (struct peers){ .list = list, .settings = settings };
    list->workers[index].settings = settings;
    list->workers[index].pid = (uint64_t)getpid();
    list->arrivals++;
}

void peers_look(struct peers *peers)
{
    struct peer_list *list = peers->list;

    peers->arrivals = list->arrivals;
    peers->agree = true;
    for (size_t i = 0; i < FK_WORKER_INDEXES; i++) {
        uint64_t pid = list->workers[i].pid;

        if (pid == 0 || list->workers[i].settings == peers->settings)
            continue;
        if (kill((pid_t)pid, 0) < 0 && errno == ESRCH)
            atomic_compare_exchange_strong(&list->workers[i].pid, &pid, 0);
        else
            peers->agree = false;
    }
}
