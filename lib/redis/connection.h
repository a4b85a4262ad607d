/* One connection to Redis, from connecting through the handshake to its end. */
#ifndef LIB_REDIS_CONNECTION_H
#define LIB_REDIS_CONNECTION_H

#include "lib/redis/handshake.h"

#include <fyke/tls.h>

/* Whoever uses a connection. It must stay where it is until on_end or fk__connection_abandon(). */
typedef struct {
    fk__redis_url url;
    fk_tls_peer peer; /* zeroed without TLS */
    fk_time timeout;  /* of a command; the connection's own deadlines follow from it */

    void *arg;
    void (*on_loading)(void *arg, const char *problem); /* the handshake must wait for Redis */
    void (*on_writable)(void *arg); /* the handshake has passed, or there is room again */
    void (*on_reply)(void *arg, int err, fk_bytes reply); /* one for each command; 0 or -ENOMEM */
    void (*on_progress)(void *arg, fk_time since); /* more of a reply has come, but not its end */

    void (*on_message)(void *arg, fk_bytes message); /* NULL unless it subscribes */

    /* Last. `err` is -ETIMEDOUT for silence and -ESHUTDOWN for the loop's. */
    void (*on_end)(void *arg, int err, const char *problem);
} fk__connection_owner;

/* Starts to connect. Returns 0, or what fk_connect() returned. */
int fk__connection_open(fk_ref *out, fk_loop *loop, const fk__connection_owner *owner);

/* Ends the connection if it is still there. Its owner hears no more of it. */
void fk__connection_abandon(fk_ref ref);

/* The connection if it can take commands now, or else NULL. */
fk_ctx *fk__connection_if_writable(fk_ref ref);

/*
 * How many bytes wait to be sent. If they are fewer than `before`, the server is taking them, and
 * its silence so far is not held against it.
 */
size_t fk__connection_check_output(fk_ref ref, size_t before);

/* Writes `count` commands, each of which is then owed a reply. */
void fk__connection_write(fk_ctx *ctx, fk_bytes commands, size_t count);

#endif
