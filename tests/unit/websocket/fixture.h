/*
 * The HTTP codec and the WebSocket stage on an embedded channel, between a wire that records their
 * output and an application that echoes. The client's side is written out here on its own.
 */
#ifndef TESTS_UNIT_WEBSOCKET_FIXTURE_H
#define TESTS_UNIT_WEBSOCKET_FIXTURE_H

#include "tests/support/log.h"
#include "tests/support/unit.h"

#include <fyke/embedded.h>
#include <fyke/websocket.h>

#include <stdio.h>
#include <stdlib.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* The key and its answer are the example in RFC 6455, section 1.3. */
#define UPGRADE "Upgrade: websocket\r\n"
#define CONNECTION "Connection: Upgrade\r\n"
#define VERSION "Sec-WebSocket-Version: 13\r\n"
#define KEY "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n"
#define GET(fields) "GET / HTTP/1.1\r\nHost: h.example\r\n" fields "\r\n"
#define HANDSHAKE(fields) GET(UPGRADE CONNECTION VERSION KEY fields)
#define SWITCHED(fields)                                                                           \
    "HTTP/1.1 101 Switching Protocols\r\n" UPGRADE                                                 \
    "Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n" fields CONNECTION "\r\n"

/* The first byte of a frame. Those that end with _PART lack the final bit. */
enum { NEXT_PART, TEXT_PART, BINARY_PART };
enum { LAST = 0x80, TEXT, BINARY, CLOSE = 0x88, PING, PONG };

enum { MAX_BYTES = 17 << 20 };

struct record {
    size_t len;
    char bytes[MAX_BYTES];
};

static struct record input, output;

static struct {
    fk_embedded *channel;
    fk_ws_options options;
    size_t messages, closures;
    int code;
    char reason[128];
    const char *shared; /* where the last part of the last write lay */

    /* In place of accepting, and besides echoing. Each may be NULL. */
    void (*on_request)(fk_ctx *ctx, const fk_http_request *request);
    void (*on_message)(fk_ctx *ctx, const fk_ws_message *message);
    void (*on_drain)(fk_ctx *ctx);
    void (*on_write)(void);
} rig;

static inline void put(struct record *record, fk_bytes bytes)
{
    assert_true(bytes.len < MAX_BYTES - record->len);
    if (bytes.len > 0)
        memcpy(record->bytes + record->len, bytes.ptr, bytes.len);
    record->len += bytes.len;
}

/* Empties the record. The bytes are followed by a NUL, and good until the next put. */
static inline fk_bytes take(struct record *record)
{
    fk_bytes bytes = fk_view(record->bytes, record->len);
    record->bytes[record->len] = '\0';
    record->len = 0;
    return bytes;
}

static inline void put_number(size_t size, uint64_t number)
{
    while (size-- > 0)
        put(&input, fk_view(&(uint8_t){ (uint8_t)(number >> 8 * size) }, 1));
}

/* Each frame has another mask. */
static inline void put_frame(int first, fk_bytes payload)
{
    static uint64_t seed;
    size_t extension = payload.len < 126 ? 0 : payload.len < 65536 ? 2 : 8;

    put_number(1, (uint64_t)first);
    put_number(1, 0x80 | (extension == 0 ? payload.len : extension == 2 ? 126 : 127));
    put_number(extension, payload.len);
    char *mask = input.bytes + input.len;
    put_number(4, random_next(&seed));
    put(&input, payload);
    for (size_t i = 0; i < payload.len; i++)
        mask[4 + i] = (char)(mask[4 + i] ^ mask[i % 4]);
}

/* Takes one of the server's frames, which must be unmasked and have the shortest length. */
static inline fk_bytes take_frame(fk_bytes *rest, int *first)
{
    const uint8_t *header = (const uint8_t *)rest->ptr;
    assert_true(rest->len >= 2 && header[1] < 0x80);
    size_t extension = header[1] < 126 ? 0 : header[1] == 126 ? 2 : 8;
    size_t len = extension ? 0 : header[1];

    for (size_t i = 0; i < extension; i++)
        len = len << 8 | header[2 + i];
    assert_int_equal(extension, len < 126 ? 0 : len < 65536 ? 2 : 8);
    fk_bytes payload = fk_slice(*rest, 2 + extension, len);
    *rest = fk_skip(*rest, 2 + extension + len);
    *first = header[0];
    return payload;
}

/* Empties the output, and describes it like "text(hello) pong() close(1000)". */
static inline const char *take_frames(void)
{
    static const char *const names[256] = {
        [TEXT] = "text", [BINARY] = "binary", [CLOSE] = "close", [PING] = "ping", [PONG] = "pong",
    };
    static char text[4096];
    size_t len = 0;
    int first;

    text[0] = text[1] = '\0';
    for (fk_bytes rest = take(&output); rest.len > 0;) {
        fk_bytes payload = take_frame(&rest, &first);
        char code[8];
        assert_non_null(names[first]);
        assert_true(first < CLOSE || payload.len <= 125);
        if (first == CLOSE && payload.len > 0) {
            snprintf(code, sizeof code, "%d",
                     (uint8_t)payload.ptr[0] << 8 | (uint8_t)payload.ptr[1]);
            payload = fk_text(code);
        }
        len += (size_t)snprintf(text + len, sizeof text - len, " %s(%.*s)", names[first],
                                (int)payload.len, payload.ptr);
        assert_true(len < sizeof text);
    }
    return text + 1;
}

#define assert_frames(expected) assert_string_equal(take_frames(), expected)
#define assert_output(expected) assert_string_equal(take(&output).ptr, expected)

static inline void assert_only_frame(int expected_first, fk_bytes expected)
{
    fk_bytes rest = take(&output);
    int first;

    assert_true(fk_equal(take_frame(&rest, &first), expected));
    assert_int_equal(first, expected_first);
    assert_int_equal(rest.len, 0);
}

static inline void app_read(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);

    if (request && rig.on_request) {
        rig.on_request(ctx, request);
    } else if (request) {
        fk_ws_accept(ctx, request);
    } else {
        rig.messages++;
        fk_write(ctx, msg);
        if (rig.on_message)
            rig.on_message(ctx, FK_AS(fk_ws_message, msg));
    }
}

static inline void app_event(fk_ctx *ctx, fk_msg event)
{
    (void)ctx;
    const fk_ws_closure *closure = FK_AS(fk_ws_closure, event);
    if (!closure)
        return;
    rig.closures++;
    rig.code = closure->code;
    snprintf(rig.reason, sizeof rig.reason, "%.*s", (int)closure->reason.len, closure->reason.ptr);
}

static inline void app_drain(fk_ctx *ctx)
{
    if (rig.on_drain)
        rig.on_drain(ctx);
}

/* As a socket does with an error that nobody handles. */
static inline void app_error(fk_ctx *ctx, int err)
{
    (void)err;
    fk_close(ctx);
}

static inline void put_output(fk_bytes bytes)
{
    rig.shared = bytes.ptr;
    put(&output, bytes);
}

static inline void wire_write(fk_ctx *ctx, fk_msg msg)
{
    const fk_chain *chain = FK_AS(fk_chain, msg);

    assert_true(fk_is_open(ctx));
    if (!chain)
        put_output(*FK_AS(fk_bytes, msg));
    for (const fk_chain_part *part = chain ? chain->first : NULL; part;
         part = fk_chain_part_next(part))
        put_output(fk_chain_part_bytes(part));
    if (rig.on_write)
        rig.on_write();
}

static const fk_handler wire = { .name = "wire",
                                 .on_write = wire_write,
                                 .on_save = fk_save_nothing };
static const fk_handler application = {
    .name = "app",
    .on_read = app_read,
    .on_event = app_event,
    .on_drain = app_drain,
    .on_error = app_error,
    .on_save = fk_save_nothing,
};

#define STAGES                                                                                     \
    FK_PIPELINE({ .handler = &wire }, fk_http_server(NULL), fk_ws_server(&rig.options),            \
                { .handler = &application })

static inline int disconnect(void **state)
{
    (void)state;
    fk_embedded_free(rig.channel);
    memset(&rig, 0, sizeof rig);
    input.len = output.len = 0;
    return 0;
}

/* Starts afresh with a new connection, which speaks HTTP. */
static inline int connect_plainly(void **state)
{
    disconnect(state);
    return fk_embedded_new(&rig.channel, STAGES);
}

static inline bool is_closed(void)
{
    return !fk_embedded_head(rig.channel);
}

static inline fk_ctx *app(void)
{
    return fk_pipeline_find(fk_embedded_head(rig.channel), "app");
}

static inline void feed(fk_bytes bytes)
{
    if (bytes.len > 0 && !is_closed())
        fk_embedded_feed(rig.channel, bytes);
}

static inline void send_frame(int first, const char *payload)
{
    put_frame(first, fk_text(payload));
    feed(take(&input));
}

static inline void advance(fk_time time)
{
    fk_embedded_advance(rig.channel, time);
}

/* Fires an event such as fk_fire_drain from the socket's end. */
static inline void fire(void (*event)(fk_ctx *ctx))
{
    event(fk_embedded_head(rig.channel));
    advance(0);
}

static inline int move(void)
{
    return fk_embedded_move(rig.channel, STAGES);
}

static inline void open_with(fk_ws_options options)
{
    assert_int_equal(connect_plainly(NULL), 0);
    rig.options = options;
    feed(FK_LIT(HANDSHAKE("")));
    assert_output(SWITCHED(""));
}

static inline int open_plainly(void **state)
{
    (void)state;
    open_with((fk_ws_options){ 0 });
    return 0;
}

static inline void assert_ended_with(int code)
{
    assert_true(is_closed());
    assert_int_equal(rig.closures, 1);
    assert_int_equal(rig.code, code);
}

#define HTTP_TEST(test) cmocka_unit_test_setup_teardown(test, connect_plainly, disconnect)
#define WS_TEST(test) cmocka_unit_test_setup_teardown(test, open_plainly, disconnect)

#endif
