/*
 * Validates requests, responses and chunks, and turns them into bytes. It allocates nothing: a
 * small message is built on the stack and written once, and a large body is passed on without a
 * copy.
 */
#include "lib/http/encoder.h"

#include "lib/http/syntax.h"

#include <stdio.h>

enum { FIRST_STATUS = 100, LAST_STATUS = 599, UPGRADE_REQUIRED = 426 };

/*
 * The application's text is copied only as far as BUFFER_SIZE. The codec's own text between two
 * such pieces is shorter than SLACK, so it needs no check.
 */
enum { BUFFER_SIZE = 2048, SLACK = 256 };

/* This stays in registers as long as every function that gets its address is inlined. */
struct output {
    fk_ctx *ctx;
    char *buffer;
    size_t len;
};

static const char *const reasons[LAST_STATUS + 1] = {
    [100] = "Continue",
    [101] = "Switching Protocols",
    [103] = "Early Hints",
    [200] = "OK",
    [201] = "Created",
    [202] = "Accepted",
    [203] = "Non-Authoritative Information",
    [204] = "No Content",
    [205] = "Reset Content",
    [206] = "Partial Content",
    [300] = "Multiple Choices",
    [301] = "Moved Permanently",
    [302] = "Found",
    [303] = "See Other",
    [304] = "Not Modified",
    [307] = "Temporary Redirect",
    [308] = "Permanent Redirect",
    [400] = "Bad Request",
    [401] = "Unauthorized",
    [402] = "Payment Required",
    [403] = "Forbidden",
    [404] = "Not Found",
    [405] = "Method Not Allowed",
    [406] = "Not Acceptable",
    [407] = "Proxy Authentication Required",
    [408] = "Request Timeout",
    [409] = "Conflict",
    [410] = "Gone",
    [411] = "Length Required",
    [412] = "Precondition Failed",
    [413] = "Content Too Large",
    [414] = "URI Too Long",
    [415] = "Unsupported Media Type",
    [416] = "Range Not Satisfiable",
    [417] = "Expectation Failed",
    [421] = "Misdirected Request",
    [422] = "Unprocessable Content",
    [425] = "Too Early",
    [426] = "Upgrade Required",
    [428] = "Precondition Required",
    [429] = "Too Many Requests",
    [431] = "Request Header Fields Too Large",
    [451] = "Unavailable For Legal Reasons",
    [500] = "Internal Server Error",
    [501] = "Not Implemented",
    [502] = "Bad Gateway",
    [503] = "Service Unavailable",
    [504] = "Gateway Timeout",
    [505] = "HTTP Version Not Supported",
    [507] = "Insufficient Storage",
    [511] = "Network Authentication Required",
};

void fk__http_format_date(char *out, time_t when)
{
    static const char days[][4] = { "Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat" };
    static const char months[][4] = { "Jan", "Feb", "Mar", "Apr", "May", "Jun",
                                      "Jul", "Aug", "Sep", "Oct", "Nov", "Dec" };
    struct tm utc = { 0 };
    gmtime_r(&when, &utc);

    char text[128];
    snprintf(text, sizeof text, "%s, %02d %s %04d %02d:%02d:%02d GMT", days[utc.tm_wday],
             utc.tm_mday, months[utc.tm_mon], utc.tm_year + 1900, utc.tm_hour, utc.tm_min,
             utc.tm_sec);
    memcpy(out, text, HTTP_DATE_LEN);
}

fk_bytes fk__http_date(fk_time now)
{
    static _Thread_local struct {
        fk_time from, until;
        char text[HTTP_DATE_LEN];
    } cache;

    if (now < cache.from || now >= cache.until) {
        struct timespec wall;
        clock_gettime(CLOCK_REALTIME, &wall);
        fk__http_format_date(cache.text, wall.tv_sec);
        cache.from = now;
        cache.until = fk_time_after(now, FK_SECONDS(1) - wall.tv_nsec);
    }
    return fk_view(cache.text, HTTP_DATE_LEN);
}

static void write_buffer(struct output out)
{
    if (out.len > 0)
        fk_write_bytes(out.ctx, fk_view(out.buffer, out.len));
}

__attribute__((noinline)) static void write_through(struct output out, const char *ptr, size_t len,
                                                    fk_block *owner)
{
    write_buffer(out);
    if (len > 0)
        fk_write_bytes(out.ctx, (fk_bytes){ ptr, len, owner });
}

/* Appends the codec's own text, which is short. */
static inline void put_own(struct output *out, fk_bytes text)
{
    memcpy(out->buffer + out->len, text.ptr, text.len);
    out->len += text.len;
}

/* Appends bytes of any length. What does not fit is written as it is, for the socket to share. */
static inline void put(struct output *out, fk_bytes bytes)
{
    if (out->len + bytes.len > BUFFER_SIZE) {
        write_through(*out, bytes.ptr, bytes.len, bytes.owner);
        out->len = 0;
    } else if (bytes.len >= 8 && bytes.len <= 16) {
        /* Most names and values are this long, and two overlapping moves cost less than a call. */
        memcpy(out->buffer + out->len, bytes.ptr, 8);
        out->len += bytes.len;
        memcpy(out->buffer + out->len - 8, bytes.ptr + bytes.len - 8, 8);
    } else if (bytes.len > 0) {
        put_own(out, bytes);
    }
}

static inline void put_body(struct output *out, fk_bytes data, const fk_file_region *file)
{
    put(out, data);
    if (file && file->len > 0) {
        write_buffer(*out);
        out->len = 0;
        fk_write(out->ctx, FK_MSG(fk_file_region, file));
    }
}

static inline void put_number(struct output *out, uint64_t number, unsigned base)
{
    for (uint64_t rest = number; rest >= base; rest /= base)
        out->len++;
    char *digit = out->buffer + out->len++;
    do {
        *digit-- = "0123456789abcdef"[number % base];
        number /= base;
    } while (number > 0);
}

static void put_status_line(struct output *out, int status)
{
    if (status == 200) {
        put_own(out, FK_LIT("HTTP/1.1 200 OK\r\n"));
        return;
    }
    put_own(out, FK_LIT("HTTP/1.1 "));
    put_number(out, (size_t)status, 10);
    put_own(out, FK_LIT(" "));
    put_own(out, fk_text(reasons[status] ? reasons[status] : ""));
    put_own(out, FK_LIT("\r\n"));
}

static void put_fields(struct output *out, const fk_http_header *fields, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        put(out, fields[i].name);
        put_own(out, FK_LIT(": "));
        put(out, fields[i].value);
        put_own(out, FK_LIT("\r\n"));
    }
}

static void put_application_headers(struct output *out, const fk_http_response *response)
{
    if (response->content_type) {
        put_own(out, FK_LIT("Content-Type: "));
        put(out, fk_text(response->content_type));
        put_own(out, FK_LIT("\r\n"));
    }
    put_fields(out, response->headers, response->header_count);
}

static void put_framing(struct output *out, const fk_http_response *response, bool is_1_0)
{
    uint64_t length;

    if (http_states_length(response, &length)) {
        put_own(out, FK_LIT("Content-Length: "));
        put_number(out, length, 10);
        put_own(out, FK_LIT("\r\n"));
    } else if (!is_1_0 && response->status != 204 && response->status != 304) {
        put_own(out, FK_LIT("Transfer-Encoding: chunked\r\n"));
    }
}

static void put_own_headers(struct output *out, const fk_http_response *response,
                            struct http_response_flags flags)
{
    put_own(out, FK_LIT("Date: "));
    put_own(out, fk__http_date(fk_loop_now(fk_loop_of(out->ctx))));
    put_own(out, FK_LIT("\r\n"));
    put_framing(out, response, flags.is_1_0);
    if (flags.is_last)
        put_own(out, FK_LIT("Connection: close\r\n"));
    else if (flags.is_1_0)
        put_own(out, FK_LIT("Connection: keep-alive\r\n"));
}

/* An empty chunk would end the body, so it is left out. */
static void put_chunk(struct output *out, fk_bytes data, const fk_file_region *file)
{
    if (http_body_len(data, file) == 0)
        return;
    put_number(out, http_body_len(data, file), 16);
    put_own(out, FK_LIT("\r\n"));
    put_body(out, data, file);
    put_own(out, FK_LIT("\r\n"));
}

__attribute__((flatten)) void fk__http_encode_response(fk_ctx *ctx,
                                                       const fk_http_response *response,
                                                       struct http_response_flags flags)
{
    char buffer[BUFFER_SIZE + SLACK];
    struct output out = { .ctx = ctx, .buffer = buffer };
    int status = http_status_of(response);

    put_status_line(&out, status);
    put_application_headers(&out, response);
    if (status == HTTP_SWITCHING || status == UPGRADE_REQUIRED)
        put_own(&out, FK_LIT("Connection: Upgrade\r\n"));
    if (status >= 200)
        put_own_headers(&out, response, flags);
    put_own(&out, FK_LIT("\r\n"));

    if (http_sends_body(status, flags)) {
        if (response->body_follows && !response->length && !flags.is_1_0)
            put_chunk(&out, response->body, response->file);
        else
            put_body(&out, response->body, response->file);
    }
    write_buffer(out);
}

__attribute__((flatten)) void fk__http_encode_chunk(fk_ctx *ctx, const fk_http_chunk *chunk,
                                                    struct http_response_flags flags)
{
    char buffer[BUFFER_SIZE + SLACK];
    struct output out = { .ctx = ctx, .buffer = buffer };

    if (flags.is_1_0 || flags.has_length) {
        put_body(&out, chunk->data, chunk->file);
    } else {
        put_chunk(&out, chunk->data, chunk->file);
        if (chunk->last) {
            put_own(&out, FK_LIT("0\r\n"));
            put_fields(&out, chunk->trailers, chunk->trailer_count);
            put_own(&out, FK_LIT("\r\n"));
        }
    }
    write_buffer(out);
}

/* Appends a path or a query. A byte that would end it, or that is not ASCII, is percent-encoded. */
static void put_target(struct output *out, fk_bytes text, bool is_path)
{
    size_t start = 0;

    for (size_t i = 0; i < text.len; i++) {
        unsigned char byte = (unsigned char)text.ptr[i];
        if (byte > ' ' && byte < 0x7f && byte != '#' && (byte != '?' || !is_path))
            continue;
        const char *hex = "0123456789ABCDEF";
        put(out, fk_slice(text, start, i - start));
        put_own(out, fk_view((char[]){ '%', hex[byte >> 4], hex[byte & 15] }, 3));
        start = i + 1;
    }
    put(out, fk_skip(text, start));
}

static void put_request_line(struct output *out, const fk_http_request *request)
{
    put(out, request->method.len ? request->method : FK_LIT("GET"));
    put_own(out, FK_LIT(" "));
    put_target(out, request->path.len ? request->path : FK_LIT("/"), true);
    if (request->query.len > 0 || request->query.ptr == fk__http_empty_query) {
        put_own(out, FK_LIT("?"));
        put_target(out, request->query, false);
    }
    put_own(out, FK_LIT(" HTTP/1.1\r\n"));
}

/* Some servers demand a length with any method but GET and HEAD, even a length of 0. */
static void put_request_length(struct output *out, const fk_http_request *request)
{
    uint64_t length = request->body_follows ? request->length : request->body.len;
    fk_bytes method = request->method;

    if (length == 0 &&
        (method.len == 0 || fk_equal(method, FK_LIT("GET")) || fk_equal(method, FK_LIT("HEAD"))))
        return;
    put_own(out, FK_LIT("Content-Length: "));
    put_number(out, length, 10);
    put_own(out, FK_LIT("\r\n"));
}

__attribute__((flatten)) void fk__http_encode_request(fk_ctx *ctx, const fk_http_request *request,
                                                      const char *default_host)
{
    char buffer[BUFFER_SIZE + SLACK];
    struct output out = { .ctx = ctx, .buffer = buffer };
    bool is_chunked = request->body_follows ? request->length == 0 : request->trailer_count > 0;

    put_request_line(&out, request);
    if (!fk_http_find_header(request, FK_LIT("host")))
        put_fields(&out, &(fk_http_header){ FK_LIT("Host"), fk_text(default_host) }, 1);
    put_fields(&out, request->headers, request->header_count);
    if (request->may_switch)
        put_own(&out, FK_LIT("Connection: Upgrade\r\n"));
    if (fk_http_find_header(request, FK_LIT("te")))
        put_own(&out, FK_LIT("Connection: TE\r\n"));
    if (is_chunked)
        put_own(&out, FK_LIT("Transfer-Encoding: chunked\r\n"));
    else
        put_request_length(&out, request);
    put_own(&out, FK_LIT("\r\n"));
    write_buffer(out);

    fk_http_chunk body = { .data = request->body,
                           .last = !request->body_follows,
                           .trailers = request->trailers,
                           .trailer_count = request->trailer_count };
    if (is_chunked || body.data.len > 0)
        fk__http_encode_chunk(ctx, &body,
                              (struct http_response_flags){ .has_length = !is_chunked });
}

static inline bool is_framing_field(fk_bytes name)
{
    return http_is_word(name, "content-length") || http_is_word(name, "transfer-encoding");
}

static bool is_own_header(fk_bytes name)
{
    return is_framing_field(name) || http_is_word(name, "connection") || http_is_word(name, "date");
}

static inline const char *validate_field(const fk_http_header *field)
{
    if (field->name.len == 0 || !http_is_all_fast(HTTP_CLASS_TOKEN, field->name))
        return "a header name is not a token";
    if (!http_is_all_fast(HTTP_CLASS_VALUE, field->value))
        return "a header value has a control character";
    return NULL;
}

static const char *validate_request_line(const fk_http_request *request)
{
    fk_bytes method = request->method, path = request->path;

    if (!http_is_all(HTTP_CLASS_TOKEN, method) || fk_equal(method, FK_LIT("CONNECT")))
        return "the method is not a token, or is CONNECT";
    if (path.len == 0 || path.ptr[0] == '/' ||
        (fk_equal(path, FK_LIT("*")) && fk_equal(method, FK_LIT("OPTIONS")) && !request->query.len))
        return NULL;
    return "the path does not start with a slash";
}

static const char *validate_request_headers(const fk_http_request *request,
                                            const char *default_host)
{
    const fk_bytes *host = NULL;

    for (size_t i = 0; i < request->header_count; i++) {
        const fk_http_header *header = &request->headers[i];
        const char *problem = validate_field(header);
        if (problem)
            return problem;
        if (is_framing_field(header->name) || http_is_word(header->name, "connection"))
            return "Content-Length, Transfer-Encoding and Connection are the codec's to set";
        if (!http_is_word(header->name, "host"))
            continue;
        if (host)
            return "Host is repeated";
        host = &header->value;
    }
    if (!host && !default_host)
        return "Host is missing";
    return http_is_all(HTTP_CLASS_HOST, host ? *host : fk_text(default_host)) ? NULL
                                                                              : "Host is malformed";
}

const char *fk__http_validate_request(const fk_http_request *request, const char *default_host)
{
    fk_http_chunk end = { .trailers = request->trailers, .trailer_count = request->trailer_count };
    const char *problem = validate_request_line(request);

    if (!problem)
        problem = validate_request_headers(request, default_host);
    if (problem)
        return problem;
    if (request->body_follows && request->length && request->length < request->body.len)
        return "the request's body does not have its stated length";
    if (request->may_switch && (request->body_follows || request->body.len > 0 ||
                                !fk_http_find_header(request, FK_LIT("upgrade"))))
        return "a request that may switch protocols needs Upgrade, and no body";
    return fk__http_validate_trailers(&end);
}

const char *fk__http_validate_response(const fk_http_response *response)
{
    int status = http_status_of(response);
    const char *type = response->content_type;

    if (status < FIRST_STATUS || status > LAST_STATUS)
        return "its status is out of range";
    if (type && !http_is_all_fast(HTTP_CLASS_VALUE, fk_text(type)))
        return "its content type has a control character";
    if (response->length && response->length < http_body_len(response->body, response->file))
        return "its body is longer than its stated length";

    for (size_t i = 0; i < response->header_count; i++) {
        const char *problem = validate_field(&response->headers[i]);
        if (problem)
            return problem;
        if (is_own_header(response->headers[i].name))
            return "Content-Length, Transfer-Encoding, Connection and Date are the codec's to set";
    }
    return NULL;
}

const char *fk__http_validate_trailers(const fk_http_chunk *chunk)
{
    for (size_t i = 0; i < chunk->trailer_count; i++) {
        if (validate_field(&chunk->trailers[i]) || is_framing_field(chunk->trailers[i].name))
            return "a trailer is not valid HTTP";
    }
    return NULL;
}
