/* An HTTP client's servers, and its connections to them. */
#include "lib/http_client/pool.h"

#include <fyke/log.h>
#include <fyke/socket.h>

#include <errno.h>
#include <stdlib.h>

int fk__http_pool_need_tls(fk_http_client *client)
{
    static const char *const protocols[] = { "http/1.1", NULL };

    if (client->options.tls)
        return 0;
    int err = fk_tls_new_client(&client->own_tls, &(fk_tls_options){ .protocols = protocols });
    client->options.tls = client->own_tls;
    return err;
}

int fk__http_pool_add_server(fk_http_client *client, const char *url)
{
    struct http_server *server = &client->servers[client->server_count++];

    server->text = strdup(url);
    if (!server->text)
        return -ENOMEM;

    /* The URL is left out, since its path or query may be a secret. */
    const char *expected = fk_http_parse_url(&server->url, server->text);
    if (expected) {
        fk_log(FK_LOG_ERROR, "http client: expected %s", expected);
        return -EINVAL;
    }
    return *server->url.tls_host ? fk__http_pool_need_tls(client) : 0;
}

struct http_server *fk__http_pool_choose_server(fk_http_client *client, uint64_t unreachable)
{
    struct http_server *down = NULL;

    for (size_t i = 0; i < client->server_count; i++) {
        size_t index = client->next_server;
        struct http_server *server = &client->servers[index];
        client->next_server = index + 1 < client->server_count ? index + 1 : 0;
        if (unreachable >> index & 1)
            continue;
        if (server->down_until <= fk_loop_now(client->loop))
            return server;
        if (!down || server->down_until < down->down_until)
            down = server;
    }
    return down;
}

int fk__http_pool_connect(struct connection **out, const fk_http_client *client,
                          const fk_http_url *url, const fk_handler *handler, fk_saved *saved)
{
    fk_tls_peer peer = { client->options.tls, url->tls_host };
    fk_http_client_codec_options codec = { .host = url->authority,
                                           .max_head = client->options.max_head };
    const fk_stage *with_tls =
        FK_PIPELINE(fk_tls_client(&peer), fk_http_client_codec(&codec), { .handler = handler });
    const fk_stage *pipeline = *url->tls_host ? with_tls : with_tls + 1;
    fk_socket_options socket = { .connect_timeout = client->options.connect_timeout,
                                 .write_timeout = client->options.timeout };
    fk_ref ref;
    int err = saved ? fk_restore_channel(client->loop, saved, pipeline, &socket, &ref)
                    : fk_connect(client->loop, url->address, pipeline, &socket, &ref);
    if (err)
        return err;

    fk_ctx *ctx = fk_ref_get(ref);
    if (!ctx)
        return -EPROTO;
    *out = fk_state(ctx);
    return 0;
}

void fk__http_pool_put(const fk_http_client *client, struct http_server *server,
                       struct connection *connection)
{
    connection->is_idle = connection->is_reused = true;
    connection->may_have_input = *server->url.tls_host;
    LIST_INSERT_HEAD(&server->idle, connection, link);
    fk_set_deadline(connection->ctx, client->options.idle_timeout);
}

void fk__http_pool_remove(struct connection *connection)
{
    if (connection->is_idle)
        LIST_REMOVE(connection, link);
    connection->is_idle = false;
}

void fk__http_pool_close_idle(struct connection *connection)
{
    fk__http_pool_remove(connection);
    fk_close(connection->ctx);
}

struct connection *fk__http_pool_take(const struct http_server *server)
{
    struct connection *connection, *next;

    LIST_FOREACH_SAFE (connection, &server->idle, link, next) {
        if (connection->may_have_input)
            continue;
        fk__http_pool_remove(connection);
        if (fk_is_open(connection->ctx))
            return connection;
    }
    return NULL;
}

void fk__http_pool_close(fk_http_client *client)
{
    for (size_t i = 0; i < client->server_count; i++) {
        while (!LIST_EMPTY(&client->servers[i].idle))
            fk__http_pool_close_idle(LIST_FIRST(&client->servers[i].idle));
        free(client->servers[i].text);
    }
    fk_tls_free(client->own_tls);
}
