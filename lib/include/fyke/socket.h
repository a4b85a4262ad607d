/* Channels over sockets: TCP, Unix and, with the differences in fyke/udp.h, UDP. */
#ifndef FYKE_SOCKET_H
#define FYKE_SOCKET_H

#include <fyke/address.h>
#include <fyke/migration.h>
#include <fyke/pipeline.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Zero is the default in each field. FK_NEVER turns a timeout off. */
typedef struct {
    size_t high_water;       /* unwritable above it, and an accepted channel pauses; 64 KiB */
    size_t low_water;        /* writable again at or below it; half of high_water */
    size_t max_queued;       /* a write that finds more queued is -ENOBUFS; 64 MiB, for UDP 4 MiB */
    fk_time write_timeout;   /* output that does not move for this long is -ETIMEDOUT; 60 s */
    fk_time connect_timeout; /* for the look-up, and then for each address; 30 s */
    bool full_duplex;        /* an accepted channel does not pause for being unwritable */
    bool nagle;              /* leave out TCP_NODELAY */
    int keepalive;           /* seconds of silence before TCP probes the peer; 300, -1 is off */
    int send_buffer;         /* SO_SNDBUF; the kernel's */
    int receive_buffer;      /* SO_RCVBUF; the kernel's, or for a UDP listener 4 MiB */
    size_t max_datagram;     /* a longer one that arrives is -EMSGSIZE; any that UDP can carry */
    uint64_t reserved_[1];
} fk_socket_options;

/*
 * Makes a channel and starts to connect it, looking a name up off the loop and trying each of its
 * addresses. Writes wait in the queue until on_active. If no address answers, handlers get on_error
 * and are removed. `options` may be NULL. It is copied, as are the stages and their options.
 * `last`, unless NULL, receives a reference to the last stage. Returns 0, or -errno with no channel
 * made: -EINVAL for a bad address or options that contradict themselves. Only on_added runs during
 * the call.
 */
int fk_connect(fk_loop *loop, const char *address, const fk_stage *pipeline,
               const fk_socket_options *options, fk_ref *last);

/*
 * For on_save: takes along a channel that fk_connect() made, with its handlers' states and its
 * unsent output. The two leave together or not at all. `channel` refers to any of its handlers, and
 * may be empty or stale. Returns 0, or an error for on_save to return: -EAGAIN while that channel
 * is connecting, closing or busy.
 */
int fk_save_channel(fk_buf *state, fk_ref channel);

/*
 * For on_restore, in place of fk_connect() and with its last three arguments. The channel's
 * handlers are added and restored during the call. `last` is empty if there was no channel to save.
 * Returns 0, or -errno with that connection reset.
 */
int fk_restore_channel(fk_loop *loop, fk_saved *saved, const fk_stage *pipeline,
                       const fk_socket_options *options, fk_ref *last);

/* The two ends of the channel's socket. They return 0 or -errno. See also fyke/proxy.h. */
int fk_peer_address(const fk_ctx *ctx, fk_address *out);
int fk_local_address(const fk_ctx *ctx, fk_address *out);

/*
 * Whether fk_loop_spare_memory() is above `size`, after dropping other clients' unfinished input if
 * that helps: see `held_input` in fk_handler. Their handlers run during the call.
 */
bool fk_make_room(const fk_ctx *ctx, size_t size);

typedef enum {
    FK_PEER_SENDING, /* as far as is known; also of a channel that has no socket */
    FK_PEER_HUNG_UP, /* it has ended its output, and may be waiting for more input */
    FK_PEER_GONE,
} fk_peer_state;

/*
 * Asks the kernel what has become of the peer. Over TCP a close looks like a half-close, so this
 * also hastens the keepalive probes of a peer that has hung up: one that has closed is found to be
 * gone once its own system has forgotten the connection, which takes Linux a minute.
 */
fk_peer_state fk_probe_peer(const fk_ctx *ctx);

#ifdef __cplusplus
}
#endif

#endif
