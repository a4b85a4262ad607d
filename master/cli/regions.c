#include "master/cli/regions.h"

#include "worker/gateway/core/scripts.h"

static void *share(fk_master *master, const char *name, size_t size, int *err)
{
    void *memory = NULL;

    if (!*err)
        *err = fk_master_shared_region(master, name, size, &memory);
    return memory;
}

int regions_share(fk_master *master, struct gateway *gateway)
{
    struct store_options *cache = &gateway->cache;
    size_t redis_count = 1 + gateway->more_count;
    int err = 0;

    gateway->scripts = share(master, "scripts", scripts_size(), &err);
    gateway->slot_caches = share(master, "clusters", redis_count * sizeof(struct slot_cache), &err);
    cache->redis_count = redis_count;
    cache->start = fk_clock_now();
    cache->peer_list = share(master, "cache-peers", sizeof(struct peer_list), &err);
    if (cache->prefixes.count)
        cache->directory = share(master, "cache", directory_size(redis_count), &err);
    return err;
}
