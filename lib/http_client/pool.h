/* An HTTP client's servers, and its connections to them. */
#ifndef LIB_HTTP_CLIENT_POOL_H
#define LIB_HTTP_CLIENT_POOL_H

#include "lib/http_client/state.h"

/* The state of the last handler on a channel. It has a call, or is idle, or is closing. */
struct connection {
    LIST_ENTRY(connection) link; /* while `is_idle` */
    fk_ctx *ctx;
    fk_http_call *call;
    bool is_idle;
    bool is_reused;
    bool may_have_input; /* TLS may hold records that came with the last response */
    int err;             /* the first reason for its end */
    const char *cause;
};

/* Returns 0, -ENOMEM, or another error having logged why. */
int fk__http_pool_add_server(fk_http_client *client, const char *url);

/* Gives the client the default TLS settings, unless it has some. Returns 0 or -errno. */
int fk__http_pool_need_tls(fk_http_client *client);

/* The next in turn whose bit is not in `unreachable`, and if possible is not down; or NULL. */
struct http_server *fk__http_pool_choose_server(fk_http_client *client, uint64_t unreachable);

/*
 * Connects, or with `saved`, takes over a connection that has moved here. `handler` ends its
 * pipeline, and has a struct connection as its state. Returns 0 or -errno.
 */
int fk__http_pool_connect(struct connection **out, const fk_http_client *client,
                          const fk_http_url *url, const fk_handler *handler, fk_saved *saved);

/* Keeps a connection for reuse. Its handler gets on_deadline when it has been idle too long. */
void fk__http_pool_put(const fk_http_client *client, struct http_server *server,
                       struct connection *connection);

/* An idle connection that is ready for a request, or NULL. */
struct connection *fk__http_pool_take(const struct http_server *server);

/* Makes sure that a connection is not reused. The second also closes it. */
void fk__http_pool_remove(struct connection *connection);
void fk__http_pool_close_idle(struct connection *connection);

/* Closes the idle connections, and frees what the servers hold. */
void fk__http_pool_close(fk_http_client *client);

#endif
