/* The status and the wording of each refusal. */
#include "lib/http/verdict.h"

#include <assert.h>

#define CAUSE(text) "{\"error\":\"" text "\"}"

static const struct {
    int status;
    const char *body;
} refusals[] = {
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

    [HTTP_HEAD_OVERDUE] = { 408, CAUSE("the headers took too long to arrive") },
    [HTTP_BODY_OVERDUE] = { 408, CAUSE("the body stopped arriving") },

    [HTTP_TARGET_TOO_LONG] = { 414, CAUSE("the request target is too long") },
    [HTTP_FIELDS_TOO_LARGE] = { 431, CAUSE("the headers are too large") },
    [HTTP_TOO_MANY_FIELDS] = { 431, CAUSE("there are too many headers") },
    [HTTP_BODY_TOO_LARGE] = { 413, CAUSE("the body is too large") },
    [HTTP_CHUNK_LINE_TOO_LONG] = { 400, CAUSE("a chunk's size and extensions are too long") },
    [HTTP_TRAILERS_TOO_LARGE] = { 431, CAUSE("the trailers are too large") },

    [HTTP_UNKNOWN_EXPECTATION] = { 417, CAUSE("the only Expect supported is 100-continue") },
    [HTTP_UNKNOWN_CODING] = { 501, CAUSE("the only Transfer-Encoding supported is chunked") },
    [HTTP_UNKNOWN_VERSION] = { 505, CAUSE("the only versions supported are HTTP/1.0 and 1.1") },
    [HTTP_TUNNEL] = { 501, CAUSE("CONNECT is not supported") },

    [HTTP_INVALID_RESPONSE] = { 500, CAUSE("the server made a response that is not valid HTTP") },
    [HTTP_NO_MEMORY] = { 503, CAUSE("the server is out of memory") },
    [HTTP_TOO_MUCH_HELD] = { 503, CAUSE("too much output is waiting for an earlier response") },
    [HTTP_ABANDONED] = { 503, CAUSE("the server closed the connection before it had an answer") },
    [HTTP_ANSWER_OVERDUE] = { 504, CAUSE("the server took too long to answer") },
    [HTTP_TOO_LATE_TO_SWITCH] = { 503, CAUSE("the connection is ending, and cannot be upgraded") },
};

fk_http_response fk__http_refusal(enum http_verdict verdict)
{
    assert(refusals[verdict].body && "the verdict is a refusal");
    return (fk_http_response){
        .status = refusals[verdict].status,
        .content_type = "application/json",
        .body = fk_text(refusals[verdict].body),
    };
}
