/* A link: one connection after another to the same server, with back-off between them. */
#ifndef LIB_REDIS_LINK_H
#define LIB_REDIS_LINK_H

#include "lib/redis/connection.h"

#include <fyke/redis.h>

/* They are called from the loop, and each may close and free the link. */
typedef struct {
    void (*on_up)(void *arg);
    void (*on_writable)(void *arg); /* there is room again */
    void (*on_reply)(void *arg, int err, fk_bytes reply);
    void (*on_progress)(void *arg, fk_time since);
    void (*on_message)(void *arg, fk_bytes message); /* NULL unless the link subscribes */
    void (*on_lost)(void *arg);                      /* a connection that was up has ended */
    void (*on_failure)(void *arg, int err); /* an attempt has failed; -ETIMEDOUT is silence */
} fk__link_events;

typedef struct {
    fk_loop *loop;
    const fk__link_events *events;
    void *arg;

    fk__connection_owner owner;
    fk_tls *own_tls; /* for a rediss:// URL that came without settings */
    fk_ref connection;
    bool up;
    bool is_loading; /* the handshake waits for Redis to load its data */
    bool outage_logged;
    char problem[FK__PROBLEM_SIZE];

    fk_timer retry;
    uint64_t attempts;
    fk_time attempted; /* when the last one began */
    fk_time backoff;
    fk_time pause; /* in place of the back-off, when a sound connection is replaced */
    bool hurried;
} fk__link;

/* Makes a zeroed link start to connect. Returns as fk_redis_open() does. */
int fk__link_open(fk__link *link, fk_loop *loop, const fk_redis_options *options,
                  const fk__link_events *events, void *arg);

/* Ends the connection. No event follows. */
void fk__link_close(fk__link *link);

/* Replaces a connection that is up. It calls on_lost, and logs nothing. */
void fk__link_reconnect(fk__link *link);

/* How long after the last attempt fk__link_reconnect() would make the next. */
fk_time fk__link_pause(const fk__link *link);

/* Somebody is waiting: cuts the back-off short, if the link is in one. */
void fk__link_hurry(fk__link *link);

#endif
