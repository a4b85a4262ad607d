/* Redis's messages as server-sent events. No name or payload can forge an event, or is cut. */
#ifndef WORKER_GATEWAY_REDIS_EVENT_H
#define WORKER_GATEWAY_REDIS_EVENT_H

#include "worker/gateway/redis/channel.h"

#include <fyke/buf.h>

#include <stdint.h>

/* Who reads the stream. */
enum dialect {
    DIALECT_BROWSER, /* asks with GET, and joins the lines of an event */
    DIALECT_SDK,     /* asks with POST, and takes each line for an event */
};

/* A message on its way to all of a topic's streams. Zero `encoded`, and call message_clear(). */
struct message {
    bool by_pattern;
    fk_bytes pattern;
    fk_bytes channel;
    fk_bytes payload;
    struct channel about;
    uint64_t number;             /* its place on its link; or, if it is replayed, in the replay */
    const struct pickup *replay; /* what replays it for streams that have moved here, or NULL */
    fk_buf encoded[2];
};

/*
 * The message's event, encoded once for all who ask, or an error event if the dialect cannot carry
 * it. Empty if there is no memory.
 */
fk_bytes message_event(struct message *message, enum dialect dialect);
void message_clear(struct message *message);

/* Why the dialect cannot have a subscription of this name, or NULL. */
const char *event_check_name(fk_bytes name, enum dialect dialect);

/* Appends "kind,name,text" as an event. The name has passed the check; the text is fyke's own. */
void event_put(fk_buf *out, const char *kind, fk_bytes name, const char *text);

#endif
