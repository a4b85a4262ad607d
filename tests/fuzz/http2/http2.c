/*
 * The HTTP/2 server, with nghttp2's session as its client. The input is a script of requests,
 * resets, settings, splits, pauses, moves and damage. Without damage, nghttp2 must find no fault,
 * and each request that was not cancelled or refused must get its whole response.
 */
#include "tests/fuzz/http2/exchange.h"

#include <fyke/http2.h>

#include <errno.h>
#include <nghttp2/nghttp2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

/* With more steps, a script could be a flood. */
enum { MAX_STEPS = 200, PREFACE_SIZE = 24 };

struct exchange exchanges[MAX_EXCHANGES];
bool is_damaged;

static struct run {
    fk_embedded *server;
    nghttp2_session *client;
    struct splitter splitter; /* its seed lasts for the whole run */
    fk_buf unsent;            /* by the client, from `sent` on */
    size_t sent, exchange_count;
    bool is_draining, client_has_failed;
} run;

fk_bytes text_of(const struct exchange *exchange, size_t offset, size_t len)
{
    static char text[MAX_BODY + MAX_EXCHANGES];

    if (!text[0])
        for (size_t i = 0; i < sizeof text; i++)
            text[i] = (char)('a' + (i * i / 7 + i) % 26);
    CHECK(offset + len <= MAX_BODY);
    return fk_view(text + (exchange - exchanges) + offset, len);
}

/* The client. */

static nghttp2_nv field_of(const char *name, fk_bytes value)
{
    return (nghttp2_nv){ (uint8_t *)name, (uint8_t *)value.ptr, strlen(name), value.len, 0 };
}

static struct exchange *exchange_of(int32_t id)
{
    CHECK(id % 2 == 1 && (size_t)id / 2 < run.exchange_count);
    return &exchanges[id / 2];
}

static ssize_t read_upload(nghttp2_session *session, int32_t id, uint8_t *out, size_t room,
                           uint32_t *flags, nghttp2_data_source *source, void *arg)
{
    struct exchange *exchange = source->ptr;
    size_t len = MIN(room, exchange->upload - exchange->uploaded);
    nghttp2_nv trailer = field_of("field", text_of(exchange, 0, exchange->field));

    (void)arg;
    memcpy(out, text_of(exchange, exchange->uploaded, len).ptr, len);
    exchange->uploaded += len;
    if (exchange->uploaded == exchange->upload) {
        *flags |= NGHTTP2_DATA_FLAG_EOF;
        if (exchange->has_trailers) {
            *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
            CHECK(nghttp2_submit_trailer(session, id, &trailer, 1) == 0);
        }
    }
    return (ssize_t)len;
}

static ssize_t choose_padding(nghttp2_session *session, const nghttp2_frame *frame, size_t most,
                              void *arg)
{
    (void)session, (void)arg;
    return (ssize_t)(sometimes(&run.splitter, 4) ? MIN(most, frame->hd.length + 9)
                                                 : frame->hd.length);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_len, const uint8_t *value, size_t len, uint8_t flags, void *arg)
{
    struct exchange *exchange = exchange_of(frame->hd.stream_id);

    (void)session, (void)flags, (void)arg;
    if (fk_equal(fk_view(name, name_len), FK_LIT("field"))) {
        CHECK_UNLESS_DAMAGED(fk_equal(fk_view(value, len), text_of(exchange, 0, exchange->field)));
        exchange->fields_received++;
    }
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t len, void *arg)
{
    struct exchange *exchange = exchange_of(id);

    (void)session, (void)flags, (void)arg;
    CHECK_UNLESS_DAMAGED(
        fk_equal(fk_view(data, len), text_of(exchange, exchange->downloaded, len)));
    exchange->downloaded += len;
    return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *arg)
{
    (void)session, (void)arg;
    if (frame->hd.type == NGHTTP2_GOAWAY)
        CHECK_UNLESS_DAMAGED(run.is_draining && frame->goaway.error_code == NGHTTP2_NO_ERROR);
    else if (frame->hd.type <= NGHTTP2_HEADERS && frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
        exchange_of(frame->hd.stream_id)->has_ended = true;
    return 0;
}

/* nghttp2 tells of each fault that it finds with one of these frames. */
static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *arg)
{
    (void)session, (void)arg;
    CHECK_UNLESS_DAMAGED(frame->hd.type != NGHTTP2_GOAWAY);
    CHECK_UNLESS_DAMAGED(frame->hd.type != NGHTTP2_RST_STREAM ||
                         exchange_of(frame->hd.stream_id)->was_cancelled);
    return 0;
}

static int on_stream_close(nghttp2_session *session, int32_t id, uint32_t code, void *arg)
{
    struct exchange *exchange = exchange_of(id);

    (void)session, (void)arg;
    exchange->is_closed = true;
    if (is_damaged || exchange->was_cancelled)
        return 0;
    if (code == NGHTTP2_REFUSED_STREAM) {
        CHECK(!exchange->was_seen && (run.is_draining || id / 2 >= MAX_STREAMS));
        exchange->was_cancelled = true;
    } else {
        CHECK(code == NGHTTP2_NO_ERROR && exchange->has_ended);
        CHECK(exchange->downloaded == exchange->download);
        CHECK(exchange->fields_received ==
              1u + (exchange->streams_download && exchange->has_trailers));
    }
    return 0;
}

/* With automatic updates, nghttp2 1.52 blames the server if a window shrinks while one is queued.
 */
static void start_client(void)
{
    nghttp2_session_callbacks *callbacks;
    nghttp2_option *option;

    CHECK(nghttp2_option_new(&option) == 0);
    nghttp2_option_set_no_auto_window_update(option, true);
    CHECK(nghttp2_session_callbacks_new(&callbacks) == 0);
    nghttp2_session_callbacks_set_select_padding_callback(callbacks, choose_padding);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    CHECK(nghttp2_session_client_new2(&run.client, callbacks, NULL, option) == 0);
    nghttp2_option_del(option);
    nghttp2_session_callbacks_del(callbacks);
    CHECK(nghttp2_submit_settings(run.client, 0, NULL, 0) == 0);
}

/* The steps. */

static size_t choose_size(fk_bytes *script, size_t most)
{
    static const size_t sizes[] = { 0, 1, 40, 300, 2000, 16384, 20000, 65535, 70000, MAX_BODY };
    size_t size = sizes[(choose(script, 256) + 2) % COUNT(sizes)]; /* so that '0' is the first */

    return MIN(size, most);
}

static void plan(struct exchange *exchange, fk_bytes *script)
{
    unsigned bits = choose(script, 256);

    exchange->has_length = bits & 1;
    exchange->has_trailers = bits & 2;
    exchange->streams_upload = bits & 4;
    exchange->streams_download = bits & 8;
    exchange->pauses = bits & 16;
    exchange->answer = (bits >> 6) % 3;
    exchange->expects_continue = bits & 32 && exchange->answer != ANSWER_AT_HEAD;
    exchange->upload = choose_size(script, MAX_BODY);
    exchange->download = choose_size(script, MAX_BODY);
    exchange->field = choose_size(script, 30000);
}

static void start_request(fk_bytes *script)
{
    if (run.exchange_count == MAX_EXCHANGES)
        return;

    struct exchange *exchange = &exchanges[run.exchange_count];
    char path[] = { '/', (char)('a' + run.exchange_count++) }, length[24];
    plan(exchange, script);
    snprintf(length, sizeof length, "%zu", exchange->upload);

    nghttp2_nv fields[] = {
        field_of(":method", FK_LIT("POST")),
        field_of(":scheme", FK_LIT("http")),
        field_of(":authority", FK_LIT("example")),
        field_of(":path", fk_view(path, sizeof path)),
        field_of("cookie", FK_LIT("a=b")),
        field_of("field", text_of(exchange, 0, exchange->field)),
        field_of("cookie", FK_LIT("c=d")),
        field_of(exchange->has_length ? "content-length" : "size", fk_text(length)),
        field_of(exchange->expects_continue ? "expect" : "hope", FK_LIT("100-continue")),
    };
    nghttp2_data_provider upload = { .source.ptr = exchange, .read_callback = read_upload };
    exchange->id =
        nghttp2_submit_request(run.client, NULL, fields, COUNT(fields),
                               exchange->upload || exchange->has_trailers ? &upload : NULL, NULL);
    CHECK(exchange_of(exchange->id) == exchange);
}

/* Only once: told twice about an unsent request, nghttp2 1.52 resets a stream that is idle. */
static void cancel(struct exchange *exchange)
{
    if (exchange->id && !exchange->is_closed && !exchange->was_cancelled) {
        exchange->was_cancelled = true;
        CHECK(nghttp2_submit_rst_stream(run.client, 0, exchange->id, NGHTTP2_CANCEL) == 0);
    }
}

static void change_setting(int32_t id, size_t value)
{
    nghttp2_settings_entry entry = { id, (uint32_t)value };

    CHECK(nghttp2_submit_settings(run.client, 0, &entry, 1) == 0);
}

static void move(void)
{
    if (fk_embedded_head(run.server)) {
        int err = fk_embedded_move(run.server, NULL);
        CHECK(err == 0 || (err == -EAGAIN && (is_damaged || run.is_draining)));
    }
}

/* Windows open only here. If they did during a read, nghttp2 would not see them overrun. */
static void take_from_client(void)
{
    const uint8_t *frames;

    for (struct exchange *each = exchanges; each < exchanges + run.exchange_count; each++) {
        CHECK(!nghttp2_session_consume(run.client, each->id, each->downloaded - each->consumed));
        each->consumed = each->downloaded;
    }
    for (ssize_t len;
         !run.client_has_failed && (len = nghttp2_session_mem_send(run.client, &frames)) != 0;) {
        CHECK(len > 0);
        fk_buf_put(&run.unsent, fk_view(frames, (size_t)len));
    }
}

/* Each of these two returns whether there was anything to pass on. */

static bool send_to_server(size_t most, bool in_pieces)
{
    take_from_client();

    size_t len = MIN(most, fk_buf_len(&run.unsent) - run.sent);
    if (len == 0)
        return false;
    run.splitter.rest = fk_slice(fk_buf_bytes(&run.unsent), run.sent, len);
    run.splitter.whole = !in_pieces;
    run.sent += len;
    while (next_piece(&run.splitter)) {
        if (fk_embedded_head(run.server))
            fk_embedded_feed(run.server, run.splitter.piece);
        if (sometimes(&run.splitter, 16))
            move();
    }
    return true;
}

static bool send_to_client(void)
{
    fk_embedded_advance(run.server, 0);

    fk_bytes output = fk_embedded_output(run.server);
    if (output.len > 0 && !run.client_has_failed)
        run.client_has_failed =
            nghttp2_session_mem_recv(run.client, (const uint8_t *)output.ptr, output.len) < 0;
    CHECK_UNLESS_DAMAGED(!run.client_has_failed);
    return output.len > 0;
}

/* Changes a byte that is on its way, or adds a frame from the script. */
static void damage(fk_bytes *script)
{
    take_from_client();
    is_damaged = true;

    size_t left = fk_buf_len(&run.unsent) - run.sent, at = choose(script, 256);
    if (at < 128 && at < left) {
        run.unsent.start[run.sent + at] = (char)choose(script, 256);
        return;
    }
    char header[9] = { 0 };
    header[3] = (char)choose(script, 11);
    header[4] = (char)choose(script, 256);
    header[8] = (char)choose(script, 2 * MAX_EXCHANGES);
    fk_bytes payload = take(script, choose(script, 64));
    header[2] = (char)payload.len;
    fk_buf_put(&run.unsent, fk_view(header, sizeof header));
    fk_buf_put(&run.unsent, payload);
}

/* A drain before the preface has been read would close the connection as HTTP/1. */
static void drain(void)
{
    if (run.sent >= PREFACE_SIZE && !run.is_draining && fk_embedded_head(run.server)) {
        run.is_draining = true;
        fk_fire_drain(fk_embedded_head(run.server));
    }
}

/* The letters make the seeds readable. */
static void take_step(fk_bytes *script)
{
    switch (choose(script, 128)) {
    case 'r':
        start_request(script);
        break;
    case 'x':
        cancel(&exchanges[choose(script, MAX_EXCHANGES)]);
        break;
    case 'w':
        change_setting(NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, choose_size(script, MAX_BODY));
        break;
    case 't':
        change_setting(NGHTTP2_SETTINGS_HEADER_TABLE_SIZE, choose_size(script, MAX_BODY));
        break;
    case 'p':
        CHECK(nghttp2_submit_ping(run.client, 0, NULL) == 0);
        break;
    case 's':
        send_to_server(choose_size(script, MAX_BODY), true);
        break;
    case 'm':
        move();
        break;
    case 'a':
        wake_application(choose(script, 256));
        break;
    case 'f':
        if (fk_embedded_head(run.server))
            fk_embedded_set_writable(run.server, choose(script, 2));
        break;
    case 'g':
        drain();
        break;
    case 'd':
        damage(script);
        break;
    case 'T': /* this ends streams, as damage may */
        is_damaged = true;
        fk_embedded_advance(run.server, FK_SECONDS(choose(script, 64)));
        break;
    case 'c':
        send_to_client();
        break;
    default:
        send_to_server(SIZE_MAX, false);
    }
    fk_embedded_advance(run.server, 0);
}

/* Lifts every obstacle, and goes on until both sides are quiet. Waking may bring no frame. */
static void finish(void)
{
    change_setting(NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, MAX_BODY);
    if (fk_embedded_head(run.server))
        fk_embedded_set_writable(run.server, true);
    for (int quiet = 0; quiet < 3;) {
        bool has_sent = send_to_server(SIZE_MAX, false);
        for (unsigned i = 0; i <= MAX_STREAMS; i++)
            wake_application(i);
        quiet = send_to_client() || has_sent ? 0 : quiet + 1;
    }
    for (size_t i = 0; i < run.exchange_count; i++)
        CHECK_UNLESS_DAMAGED(exchanges[i].was_cancelled ||
                             (run.is_draining && !exchanges[i].was_seen) ||
                             (exchanges[i].is_closed && exchanges[i].was_read));
}

void fuzz(fk_bytes input)
{
    static const fk_http_options options = { .http2 = &fk_http2, .max_streams = MAX_STREAMS };
    const fk_stage *pipeline = FK_PIPELINE(fk_http_server(&options), { .handler = &application });

    run = (struct run){ .splitter = in_pieces(input) };
    memset(exchanges, 0, sizeof exchanges);
    is_damaged = false;
    CHECK(fk_embedded_new(&run.server, pipeline) == 0);
    start_client();
    for (int steps = 0; input.len > 0 && steps < MAX_STEPS; steps++)
        take_step(&input);
    finish();

    end_input(run.server);
    CHECK_UNLESS_DAMAGED(!fk_embedded_head(run.server));
    fk_embedded_free(run.server);
    nghttp2_session_del(run.client);
    fk_buf_clear(&run.unsent);
}
