/* The errors that the codec answers by itself, and its responses to them. */
#ifndef LIB_HTTP_ERROR_H
#define LIB_HTTP_ERROR_H

#include <fyke/http.h>

enum http_error {
    HTTP_NO_ERROR,
    HTTP_INCOMPLETE, /* valid so far; every later value is an error */

    /* Malformed requests. */
    HTTP_BAD_LINE_END,
    HTTP_BAD_METHOD,
    HTTP_BAD_TARGET,
    HTTP_BAD_VERSION,
    HTTP_BAD_FIELD_NAME,
    HTTP_BAD_FIELD_VALUE,
    HTTP_FOLDED_FIELD,
    HTTP_NO_HOST,
    HTTP_BAD_HOST,
    HTTP_REPEATED_HOST,
    HTTP_BAD_LENGTH,
    HTTP_REPEATED_LENGTH,
    HTTP_LENGTH_WITH_CODING,
    HTTP_CODING_IN_1_0,
    HTTP_BAD_CODING,
    HTTP_BAD_CHUNK_SIZE,
    HTTP_BAD_CHUNK_EXTENSION,
    HTTP_BAD_CHUNK_END,
    HTTP_BAD_TRAILER,
    HTTP_TRUNCATED,

    /* Slow or oversized requests. */
    HTTP_HEAD_TIMEOUT,
    HTTP_BODY_TIMEOUT,
    HTTP_TARGET_TOO_LONG,
    HTTP_FIELDS_TOO_LARGE,
    HTTP_TOO_MANY_FIELDS,
    HTTP_BODY_TOO_LARGE,
    HTTP_CHUNK_LINE_TOO_LONG,
    HTTP_TRAILERS_TOO_LARGE,

    /* Unsupported features. */
    HTTP_UNKNOWN_EXPECTATION,
    HTTP_UNKNOWN_CODING,
    HTTP_UNKNOWN_VERSION,
    HTTP_CONNECT_METHOD,

    /* The server's own failures. */
    HTTP_INVALID_RESPONSE,
    HTTP_NO_MEMORY,
    HTTP_TOO_MUCH_PENDING,
    HTTP_CLOSED_EARLY,
    HTTP_ANSWER_TIMEOUT,
    HTTP_TOO_LATE_TO_SWITCH,
};

/* The progress of fk__http_capture_raw(). */
enum http_capture_state { HTTP_CAPTURE_DONE, HTTP_CAPTURE_LINE_START, HTTP_CAPTURE_SKIPPING_LINE };

/* The request headers that the options name for an error response. Zero is empty. */
struct http_capture {
    enum http_capture_state state;
    fk_bytes values[FK_HTTP_MAX_ERROR_FIELDS]; /* kept, in the order of `error_fields` */
};

/* Captures from a parsed request. Without memory, a value is left out. */
void fk__http_capture_parsed(const fk_ctx *ctx, struct http_capture *capture,
                             const fk_http_request *request);

/*
 * Captures from the bytes of a head that may be malformed or incomplete. Start in the state
 * HTTP_CAPTURE_SKIPPING_LINE, for the request line. Returns how many bytes it consumed.
 */
size_t fk__http_capture_raw(const fk_ctx *ctx, struct http_capture *capture, fk_bytes in);

/* The response to request `id`, with the application's headers in `headers`. `capture` may be NULL.
 */
fk_http_response fk__http_error_response(fk_ctx *ctx, uint32_t id, enum http_error error,
                                         const struct http_capture *capture,
                                         fk_http_header headers[FK_HTTP_MAX_ERROR_HEADERS]);

#endif
