/* Redis's messages as server-sent events. No name or payload can forge an event, or is cut. */
#ifndef WORKER_GATEWAY_HTTP_EVENT_H
#define WORKER_GATEWAY_HTTP_EVENT_H

#include "worker/gateway/redis/message.h"

/* Who reads the stream. */
enum dialect {
    DIALECT_BROWSER, /* asks with GET, and joins the lines of an event */
    DIALECT_SDK,     /* asks with POST, and takes each line for an event */
};

/*
 * The message's event, encoded once for all who ask, or an error event if the dialect cannot carry
 * it. Empty if there is no memory.
 */
fk_bytes message_event(struct message *message, enum dialect dialect);

/* Why the dialect cannot have a subscription of this name, or NULL. */
const char *event_check_name(fk_bytes name, enum dialect dialect);

/* Appends "kind,name,text" as an event. The name has passed the check; the text is fyke's own. */
void event_put(fk_buf *out, const char *kind, fk_bytes name, const char *text);

#endif
