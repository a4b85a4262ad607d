/* Listeners: channels that read connections. */
#ifndef FYKE_LISTENER_H
#define FYKE_LISTENER_H

#include <fyke/socket.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * What a listener's pipeline reads, up to 16 to a batch. A handler takes the connection by setting
 * *fd to -1; one that nobody takes is closed. The message cannot be kept.
 */
typedef struct {
    int *fd;
    fk_address peer;
} fk_accepted;

extern const fk_type fk_accepted_type;

typedef struct {
    const char *address;      /* a name stands for its first address; or udp:HOST:PORT */
    const fk_stage *pipeline; /* for each connection, or for a UDP socket: see fyke/udp.h */
    const fk_stage *filters;  /* for the listener itself, reading fk_accepted; NULL for UDP */
    fk_socket_options socket; /* for each connection */
    int backlog;              /* 0 is the system's maximum */
    bool unmetered;           /* fk_serve() leaves its connections and bytes out of the metrics */
    uint64_t reserved_[4];
} fk_listener;

/*
 * Serves connections on this loop, with no master or workers. `listener` is copied, with its stages
 * and their options. `out`, unless NULL, receives a reference for fk_close(), fk_pause() and
 * fk_local_address(). A name in the address is looked up during the call. Returns 0 or -errno.
 */
int fk_listen(fk_loop *loop, const fk_listener *listener, fk_ref *out);

#ifdef __cplusplus
}
#endif

#endif
