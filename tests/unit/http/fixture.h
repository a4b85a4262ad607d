/*
 * The codec on an embedded channel, between a wire that records its output and an application that
 * records its input. Neither allocates from the pool.
 */
#ifndef TESTS_UNIT_HTTP_FIXTURE_H
#define TESTS_UNIT_HTTP_FIXTURE_H

#include "tests/support/unit.h"

#include <fyke/embedded.h>
#include <fyke/http.h>

#include <stdio.h>
#include <stdlib.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

#define GET(path) "GET " path " HTTP/1.1\r\nHost: h\r\n\r\n"
#define POST(fields) "POST / HTTP/1.1\r\nHost: h\r\n" fields "\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n"
#define EXPECT "Expect: 100-continue\r\n"
#define CLOSE "Connection: close\r\n"

/* Output is compared without its Date fields. */
#define OK(fields) "HTTP/1.1 200 OK\r\n" fields "\r\n"
#define ANSWER(letter) OK("Content-Length: 1\r\n") letter
#define LAST_ANSWER(letter) OK("Content-Length: 1\r\n" CLOSE) letter
#define CONTINUE "HTTP/1.1 100 Continue\r\n\r\n"

struct record {
    char text[256 * 1024];
    size_t len;
};

static struct {
    fk_embedded *channel;
    fk_ctx *app;
    fk_http_options options;
    struct record output, input;
    size_t writes, requests, heads;

    /* What the application does besides recording. Each may be NULL. */
    void (*on_request)(const fk_http_request *request);
    void (*on_head)(const fk_http_request *request);
    void (*on_write)(void);
} rig;

static inline void note(struct record *record, fk_bytes bytes)
{
    assert_true(bytes.len < sizeof record->text - record->len);
    if (bytes.len > 0)
        memcpy(record->text + record->len, bytes.ptr, bytes.len);
    record->len += bytes.len;
}

/* Empties the record. The text is good until the next note. */
static inline char *take(struct record *record)
{
    record->text[record->len] = '\0';
    record->len = 0;
    return record->text;
}

static inline void note_input(const char *before, fk_bytes bytes, const char *after)
{
    note(&rig.input, fk_text(before));
    note(&rig.input, bytes);
    note(&rig.input, fk_text(after));
}

/* A request reads "GET /path?query [name=value] <body>". A streamed body is closed by its end. */
static inline void app_read(fk_ctx *ctx, fk_msg msg)
{
    (void)ctx;
    const fk_http_request *request = FK_AS(fk_http_request, msg);
    if (!request) {
        const fk_http_chunk *chunk = FK_AS(fk_http_chunk, msg);
        note_input("", chunk->data, chunk->last ? ">" : "");
        return;
    }
    rig.requests++;
    note_input("", request->method, " ");
    note_input("", request->path, request->query.len ? "?" : "");
    note_input("", request->query, " ");
    for (size_t i = 0; i < request->header_count; i++) {
        note_input("[", request->headers[i].name, "=");
        note_input("", request->headers[i].value, "] ");
    }
    note_input("<", request->body, request->body_follows ? "" : ">");
    if (rig.on_request)
        rig.on_request(request);
}

static inline void app_event(fk_ctx *ctx, fk_msg event)
{
    (void)ctx;
    rig.heads++;
    if (rig.on_head)
        rig.on_head(FK_AS(fk_http_request, event));
}

static inline void wire_write(fk_ctx *ctx, fk_msg msg)
{
    assert_true(fk_is_open(ctx));
    rig.writes++;
    note(&rig.output, *FK_AS(fk_bytes, msg));
    if (rig.on_write)
        rig.on_write();
}

static inline int disconnect(void **state)
{
    (void)state;
    fk_embedded_free(rig.channel);
    rig.channel = NULL;
    return 0;
}

/* Starts afresh with a new connection. */
static inline void connect_with(fk_http_options options)
{
    static const fk_handler wire = { .name = "wire",
                                     .on_write = wire_write,
                                     .on_save = fk_save_nothing };
    static const fk_handler app = {
        .name = "app", .on_read = app_read, .on_event = app_event, .on_save = fk_save_nothing
    };

    disconnect(NULL);
    rig.options = options;
    rig.output.len = rig.input.len = rig.writes = rig.requests = rig.heads = 0;
    rig.on_request = rig.on_head = NULL;
    rig.on_write = NULL;
    const fk_stage *stages =
        FK_PIPELINE({ .handler = &wire }, fk_http_server(&rig.options), { .handler = &app });
    assert_int_equal(fk_embedded_new(&rig.channel, stages), 0);
    rig.app = fk_pipeline_find(fk_embedded_head(rig.channel), "app");
}

static inline int connect_plainly(void **state)
{
    (void)state;
    connect_with((fk_http_options){ 0 });
    return 0;
}

#define HTTP_TEST(test) cmocka_unit_test_setup_teardown(test, connect_plainly, disconnect)

static inline bool is_closed(void)
{
    return !fk_embedded_head(rig.channel);
}

static inline void advance(fk_time time)
{
    fk_embedded_advance(rig.channel, time);
}

/* Feeds a copy that a sanitizer guards at its end, and spoils it afterwards. */
static inline void feed_bytes(fk_bytes bytes)
{
    static char room[2048];
    assert_true(bytes.len <= sizeof room);
    char *copy = memcpy(room + sizeof room - bytes.len, bytes.ptr, bytes.len);
    fk_embedded_feed(rig.channel, fk_view(copy, bytes.len));
    memset(copy, '!', bytes.len);
}

static inline void feed(const char *text)
{
    feed_bytes(fk_text(text));
}

/* Fires an event such as fk_fire_drain from the socket's end, unless the channel has ended. */
static inline void fire(void (*event)(fk_ctx *ctx))
{
    if (!is_closed())
        event(fk_embedded_head(rig.channel));
    advance(0);
}

static inline void respond(fk_http_response response)
{
    fk_embedded_write(rig.channel, FK_MSG(fk_http_response, &response));
}

/* Ids count from 1. */
static inline void answer(uint32_t id, const char *body)
{
    respond((fk_http_response){ .id = id, .body = fk_text(body) });
}

static inline void send_chunk(uint32_t id, const char *data, bool last)
{
    fk_http_chunk chunk = { .id = id, .data = fk_text(data), .last = last };
    fk_embedded_write(rig.channel, FK_MSG(fk_http_chunk, &chunk));
}

/* For rig.on_request. */
static inline void answer_at_once(const fk_http_request *request)
{
    fk_http_respond(rig.app, &(fk_http_response){ .id = request->id, .body = FK_LIT("a") });
}

static inline const char *take_output(void)
{
    enum { DATE_LINE = sizeof "Date: Sun, 06 Nov 1994 08:49:37 GMT\r\n" - 1 };
    char *text = take(&rig.output);
    for (char *date = text; (date = strstr(date, "Date: "));)
        memmove(date, date + DATE_LINE, strlen(date + DATE_LINE) + 1);
    return text;
}

#define assert_output(expected) assert_string_equal(take_output(), expected)
#define assert_input(expected) assert_string_equal(take(&rig.input), expected)

/* The output is `earlier` and then the codec's own answer, after which the channel has closed. */
static inline void assert_refused_after(const char *earlier, int status, const char *cause)
{
    const char *output = take_output();
    char start[1024];
    char end[1024];
    snprintf(start, sizeof start, "%sHTTP/1.1 %d ", earlier, status);
    snprintf(end, sizeof end,
             "\r\nContent-Type: application/json\r\nContent-Length: %zu\r\n" CLOSE
             "\r\n{\"error\":\"%s\"}",
             strlen(cause) + strlen("{\"error\":\"\"}"), cause);

    if (strncmp(output, start, strlen(start)) != 0)
        fail_msg("expected %d for \"%s\", got: %s", status, cause, output);
    assert_string_equal(strchr(output + strlen(start), '\r'), end);
    assert_true(is_closed());
}

static inline void assert_refused(int status, const char *cause)
{
    assert_refused_after("", status, cause);
}

#endif
