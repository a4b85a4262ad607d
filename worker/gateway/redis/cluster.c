/*
 * The topology of a Redis Cluster, which takes a batch of commands as one Redis would.
 *
 *   cluster_route.c    finds each command's slot, and reads redirects
 *   cluster_fan_out.c  splits commands among the masters, and merges the replies
 *   slot_request.c     takes the commands of one slot to its master, through redirects
 *   slot_map.c         knows the nodes, and the master of each slot
 *   cluster_scan.c     runs one SCAN over all masters
 */
#include "worker/gateway/redis/cluster.h"

#include "worker/gateway/redis/cluster_fan_out.h"

#include <errno.h>
#include <stdlib.h>

/* The commands of one backend_send(). They go out in one fan-out after another. */
struct cluster_call {
    LIST_ENTRY(cluster_call) in_cluster;
    fk_bytes commands; /* kept */
    fk_redis_frame_fn *done;
    void *arg;
    fk_task advance;
    struct fan_out fan_out;
    size_t finished; /* of the routes */
    size_t count;
    struct cluster_route routes[];
};

struct cluster {
    struct topology topology;
    LIST_HEAD(, cluster_call) calls;
    struct slot_map map;
};

static struct slot_map *map_of(struct topology *topology)
{
    return &((struct cluster *)topology)->map;
}

static void advance(void *arg)
{
    struct cluster_call *call = arg;

    call->finished += fan_out_finish(&call->fan_out, call->done, call->arg);
    if (call->finished < call->count) {
        fan_out_start(&call->fan_out, call->routes + call->finished, call->count - call->finished);
        return;
    }
    LIST_REMOVE(call, in_cluster);
    fk_drop(&call->commands);
    fk_free(call);
}

static int cluster_send_to(struct topology *topology, const char *url, fk_redis_frame_fn *done,
                           void *arg, fk_bytes commands, size_t count)
{
    struct slot_map *map = map_of(topology);
    struct node *node = url ? slot_map_node_at(map, url) : slot_map_find(map, NO_SLOT);

    return node ? node_send(node, done, arg, commands, count) : -ENOMEM;
}

static int cluster_send(struct topology *topology, fk_redis_frame_fn *done, void *arg,
                        fk_bytes lent, size_t count)
{
    if (!topology->table)
        return cluster_send_to(topology, NULL, done, arg, lent, count);

    bool is_transaction = fk_equal_nocase(frame_open(lent).name, FK_LIT("multi"));
    size_t route_count = is_transaction ? 1 : count;
    struct cluster_call *call = fk_alloc(sizeof *call + route_count * sizeof *call->routes);
    fk_bytes commands;

    if (!call || fk_keep(&commands, lent) < 0) {
        fk_free(call);
        return -ENOMEM;
    }
    *call = (struct cluster_call){
        .commands = commands,
        .done = done,
        .arg = arg,
        .advance = { .run = advance, .arg = call },
        .fan_out = { .map = map_of(topology), .on_done = &call->advance },
        .count = route_count,
    };
    for (size_t i = 0; i < route_count; i++)
        call->routes[i] =
            is_transaction ? cluster_route_transaction(topology->table, commands, count)
                           : cluster_route_command(topology->table, fk_resp_next_value(&commands));
    LIST_INSERT_HEAD(&((struct cluster *)topology)->calls, call, in_cluster);
    fan_out_start(&call->fan_out, call->routes, route_count);
    return 0;
}

static int cluster_locate(struct topology *topology, fk_bytes command, const char **url)
{
    struct cluster_route route = { .routing = ROUTING_ANY_NODE, .slot = NO_SLOT };

    if (command.len && !topology->table)
        return -EHOSTDOWN;
    if (command.len)
        route = cluster_route_command(topology->table, command);
    if (route.routing != ROUTING_FIRST_KEY && route.routing != ROUTING_ANY_NODE)
        return -ENOTSUP;

    const struct node *node = slot_map_find(map_of(topology), route.slot);
    if (!node)
        return -EHOSTDOWN;
    *url = node->url;
    return 0;
}

/* UNBLOCKED, unless by CLIENT UNBLOCK, means that a key has migrated or a master was demoted. */
static enum redirect cluster_redirect(struct topology *topology, fk_bytes reply,
                                      char url[NODE_URL_SIZE])
{
    struct slot_map *map = map_of(topology);
    int slot = NO_SLOT;
    enum redirect redirect = cluster_read_redirect(reply, url, &slot, url);

    if (redirect == REDIRECT_MOVED)
        slot_map_move(map, slot, slot_map_node_at(map, url));
    if (fk_starts_with(reply, FK_LIT("-UNBLOCKED ")) &&
        !fk_starts_with(reply, FK_LIT("-UNBLOCKED client ")))
        return REDIRECT_LATER;
    return redirect;
}

static const char *cluster_node_url(const struct topology *topology, size_t index)
{
    const struct cluster_node *each;

    TAILQ_FOREACH (each, &((const struct cluster *)topology)->map.nodes, in_map)
        if (each->listing != NOT_LISTED && index-- == 0)
            return each->url;
    return NULL;
}

/* The errors that only a cluster has. */
static const struct {
    int err;
    enum error_kind kind;
    const char *text;
} descriptions[] = {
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
    { -EBADMSG, ERROR_UNAVAILABLE,
      "a node's reply to EXEC does not fit the commands; the command may have run" },
    { -ENOBUFS, ERROR_UNAVAILABLE, "the server has no memory for this command now" },
    { -ENOTSUP, ERROR_INVALID, ONE_NODE_ERROR },
};

static bool cluster_describe_error(const struct topology *topology, int err, struct error *error)
{
    error_set(error, ERROR_UNAVAILABLE, "a node of the cluster is unreachable: %s",
              topology->group.problem);
    for (size_t i = 0; i < sizeof descriptions / sizeof *descriptions; i++)
        if (descriptions[i].err == err)
            error_set(error, descriptions[i].kind, "%s", descriptions[i].text);
    return err != -ECONNRESET;
}

static void cluster_close(struct topology *topology)
{
    struct cluster *cluster = (struct cluster *)topology;

    slot_map_close(&cluster->map);
    while (!LIST_EMPTY(&cluster->calls)) {
        struct cluster_call *call = LIST_FIRST(&cluster->calls);
        fan_out_cancel(&call->fan_out);
        fk_task_cancel(&call->advance);
        advance(call);
    }
    slot_map_clear(&cluster->map);
    free(cluster);
}

static const struct topology_ops cluster_ops = {
    .is_sharded = true,
    .retry_delay = FK_MS(20),
    .send = cluster_send,
    .send_to = cluster_send_to,
    .locate = cluster_locate,
    .redirect = cluster_redirect,
    .node_url = cluster_node_url,
    .describe_error = cluster_describe_error,
    .close = cluster_close,
};

int cluster_open(struct topology **out, struct link_factory *links, const char *url,
                 struct slot_cache *slot_cache, fk_bytes slots)
{
    struct cluster *cluster = calloc(1, sizeof *cluster);
    if (!cluster)
        return -ENOMEM;

    cluster->topology = (struct topology){ .ops = &cluster_ops, .group.links = links };
    int err = slot_map_open(&cluster->map, &cluster->topology, url, slot_cache, slots);
    if (err)
        free(cluster);
    else
        *out = &cluster->topology;
    return err;
}
