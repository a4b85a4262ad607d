/*
 * Server-sent events: a response that goes on for as long as its channel, which a browser reads
 * with EventSource. A stream moves to another worker without a gap.
 */
#ifndef FYKE_SSE_H
#define FYKE_SSE_H

#include <fyke/http.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Zero is the default. */
typedef struct {
    fk_time heartbeat; /* the silence after which a comment keeps proxies waiting; 15 s */
    uint64_t reserved_[2];
} fk_sse_options;

/*
 * The stage, named "sse", for after the HTTP codec. `options` may be NULL. Once a stream has
 * started, the handlers after it write fk_sse_event, or fk_bytes as the data of a plain event, as
 * fk_topics() does. fk_close() ends the stream and the channel, and so does a server that stops.
 */
fk_stage fk_sse(const fk_sse_options *options);

/* Answers the request with a stream. A channel has only one: a second gets 409. */
void fk_sse_start(fk_ctx *ctx, const fk_http_request *request);

/* One whose `name` or `id` has a line break or a NUL is logged and dropped. */
typedef struct {
    fk_bytes data; /* any text; each CR, LF or CRLF arrives as LF */
    fk_bytes name; /* for addEventListener(); empty is "message" */
    fk_bytes id;   /* if not empty, a browser that reconnects sends it as Last-Event-ID */
    fk_time retry; /* if not 0, how long it waits before that */
    uint64_t reserved_[2];
} fk_sse_event;

extern const fk_type fk_sse_event_type;

/* fk_write() for an event. */
static inline void fk_sse_send(fk_ctx *ctx, const fk_sse_event *event)
{
    fk_write(ctx, FK_MSG(fk_sse_event, event));
}

/*
 * The rest is for a handler that writes the head or the chunks by itself, as one does that encodes
 * an event once for many streams. The stage passes a fk_http_chunk on as it is. That does not put
 * the heartbeat off, and the last one ends the stream without closing the channel.
 */

/* Writes the head of a stream, with up to FK_SSE_MAX_HEADERS more headers. */
enum { FK_SSE_MAX_HEADERS = 8 };
void fk_sse_respond(fk_ctx *ctx, uint32_t id, const fk_http_header *headers, size_t count);

/* Has the stage hold that response open, as fk_sse_start() would. It does nothing a second time. */
void fk_sse_adopt(fk_ctx *ctx, uint32_t id);

/* Appends text to an event's "data: " line, and starts another such line at each line break. */
void fk_sse_put_data(fk_buf *out, fk_bytes text);

#ifdef __cplusplus
}
#endif

#endif
