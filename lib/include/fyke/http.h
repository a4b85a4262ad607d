/*
 * An HTTP/1.1 server codec, to which fyke/http2.h adds HTTP/2. Handlers after it read
 * fk_http_request and write fk_http_response, now or later and in any order: responses leave in the
 * order of their requests. The codec answers malformed, oversized and slow requests itself, with
 * {"error":"the cause"}, and closes.
 *
 * It absorbs the end of input, and closes once the client has all its answers. fk_close() does not
 * wait: the responses written so far are sent, and each request that has none gets a 503.
 */
#ifndef FYKE_HTTP_H
#define FYKE_HTTP_H

#include <fyke/file.h>
#include <fyke/pipeline.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fk_http_request fk_http_request;

typedef struct {
    fk_bytes name;
    fk_bytes value;
} fk_http_header;

enum { FK_HTTP_MAX_ERROR_FIELDS = 4, FK_HTTP_MAX_ERROR_HEADERS = 8 };

/* Zero is the default in each field. FK_NEVER turns a timeout off. */
typedef struct {
    size_t max_target;    /* longer gets 414; 32 KiB */
    size_t max_head;      /* more bytes of fields, or more than 100 fields, get 431; 32 KiB */
    size_t max_body;      /* longer gets 413; 64 MiB, or no limit if bodies are streamed */
    fk_time head_timeout; /* from a request's first byte to the end of its head; 30 s */
    fk_time body_timeout; /* for each 16 KiB of a body, or each read if streamed; 30 s */
    fk_time idle_timeout; /* with no request under way; 75 s */
    bool stream_bodies;   /* hand bodies on as fk_http_chunk, as they arrive */
    unsigned max_streams; /* that an HTTP/2 client may have open at once; 128 */

    /*
     * Once the client has stopped sending, how long handlers may write nothing before its request
     * gets 504; 5 min. If the client is found to be gone, the channel fails sooner.
     */
    fk_time answer_timeout;

    /* What the access log shows of a request's target, lent. By default its path, with no query. */
    fk_bytes (*log_target)(const fk_http_request *request);
    bool unlogged; /* leave these requests out of the access log */

    /* For counting: sees the status of each final response that is sent, the codec's own too. */
    void (*on_status)(int status);

    /*
     * Adds headers, such as those of CORS, to an error response that the codec makes itself. It
     * puts up to FK_HTTP_MAX_ERROR_HEADERS in `out` and returns how many; their text is constant
     * or the request's. It must not write or close. `ctx` is the codec's.
     *
     * `request` has only its id, and those of `error_fields` that have arrived, even past a
     * limit. It has none if handlers had read the whole request.
     */
    size_t (*error_headers)(fk_ctx *ctx, const fk_http_request *request, int status,
                            fk_http_header *out);
    const char *const *error_fields; /* up to FK_HTTP_MAX_ERROR_FIELDS names, then NULL */

    const fk_handler *http2; /* &fk_http2 to speak HTTP/2 too: see fyke/http2.h */
    fk_time window_timeout;  /* a response that waits so long for a window is reset; 60 s */

    uint64_t reserved_[8];
} fk_http_options;

/* The codec, named "http". `options` may be NULL. */
fk_stage fk_http_server(const fk_http_options *options);

/*
 * Each request needs one response with its `id`.
 *
 * Unless bodies are streamed, a request is read once, with its whole body. If the codec has to
 * wait for that body, it first fires the head alone as an event, with `body_follows` set. A
 * response written during that event rejects the request: the body takes no memory, the client is
 * not told to continue, and the connection closes after the response.
 */
struct fk_http_request {
    uint32_t id;
    fk_bytes method;
    fk_bytes path;  /* as sent, still percent-encoded */
    fk_bytes query; /* after the '?', likewise */
    const fk_http_header *headers;
    size_t header_count;
    fk_bytes body;
    bool body_follows; /* `body` is empty, and comes as chunks */
    bool may_switch;   /* it asks for an upgrade, in persistent HTTP/1.1 and with no body */
    uint8_t version;   /* as it was read: 10, 11 or 20; ignored in writing */
    uint8_t reserved_[5];
    uint64_t length; /* with `body_follows`: of the whole body, or 0 if that is not stated */

    /* The fields that came after `body`. Those of a streamed body are in its last chunk. */
    const fk_http_header *trailers;
    size_t trailer_count;
};

/*
 * The codec adds Date, Connection and the framing fields. A response with a field that is not valid
 * HTTP, or is the codec's to set, is logged and becomes a 500. One whose `id` is unknown or already
 * answered is logged and dropped. The body is left out for HEAD, 204, 205 and 304.
 * A status of 1xx is an interim response, and the request still needs a final one.
 *
 * 101 is the exception, and is valid only for a request with `may_switch`. The codec sends it,
 * fires it as an event and removes itself, so the input after that request goes to the next
 * handler. On a connection that is draining or half-closed, it becomes a 503.
 *
 * A streamed body that turns out shorter or longer than its `length` is logged and cut short, so
 * the client never takes it for a whole one.
 */
typedef struct {
    uint32_t id;
    int status;               /* 0 is 200 */
    const char *content_type; /* NULL is none */
    const fk_http_header *headers;
    size_t header_count;
    fk_bytes body;
    bool body_follows; /* `body` is only the start, and chunks bring the rest */
    bool close;        /* this is the connection's last response */
    uint8_t reserved_[6];
    uint64_t length; /* with `body_follows`: of the whole body, or 0 if that is not known */
    const fk_file_region *file; /* more of the body, after `body`; or NULL */
} fk_http_response;

/* A piece of a streamed body, in either direction. */
typedef struct {
    uint32_t id;
    fk_bytes data;
    bool last;
    uint8_t reserved_[7];
    const fk_file_region *file; /* in writing: more of the body, after `data`; or NULL */

    /* With `last`: fields after the body. HTTP/1 can send them only in 1.1, and with no `length`.
     */
    const fk_http_header *trailers;
    size_t trailer_count;
} fk_http_chunk;

extern const fk_type fk_http_request_type;
extern const fk_type fk_http_response_type;
extern const fk_type fk_http_chunk_type;

/* The value of the first field with this name, in any case, or NULL. */
const fk_bytes *fk_http_find_header(const fk_http_request *request, fk_bytes name);

/*
 * Adds a field to a request's line in the access log, before its response is written. The name is a
 * plain word, and replaces any field of that name. Both texts are copied. A request has room for
 * four more fields and 300 bytes, and one that does not fit is left out. Without the log it does
 * nothing.
 */
void fk_http_log_field(const fk_ctx *ctx, uint32_t id, const char *name, const char *text);

/* fk_write() for a response. */
static inline void fk_http_respond(fk_ctx *ctx, const fk_http_response *response)
{
    fk_write(ctx, FK_MSG(fk_http_response, response));
}

/* Answers with {"error":"the cause"}, as the codec does. */
void fk_http_respond_error(fk_ctx *ctx, uint32_t id, int status, const char *cause);

/* As a message, it asks the codec to stream one request's body. */
typedef struct {
    uint32_t id;
    bool withholds_continue;
    bool may_idle; /* on HTTP/2, `body_timeout` does not apply to this body */
} fk_http_streaming;

extern const fk_type fk_http_streaming_type;

/*
 * During the event for a head: has this request read as if `stream_bodies` were set. So its body
 * has no limit, unless the options give one.
 */
static inline void fk_http_stream_body(fk_ctx *ctx, uint32_t id)
{
    fk_http_streaming streaming = { id, false, false };
    fk_write(ctx, FK_MSG(fk_http_streaming, &streaming));
}

/*
 * While reading a request with `body_follows`: leaves 100 Continue for you to write, as a response
 * with that status. If the connection moves first, the codec sends it.
 */
static inline void fk_http_withhold_continue(fk_ctx *ctx, uint32_t id)
{
    fk_http_streaming streaming = { id, true, false };
    fk_write(ctx, FK_MSG(fk_http_streaming, &streaming));
}

/* A request that is answered later. As a message, it tells the codec so. */
typedef struct {
    fk_ref ref; /* the handler that will answer */
    uint32_t id;
} fk_http_deferred;

extern const fk_type fk_http_deferred_type;

/*
 * For an answer that will reach this worker later, as from a database. The connection does not move
 * until the response has ended, so the handler's on_save need not wait for it. Pair with
 * fk_http_complete(). If memory is short, this answers 503 and returns NULL.
 */
fk_http_deferred *fk_http_defer(fk_ctx *ctx, const fk_http_request *request);

/*
 * Writes the response with the request's id, unless the client has left, and frees `deferred`. With
 * NULL it does nothing. To follow the response with chunks, copy `*deferred` first.
 */
void fk_http_complete(fk_http_deferred *deferred, const fk_http_response *response);

/* The same with the response of fk_http_respond_error(). */
void fk_http_complete_error(fk_http_deferred *deferred, int status, const char *cause);

#ifdef __cplusplus
}
#endif

#endif
