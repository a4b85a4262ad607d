/* The fyke command: the gateway, as a program on fk_serve(). */
#include "master/cli/banner.h"
#include "master/cli/private_redis.h"
#include "master/cli/regions.h"
#include "master/cli/settings.h"
#include "master/cli/token.h"
#include "master/cli/token_sections.h"
#include "worker/gateway/http/access_log.h"
#include "worker/gateway/http/handler.h"
#include "worker/gateway/redis/metrics.h"

/* What the server provides for itself, where the user has not. */
struct provisions {
    struct folder folder;
    struct private_redis redis;
    char token[TOKEN_SIZE];
};

static fk_bytes log_target(const fk_http_request *request)
{
    return label_request(&settings.gateway, request);
}

static int on_configure(fk_master *master, void *arg)
{
    (void)arg;
    settings.gateway.drain_timeout = fk_master_drain_timeout(master);
    settings.gateway.worker_memory = fk_master_worker_memory(master);
    settings.http.log_target = log_target;
    settings.http.on_status = metrics_count_response;
    gateway_configure_http(&settings.gateway, &settings.http);

    int err = gateway_register_metrics(&settings.gateway);
    if (!err)
        err = settings_check(master);
    if (!err && fk_master_is_trial(master))
        err = settings_ask_each_redis(fk_master_is_check(master));
    return err;
}

static void log_each_redis(const struct provisions *own)
{
    const struct gateway *gateway = &settings.gateway;

    if (own->redis.url[0])
        fk_log(FK_LOG_INFO, "using a private Redis, with its data in %s", own->folder.path);
    else
        fk_log(FK_LOG_INFO, "using Redis at %s", settings_redis_place(gateway->redis.url).text);
    for (size_t i = 0; i < gateway->more_count; i++) {
        const struct gateway_token *token = &gateway->more_tokens[i];
        if (token->url)
            fk_log(FK_LOG_INFO, "using Redis at %s for [token %s]",
                   settings_redis_place(token->url).text, token->name);
    }
}

static int add_notes(fk_master *master, const struct provisions *own)
{
    const char *folder = own->folder.path;
    int err = own->redis.url[0]
                  ? fk_master_add_note(master, "Redis", "private: %s -s %s/redis.sock",
                                       private_redis_cli(&own->redis), folder)
                  : fk_master_add_note(master, "Redis", "%s",
                                       settings_redis_place(settings.gateway.redis.url).text);

    return err || !own->token[0] ? err : fk_master_add_note(master, "Token", "in %s/token", folder);
}

static int on_bound(fk_master *master, void *arg)
{
    struct provisions *own = arg;
    struct gateway *gateway = &settings.gateway;
    int err = regions_share(master, gateway);

    if (!err && (!gateway->redis.url || !gateway->token))
        err = folder_open(&own->folder, master, settings.data_dir);
    if (!err && !gateway->redis.url) {
        err = private_redis_add(&own->redis, master, &own->folder);
        gateway->redis.url = own->redis.url;
    }
    if (!err && !gateway->token) {
        err = token_load(own->token, master, &own->folder);
        gateway->token = own->token;
    }
    if (!err)
        log_each_redis(own);
    return err ? err : add_notes(master, own);
}

static int on_worker_start(fk_loop *loop, void *arg)
{
    (void)arg;
    return gateway_start(&settings.gateway, loop);
}

static void on_ready(fk_master *master, void *arg)
{
    const struct provisions *own = arg;

    banner_print(fk_master_address(master, 0), fk_master_has_tls(master),
                 own->token[0] ? own->token : NULL, own->folder.path, own->redis.url[0],
                 fk_master_admin_address(master));
}

static void on_worker_stop(fk_loop *loop, void *arg)
{
    (void)loop;
    (void)arg;
    gateway_stop(&settings.gateway);
}

static void on_take_over(fk_loop *loop, fk_bytes state, void *arg)
{
    (void)loop;
    (void)arg;
    gateway_take_over(&settings.gateway, state);
}

static const char *check_health(void *arg)
{
    (void)arg;
    return gateway_check_health(&settings.gateway);
}

int main(int argc, char **argv)
{
    static struct provisions own;
    const fk_server server = {
        .name = "fyke",
        .command = "serve",
        .summary = "Serves Redis over HTTP, to Upstash's clients and to curl.",
        .examples =
            "  fyke serve\n"
            "  FYKE_TOKEN=secret fyke serve --listen 0.0.0.0:8079 --redis redis://db:6379\n",
        .listen = "127.0.0.1:8079",
        .pipeline = FK_PIPELINE(fk_http_server(&settings.http),
                                { &gateway_handler, &settings.gateway, NULL }),
        /* A job's rounds bound what is queued, and a reply may be as large as memory allows. */
        .socket = { .max_queued = SIZE_MAX },
        .protocols = (const char *const[]){ "http/1.1", "http/1.0", NULL },
        .options = settings_table,
        .sections = token_sections,
        .arg = &own,
        .on_configure = on_configure,
        .on_bound = on_bound,
        .on_worker_start = on_worker_start,
        .on_ready = on_ready,
        .on_worker_stop = on_worker_stop,
        .check_health = check_health,
        .on_drain_timeout = on_worker_stop,
        .on_take_over = on_take_over,
    };

    int status = fk_serve(argc, argv, &server);

    private_redis_finish(&own.redis);
    return status;
}
