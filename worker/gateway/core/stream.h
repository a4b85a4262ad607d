/* A stream passes the messages of some channels to one client, for as long as that stays. */
#ifndef WORKER_GATEWAY_CORE_STREAM_H
#define WORKER_GATEWAY_CORE_STREAM_H

#include "worker/gateway/core/session.h"
#include "worker/gateway/redis/message.h"

#include <fyke/migration.h>

/* What a stream subscribes to. There is at least one name. */
struct channel_list {
    bool by_pattern;
    size_t count;
    fk_saved names; /* each as fk_save_bytes() writes it */
};

/* Where a stream's events go. The front end's own struct starts with this one. */
struct sink {
    const struct sink_ops *ops;
};

/* Those that take the session are called only while that is open. */
struct sink_ops {
    /* Of the front end's struct, which the stream copies into its own allocation. */
    size_t (*size)(const struct sink *);

    /* Accepts the request. It comes before any event, but not again after a move. */
    void (*open)(struct sink *, struct session *);

    /* Each sends an event, or returns false without memory. */
    bool (*message)(struct sink *, struct session *, struct message *);
    bool (*control_event)(struct sink *, struct session *, const char *kind, fk_bytes name,
                          const char *text);

    /* Ends the stream with an error about `name`. Before `open`, that refuses the request. */
    void (*end)(struct sink *, struct session *, fk_bytes name, const struct error *);

    /* Appends what the next worker needs in order to call stream_restore(). */
    void (*save)(const struct sink *, const struct principal *, fk_buf *state);
};

/* Whether the principal may subscribe to all of these. */
bool stream_check(const struct principal *principal, struct channel_list channels,
                  struct error *error);

/* Copies the sink, and opens the copy once Redis has confirmed the channels. Or returns false. */
bool stream_start(struct session *session, const struct principal *principal,
                  struct channel_list channels, const struct sink *sink, struct error *error);

/* A stream on arrival from another worker. */
struct saved_stream {
    const struct principal *principal;
    fk_bytes redis_name; /* the principal's when it was saved; empty if unknown */
    struct channel_list channels;
    fk_saved rest; /* if it is empty, the client is told that messages may have been missed */
};

/* Reads the channels, which follow what the sink has saved. */
struct channel_list stream_restore_channels(fk_saved *state);

/* Copies a sink that is open, and continues the stream. Or returns false. */
bool stream_restore(struct session *session, struct saved_stream saved, const struct sink *sink,
                    struct error *error);

#endif
