/*
 * The state of an HTTP client. pool.c has its connections, call.c runs its calls, and fetch.c
 * gathers whole responses.
 */
#ifndef LIB_HTTP_CLIENT_STATE_H
#define LIB_HTTP_CLIENT_STATE_H

#include "lib/http_client/url.h"

#include <fyke/http_client.h>

#include <bsd/sys/queue.h>

struct http_server {
    fk_http_url url;
    char *text;         /* that `url` points into */
    fk_time down_until; /* it could not be reached, so the others go first until then */

    /* The last to be used is first, so that connections which are not needed run out. */
    LIST_HEAD(, connection) idle;
};

TAILQ_HEAD(http_calls, fk_http_call);

struct fk_http_client {
    fk_loop *loop;
    fk_http_client_options options; /* with the defaults filled in, and no URLs */
    fk_tls *own_tls;                /* or NULL */
    bool is_closed;

    struct http_calls active, waiting;
    size_t active_count;
    fk_timer waiting_timer; /* starts the first waiting call, or ends it when it times out */

    char problem[FK_HTTP_ADDRESS_SIZE + 128];
    size_t next_server, server_count;
    struct http_server servers[];
};

/* call.c */

void fk__http_calls_init(fk_http_client *client);

/* Ends every call with -ECANCELED. */
void fk__http_calls_cancel(fk_http_client *client);

/* Sets what fk_http_client_problem() says. With no `cause`, that is the error's own text. */
void fk__http_set_problem(const fk_http_call *call, int err, const char *cause);

#endif
