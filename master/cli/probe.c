#include "master/cli/probe.h"

#include <stdio.h>
#include <stdlib.h>

struct asking {
    struct backend backend;
    struct probe probe;
    bool done;
    FILE *nodes; /* unless NULL, gets the URL of each node of a cluster, with its NUL */
};

static void judge_cluster(struct asking *asking, const struct cluster *cluster)
{
    size_t unserved = cluster_count_unserved_slots(cluster);
    const char *url;

    if (unserved)
        error_set(&asking->probe.failure, ERROR_UNAVAILABLE, "%zu of its slots have no master",
                  unserved);
    for (size_t i = 0; (url = cluster_node_url(cluster, i)); i++)
        fwrite(url, strlen(url) + 1, 1, asking->nodes);
}

/* The node's own probe went first, so that has been answered. */
static void on_table(void *arg, int err, fk_bytes reply)
{
    struct asking *asking = arg;
    const struct backend *backend = &asking->backend;
    const struct outage *outage = node_outage(backend->node);
    struct probe *probe = &asking->probe;

    (void)reply;
    asking->done = true;
    probe->is_cluster = backend->is_cluster_node || backend->cluster;
    probe->is_replica = backend->node->role == ROLE_REPLICA && !probe->is_cluster;
    if (err) {
        backend_explain(backend, err, &probe->failure);
    } else if (backend->error.kind) {
        probe->failure = backend->error;
        outage = backend->unfit;
    } else if (outage) {
        error_set(&probe->failure, ERROR_UNAVAILABLE, "%s", outage->text);
    }
    probe->is_lasting = outage && outage->is_lasting;
    if (!probe->failure.kind && backend->cluster && asking->nodes)
        judge_cluster(asking, backend->cluster);
}

static struct probe ask(const struct backend_options *redis, FILE *nodes)
{
    static struct slot_cache no_slot_cache;
    struct backend_options options = *redis;
    struct asking asking = { .nodes = nodes };
    fk_loop *loop = NULL;

    options.slot_cache = &no_slot_cache;
    slot_cache_forget(&no_slot_cache);
    int err = fk_loop_new(&loop, &(fk_loop_options){ .memory = 16 * 1024 * 1024 });
    if (!err)
        err = backend_open(&asking.backend, loop, &options);
    if (!err)
        err = backend_await_table(&asking.backend, on_table, &asking);
    while (!err && !asking.done)
        fk_loop_turn(loop, FK_NEVER);
    if (err)
        error_set(&asking.probe.failure, ERROR_UNAVAILABLE, "%s", strerror(-err));
    if (loop) {
        backend_close(&asking.backend);
        fk_loop_free(loop);
    }
    return asking.probe;
}

struct probe probe_redis(const struct backend_options *redis)
{
    return ask(redis, NULL);
}

struct probe probe_every_node(const struct backend_options *redis)
{
    struct backend_options node = *redis;
    struct probe probe = { 0 };
    char *urls = NULL;
    size_t size = 0;
    FILE *nodes = open_memstream(&urls, &size);

    if (nodes)
        probe = ask(redis, nodes);
    if (!nodes || fclose(nodes) != 0)
        error_no_memory(&probe.failure);
    for (size_t at = 0; at < size && !probe.failure.kind; at += strlen(urls + at) + 1) {
        fk_redis_endpoint endpoint = { 0 };

        node.url = urls + at;
        struct error failure = probe_redis(&node).failure;
        fk_redis_url_endpoint(&endpoint, node.url);
        if (failure.kind)
            error_set(&probe.failure, ERROR_UNAVAILABLE, "its node at %s: %s", endpoint.address,
                      failure.text);
    }
    free(urls);
    return probe;
}
