#include "worker/gateway/redis/cluster/topology.h"

#include "worker/gateway/redis/cluster/endpoint.h"
#include "worker/gateway/redis/cluster/share.h"

#include <errno.h>
#include <stdlib.h>

/* Between two fetches of the map: when it is in doubt, and when all seems well. */
#define SHORTEST_INTERVAL FK_MS(100)
#define LONGEST_INTERVAL FK_SECONDS(5)

/* A node that takes in its first slot is in use, but not yet a master on the map. */
#define LINGER FK_SECONDS(1)

struct question {
    struct topology *topology;
    struct node *node;
    void (*done)(void *arg, int err);
    void *arg;
};

static fk_time now(const struct topology *topology)
{
    return fk_loop_now(topology->owner.loop);
}

struct node *topology_node_at(struct topology *topology, const char *url)
{
    struct node *node;

    TAILQ_FOREACH (node, &topology->nodes, in_cluster)
        if (strcmp(node->url, url) == 0)
            return node;
    node = node_new(&topology->owner, url);
    if (node)
        TAILQ_INSERT_TAIL(&topology->nodes, node, in_cluster);
    return node;
}

/* Takes [host, port, ...] from a range of slots. */
static struct node *take_node(struct topology *topology, const char *from, fk_bytes *range)
{
    fk_bytes fields = fk_resp_next_value(range);
    char url[NODE_URL_SIZE];

    fk_resp_next(&fields);
    fk_bytes host = frame_next(&fields);
    if (!endpoint_url(url, from, host, fk_resp_next(&fields).number))
        return NULL;

    struct node *node = topology_node_at(topology, url);
    if (node)
        node->is_listed = true;
    return node;
}

/* A range is [first slot, last slot, master, replica...]. */
static void learn_range(struct topology *topology, const char *from, fk_bytes range)
{
    fk_resp_next(&range);
    int64_t first = fk_resp_next(&range).number;
    int64_t last = fk_resp_next(&range).number;
    struct node *master = take_node(topology, from, &range);

    while (range.len)
        take_node(topology, from, &range);
    if (!master || first < 0 || last >= SLOT_COUNT) {
        topology->is_whole = false;
        return;
    }
    for (int64_t slot = first; slot <= last; slot++)
        topology->by_slot[slot] = master;
}

static void list_masters(struct topology *topology)
{
    const struct node *previous = NULL;

    topology->master_count = 0;
    topology->fingerprint = 0;
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        struct node *node = topology->by_slot[slot];
        if (!node)
            continue;
        if (!node->is_master)
            topology->masters[topology->master_count++] = node;
        node->share = share_add(node->is_master ? node->share : 0, slot);
        node->is_master = true;
        if (node == previous)
            continue;
        previous = node;

        const char *credentials_end = strrchr(node->url, '@');
        fk_bytes address =
            fk_text(credentials_end ? credentials_end + 1 : strchr(node->url, '/') + 2);
        topology->fingerprint = slot_checksum((uint16_t)(topology->fingerprint + slot), address);
    }
}

/* Only masters keep their links, and nodes that have left are forgotten. */
static void prune(struct topology *topology)
{
    for (struct node *node = TAILQ_FIRST(&topology->nodes), *next; node; node = next) {
        next = TAILQ_NEXT(node, in_cluster);
        if (node->is_master || node->calls > 0 || now(topology) - node->used_at < LINGER)
            continue;
        node_hang_up(node);
        if (!node->is_listed && node != topology->seed) {
            TAILQ_REMOVE(&topology->nodes, node, in_cluster);
            free(node);
        }
    }
}

static int learn(struct topology *topology, const char *from, fk_bytes reply)
{
    fk_bytes whole = reply;
    fk_resp_item ranges = fk_resp_next(&reply);
    struct node *node;

    /* A node that was reset knows of no slots, and must not make the worker forget the others. */
    if (ranges.kind != FK_RESP_ARRAY || ranges.number == 0)
        return -EHOSTDOWN;
    TAILQ_FOREACH (node, &topology->nodes, in_cluster)
        node->is_listed = node->is_master = false;
    memset(topology->by_slot, 0, sizeof topology->by_slot);
    topology->is_whole = true;
    while (reply.len)
        learn_range(topology, from, fk_resp_next_value(&reply));
    list_masters(topology);
    prune(topology);
    slot_cache_write(topology->slot_cache, topology->seed->url, whole);
    return 0;
}

static void on_slots(void *arg, int err, fk_bytes reply)
{
    struct question question = *(struct question *)arg;

    fk_free(arg);
    question.node->is_asked = false;
    if (!err)
        err = learn(question.topology, question.node->url, reply);
    question.topology->got_no_map = err;
    if (err)
        topology_mark_stale(question.topology);
    if (question.done)
        question.done(question.arg, err);
}

static int ask(struct question question)
{
    struct question *kept = fk_alloc(sizeof *kept);
    fk_bytes command = FK_LIT("*2\r\n$7\r\nCLUSTER\r\n$5\r\nSLOTS\r\n");
    int err = kept ? node_send(question.node, on_slots, kept, command, 1) : -ENOBUFS;

    if (err) {
        fk_free(kept);
        return err;
    }
    *kept = question;
    question.node->is_asked = true;
    return 0;
}

/* Nodes take turns, since any one may be cut off from the rest or about to fall silent. */
static struct node *next_in_turn(struct topology *topology, bool among_masters)
{
    struct node *node;

    TAILQ_FOREACH (node, &topology->nodes, in_cluster) {
        if (node->is_asked || node->is_silent ||
            (among_masters && (!node->is_master || node->is_down)))
            continue;
        TAILQ_REMOVE(&topology->nodes, node, in_cluster);
        TAILQ_INSERT_TAIL(&topology->nodes, node, in_cluster);
        break;
    }
    return node;
}

static void refresh(void *arg)
{
    struct topology *topology = arg;
    bool all_linked = true; /* only a link tells at once that its node has died */
    size_t live = 0;

    for (size_t i = 0; i < topology->master_count; i++) {
        live += node_is_live(topology->masters[i]);
        all_linked &= topology->masters[i]->redis != NULL;
    }

    /* A minority of the masters may be the side that has not heard of a failover. */
    struct node *node =
        next_in_turn(topology, 2 * live > topology->master_count && !topology->got_no_map);
    bool is_well = node && topology->is_whole && all_linked && live == topology->master_count;

    topology->refreshed_at = now(topology);
    topology->is_doubted = false;
    fk_timer_start(topology->owner.loop, &topology->refresh,
                   is_well ? LONGEST_INTERVAL : SHORTEST_INTERVAL);
    if (node)
        ask((struct question){ .topology = topology, .node = node });
}

void topology_mark_stale(struct topology *topology)
{
    fk_time delay = topology->refreshed_at + SHORTEST_INTERVAL - now(topology);

    /* A timer that is moved again and again would never be due. */
    if (!topology->owner.closed && !topology->is_doubted)
        fk_timer_start(topology->owner.loop, &topology->refresh, delay > 0 ? delay : 0);
    topology->is_doubted = true;
}

void topology_move(struct topology *topology, int slot, struct node *node)
{
    topology->by_slot[slot] = node;
    topology_mark_stale(topology);
}

int topology_fetch(struct topology *topology, void (*done)(void *arg, int err), void *arg)
{
    return ask((struct question){ topology, topology_find(topology, NO_SLOT), done, arg });
}

struct node *topology_find(struct topology *topology, int slot)
{
    if (slot != NO_SLOT) {
        if (!topology->by_slot[slot])
            topology_mark_stale(topology);
        return topology->by_slot[slot];
    }
    for (size_t i = 0; i < topology->master_count; i++)
        if (node_is_live(topology->masters[i]))
            return topology->masters[i];
    return topology->seed;
}

static void on_loss(void *arg)
{
    topology_mark_stale(arg);
}

int topology_open(struct topology *topology, fk_loop *loop, const fk_redis_options *seed,
                  struct slot_cache *slot_cache, fk_bytes slots)
{
    topology->owner = (struct node_owner){ .loop = loop,
                                           .tls = seed->tls,
                                           .timeout = seed->timeout,
                                           .on_loss = on_loss,
                                           .arg = topology };
    topology->slot_cache = slot_cache;
    topology->refresh = (fk_timer){ .run = refresh, .arg = topology };
    TAILQ_INIT(&topology->nodes);
    topology->seed = topology_node_at(topology, seed->url);
    if (!topology->seed)
        return -ENOMEM;
    learn(topology, seed->url, slots);
    refresh(topology);
    return 0;
}

void topology_close(struct topology *topology)
{
    struct node *node;

    topology->owner.closed = true;
    fk_timer_cancel(topology->owner.loop, &topology->refresh);
    TAILQ_FOREACH (node, &topology->nodes, in_cluster)
        node_hang_up(node);
}

void topology_clear(struct topology *topology)
{
    for (struct node *node = TAILQ_FIRST(&topology->nodes), *next; node; node = next) {
        next = TAILQ_NEXT(node, in_cluster);
        free(node);
    }
}
