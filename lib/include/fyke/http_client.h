/*
 * An HTTP/1.1 client for one service, with a pool of kept connections, and a reverse proxy on top
 * of it. A client belongs to one loop. It follows no redirect, and decodes no Content-Encoding.
 *
 * A request is a fk_http_request, as fyke/http_client_codec.h describes. It is sent again only if
 * that is safe: it had not been sent, or its method is idempotent and a kept connection ended
 * before any of the response came.
 *
 * Callbacks run on the loop, never inside the function that starts the call. An error is one of
 * these, and fk_http_client_problem() says more:
 *   -ENOTCONN    no connection could be made, or verified, so the request was not sent
 *   -ECONNRESET  the connection was lost, and the request may have run
 *   -ETIMEDOUT   the server took too long, and the request may have run or may yet
 *   -EPROTO      the response is malformed or ambiguous
 *   -EMSGSIZE    the response is too large
 *   -EINVAL      the request is not valid HTTP
 *   -ENOMEM      memory ran out, and the request may have run
 *   -ECANCELED   the client was closed, or its loop is shutting down
 */
#ifndef FYKE_HTTP_CLIENT_H
#define FYKE_HTTP_CLIENT_H

#include <fyke/http_client_codec.h>
#include <fyke/migration.h>
#include <fyke/option.h>
#include <fyke/tls.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fk_http_client fk_http_client;

enum { FK_HTTP_MAX_URLS = 64 };

/* Set `url` or `urls`. Zero is the default in each other field. FK_NEVER turns a timeout off. */
typedef struct {
    /*
     * http[s]://HOST[:PORT][/PATH][?QUERY], HOST:PORT or unix:PATH. Its path and its query go
     * before those of each request.
     */
    const char *url;
    /* Servers that take turns. One that cannot be reached is passed over for a while. */
    fk_option_list urls;
    /*
     * For https: from fk_tls_new_client(), and not to be freed before the client. Without it, the
     * client reads the system's trusted certificates as it opens.
     */
    const fk_tls *tls;

    fk_time timeout;         /* for a whole fetch, or each wait of a streamed call; 60 s */
    fk_time connect_timeout; /* for each address, and for TLS; 5 s, or half of `timeout` if less */
    fk_time idle_timeout;    /* how long an unused connection is kept; 4 s */
    size_t max_calls;        /* under way at once, while others wait their turn; no limit */
    size_t max_head;         /* bytes of a response's fields; 32 KiB */
    size_t max_body;         /* of a response to fk_http_fetch(); 64 MiB */

    uint64_t reserved_[8];
} fk_http_client_options;

/* NULL if the URL can be used, or else what was expected of it. Fits an fk_option's `check`. */
const char *fk_http_check_url(const char *url);

enum { FK_HTTP_MAX_HOST = 255, FK_HTTP_ADDRESS_SIZE = FK_HTTP_MAX_HOST + sizeof "[]:65535" };

/* Such a URL in parts, for a channel of your own. */
typedef struct {
    char address[FK_HTTP_ADDRESS_SIZE];   /* as fk_connect() reads it */
    char authority[FK_HTTP_ADDRESS_SIZE]; /* for Host */
    char tls_host[FK_HTTP_MAX_HOST + 1];  /* what the certificate must cover; empty without TLS */
    fk_bytes path, query;                 /* views of the text */
    uint64_t reserved_[2];
} fk_http_url;

/* Returns as fk_http_check_url() does. */
const char *fk_http_parse_url(fk_http_url *url, const char *text);

/* Makes a client, which connects when it is called. `options` is copied. Returns 0 or -errno. */
int fk_http_client_open(fk_http_client **out, fk_loop *loop, const fk_http_client_options *options);

/*
 * Ends the calls that are under way with -ECANCELED, at once, and frees the client. Any callback
 * may close. Close before freeing the loop. Accepts NULL.
 */
void fk_http_client_close(fk_http_client *client);

/*
 * The loop's own client for these options, which is opened at first use and closed with the loop.
 * It is found by the options' address, so they must be static. NULL if it cannot be opened.
 */
fk_http_client *fk_http_client_local(fk_loop *loop, const fk_http_client_options *options);

/* In a callback that has an error: the server and the cause, in words for a log. */
const char *fk_http_client_problem(const fk_http_client *client);

/* The response is lent, with its whole body. It is NULL if `err` is not 0. A 404 is a response. */
typedef void fk_http_fetch_fn(void *arg, int err, const fk_http_response *response);

/*
 * Sends a request, which is lent and has its whole body. A draining worker waits for the answer.
 * Returns 0, and `done` is called once; or -EINVAL, -ENOMEM, -ECANCELED or, for a NULL client,
 * -ENOTCONN, and it is not.
 */
int fk_http_fetch(fk_http_client *client, fk_http_fetch_fn *done, void *arg,
                  const fk_http_request *request);

/* A call whose bodies are streamed. It is valid until on_end, or until it is cancelled. */
typedef struct fk_http_call fk_http_call;

/*
 * Messages are lent. Any callback but on_end may write, pause or cancel.
 *
 * After a 101 the call is a tunnel with no timeout. Its chunks are the connection's bytes, and a
 * last one is a half-close. It ends when both directions have.
 */
typedef struct {
    void (*on_response)(void *arg, const fk_http_response *response); /* any 1xx, then the final */
    void (*on_chunk)(void *arg, const fk_http_chunk *chunk);          /* if `body_follows` */
    void (*on_writable)(void *arg);                                   /* may be NULL */

    /* Last, and once: with 0 when the response is complete, even if the request is not. */
    void (*on_end)(void *arg, int err);

    uint64_t reserved_[4];
} fk_http_call_handler;

/*
 * Starts a call. The request is lent, and its `id` comes back in the response and its chunks. The
 * handler must outlive the call. Returns 0, -ENOMEM or -ECANCELED.
 */
int fk_http_call_start(fk_http_call **out, fk_http_client *client, const fk_http_request *request,
                       const fk_http_call_handler *handler, void *arg);

/* Sends the next piece of a request that has `body_follows`. The chunk's `id` is ignored. */
void fk_http_call_write(fk_http_call *call, const fk_http_chunk *chunk);

/* If it is false, hold further chunks back until on_writable. */
bool fk_http_call_is_writable(const fk_http_call *call);

/* Back-pressure on the response. The timeout does not run during a pause. */
void fk_http_call_pause(fk_http_call *call);
void fk_http_call_resume(fk_http_call *call);

/* Ends the call with no further callback. An unfinished one resets its connection. */
void fk_http_call_cancel(fk_http_call *call);

/*
 * For on_save: takes the call along, with its connection. Cancel it in on_removed as usual.
 * Returns 0, or an error for on_save to return: -EAGAIN while it is connecting, for one.
 */
int fk_http_call_save(const fk_http_call *call, fk_buf *state);

/* For on_restore, in place of fk_http_call_start(). The call is not paused. Returns 0 or -errno. */
int fk_http_call_restore(fk_http_call **out, fk_http_client *client, fk_saved *saved,
                         const fk_http_call_handler *handler, void *arg);

/*
 * A stage, named "http proxy", that answers each request by passing it to `*client`, which is read
 * when a request comes. Put it last, after the server codec. It streams bodies both ways, becomes a
 * tunnel after an upgrade, and moves with its call.
 */
fk_stage fk_http_proxy(fk_http_client *const *client);

#ifdef __cplusplus
}
#endif

#endif
