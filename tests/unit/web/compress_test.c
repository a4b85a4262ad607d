/* The compressor and the decompressor, with messages alone: no codec is in the pipeline. */
#include "tests/support/allocation.h"
#include "tests/support/unit.h"

#include <fyke/completion.h>
#include <fyke/compress.h>
#include <fyke/embedded.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define ZLIB_CONST
#include <zlib.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define HEADER(name, value)                                                                        \
    {                                                                                              \
        FK_LIT_INIT(name), FK_LIT_INIT(value)                                                      \
    }

enum { TEXT_SIZE = 600000, IDS = 3, GZIP_WBITS = MAX_WBITS + 16 };

static char text[TEXT_SIZE];

/* What has reached one end of the pipeline, for one id. It does not use the pool. */
static struct seen {
    char head[512];
    char body[2 * TEXT_SIZE];
    size_t len;
    bool is_whole;
} written[IDS + 1], taken_in[IDS + 1];

static fk_embedded *channel;
static fk_ctx *app;
static bool pauses_at_chunks, head_fills_the_wire, was_told_writable;

static void note_data(struct seen *seen, fk_bytes data, bool last)
{
    assert_false(seen->is_whole);
    assert_true(data.len <= sizeof seen->body - seen->len);
    if (data.len)
        memcpy(seen->body + seen->len, data.ptr, data.len);
    seen->len += data.len;
    seen->is_whole = last;
}

static void note_fields(struct seen *seen, const fk_http_header *fields, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        size_t len = strlen(seen->head);
        snprintf(seen->head + len, sizeof seen->head - len, "[%.*s=%.*s]", (int)fields[i].name.len,
                 fields[i].name.ptr, (int)fields[i].value.len, fields[i].value.ptr);
    }
}

static void note_chunk(struct seen *all, const fk_http_chunk *chunk)
{
    note_fields(&all[chunk->id], chunk->trailers, chunk->trailer_count);
    note_data(&all[chunk->id], chunk->data, chunk->last);
}

static void wire_write(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_response *response = FK_AS(fk_http_response, msg);

    if (response) {
        struct seen *seen = &written[response->id];
        snprintf(seen->head, sizeof seen->head, "%d", response->status);
        note_fields(seen, response->headers, response->header_count);
        note_data(seen, response->body, !response->body_follows);
        fk_set_full(ctx, head_fills_the_wire);
    } else if (FK_AS(fk_http_chunk, msg)) {
        note_chunk(written, msg.body);
    } else {
        fk_write(ctx, msg);
    }
}

static void app_read(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);

    if (request) {
        note_fields(&taken_in[request->id], request->headers, request->header_count);
        note_data(&taken_in[request->id], request->body, !request->body_follows);
    } else if (FK_AS(fk_http_chunk, msg)) {
        note_chunk(taken_in, msg.body);
        if (pauses_at_chunks)
            fk_pause(ctx);
    }
}

static void app_writability(fk_ctx *ctx, bool writable)
{
    (void)ctx;
    was_told_writable = writable;
}

static int disconnect(void **state)
{
    (void)state;
    fk_embedded_free(channel);
    channel = NULL;
    return 0;
}

static int connect_anew(void **state)
{
    static const fk_handler wire = { .name = "wire",
                                     .on_write = wire_write,
                                     .on_save = fk_save_nothing };
    static const fk_handler end = { .name = "app",
                                    .on_read = app_read,
                                    .on_writability = app_writability,
                                    .on_save = fk_save_nothing };
    static const fk_http_compressor_options queue = { .max_queued = 2 * (size_t)TEXT_SIZE };
    static const fk_http_decompressor_options limit = { .max_body = TEXT_SIZE };

    disconnect(state);
    for (size_t id = 0; id <= IDS; id++) {
        written[id].len = taken_in[id].len = 0;
        written[id].is_whole = taken_in[id].is_whole = false;
        written[id].head[0] = taken_in[id].head[0] = '\0';
    }
    pauses_at_chunks = head_fills_the_wire = was_told_writable = false;
    int err =
        fk_embedded_new(&channel, FK_PIPELINE({ .handler = &wire }, fk_http_compressor(&queue),
                                              fk_http_decompressor(&limit), { .handler = &end }));
    app = err ? NULL : fk_pipeline_find(fk_embedded_head(channel), "app");
    return err;
}

static void ask(uint32_t id, const char *accepted)
{
    fk_http_header header = { FK_LIT("Accept-Encoding"), fk_text(accepted) };
    fk_http_request request = {
        .id = id, .method = FK_LIT("GET"), .headers = &header, .header_count = 1
    };

    fk_embedded_feed_msg(channel, FK_MSG(fk_http_request, &request));
}

static fk_http_response page(uint32_t id, size_t len)
{
    return (fk_http_response){ .id = id,
                               .content_type = "text/html; charset=utf-8",
                               .body = fk_view(text, len) };
}

static fk_http_response stream(uint32_t id)
{
    return (
        fk_http_response){ .id = id, .content_type = "text/event-stream", .body_follows = true };
}

static void respond(fk_http_response response)
{
    fk_embedded_write(channel, FK_MSG(fk_http_response, &response));
}

static void write_chunk(fk_http_chunk chunk)
{
    fk_embedded_write(channel, FK_MSG(fk_http_chunk, &chunk));
}

/* What has been written so far decodes to exactly this much of the text. */
static void assert_decodes_to(uint32_t id, size_t len, bool is_whole)
{
    static char plain[TEXT_SIZE + 1];
    z_stream zlib = { .next_in = (Bytef *)written[id].body,
                      .avail_in = (uInt)written[id].len,
                      .next_out = (Bytef *)plain,
                      .avail_out = sizeof plain };

    assert_int_equal(inflateInit2(&zlib, GZIP_WBITS), Z_OK);
    assert_int_equal(inflate(&zlib, Z_SYNC_FLUSH), is_whole ? Z_STREAM_END : Z_OK);
    inflateEnd(&zlib);
    assert_int_equal(written[id].is_whole, is_whole);
    assert_int_equal(zlib.avail_in, 0);
    assert_int_equal(zlib.total_out, len);
    assert_memory_equal(plain, text, len);
}

static void accept_encoding_decides(void **state)
{
    static const struct {
        const char *accepted;
        bool compresses;
    } cases[] = {
        { "gzip", true },
        { "br , GZIP ;Q=0.001", true },
        { "x-gzip", true },
        { "*", true },
        { "gzip;q=1.000", true },
        { "", false },
        { "br", false },
        { "gzip;q=0", false },
        { "*,gzip;q=0.0", false },
        { "gzip;q=1.1", false },
        { "gzip;q=x", false },
        { "gzipped", false },
        { "gzip;q=0.5,identity", false },
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        connect_anew(state);
        ask(1, cases[i].accepted);
        respond(page(1, 5000));
        assert_string_equal(written[1].head, cases[i].compresses
                                                 ? "0[Vary=Accept-Encoding][Content-Encoding=gzip]"
                                                 : "0[Vary=Accept-Encoding]");
        if (cases[i].compresses)
            assert_decodes_to(1, 5000, true);
        assert_int_equal(written[1].len < 5000, cases[i].compresses);
    }
}

static void some_responses_are_left_as_they_are(void **state)
{
    static const struct {
        int status;
        const char *type;
        size_t len;
        fk_http_header header;
        const char *head;
    } cases[] = {
        { 200, "text/plain", 1023, HEADER("A", "b"), "200[A=b]" },
        { 200, "image/png", 5000, HEADER("A", "b"), "200[A=b]" },
        { 200, NULL, 5000, HEADER("A", "b"), "200[A=b]" },
        { 200, "text/plain", 5000, HEADER("Content-Encoding", "br"), "200[Content-Encoding=br]" },
        { 200, "text/plain", 5000, HEADER("Content-Digest", "x"), "200[Content-Digest=x]" },
        { 200, "text/plain", 5000, HEADER("Cache-Control", "a, No-Transform"),
          "200[Cache-Control=a, No-Transform]" },
        { 206, "text/plain", 5000, HEADER("ETag", "\"a\""),
          "206[ETag=\"a\"][Vary=Accept-Encoding]" },
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        connect_anew(state);
        ask(1, "gzip");
        respond((fk_http_response){ .id = 1,
                                    .status = cases[i].status,
                                    .content_type = cases[i].type,
                                    .headers = &cases[i].header,
                                    .header_count = 1,
                                    .body = fk_view(text, cases[i].len) });
        assert_string_equal(written[1].head, cases[i].head);
        assert_int_equal(written[1].len, cases[i].len);
    }
}

static void a_compressed_body_has_a_weak_tag_and_no_ranges(void **state)
{
    (void)state;
    static const fk_http_header headers[] = { HEADER("etag", "\"a\""),
                                              HEADER("Accept-Ranges", "bytes"),
                                              HEADER("Vary", "Origin, accept-encoding"),
                                              HEADER("Content-Type", "application/ld+json") };

    ask(1, "gzip");
    respond((fk_http_response){
        .id = 1, .headers = headers, .header_count = COUNT(headers), .body = fk_view(text, 2000) });
    assert_string_equal(
        written[1].head,
        "0[etag=W/\"a\"][Vary=Origin, "
        "accept-encoding][Content-Type=application/ld+json][Content-Encoding=gzip]");
}

static void each_event_can_be_decoded_at_once_and_trailers_follow(void **state)
{
    (void)state;
    static const fk_http_header trailer = HEADER("Sum", "1");

    ask(1, "gzip");
    respond(stream(1));
    for (size_t at = 0; at < 1000; at += 100) {
        write_chunk((fk_http_chunk){ .id = 1, .data = fk_view(text + at, 100) });
        assert_decodes_to(1, at + 100, false);
    }
    assert_in_range(written[1].len, 1, 700);
    write_chunk((fk_http_chunk){ .id = 1, .last = true, .trailers = &trailer, .trailer_count = 1 });
    assert_decodes_to(1, 1000, true);
    assert_non_null(strstr(written[1].head, "[Sum=1]"));
}

static void a_long_body_takes_several_turns_and_waits_for_the_client(void **state)
{
    (void)state;
    fk_http_response response = page(1, TEXT_SIZE);

    ask(1, "gzip");
    fk_http_respond(app, &response);
    assert_decodes_to(1, 128 * 1024, false);
    assert_false(fk_is_writable(app));

    fk_future *when_written = fk_future_keep(fk_when_written(app));
    fk_close(app);
    fk_embedded_set_writable(channel, false);
    fk_embedded_advance(channel, FK_SECONDS(1));
    assert_decodes_to(1, 128 * 1024, false);
    assert_false(fk_future_is_done(when_written));

    fk_embedded_set_writable(channel, true);
    assert_decodes_to(1, TEXT_SIZE, true);
    assert_null(fk_embedded_head(channel));
    fk_future_drop(when_written);
}

static void a_handler_whose_head_fills_the_channel_hears_when_it_may_go_on(void **state)
{
    (void)state;
    head_fills_the_wire = true;
    ask(1, "gzip");
    respond(stream(1));
    assert_false(fk_is_writable(app));
    fk_set_full(fk_pipeline_find(app, "wire"), false);
    assert_true(was_told_writable);
}

static void a_handler_that_ignores_writability_fails_its_channel(void **state)
{
    (void)state;
    ask(1, "gzip");
    respond(stream(1));
    fk_embedded_set_writable(channel, false);
    for (int i = 0; i < 3; i++)
        write_chunk((fk_http_chunk){ .id = 1, .data = fk_view(text, TEXT_SIZE) });
    assert_int_equal(fk_embedded_next_error(channel), -ENOBUFS);
}

static void a_body_of_another_length_or_a_short_file_never_looks_whole(void **state)
{
    fk_file_region region = { .fd = memfd_create("text", 0), .len = 3000 };

    assert_int_equal(write(region.fd, text, 2000), 2000);
    for (size_t len = 1999; len <= 2001; len++) {
        fk_http_response response = stream(1);
        response.length = 2000;
        connect_anew(state);
        ask(1, "gzip");
        respond(response);
        write_chunk((fk_http_chunk){ .id = 1, .data = fk_view(text, len), .last = true });
        assert_int_equal(written[1].is_whole, len == 2000);
        assert_int_equal(fk_embedded_next_error(channel), len == 2000 ? 0 : -EINVAL);
    }
    connect_anew(state);
    ask(1, "gzip");
    respond((fk_http_response){ .id = 1, .content_type = "text/plain", .file = &region });
    assert_decodes_to(1, 2000, false);
    assert_int_equal(fk_embedded_next_error(channel), -ENODATA);
    close(region.fd);
}

static void responses_survive_any_order_of_writes_stalls_and_moves(void **state)
{
    for (unsigned short round = 0; round < 30; round++) {
        unsigned short seed[3] = { round };
        size_t sent[IDS + 1] = { 0 };
        enum { AWAITED, BEGUN, ENDED } states[IDS + 1] = { 0 };

        connect_anew(state);
        for (uint32_t id = 1; id <= IDS; id++)
            ask(id, "gzip");
        for (int left = IDS; left > 0;) {
            uint32_t id = 1 + (uint32_t)nrand48(seed) % IDS;
            size_t len = 1024 + (size_t)nrand48(seed) % (nrand48(seed) % 2 ? 100 : 100000);
            bool last = sent[id] > 200000 || nrand48(seed) % 4 == 0;
            fk_http_response response = page(id, len);
            response.body_follows = !last;
            if (states[id] == ENDED)
                continue;
            if (states[id] == AWAITED)
                fk_http_respond(app, &response);
            else
                write_chunk((fk_http_chunk){
                    .id = id, .data = fk_view(text + sent[id], len), .last = last });
            sent[id] += len;
            states[id] = last ? ENDED : BEGUN;
            left -= last;
            if (nrand48(seed) % 3 == 0)
                assert_int_equal(fk_embedded_move(channel, NULL), 0);
            app = fk_pipeline_find(fk_embedded_head(channel), "app");
            fk_embedded_set_writable(channel, nrand48(seed) % 2);
        }
        fk_embedded_set_writable(channel, true);
        for (uint32_t id = 1; id <= IDS; id++)
            assert_decodes_to(id, sent[id], true);
        assert_true(fk_is_writable(app) && !fk_is_paused(app));
    }
}

/* Request bodies. */

/* Compresses the start of the text. The result is good until the next call. */
static fk_bytes packed(size_t len, int window_bits)
{
    static char out[TEXT_SIZE];
    z_stream zlib = { .next_in = (Bytef *)text,
                      .avail_in = (uInt)len,
                      .next_out = (Bytef *)out,
                      .avail_out = sizeof out };

    assert_int_equal(deflateInit2(&zlib, 1, Z_DEFLATED, window_bits, 8, Z_DEFAULT_STRATEGY), Z_OK);
    assert_int_equal(deflate(&zlib, Z_FINISH), Z_STREAM_END);
    deflateEnd(&zlib);
    return fk_view(out, zlib.total_out);
}

static void post(const char *coding, fk_bytes body, bool is_streamed)
{
    fk_http_header headers[] = { { FK_LIT("Content-Encoding"), fk_text(coding) },
                                 HEADER("Content-Length", "1"),
                                 HEADER("A", "b") };
    fk_http_request request = { .id = 1,
                                .method = FK_LIT("POST"),
                                .headers = headers,
                                .header_count = COUNT(headers),
                                .body = is_streamed ? FK_LIT("") : body,
                                .body_follows = is_streamed };

    fk_embedded_feed_msg(channel, FK_MSG(fk_http_request, &request));
    for (size_t i = 0; is_streamed && i < 2 && fk_embedded_head(channel); i++) {
        fk_http_chunk chunk = { .id = 1,
                                .data = i ? fk_skip(body, 5) : fk_slice(body, 0, 5),
                                .last = i };
        fk_embedded_feed_msg(channel, FK_MSG(fk_http_chunk, &chunk));
    }
}

static void a_body_is_expanded_whole_or_streamed(void **state)
{
    for (int variant = 0; variant < 4; variant++) {
        connect_anew(state);
        post(variant / 2 ? "GZIP" : "deflate",
             packed(TEXT_SIZE, variant / 2 ? GZIP_WBITS : MAX_WBITS), variant % 2);
        assert_string_equal(taken_in[1].head, "[A=b]");
        assert_true(taken_in[1].is_whole && !fk_is_paused(app));
        assert_int_equal(taken_in[1].len, TEXT_SIZE);
        assert_memory_equal(taken_in[1].body, text, TEXT_SIZE);
        assert_int_equal(fk_embedded_move(channel, NULL), 0);
    }
}

static void a_pause_stops_the_chunks_of_a_streamed_body(void **state)
{
    (void)state;
    pauses_at_chunks = true;
    post("gzip", packed(TEXT_SIZE, GZIP_WBITS), true);
    fk_embedded_advance(channel, FK_SECONDS(1));
    assert_int_equal(taken_in[1].len, 64 * 1024);
    assert_int_equal(fk_embedded_move(channel, NULL), -EAGAIN);

    pauses_at_chunks = false;
    fk_resume(app);
    fk_embedded_advance(channel, FK_SECONDS(1));
    assert_true(taken_in[1].is_whole);
}

static void begin_stream(const char *coding)
{
    fk_http_header header = { FK_LIT("Content-Encoding"), fk_text(coding) };
    fk_http_request head = { .id = 1, .headers = &header, .header_count = 1, .body_follows = true };

    connect_anew(NULL);
    fk_embedded_feed_msg(channel, FK_MSG(fk_http_request, &head));
}

static void feed_chunk(fk_bytes data, bool last)
{
    fk_http_chunk chunk = { .id = 1, .data = data, .last = last };

    fk_embedded_feed_msg(channel, FK_MSG(fk_http_chunk, &chunk));
}

/* The pieces are short near the headers and the trailers. The last round has a wrong checksum. */
static void a_streamed_body_moves_at_any_point(void **state)
{
    (void)state;
    static char body[TEXT_SIZE];
    enum { ROUNDS = 5, HALF = TEXT_SIZE / 2 };

    for (uint64_t round = 0, seed = 1; round < ROUNDS; round++) {
        size_t members = round % 2 ? 1 : 2;
        fk_bytes member = packed(HALF, members == 2 ? GZIP_WBITS : MAX_WBITS);
        memcpy(mempcpy(body, member.ptr, member.len), member.ptr, member.len);
        if (round == ROUNDS - 1)
            body[2 * member.len - 5] ^= 1;

        begin_stream(members == 2 ? "gzip" : "deflate");
        for (size_t at = 0, len; at < members * member.len && !written[1].is_whole; at += len) {
            size_t left = member.len - at % member.len;
            len =
                left < 20 || at % member.len < 20 ? 1 : 1 + random_below(&seed, 4000) % (left - 9);
            assert_int_equal(fk_embedded_move(channel, NULL), 0);
            feed_chunk(fk_view(body + at, len), false);
        }
        if (round == ROUNDS - 1) {
            assert_string_equal(written[1].head, "400");
            break;
        }
        feed_chunk(FK_LIT(""), true);
        assert_true(taken_in[1].is_whole);
        assert_int_equal(taken_in[1].len, members * HALF);
        for (size_t i = 0; i < members; i++)
            assert_memory_equal(taken_in[1].body + i * HALF, text, HALF);
    }
}

static void input_that_waits_behind_a_pause_is_expanded_after_a_move(void **state)
{
    (void)state;
    begin_stream("gzip");
    pauses_at_chunks = true;
    feed_chunk(packed(TEXT_SIZE, GZIP_WBITS), false);
    assert_in_range(taken_in[1].len, 1, TEXT_SIZE - 1);

    pauses_at_chunks = false;
    assert_int_equal(fk_embedded_move(channel, NULL), 0);
    fk_embedded_advance(channel, FK_SECONDS(1));
    assert_int_equal(taken_in[1].len, TEXT_SIZE);
    assert_memory_equal(taken_in[1].body, text, TEXT_SIZE);
}

/* The gzip header has a name that goes on and on. */
static void input_is_not_kept_without_limit_for_a_move(void **state)
{
    (void)state;
    begin_stream("gzip");
    feed_chunk(FK_LIT("\x1f\x8b\x08\x08\0\0\0\0\0\x03"), false);
    feed_chunk(fk_view(text, TEXT_SIZE), false);
    feed_chunk(fk_view(text, TEXT_SIZE), false);
    assert_int_equal(fk_embedded_move(channel, NULL), -EAGAIN);

    feed_chunk(FK_LIT("\0"), false);
    assert_int_equal(fk_embedded_move(channel, NULL), 0);
    feed_chunk(fk_skip(packed(1000, GZIP_WBITS), 10), true);
    assert_true(taken_in[1].is_whole && taken_in[1].len == 1000);
}

static void assert_refused(const char *coding, fk_bytes body, const char *head, const char *cause)
{
    for (int is_streamed = 0; is_streamed < 2; is_streamed++) {
        connect_anew(NULL);
        post(coding, body, is_streamed);
        assert_string_equal(written[1].head, head);
        assert_non_null(memmem(written[1].body, written[1].len, cause, strlen(cause)));
        assert_true(is_streamed ? taken_in[1].len <= TEXT_SIZE : taken_in[1].len == 0);
    }
}

static void a_bad_body_gets_its_cause(void **state)
{
    (void)state;
    static char twice[2 * TEXT_SIZE];
    fk_bytes body = packed(TEXT_SIZE, GZIP_WBITS);

    assert_refused("br", body, "415[Accept-Encoding=gzip, deflate]", "either gzip or deflate");
    assert_refused("gzip, gzip", body, "415[Accept-Encoding=gzip, deflate]", "either gzip");
    assert_refused("deflate", body, "400", "damaged");
    assert_refused("gzip", fk_slice(body, 0, body.len - 1), "400", "ends too soon");
    assert_false(taken_in[1].is_whole);
    memcpy(mempcpy(twice, body.ptr, body.len), body.ptr, body.len);
    assert_refused("gzip", fk_view(twice, 2 * body.len), "413", "too large");
    twice[body.len - 5] ^= 1; /* the checksum */
    assert_refused("gzip", fk_view(twice, body.len), "400", "damaged");
    body = packed(10, MAX_WBITS);
    assert_refused("deflate", fk_view(body.ptr, body.len + 1), "400", "after its end");
}

static void exchange(void *body)
{
    if (connect_anew(NULL) == 0) {
        post("gzip", *(fk_bytes *)body, false);
        if (taken_in[1].is_whole)
            respond(page(1, 2000));
        ask(2, "gzip");
        respond(stream(2));
        write_chunk((fk_http_chunk){ .id = 2, .data = fk_view(text, 70000), .last = true });
    }
    if (written[2].is_whole && strstr(written[2].head, "gzip"))
        assert_decodes_to(2, 70000, true);
    assert_true((taken_in[1].len == 70000 && written[2].is_whole) || allocation_has_failed());
    disconnect(NULL);
}

static void any_allocation_can_fail(void **state)
{
    fk_bytes body = packed(70000, GZIP_WBITS);

    disconnect(state);
    fail_each_allocation(exchange, &body);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, connect_anew, disconnect)

int main(void)
{
    static const char *const words[] = { "data: ", "pack ", "my ", "box ", "with ", "jugs\n", "7" };
    const struct CMUnitTest tests[] = {
        TEST(accept_encoding_decides),
        TEST(some_responses_are_left_as_they_are),
        TEST(a_compressed_body_has_a_weak_tag_and_no_ranges),
        TEST(each_event_can_be_decoded_at_once_and_trailers_follow),
        TEST(a_long_body_takes_several_turns_and_waits_for_the_client),
        TEST(a_handler_whose_head_fills_the_channel_hears_when_it_may_go_on),
        TEST(a_handler_that_ignores_writability_fails_its_channel),
        TEST(a_body_of_another_length_or_a_short_file_never_looks_whole),
        TEST(responses_survive_any_order_of_writes_stalls_and_moves),
        TEST(a_body_is_expanded_whole_or_streamed),
        TEST(a_pause_stops_the_chunks_of_a_streamed_body),
        TEST(a_streamed_body_moves_at_any_point),
        TEST(input_that_waits_behind_a_pause_is_expanded_after_a_move),
        TEST(input_is_not_kept_without_limit_for_a_move),
        TEST(a_bad_body_gets_its_cause),
        TEST(any_allocation_can_fail),
    };
    unsigned short seed[3] = { 1 };

    for (size_t at = 0; at < TEXT_SIZE;) {
        for (const char *word = words[(size_t)nrand48(seed) % COUNT(words)];
             *word && at < TEXT_SIZE; word++)
            text[at++] = *word;
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
