/* Runs a real backend on a loop of its own, so that the master tries just what a worker needs. */
#include "master/cli/probe.h"

#include <argz.h>
#include <stdlib.h>

struct probe {
    fk_loop *loop;
    struct backend backend;
    struct backend_diagnosis diagnosis;
    bool done;
};

static void on_table(void *arg, int err, fk_bytes reply)
{
    struct probe *probe = arg;

    (void)reply;
    probe->diagnosis = backend_diagnose(&probe->backend, err);
    probe->done = true;
}

/* Leaves the backend open, for close_probe(). */
static void run_probe(struct probe *probe, struct backend_options options)
{
    static struct slot_cache empty_slot_cache;

    slot_cache_clear(&empty_slot_cache);
    options.slot_cache = &empty_slot_cache;
    *probe = (struct probe){ 0 };
    int err = fk_loop_new(&probe->loop, &(fk_loop_options){ .memory = 16 * 1024 * 1024 });
    if (!err)
        err = backend_open(&probe->backend, probe->loop, &options);
    if (!err)
        err = backend_await_table(&probe->backend, on_table, probe);
    while (!err && !probe->done)
        fk_loop_turn(probe->loop, FK_NEVER);
    if (err)
        error_set(&probe->diagnosis.failure, ERROR_UNAVAILABLE, "%s", strerror(-err));
}

static void close_probe(struct probe *probe)
{
    backend_close(&probe->backend);
    if (probe->loop)
        fk_loop_free(probe->loop);
}

struct backend_diagnosis probe_redis(const struct backend_options *redis)
{
    struct probe probe;

    run_probe(&probe, *redis);
    close_probe(&probe);
    return probe.diagnosis;
}

struct backend_diagnosis probe_every_node(const struct backend_options *redis)
{
    struct backend_options node = *redis;
    struct probe seed;
    struct error *failure = &seed.diagnosis.failure;
    char *urls = NULL; /* copied, so that the seed can close before the next probe */
    size_t size = 0;

    run_probe(&seed, *redis);
    if (!failure->kind && seed.diagnosis.unserved_slots)
        error_set(failure, ERROR_UNAVAILABLE, "%zu of its slots have no master",
                  seed.diagnosis.unserved_slots);
    for (size_t i = 0; !failure->kind && (node.url = backend_node_url(&seed.backend, i)); i++)
        if (argz_add(&urls, &size, node.url) != 0)
            error_no_memory(failure);
    close_probe(&seed);

    for (node.url = urls; node.url && !failure->kind; node.url = argz_next(urls, size, node.url)) {
        struct error error = probe_redis(&node).failure;
        fk_redis_endpoint endpoint = { 0 };

        fk_redis_url_endpoint(&endpoint, node.url);
        if (error.kind)
            error_set(failure, ERROR_UNAVAILABLE, "its node at %s: %s", endpoint.address,
                      error.text);
    }
    free(urls);
    return seed.diagnosis;
}
