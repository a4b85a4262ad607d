/*
 * A link: one connection after another, with back-off between them. They go to the first of a URL's
 * hosts that answers, or to wherever Sentinels say that the primary is.
 */
#ifndef LIB_REDIS_LINK_H
#define LIB_REDIS_LINK_H

#include "lib/redis/url.h"

#include <fyke/redis.h>

enum { FK__PROBLEM_SIZE = 256 };

/* Each on_ function may close and free the link. All but on_up and on_reply may be NULL. */
typedef struct {
    void (*on_up)(void *arg);                             /* the handshake has passed */
    void (*on_writable)(void *arg);                       /* there is room for commands again */
    void (*on_reply)(void *arg, int err, fk_bytes reply); /* one for each command; 0 or -ENOMEM */
    void (*on_progress)(void *arg, fk_time since); /* more of a reply has come, but not its end */
    void (*on_lost)(void *arg);                    /* a connection that was up has ended */
    void (*on_connect_failed)(void *arg, int err); /* -ETIMEDOUT if the server was silent */

    /* Needed with a `primary`. It is asked at the end of the handshake, until it says yes. */
    bool (*confirm_primary)(void *arg);
} fk__link_events;

/* What the Sentinels say. */
typedef struct {
    char address[FK__ADDRESS_SIZE]; /* empty until they have named one */
    char problem[FK__PROBLEM_SIZE]; /* why they have not; empty while they are first asked */
    bool is_being_promoted;         /* so it may still be a replica, and will hang up once */
} fk__primary;

/* DOWN -> UP, perhaps through WAITING. The end of a connection leads back to DOWN. */
typedef enum {
    FK__LINK_DOWN,    /* backing off, connecting, or in the handshake */
    FK__LINK_WAITING, /* for Redis to load its data, or for a primary to be named or promoted */
    FK__LINK_UP,
} fk__link_state;

/* The caller sets the first group of fields and zeroes the rest, which it may read. */
typedef struct {
    fk_loop *loop;
    const fk_redis_options *options; /* the link calls `on_message` itself */
    const fk__link_events *events;
    void *arg;
    const char *log_as; /* "Redis", say; NULL logs no outage */
    fk__redis_url url;
    const fk__primary *primary; /* NULL, or it takes the place of the URL's hosts */

    fk__link_state state;
    char address[FK__ADDRESS_SIZE]; /* of the last attempt */
    int host;                       /* the index of the URL's host to try next */
    int failed_hosts;               /* in a row, since the last back-off */
    fk_ref connection;
    size_t replies_due; /* on that connection */

    fk_timer retry;
    uint64_t attempts;
    fk_time attempted_at; /* when the last attempt began */
    fk_time backoff;
    fk_time reconnect_delay; /* takes the back-off's place when a working connection is replaced */
    bool retry_is_fixed;     /* fk__link_retry_soon() leaves the timer alone */
    bool outage_is_logged;
    char problem[FK__PROBLEM_SIZE]; /* why the last connection failed */

    char tls_name[256];   /* empty without one */
    char client_name[64]; /* likewise, and once the server has refused it */
} fk__link;

/* Starts to connect. If the URL asks for TLS, the options must have its settings. */
void fk__link_open(fk__link *link);

/* Ends the connection. No event follows. */
void fk__link_close(fk__link *link);

/* Replaces a connection that is up. It calls on_lost, and logs nothing. */
void fk__link_reconnect(fk__link *link);

/* For a link that is not up: gives up any attempt under way, and makes another at once. */
void fk__link_restart(fk__link *link);

/* How long after the last attempt fk__link_reconnect() would make the next. */
fk_time fk__link_reconnect_delay(const fk__link *link);

/* Shortens any current back-off, because a call is waiting. */
void fk__link_retry_soon(fk__link *link);

/* The connection if it can take commands now, or else NULL. */
fk_ctx *fk__link_writable_connection(const fk__link *link);

/* Writes `count` commands to that connection. */
void fk__link_write(fk__link *link, fk_ctx *ctx, fk_bytes commands, size_t count);

/*
 * How many bytes wait to be sent. If they are fewer than `before`, the server is reading, so the
 * deadline for its silence starts again.
 */
size_t fk__link_check_output(const fk__link *link, size_t before);

/* The text of the value under a name, in a reply that is an array of names and values; or "". */
fk_bytes fk__reply_field(fk_bytes reply, const char *name);

#endif
