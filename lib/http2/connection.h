/*
 * The state of an HTTP/2 connection and of its streams. Each file uses only those after it:
 *
 *   server.c    the connection's handler: its events, its deadline, and moving it
 *   input.c     checks the client's frames, and acts on them
 *   stream.c    the transport of a stream's channel, and moving a stream
 *   request.c   fires a stream's request and its body, and opens the client's window
 *   response.c  checks what a stream's handlers write, and answers errors
 *   output.c    sends frames as windows allow, in turn among the streams; closes streams
 *
 * Firing an event runs the application, which may answer or close. So the state is updated before
 * such a call, and checked again after it. Sending a frame runs none of it.
 */
#ifndef LIB_HTTP2_CONNECTION_H
#define LIB_HTTP2_CONNECTION_H

#include "lib/http/connection.h"
#include "lib/http2/hpack.h"
#include "lib/pipeline/child.h"

#include <sys/param.h>

/*
 * Increment when the saved fields of a connection or a stream change, or their enums do. Keep
 * reading version 1, or no connection moves from 0.1.0: see fk__state_versions_send().
 */
enum { HTTP2_STATE_VERSION = 1 };

/* What the client must send next. It only moves forward. */
enum http2_input {
    HTTP2_INPUT_PREFACE,
    HTTP2_INPUT_SETTINGS,
    HTTP2_INPUT_FRAMES,
    HTTP2_INPUT_ENDED, /* any more is discarded */
};

/* It only moves forward. */
enum http2_shutdown {
    HTTP2_SHUTDOWN_NONE,
    HTTP2_SHUTDOWN_NOTICE, /* a first GOAWAY is sent, and requests on their way are still served */
    HTTP2_SHUTDOWN_FINAL,  /* new streams are ignored, and it closes after the last open one */
    HTTP2_SHUTDOWN_CLOSED,
};

/*
 * Ids that the client has skipped, and so may never use (section 5.1.1). It can skip any number of
 * times, so only the latest gaps are kept. Between two reset streams, a field block for an id in an
 * older gap is ignored, which is safer than failing a client that has yet to hear of a reset.
 */
struct http2_gap {
    uint32_t after, before;
};

enum { HTTP2_MAX_GAPS = 8 };

struct http2_connection {
    fk_ctx *ctx;
    fk__children *children;
    hpack_decoder *decoder;   /* NULL before the first request */
    uint64_t checked_entries; /* see fk__hpack_decode() */
    LIST_HEAD(, http2_stream) streams;
    TAILQ_HEAD(, http2_stream) ready; /* those with queued output that their own window allows */
    fk_timer turn;                    /* to serve them, after the next poll */
    size_t queued;                    /* the memory of all the streams' queues */
    size_t charged;                   /* to the loop's memory, for the decoder */

    fk_time idle_since;    /* while there is no stream */
    fk_time partial_since; /* when the preface or a frame began to arrive, or FK_NEVER */
    fk_time notice_sent;
    fk_time data_sent; /* last */
    fk_time forgiven;  /* up to when time has been taken off `overhead` */

    uint32_t stream_count;
    uint32_t last_id;     /* the highest that the client has used */
    uint32_t last_served; /* the highest that has not been ignored after a GOAWAY */

    /* Every stream that this side has reset lies in this range. Frames for it may be on the way. */
    uint32_t lowest_reset, highest_reset;

    int32_t send_window;
    int32_t initial_window; /* of each stream's send window */
    uint32_t unreturned;    /* bytes of DATA that have not been given back to the client's window */
    uint32_t overhead;      /* see input.c */

    enum http2_input input : 8;
    enum http2_shutdown shutdown : 8;
    bool has_sent_fields;
    bool has_held; /* a request may be waiting for `queued` to fall */
    bool draining;

    struct http2_gap gaps[HTTP2_MAX_GAPS]; /* the newest is first */
};

/*
 * HELD -> BODY or STREAM  a request whose body follows, depending on the option `stream_bodies`
 * BODY -> STREAM          fk_http_stream_body(), during the event for the head
 * any -> DONE             handlers have had the whole request, or it has been rejected
 */
enum http2_read_state {
    HTTP2_READ_HELD, /* handlers have seen nothing yet */
    HTTP2_READ_BODY,
    HTTP2_READ_STREAM,
    HTTP2_READ_DONE, /* input is discarded */
};

/* What handlers must write next. HEAD -> BODY or FIXED_LENGTH, and any -> DONE. */
enum http2_write_state {
    HTTP2_WRITE_HEAD,
    HTTP2_WRITE_BODY,
    HTTP2_WRITE_FIXED_LENGTH,
    HTTP2_WRITE_DONE, /* though some of the response may still be queued */
};

/* The state of a stream's head. The stream is closed once `conn` is NULL, and its channel ended. */
struct http2_stream {
    struct http2_connection *conn;
    fk_ctx *head;
    LIST_ENTRY(http2_stream) link;
    TAILQ_ENTRY(http2_stream) ready_link;
    struct http2_queue *queue;          /* NULL while it is empty */
    struct http_aggregator *aggregator; /* what handlers have yet to read, or NULL */
    fk_msg last_chunk;                  /* kept, if trailers are among that */
    uint64_t body_left;                 /* in HTTP2_WRITE_FIXED_LENGTH */
    uint32_t id;
    int32_t send_window, receive_window;
    enum http2_read_state read_state : 8;
    enum http2_write_state write_state : 8;
    uint8_t memory_retries;

    bool end_received : 1;
    bool end_sent : 1;
    bool is_ready : 1;
    bool is_head : 1;          /* the request's method is HEAD */
    bool expects_continue : 1; /* it is owed 100 Continue */
    bool may_idle : 1;         /* its body has no timeout */
    bool deferred : 1;
    bool lingers : 1; /* see fk__http2_update() */
    bool logged : 1;
};

/* Whether its response has been sent, and handlers will read no more. */
static inline bool http2_is_done(const struct http2_stream *stream)
{
    return stream->end_sent && !stream->queue && stream->read_state == HTTP2_READ_DONE;
}

static inline uint32_t http2_max_streams(const fk_ctx *ctx)
{
    unsigned given = ((const fk_http_options *)fk_config(ctx))->max_streams;

    return given ? given : 128;
}

static inline fk_time http2_window_timeout(const fk_ctx *ctx)
{
    fk_time given = ((const fk_http_options *)fk_config(ctx))->window_timeout;

    return given ? given : FK_SECONDS(60);
}

static inline fk_time http2_now(const struct http2_connection *conn)
{
    return fk_loop_now(fk_loop_of(conn->ctx));
}

/* Useful work earns a client some frames that do none: see input.c. */
static inline void http2_forgive(struct http2_connection *conn, uint64_t frames)
{
    conn->overhead -= (uint32_t)MIN(conn->overhead, frames);
}

/* input.c */

/* Reads the next frame or field block. Returns how many bytes it consumed: 0 if it needs more. */
size_t fk__http2_read(struct http2_connection *conn, fk_bytes in);

/* Sends this side's SETTINGS, and widens the connection's window. */
void fk__http2_send_preface(struct http2_connection *conn);

/* A connection error: sends GOAWAY with the cause, fails every stream, and closes. */
void fk__http2_fail(struct http2_connection *conn, enum http2_code code, const char *cause);

/* stream.c */

/* Makes a stream, whose channel has yet to be activated. Returns NULL, having reset it, if that
 * fails. */
struct http2_stream *fk__http2_stream_open(struct http2_connection *conn, uint32_t id);

/* Tells a stream that the client will send nothing more on the connection. */
void fk__http2_hang_up(struct http2_stream *stream);

/* They return 0 or -errno. A stream whose handlers cannot be restored fails alone. */
int fk__http2_stream_save(struct http2_stream *stream, fk_buf *state);
int fk__http2_stream_restore(struct http2_connection *conn, fk_saved *saved);

/* request.c */

/* Whether handlers can be given a new request now. If not, it is held. */
bool fk__http2_may_start(struct http2_stream *stream);

/* Fires a request that has its whole body, if any. It must be one that may start. */
void fk__http2_read_whole(struct http2_stream *stream, const fk_http_request *request);

/* Takes any other request, and then the pieces of its body. Each is fired or held. */
void fk__http2_read_head(struct http2_stream *stream, const fk_http_request *request,
                         bool has_length);
void fk__http2_read_data(struct http2_stream *stream, const fk_http_chunk *chunk);

/* Whether a piece of this size would contradict the request's Content-Length. */
bool fk__http2_breaks_length(const struct http2_stream *stream, size_t len, bool is_last);

/* Fires what is held, unless the stream is still paused. */
void fk__http2_resume(struct http2_stream *stream);

/* response.c */

/* Each sends what handlers wrote, or logs and drops it. */
void fk__http2_write_response(struct http2_stream *stream, const fk_http_response *response);
void fk__http2_write_chunk(struct http2_stream *stream, const fk_http_chunk *chunk);

void fk__http2_send_continue(struct http2_stream *stream);

/* Stops reading. Answers with the error, or cuts short a response that has begun. */
void fk__http2_reject(struct http2_stream *stream, enum http_error error);

/* output.c */

/* A frame other than DATA and HEADERS, with a payload that is short. */
void fk__http2_send_frame(struct http2_connection *conn, enum http2_frame_type type, unsigned flags,
                          uint32_t stream_id, fk_bytes payload);

/* A frame whose payload is one number: WINDOW_UPDATE. */
void fk__http2_send_window(struct http2_connection *conn, uint32_t stream_id, uint32_t increment);

/* RST_STREAM, for an id that has no stream, or whose stream is about to be closed. */
void fk__http2_send_reset(struct http2_connection *conn, uint32_t id, enum http2_code code);

/* Sends GOAWAY if the shutdown is not yet that far. With FINAL, closes if there is no stream. */
void fk__http2_go_away(struct http2_connection *conn, enum http2_shutdown shutdown,
                       enum http2_code code, const char *cause);

/*
 * These four send a part of a stream's response, or queue it. `last` ends the response. A lack of
 * memory resets the stream. Call fk__http2_update() afterwards.
 */
void fk__http2_send_head(struct http2_stream *stream, const fk_http_response *response,
                         fk_bytes body, bool last);
void fk__http2_send_body(struct http2_stream *stream, fk_msg bytes_or_file, bool last);
void fk__http2_send_trailers(struct http2_stream *stream, const fk_http_header *fields,
                             size_t count);
void fk__http2_cut_short(struct http2_stream *stream);

/* Completes a write barrier once all that is queued has been sent. */
void fk__http2_send_barrier(struct http2_stream *stream, fk_msg barrier);

/* After a change to a stream: closes it if it is done, or else updates its writability. */
void fk__http2_update(struct http2_stream *stream);

/* Sets the deadline that the stream's state calls for, from now. */
void fk__http2_restart_deadline(struct http2_stream *stream);

/* After a change to a stream's send window. */
void fk__http2_reschedule(struct http2_stream *stream);

/* Sends queued output in turn, while the connection is writable and its window is open. */
void fk__http2_send_queued(struct http2_connection *conn);

/* Whether so much output is queued that new requests must wait. */
bool fk__http2_is_backlogged(const struct http2_connection *conn);

/* The memory that a stream's queue takes. */
size_t fk__http2_queued(const struct http2_stream *stream);

/* After the final GOAWAY, closes a connection that has no stream left. */
void fk__http2_close_if_finished(struct http2_connection *conn);

/* Closes an open stream, but leaves its channel for the caller to end. */
void fk__http2_detach(struct http2_stream *stream);

/* Each closes a stream, unless it is closed. Its channel ends with `err`, which may be 0. */
void fk__http2_close(struct http2_stream *stream, int err);
void fk__http2_reset(struct http2_stream *stream, enum http2_code code, int err);

/* Barriers stay behind. They return 0 or -errno. */
int fk__http2_queue_save(const struct http2_stream *stream, fk_buf *state);
int fk__http2_queue_restore(struct http2_stream *stream, fk_saved *saved);

#endif
