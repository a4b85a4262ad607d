#include "worker/gateway/redis/link_pool.h"

#include <stdlib.h>

#define IDLE_TIME FK_SECONDS(10)

void link_close(struct link *link)
{
    fk_redis_close(link->redis);
    link->pool->count--;
    free(link);
}

static struct link *wake_up(struct link *link)
{
    LIST_REMOVE(link, among_idle);
    link->pool->idle_count--;
    fk_timer_cancel(link->pool->backend->loop, &link->expiry);
    return link;
}

static void close_idle(void *link)
{
    link_close(wake_up(link));
}

static struct link *open_link(struct link_pool *pool, const char *url)
{
    size_t url_size = strlen(url) + 1;
    struct link *link = malloc(sizeof *link + url_size);
    if (!link)
        return NULL;

    *link = (struct link){ .pool = pool, .expiry = { .run = close_idle, .arg = link } };
    fk_redis_options options = { .url = memcpy(link->url, url, url_size), .timeout = FK_NEVER };
    if (backend_open_link(pool->backend, &link->redis, options) < 0) {
        free(link);
        return NULL;
    }
    pool->count++;
    return link;
}

struct link *link_borrow(struct link_pool *pool, const char *url)
{
    struct link *link;

    LIST_FOREACH (link, &pool->idle, among_idle)
        if (strcmp(link->url, url) == 0)
            return wake_up(link);

    if (pool->count >= pool->limit && !LIST_EMPTY(&pool->idle))
        close_idle(LIST_FIRST(&pool->idle));
    return open_link(pool, url);
}

void link_give_back(struct link *link)
{
    LIST_INSERT_HEAD(&link->pool->idle, link, among_idle);
    link->pool->idle_count++;
    fk_timer_start(link->pool->backend->loop, &link->expiry, IDLE_TIME);
}

void link_pool_close_idle(struct link_pool *pool)
{
    for (struct link *link = LIST_FIRST(&pool->idle), *next; link; link = next) {
        next = LIST_NEXT(link, among_idle);
        close_idle(link);
    }
}
