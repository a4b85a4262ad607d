/*
 * Topics: named groups of channels that span all the workers of a server, or else one loop.
 *
 * A member gets every message that is published to its topic after it has joined, its own too, once
 * and never during the call. Messages from one channel, shard or loop keep their order. A large one
 * is in memory once, whatever the number of members and workers. Memberships end with the channel,
 * or move with it to another worker.
 *
 * A member that reads too slowly fails with -ENOBUFS, at its socket's `max_queued` or once it has
 * more queued than its worker has memory to spare. One that may have missed messages, as when its
 * worker was stalled, gets the error FK_TOPIC_GAP in their place. Unhandled, that closes the
 * channel; handled, the messages go on.
 */
#ifndef FYKE_TOPIC_H
#define FYKE_TOPIC_H

#include <fyke/pipeline.h>

#include <errno.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    FK_TOPIC_GAP = -ENOMSG,
    FK_MAX_TOPIC_NAME = 1024,  /* bytes, of any value */
    FK_MAX_MEMBERSHIPS = 1024, /* of one channel */
};

typedef struct {
    bool as_events; /* write nothing: fire a fk_topic_message at the handlers after the stage */
    uint64_t reserved_[2];
} fk_topic_options;

/*
 * The stage that a channel needs to join or publish. Named "topics". It writes each message as the
 * fk_bytes that were published, so only the handlers before it can encode them again: put it ahead
 * of the encoder to broadcast finished frames. `options` may be NULL.
 */
fk_stage fk_topics(const fk_topic_options *options);

typedef struct {
    fk_bytes topic, bytes;
} fk_topic_message;

extern const fk_type fk_topic_message_type;

/*
 * `ctx` is any context of the channel that is not offloaded. Joining twice, or leaving a topic that
 * was not joined, does nothing. A failure fails the channel: -ENOENT without the stage,
 * -ENAMETOOLONG, -EMLINK above FK_MAX_MEMBERSHIPS, or a shortage such as -ENOMEM.
 */
void fk_join(fk_ctx *ctx, fk_bytes topic);
void fk_leave(fk_ctx *ctx, fk_bytes topic);

/*
 * Publishes the bytes, which must not change afterwards, and fails as fk_join() does. The channel
 * need not be a member. It is paused while the workers are behind with this one's messages.
 */
void fk_publish(fk_ctx *ctx, fk_bytes topic, fk_bytes bytes);

/* The same without a channel. Returns 0, or -errno: -EAGAIN where a channel would be paused. */
int fk_loop_publish(fk_loop *loop, fk_bytes topic, fk_bytes bytes);

typedef struct fk_subscription fk_subscription;

/*
 * A membership without a channel. `on_message` is lent each message, or NULL in place of
 * FK_TOPIC_GAP. It belongs to the loop, and so does not move: make it in on_worker_start. Returns
 * 0, -ENAMETOOLONG, or -errno for a shortage.
 */
int fk_subscribe(fk_subscription **out, fk_loop *loop, fk_bytes topic,
                 void (*on_message)(void *arg, const fk_topic_message *message), void *arg);

/* Ends and frees it, even from `on_message`. Do that before the loop is freed. It accepts NULL. */
void fk_unsubscribe(fk_subscription *subscription);

#ifdef __cplusplus
}
#endif

#endif
