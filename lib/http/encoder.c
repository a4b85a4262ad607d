/* The wire form of responses. One that is small is built on the stack and written once. */
#include "lib/http/encoder.h"

#include "lib/http/date.h"
#include "lib/http/status.h"
#include "lib/http/syntax.h"

enum { ROOM = 2048 };

/* It stays in registers, as long as every function that gets its address is inlined. */
struct output {
    fk_ctx *ctx;
    char *room;
    size_t len;
};

static void write_output(struct output out)
{
    if (out.len > 0)
        fk_write_bytes(out.ctx, fk_view(out.room, out.len));
}

/* What does not fit is written as it is, so the socket can share a large body and not copy it. */
__attribute__((noinline)) static void write_through(struct output out, const char *ptr, size_t len,
                                                    fk_block *owner)
{
    write_output(out);
    fk_write_bytes(out.ctx, (fk_bytes){ ptr, len, owner });
}

static inline void put(struct output *out, fk_bytes bytes)
{
    if (bytes.len > ROOM - out->len) {
        write_through(*out, bytes.ptr, bytes.len, bytes.owner);
        out->len = 0;
    } else if (bytes.len > 0) {
        memcpy(out->room + out->len, bytes.ptr, bytes.len);
        out->len += bytes.len;
    }
}

static inline void put_number(struct output *out, size_t number, unsigned base)
{
    char digits[sizeof "18446744073709551615"];
    size_t first = sizeof digits;
    do {
        digits[--first] = "0123456789abcdef"[number % base];
        number /= base;
    } while (number > 0);
    put(out, fk_view(digits + first, sizeof digits - first));
}

static inline void put_field(struct output *out, fk_bytes name, fk_bytes value)
{
    put(out, name);
    put(out, FK_LIT(": "));
    put(out, value);
    put(out, FK_LIT("\r\n"));
}

static void put_status_line(struct output *out, int status)
{
    if (status == 200) {
        put(out, FK_LIT("HTTP/1.1 200 OK\r\n"));
        return;
    }
    put(out, FK_LIT("HTTP/1.1 "));
    put_number(out, (size_t)status, 10);
    put(out, FK_LIT(" "));
    put(out, fk__http_reason(status));
    put(out, FK_LIT("\r\n"));
}

static void put_framing(struct output *out, const fk_http_response *response, bool is_1_0)
{
    if (response->status == 204 || response->status == 304)
        return;
    if (response->status == 205) {
        put(out, FK_LIT("Content-Length: 0\r\n"));
    } else if (!response->body_follows) {
        put(out, FK_LIT("Content-Length: "));
        put_number(out, response->body.len, 10);
        put(out, FK_LIT("\r\n"));
    } else if (!is_1_0) {
        put(out, FK_LIT("Transfer-Encoding: chunked\r\n"));
    }
}

static void put_own_fields(struct output *out, const fk_http_response *response,
                           struct http_occasion occasion)
{
    const char *date = fk__http_date(fk_loop_now(fk_loop_of(out->ctx)));
    put_field(out, FK_LIT("Date"), fk_view(date, HTTP_DATE_LEN));
    put_framing(out, response, occasion.is_1_0);
    if (occasion.is_last)
        put(out, FK_LIT("Connection: close\r\n"));
    else if (occasion.is_1_0)
        put(out, FK_LIT("Connection: keep-alive\r\n"));
}

/* An empty chunk would end the body, so it is left out. */
static void put_chunk(struct output *out, fk_bytes data)
{
    if (data.len == 0)
        return;
    put_number(out, data.len, 16);
    put(out, FK_LIT("\r\n"));
    put(out, data);
    put(out, FK_LIT("\r\n"));
}

__attribute__((flatten)) void fk__http_encode_response(fk_ctx *ctx,
                                                       const fk_http_response *response,
                                                       struct http_occasion occasion)
{
    char room[ROOM];
    struct output out = { .ctx = ctx, .room = room };

    put_status_line(&out, response->status ? response->status : 200);
    if (response->content_type)
        put_field(&out, FK_LIT("Content-Type"), fk_text(response->content_type));
    for (size_t i = 0; i < response->header_count; i++)
        put_field(&out, response->headers[i].name, response->headers[i].value);
    if (response->status == HTTP_SWITCHING || response->status == HTTP_UPGRADE_REQUIRED)
        put(&out, FK_LIT("Connection: Upgrade\r\n"));
    if (!http_is_interim(response->status) && response->status != HTTP_SWITCHING)
        put_own_fields(&out, response, occasion);
    put(&out, FK_LIT("\r\n"));

    if (http_sends_body(response->status, occasion)) {
        if (response->body_follows && !occasion.is_1_0)
            put_chunk(&out, response->body);
        else
            put(&out, response->body);
    }
    write_output(out);
}

__attribute__((flatten)) void fk__http_encode_chunk(fk_ctx *ctx, const fk_http_chunk *chunk,
                                                    struct http_occasion occasion)
{
    char room[ROOM];
    struct output out = { .ctx = ctx, .room = room };

    if (occasion.is_1_0) {
        put(&out, chunk->data);
    } else {
        put_chunk(&out, chunk->data);
        if (chunk->last)
            put(&out, FK_LIT("0\r\n\r\n"));
    }
    write_output(out);
}

static bool is_value(fk_bytes text)
{
    return http_is_all(HTTP_CLASS_VALUE, text);
}

static bool is_own_field(fk_bytes name)
{
    return http_is_word(name, "content-length") || http_is_word(name, "transfer-encoding") ||
           http_is_word(name, "connection") || http_is_word(name, "date");
}

const char *fk__http_response_flaw(const fk_http_response *response)
{
    int status = response->status;
    if (status && (status < HTTP_FIRST_STATUS || status > HTTP_LAST_STATUS))
        return "its status is out of range";
    if (response->content_type && !is_value(fk_text(response->content_type)))
        return "its content type has a control character";

    for (size_t i = 0; i < response->header_count; i++) {
        const fk_http_header *field = &response->headers[i];
        if (!http_is_token(field->name))
            return "a header name is not a token";
        if (!is_value(field->value))
            return "a header value has a control character";
        if (is_own_field(field->name))
            return "Content-Length, Transfer-Encoding, Connection and Date are the codec's to set";
    }
    return NULL;
}
