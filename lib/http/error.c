/*
 * The codec's own error responses: a status, and JSON that names the cause.
 *
 * The application can add headers to them, and those may depend on the request: CORS needs its
 * Origin. A rejected head cannot be parsed and may be of any size, so the wanted values are
 * captured from it line by line, and long lines are dropped as they arrive.
 */
#include "lib/http/error.h"

#include "lib/http/encoder.h"
#include "lib/http/syntax.h"

#include <fyke/log.h>

enum { MAX_CAPTURED_LINE = 1024 };

#define CAUSE(text) "{\"error\":\"" text "\"}"

static const struct {
    int status;
    const char *body;
} responses[] = {
    [HTTP_BAD_LINE_END] = { 400, CAUSE("a line does not end with CRLF") },
    [HTTP_BAD_METHOD] = { 400, CAUSE("the request does not start with an HTTP method") },
    [HTTP_BAD_TARGET] = { 400, CAUSE("the request target is malformed") },
    [HTTP_BAD_VERSION] = { 400, CAUSE("the request line does not end with an HTTP version") },
    [HTTP_BAD_FIELD_NAME] = { 400, CAUSE("a header name is not a token followed by a colon") },
    [HTTP_BAD_FIELD_VALUE] = { 400, CAUSE("a header value has a control character") },
    [HTTP_FOLDED_FIELD] = { 400, CAUSE("a header line starts with white space") },
    [HTTP_NO_HOST] = { 400, CAUSE("Host is missing") },
    [HTTP_BAD_HOST] = { 400, CAUSE("Host is malformed") },
    [HTTP_REPEATED_HOST] = { 400, CAUSE("Host is repeated") },
    [HTTP_BAD_LENGTH] = { 400, CAUSE("Content-Length is not a decimal number of 64 bits") },
    [HTTP_REPEATED_LENGTH] = { 400, CAUSE("Content-Length is repeated") },
    [HTTP_LENGTH_WITH_CODING] = { 400, CAUSE("Content-Length conflicts with Transfer-Encoding") },
    [HTTP_CODING_IN_1_0] = { 400, CAUSE("HTTP/1.0 has no Transfer-Encoding") },
    [HTTP_BAD_CODING] = { 400, CAUSE("Transfer-Encoding is not a list that ends with chunked") },
    [HTTP_BAD_CHUNK_SIZE] = { 400, CAUSE("a chunk size is not a hexadecimal number of 64 bits") },
    [HTTP_BAD_CHUNK_EXTENSION] = { 400, CAUSE("a chunk extension is malformed") },
    [HTTP_BAD_CHUNK_END] = { 400, CAUSE("a chunk is longer than its size") },
    [HTTP_BAD_TRAILER] = { 400, CAUSE("a trailer is malformed") },
    [HTTP_TRUNCATED] = { 400, CAUSE("the input ended in the middle of a request") },

    [HTTP_HEAD_TIMEOUT] = { 408, CAUSE("the headers took too long to arrive") },
    [HTTP_BODY_TIMEOUT] = { 408, CAUSE("the body stopped arriving") },

    [HTTP_TARGET_TOO_LONG] = { 414, CAUSE("the request target is too long") },
    [HTTP_FIELDS_TOO_LARGE] = { 431, CAUSE("the headers are too large") },
    [HTTP_TOO_MANY_FIELDS] = { 431, CAUSE("there are too many headers") },
    [HTTP_BODY_TOO_LARGE] = { 413, CAUSE("the body is too large") },
    [HTTP_CHUNK_LINE_TOO_LONG] = { 400, CAUSE("a chunk's size and extensions are too long") },
    [HTTP_TRAILERS_TOO_LARGE] = { 431, CAUSE("the trailers are too large") },

    [HTTP_UNKNOWN_EXPECTATION] = { 417, CAUSE("the only Expect supported is 100-continue") },
    [HTTP_UNKNOWN_CODING] = { 501, CAUSE("the only Transfer-Encoding supported is chunked") },
    [HTTP_UNKNOWN_VERSION] = { 505, CAUSE("the only versions supported are HTTP/1.0 and 1.1") },
    [HTTP_CONNECT_METHOD] = { 501, CAUSE("CONNECT is not supported") },

    [HTTP_INVALID_RESPONSE] = { 500, CAUSE("the server made a response that is not valid HTTP") },
    [HTTP_NO_MEMORY] = { 503, CAUSE("the server is out of memory") },
    [HTTP_TOO_MUCH_PENDING] = { 503, CAUSE("too much output is waiting for an earlier response") },
    [HTTP_CLOSED_EARLY] = { 503,
                            CAUSE("the server closed the connection before it had an answer") },
    [HTTP_ANSWER_TIMEOUT] = { 504, CAUSE("the server took too long to answer") },
    [HTTP_TOO_LATE_TO_SWITCH] = { 503, CAUSE("the connection is ending, and cannot be upgraded") },
};

/* The name at `index` of `error_fields`, or NULL at its end. */
static const char *wanted_name(const fk_ctx *ctx, size_t index)
{
    const fk_http_options *options = fk_config(ctx);
    bool exists = options && options->error_fields && index < FK_HTTP_MAX_ERROR_FIELDS;

    return exists ? options->error_fields[index] : NULL;
}

/* Returns whether any wanted header still has no value. */
static bool capture_header(const fk_ctx *ctx, struct http_capture *capture, fk_http_header header)
{
    bool wants_more = false;

    for (size_t i = 0; wanted_name(ctx, i); i++) {
        fk_bytes *value = &capture->values[i];
        if (value->len == 0 && fk_equal_nocase(header.name, fk_text(wanted_name(ctx, i))))
            fk_keep(value, fk_view(header.value.ptr, header.value.len));
        wants_more |= value->len == 0;
    }
    return wants_more;
}

void fk__http_capture_parsed(const fk_ctx *ctx, struct http_capture *capture,
                             const fk_http_request *request)
{
    for (size_t i = 0; i < request->header_count; i++)
        capture_header(ctx, capture, request->headers[i]);
}

/* `line` is without its LF. Returns whether later lines matter. */
static bool capture_line(const fk_ctx *ctx, struct http_capture *capture, fk_bytes line)
{
    if (line.len > 0 && line.ptr[line.len - 1] == '\r')
        line.len--;
    if (line.len == 0)
        return false;

    fk_bytes name;
    if (!fk_split(&line, ':', &name) || !http_is_all(HTTP_CLASS_VALUE, line))
        return true;
    return capture_header(ctx, capture, (fk_http_header){ name, http_trim(line) });
}

size_t fk__http_capture_raw(const fk_ctx *ctx, struct http_capture *capture, fk_bytes in)
{
    for (fk_bytes rest = in, line; rest.len > 0 && capture->state != HTTP_CAPTURE_DONE;) {
        bool is_whole = fk_split(&rest, '\n', &line);

        if (capture->state == HTTP_CAPTURE_SKIPPING_LINE || line.len > MAX_CAPTURED_LINE)
            capture->state = is_whole ? HTTP_CAPTURE_LINE_START : HTTP_CAPTURE_SKIPPING_LINE;
        else if (!is_whole)
            return in.len - line.len;
        else if (!capture_line(ctx, capture, line))
            capture->state = HTTP_CAPTURE_DONE;
    }
    return in.len;
}

fk_http_response fk__http_error_response(fk_ctx *ctx, uint32_t id, enum http_error error,
                                         const struct http_capture *capture,
                                         fk_http_header headers[FK_HTTP_MAX_ERROR_HEADERS])
{
    assert(responses[error].body && "it is an error");
    const fk_http_options *options = fk_config(ctx);
    fk_http_response response = {
        .status = responses[error].status,
        .content_type = "application/json",
        .headers = headers,
        .body = fk_text(responses[error].body),
    };
    if (!options || !options->error_headers)
        return response;

    fk_http_header captured[FK_HTTP_MAX_ERROR_FIELDS];
    fk_http_request request = { .id = id, .headers = captured };
    request.method = request.path = request.query = request.body = FK_LIT("");
    for (size_t i = 0; capture && wanted_name(ctx, i); i++) {
        fk_http_header header = { fk_text(wanted_name(ctx, i)), capture->values[i] };
        if (header.value.len > 0)
            captured[request.header_count++] = header;
    }

    response.header_count = options->error_headers(ctx, &request, response.status, headers);
    assert(response.header_count <= FK_HTTP_MAX_ERROR_HEADERS && "the headers fit the array");
    const char *problem = fk__http_validate_response(&response);
    if (problem) {
        fk_log(FK_LOG_ERROR, "http: sending an error without its added headers: %s", problem);
        response.header_count = 0;
    }
    return response;
}
