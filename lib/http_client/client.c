/* Opens and closes an HTTP client. */
#include "lib/http_client/pool.h"

#include <fyke/log.h>

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

static fk_http_client_options with_defaults(const fk_http_client_options *given)
{
    fk_time timeout = given->timeout ? given->timeout : FK_SECONDS(60);

    return (fk_http_client_options){
        .tls = given->tls,
        .timeout = timeout,
        .connect_timeout =
            given->connect_timeout ? given->connect_timeout : MIN(FK_SECONDS(5), timeout / 2),
        .idle_timeout = given->idle_timeout ? given->idle_timeout : FK_SECONDS(4),
        .max_calls = given->max_calls ? given->max_calls : SIZE_MAX,
        .max_head = given->max_head,
        .max_body = given->max_body ? given->max_body : 64 * 1024 * 1024,
    };
}

int fk_http_client_open(fk_http_client **out, fk_loop *loop, const fk_http_client_options *options)
{
    size_t count = options->urls.count + (options->url != NULL);
    if (count == 0 || count > FK_HTTP_MAX_URLS) {
        fk_log(FK_LOG_ERROR, "http client: expected from 1 to %d URLs, not %zu", FK_HTTP_MAX_URLS,
               count);
        return -EINVAL;
    }
    fk_http_client *client = calloc(1, sizeof *client + count * sizeof *client->servers);
    if (!client)
        return -ENOMEM;

    client->loop = loop;
    client->options = with_defaults(options);
    fk__http_calls_init(client);

    int err = options->url ? fk__http_pool_add_server(client, options->url) : 0;
    for (size_t i = 0; i < options->urls.count && !err; i++)
        err = fk__http_pool_add_server(client, options->urls.items[i]);
    if (err)
        fk_http_client_close(client);
    else
        *out = client;
    return err;
}

void fk_http_client_close(fk_http_client *client)
{
    if (!client || client->is_closed)
        return;
    client->is_closed = true;
    fk__http_calls_cancel(client);
    fk__http_pool_close(client);
    free(client);
}

static void close_local(void *local)
{
    fk_http_client_close(*(fk_http_client **)local);
}

fk_http_client *fk_http_client_local(fk_loop *loop, const fk_http_client_options *options)
{
    static const fk_type type = { "HTTP client", sizeof(fk_http_client *), .drop = close_local };
    fk_http_client **local = fk_loop_local_for(loop, &type, options);

    return local && (*local || fk_http_client_open(local, loop, options) == 0) ? *local : NULL;
}

const char *fk_http_client_problem(const fk_http_client *client)
{
    return client->problem;
}
