/* The URLs of a cluster's nodes, and the replies that point from one node to another. */
#ifndef WORKER_GATEWAY_REDIS_CLUSTER_ENDPOINT_H
#define WORKER_GATEWAY_REDIS_CLUSTER_ENDPOINT_H

#include <fyke/bytes.h>
#include <fyke/redis.h>

#include <stdint.h>

enum { NODE_URL_SIZE = FK_REDIS_URL_SIZE };

/*
 * The URL of a node that the server at `from` has named, with the same scheme, credentials and
 * database. An empty host is that server's own. Returns false, with `url` unchanged, if no URL can
 * be made.
 */
bool endpoint_url(char url[NODE_URL_SIZE], const char *from, fk_bytes host, int64_t port);

/* Unless it is REDIRECT_NONE, the command did not run. */
enum redirect {
    REDIRECT_NONE,
    REDIRECT_MOVED, /* send it to the other node */
    REDIRECT_ASK,   /* send ASKING and then it to the other node, this once */
    REDIRECT_LATER, /* start again after a pause */
    REDIRECT_DOWN,  /* the cluster does not serve its slot now */
};

/* Judges a reply from the server at `from`. For MOVED and ASK, sets `slot` and `url`. */
enum redirect endpoint_redirect(fk_bytes reply, const char *from, int *slot,
                                char url[NODE_URL_SIZE]);

#endif
