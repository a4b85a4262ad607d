/* The socket stage, which heads the pipeline of every connection. */
#ifndef LIB_NET_SOCKET_H
#define LIB_NET_SOCKET_H

#include "lib/net/accept.h"
#include "lib/net/outbound.h"
#include "lib/net/receive_size.h"
#include "lib/pipeline/channel.h"

#include <fyke/socket.h>

typedef struct {
    fk_watch watch; /* its descriptor is -1 until connected */
    fk__outbound *output;
    fk__receive_size receive_size;
    uint8_t seconds_lingered;
    bool accepted : 1;
    bool adopted : 1; /* its options are those of a fk__listener_config */
    bool draining : 1;
    bool staying : 1;     /* it was to move, and cannot */
    bool settling : 1;    /* it is paused so that it can move */
    bool reading : 1;     /* a flush will follow this batch of reads */
    bool input_waits : 1; /* it arrived during a pause, so it is not watched for */
    bool hung_up : 1;
    bool input_ended : 1;
    bool said_all : 1;      /* see fk_expect_no_input() */
    bool blocked : 1;       /* output waits for the socket to take more */
    bool output_ending : 1; /* when the queue is empty */
    bool output_ended : 1;
    bool dropped : 1; /* a write, for coming after the end */
    bool lingering : 1;
    bool heard : 1; /* from the peer, during this second of lingering */
} fk__socket;

static inline fk__socket *fk__socket_of(const fk_ctx *head)
{
    return fk__state(head);
}

static inline const fk_socket_options *fk__socket_options(const fk_ctx *head)
{
    return head->cfg;
}

/* For a socket that is `adopted`. */
static inline const fk__listener_config *fk__socket_listener_config(const fk_ctx *head)
{
    return (const fk__listener_config *)((const char *)head->cfg -
                                         offsetof(fk__listener_config, options));
}

static inline bool fk__socket_is_metered(const fk_ctx *head)
{
    return fk__socket_of(head)->adopted && fk__socket_listener_config(head)->received;
}

/* Then a client is read in sips, and any output that it leaves unread makes it unwritable. */
static inline bool fk__socket_is_rationed(const fk_ctx *head)
{
    return fk__socket_of(head)->accepted && fk_loop_spare_memory(head->channel->loop) == 0;
}

/* Whether a close has nothing to wait for from the peer. */
static inline bool fk__socket_is_done_reading(const fk_ctx *head)
{
    const fk__socket *socket = fk__socket_of(head);

    return socket->input_ended || (socket->said_all && head->channel->closing);
}

/* Watches for whatever the socket's state calls for. */
static inline void fk__socket_watch(fk_ctx *head)
{
    fk__socket *socket = fk__socket_of(head);
    bool done = fk__socket_is_done_reading(head);
    bool read = !done && (!socket->input_waits || head->channel->closing);
    unsigned unread = socket->hung_up || done ? 0U : FK_HANGUP;
    unsigned events = (read ? FK_READABLE : unread) | (socket->blocked ? FK_WRITABLE : 0U);
    int err = socket->watch.fd < 0 ? 0 : fk_watch_set(head->channel->loop, &socket->watch, events);

    if (err)
        fk_fail(head, err);
}

/* socket.c. A client channel has no descriptor until it starts, and its own copy of `options`. */
int fk__socket_new_client(fk__channel **out, fk_loop *loop, const fk_socket_options *options);
void fk__socket_start(fk__channel *channel, int fd);

/* The head of the accepted channel in a slot below fk__loop_registry_size(), or NULL. */
fk_ctx *fk__socket_accepted_at(const fk_loop *loop, uint32_t slot);

/* Like fk__socket_adopt(), for a listener on this loop, which is from fk__config_keep(). */
int fk__socket_serve(fk_loop *loop, int fd, const fk_listener *listener);

/* input.c: the socket is readable, or its peer has hung up. */
void fk__socket_receive(fk_ctx *head);
void fk__socket_hang_up(fk_ctx *head);

/* output.c */
void fk__socket_write(fk_ctx *head, fk_msg msg);
void fk__socket_flush(fk_ctx *head);
void fk__socket_send(fk_ctx *head); /* a flush that does not wait to be told there is room */
void fk__socket_check_high_water(fk_ctx *head);
void fk__socket_check_low_water(fk_ctx *head);
void fk__socket_meet_deadline(fk_ctx *head);

/* The handler at the head of every socket's pipeline. */
const fk_handler *fk__socket_handler(void);

/* moving.c */
enum { FK__SOCKET_STATE_VERSION = 1 };
int fk__socket_save(fk_ctx *head, fk_buf *state);
int fk__socket_restore(fk_ctx *head, fk_bytes state);

/* options.c */
size_t fk__socket_high_water(const fk_socket_options *options);
bool fk__socket_options_are_valid(const fk_socket_options *options);

/* A non-blocking stream socket with the kernel-side options set, or -errno. */
int fk__socket_open(int family, const fk_socket_options *options);

/* Sets those options that the kernel keeps. Returns 0 or -errno. */
int fk__socket_apply_options(int fd, int family, const fk_socket_options *options);

#endif
