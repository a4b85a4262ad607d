#include "worker/gateway/redis/cluster/cluster.h"

#include "worker/gateway/redis/cluster/stage.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* The commands of one call, which go in one stage after another. */
struct run {
    LIST_ENTRY(run) in_cluster;
    fk_bytes commands;
    fk_redis_frame_fn *done;
    void *arg;
    fk_task advance;
    struct stage stage;
    size_t finished;
    size_t count;
    struct plan plans[];
};

struct cluster {
    LIST_HEAD(, run) runs;
    struct topology topology;
};

struct cluster *cluster_new(fk_loop *loop, const fk_redis_options *seed,
                            struct slot_cache *slot_cache, fk_bytes slots)
{
    struct cluster *cluster = calloc(1, sizeof *cluster);

    if (cluster && topology_open(&cluster->topology, loop, seed, slot_cache, slots) == 0)
        return cluster;
    free(cluster);
    return NULL;
}

static void advance(void *arg)
{
    struct run *run = arg;

    run->finished += stage_finish(&run->stage, run->done, run->arg);
    if (run->finished < run->count) {
        stage_start(&run->stage, run->plans + run->finished, run->count - run->finished);
        return;
    }
    LIST_REMOVE(run, in_cluster);
    fk_drop(&run->commands);
    fk_free(run);
}

void cluster_free(struct cluster *cluster)
{
    if (!cluster)
        return;
    topology_close(&cluster->topology);
    while (!LIST_EMPTY(&cluster->runs)) {
        struct run *run = LIST_FIRST(&cluster->runs);
        stage_cancel(&run->stage);
        fk_task_cancel(&run->advance);
        advance(run);
    }
    topology_clear(&cluster->topology);
    free(cluster);
}

int cluster_send(struct cluster *cluster, const struct run_order *order)
{
    bool is_transaction = fk_equal_nocase(frame_open(order->commands).name, FK_LIT("multi"));
    size_t count = is_transaction ? 1 : order->count;
    struct run *run = fk_alloc(sizeof *run + count * sizeof *run->plans);
    fk_bytes commands;

    if (!run || fk_keep(&commands, order->commands) < 0) {
        fk_free(run);
        return -ENOMEM;
    }
    *run = (struct run){
        .commands = commands,
        .done = order->done,
        .arg = order->arg,
        .advance = { .run = advance, .arg = run },
        .stage = { .topology = &cluster->topology,
                   .can_transact = order->can_transact,
                   .on_done = &run->advance },
        .count = count,
    };
    for (size_t i = 0; i < count; i++)
        run->plans[i] = is_transaction ? plan_transaction(order->table, commands, order->count)
                                       : plan_command(order->table, fk_resp_next_value(&commands));
    LIST_INSERT_HEAD(&cluster->runs, run, in_cluster);
    stage_start(&run->stage, run->plans, count);
    return 0;
}

int cluster_send_to(struct cluster *cluster, const char *url, fk_redis_frame_fn *done, void *arg,
                    fk_bytes commands, size_t count)
{
    struct topology *topology = &cluster->topology;
    struct node *node = url ? topology_node_at(topology, url) : topology_find(topology, NO_SLOT);

    return node ? node_send(node, done, arg, commands, count) : -ENOMEM;
}

int cluster_locate(struct cluster *cluster, struct command_table *table, fk_bytes command,
                   char url[NODE_URL_SIZE])
{
    struct plan plan = { .reach = REACH_ANY_NODE, .slot = NO_SLOT };

    if (command.len)
        plan = plan_command(table, command);
    if (plan.reach != REACH_FIRST_KEY && plan.reach != REACH_ANY_NODE)
        return -ENOTSUP;

    const struct node *node = topology_find(&cluster->topology, plan.slot);
    if (!node)
        return -EHOSTDOWN;
    snprintf(url, NODE_URL_SIZE, "%s", node->url);
    return 0;
}

/* Its stream has migrated, or its master is now a replica. CLIENT UNBLOCK words it otherwise. */
static bool was_unblocked_by_a_change(fk_bytes reply)
{
    fk_bytes code, first_word;

    fk_split(&reply, ' ', &code);
    fk_split(&reply, ' ', &first_word);
    return fk_equal(code, FK_LIT("-UNBLOCKED")) && !fk_equal(first_word, FK_LIT("client"));
}

enum redirect cluster_redirect(struct cluster *cluster, fk_bytes reply, char url[NODE_URL_SIZE])
{
    struct topology *topology = &cluster->topology;
    int slot = NO_SLOT;
    enum redirect redirect = endpoint_redirect(reply, url, &slot, url);

    if (redirect == REDIRECT_MOVED)
        topology_move(topology, slot, topology_node_at(topology, url));
    return was_unblocked_by_a_change(reply) ? REDIRECT_LATER : redirect;
}

struct node *const *cluster_masters(const struct cluster *cluster, size_t *count)
{
    *count = cluster->topology.master_count;
    return cluster->topology.masters;
}

const char *cluster_node_url(const struct cluster *cluster, size_t index)
{
    const struct node *node;

    TAILQ_FOREACH (node, &cluster->topology.nodes, in_cluster)
        if (node->is_listed && index-- == 0)
            return node->url;
    return NULL;
}

size_t cluster_count_unserved_slots(const struct cluster *cluster)
{
    size_t count = 0;

    for (int slot = 0; slot < SLOT_COUNT; slot++)
        count += !cluster->topology.by_slot[slot];
    return count;
}

static const struct {
    int err;
    enum error_kind kind;
    const char *text;
} explanations[] = {
    { -EHOSTDOWN, ERROR_UNAVAILABLE,
      "CLUSTERDOWN the cluster is not serving this slot; the command did not run" },
    { -EBUSY, ERROR_UNAVAILABLE,
      "TRYAGAIN the slot was still moving at the timeout; the command did not run" },
    { -EAGAIN, ERROR_UNAVAILABLE,
      "the command was not sent, since an earlier one for its slot got no answer" },
    { -EINPROGRESS, ERROR_UNAVAILABLE,
      "some of the cluster did not answer; the command may have run in part" },
    { -ESTALE, ERROR_UNAVAILABLE,
      "TRYAGAIN slots are moving, so the command ran but may have missed keys" },
    { -EACCES, ERROR_UNAVAILABLE,
      "the command ran but may have missed keys: the Redis user needs +cluster|nodes" },
    { -EPERM, ERROR_UNAVAILABLE, "a node refused MULTI; the command may have run" },
    { -ENOBUFS, ERROR_UNAVAILABLE, "the server has no memory for this command now" },
    { -ENOTSUP, ERROR_INVALID,
      "ERR this command is refused on a cluster: it would cover only one node" },
};

void cluster_explain(const struct cluster *cluster, int err, struct error *why)
{
    error_set(why, ERROR_UNAVAILABLE, "a node of the cluster is unreachable: %s",
              cluster->topology.owner.problem);
    for (size_t i = 0; i < sizeof explanations / sizeof *explanations; i++)
        if (explanations[i].err == err)
            error_set(why, explanations[i].kind, "%s", explanations[i].text);
}
