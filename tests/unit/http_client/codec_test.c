/* The HTTP client codec, on an embedded channel. The fuzzer `responses` tries more input. */
#include "tests/support/unit.h"

#include <fyke/embedded.h>
#include <fyke/http_client_codec.h>

#include <errno.h>
#include <stdio.h>
#include <sys/param.h>

#define FIELDS(...)                                                                                \
    .headers = (const fk_http_header[]){ __VA_ARGS__ },                                            \
    .header_count = sizeof((const fk_http_header[]){ __VA_ARGS__ }) / sizeof(fk_http_header)
#define FIELD(name, value) ((fk_http_header){ FK_LIT(name), FK_LIT(value) })
#define WRITE(T, ...) fk_embedded_write(channel, FK_MSG(T, &(T){ __VA_ARGS__ }))

static fk_embedded *channel;

static void reopen(void)
{
    static const fk_http_client_codec_options options = { .host = "h" };

    if (channel)
        fk_embedded_free(channel);
    assert_int_equal(fk_embedded_new(&channel, FK_PIPELINE(fk_http_client_codec(&options))), 0);
}

static int set_up(void **state)
{
    (void)state;
    reopen();
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    fk_embedded_free(channel);
    channel = NULL;
    return 0;
}

static void assert_text(fk_bytes bytes, const char *text)
{
    if (!fk_equal(bytes, fk_text(text)))
        fail_msg("got \"%.*s\", not \"%s\"", (int)bytes.len, bytes.ptr, text);
}

static void assert_failed(int err)
{
    assert_int_equal(fk_embedded_next_error(channel), err);
    assert_null(fk_embedded_head(channel));
    reopen();
}

static void the_codec_frames_each_kind_of_request(void **state)
{
    (void)state;
    const struct {
        fk_http_request request;
        const char *text;
    } cases[] = {
        { { .id = 1 }, "GET / HTTP/1.1\r\nHost: h\r\n\r\n" },
        { { .method = FK_LIT("POST"), FIELDS(FIELD("host", "i")) },
          "POST / HTTP/1.1\r\nhost: i\r\nContent-Length: 0\r\n\r\n" },
        { { .method = FK_LIT("OPTIONS"), .path = FK_LIT("*"), .body = FK_LIT("ab") },
          "OPTIONS * HTTP/1.1\r\nHost: h\r\nContent-Length: 2\r\n\r\nab" },
        { { .body = FK_LIT("ab"), .body_follows = true, .length = 5 },
          "GET / HTTP/1.1\r\nHost: h\r\nContent-Length: 5\r\n\r\nab" },
        { { .body = FK_LIT("ab"),
            .trailers = (fk_http_header[]){ FIELD("T", "u") },
            .trailer_count = 1 },
          "GET / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n"
          "2\r\nab\r\n0\r\nT: u\r\n\r\n" },
        { { .path = FK_LIT("/a b?c#\r\n\0\xc3%41"), .query = FK_LIT("d? HTTP/1.1\r\n#") },
          "GET /a%20b%3Fc%23%0D%0A%00%C3%41?d?%20HTTP/1.1%0D%0A%23 HTTP/1.1\r\nHost: h\r\n\r\n" },
    };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++, reopen()) {
        fk_embedded_write(channel, FK_MSG(fk_http_request, &cases[i].request));
        assert_text(fk_embedded_output(channel), cases[i].text);
    }
}

static void assert_refused(fk_http_request request)
{
    fk_embedded_write(channel, FK_MSG(fk_http_request, &request));
    assert_text(fk_embedded_output(channel), "");
    assert_failed(-EINVAL);
}

static void nothing_of_an_invalid_request_is_sent(void **state)
{
    (void)state;
    assert_refused((fk_http_request){ .method = FK_LIT("GET / HTTP/1.1\r\n") });
    assert_refused((fk_http_request){ .method = FK_LIT("CONNECT") });
    assert_refused((fk_http_request){ .path = FK_LIT("http://elsewhere/") });
    assert_refused((fk_http_request){ .path = FK_LIT("*") });
    assert_refused((fk_http_request){ FIELDS(FIELD("A", "b\r\nC: d")) });
    assert_refused((fk_http_request){ FIELDS(FIELD("A: b", "c")) });
    assert_refused((fk_http_request){ FIELDS(FIELD("Content-Length", "1")) });
    assert_refused((fk_http_request){ FIELDS(FIELD("transfer-encoding", "chunked")) });
    assert_refused((fk_http_request){ FIELDS(FIELD("Connection", "close")) });
    assert_refused((fk_http_request){ FIELDS(FIELD("Host", "a"), FIELD("Host", "b")) });
    assert_refused((fk_http_request){ FIELDS(FIELD("Host", "a/b")) });
    assert_refused((fk_http_request){ .may_switch = true });
    assert_refused((fk_http_request){ .body = FK_LIT("ab"), .body_follows = true, .length = 1 });
    assert_refused((fk_http_request){ .trailers = (fk_http_header[]){ FIELD("T", "\n") },
                                      .trailer_count = 1 });
}

static void a_message_out_of_turn_or_of_the_wrong_length_fails(void **state)
{
    (void)state;
    WRITE(fk_http_request, .id = 1);
    WRITE(fk_http_request, .id = 2);
    assert_failed(-EINVAL);
    WRITE(fk_http_chunk, .data = FK_LIT("a"));
    assert_failed(-EINVAL);
    WRITE(fk_bytes, "a", 1, NULL);
    assert_failed(-EINVAL);
    for (size_t len = 1; len <= 3; len += 2) {
        WRITE(fk_http_request, .body_follows = true, .length = 2);
        fk_embedded_output(channel);
        WRITE(fk_http_chunk, .data = fk_view("abc", len), .last = true);
        assert_text(fk_embedded_output(channel), "");
        assert_failed(-EINVAL);
    }
}

static fk_bytes random_text(uint64_t *seed, char *space, size_t size)
{
    static const char alphabet[] = "aaaaaaaa:/ ?#%\t\r\n\x7f\xff";
    size_t len = random_below(seed, size);

    for (size_t i = 0; i < len; i++)
        space[i] = alphabet[random_below(seed, sizeof alphabet)];
    return fk_view(space, len);
}

/* Long paths cross the end of the encoder's buffer. */
static void any_text_reaches_a_server_as_one_request_or_not_at_all(void **state)
{
    (void)state;
    uint64_t seed = 1;
    int sent = 0;

    for (int round = 0; round < 1000; round++, reopen()) {
        char path[3000] = "/", query[20], name[4], value[6], body[40];
        fk_http_header field = { random_text(&seed, name, sizeof name),
                                 random_text(&seed, value, sizeof value) };
        fk_http_request request = {
            .path = fk_view(path, 1 + random_text(&seed, path + 1, sizeof path - 1).len),
            .query = random_text(&seed, query, sizeof query),
            .body = random_text(&seed, body, sizeof body),
            FIELDS(field),
        };
        fk_embedded_write(channel, FK_MSG(fk_http_request, &request));
        if (fk_embedded_next_error(channel) == -EINVAL)
            continue;

        fk_embedded *server;
        assert_int_equal(fk_embedded_new(&server, FK_PIPELINE(fk_http_server(NULL))), 0);
        fk_embedded_feed(server, fk_embedded_output(channel));
        const fk_http_request *read = FK_AS(fk_http_request, fk_embedded_next_read(server));
        assert_non_null(read);
        assert_int_equal(read->header_count, 2 + (request.body.len > 0));
        assert_true(fk_equal(read->headers[1].name, field.name));
        assert_true(fk_equal(read->body, request.body));
        assert_int_equal(read->query.len > 0, request.query.len > 0);
        assert_null(fk_embedded_next_read(server).type);
        fk_embedded_free(server);
        sent++;
    }
    assert_in_range(sent, 50, 950);
}

static void note_reads(fk_buf *notes)
{
    for (fk_msg msg; (msg = fk_embedded_next_read(channel)).type;) {
        const fk_http_response *response = FK_AS(fk_http_response, msg);
        const fk_http_chunk *chunk = FK_AS(fk_http_chunk, msg);
        if (response)
            fk_buf_printf(notes, "<%d>", response->status);
        fk_buf_put(notes, response ? response->body : chunk ? chunk->data : *FK_AS(fk_bytes, msg));
        for (size_t i = 0; chunk && i < chunk->trailer_count; i++)
            fk_buf_put(notes, chunk->trailers[i].value);
        if (response ? !response->body_follows : chunk && chunk->last)
            fk_buf_put(notes, FK_LIT("."));
    }
}

static void responses_read_the_same_in_any_pieces_and_across_moves(void **state)
{
    (void)state;
    static const struct {
        const char *text, *notes;
        bool is_kept;
    } cases[] = {
        { "HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nabc", "<200>abc.", true },
        { "HTTP/1.1 100\r\n\r\nHTTP/1.1 404 \r\nTransfer-Encoding: chunked\r\n\r\n"
          "2;x\r\nab\r\n1\r\nc\r\n0\r\nA: 1\r\nB: 2\r\n\r\n",
          "<100>.<404>abc12.", true },
        { "HTTP/1.1 304 Same\r\nContent-Length: 3\r\n\r\n", "<304>.", true },
        { "HTTP/1.1 204 None\r\nContent-Length: 3\r\n\r\n", "<204>.", false },
        { "HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n", "<200>.", false },
        { "HTTP/1.0 200 OK\r\nConnection: Keep-Alive\r\nContent-Length: 0\r\n\r\n", "<200>.",
          true },
        { "HTTP/1.1 200 OK\r\n\r\nabc", "<200>abc.", false },
        { "HTTP/1.1 101 Go\r\nUpgrade: x\r\n\r\nHTTP/1.1", "<101>.HTTP/1.1", false },
    };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        for (size_t size = 1; size <= strlen(cases[i].text); size++, reopen()) {
            fk_buf notes = { 0 };
            WRITE(fk_http_request, .may_switch = true, FIELDS(FIELD("Upgrade", "x")));
            for (fk_bytes rest = fk_text(cases[i].text); rest.len > 0;) {
                fk_bytes piece = fk_slice(rest, 0, MIN(size, rest.len));
                rest = fk_skip(rest, piece.len);
                fk_embedded_feed(channel, piece);
                assert_int_equal(fk_embedded_move(channel, NULL), 0);
            }
            fk_ctx *head = fk_embedded_head(channel);
            assert_int_equal(fk_http_client_codec_status_of(head).is_ready, cases[i].is_kept);
            fk_fire_input_end(head);
            fk_embedded_advance(channel, 0);
            note_reads(&notes);
            assert_text(fk_buf_bytes(&notes), cases[i].notes);
            assert_int_equal(fk_embedded_next_error(channel), 0);
            fk_buf_clear(&notes);
        }
    }
}

static void a_response_that_ends_early_is_an_error(void **state)
{
    (void)state;
    fk_bytes text =
        FK_LIT("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n");

    for (size_t len = 0; len < text.len; len++) {
        WRITE(fk_http_request, .id = 1);
        fk_embedded_feed(channel, fk_slice(text, 0, len));
        fk_ctx *head = fk_embedded_head(channel);
        assert_int_equal(fk_http_client_codec_status_of(head).is_unanswered, len == 0);
        fk_fire_input_end(head);
        fk_embedded_advance(channel, 0);
        assert_failed(-ECONNRESET);
    }
}

static void too_many_fields_or_trailers_are_refused(void **state)
{
    (void)state;
    const char *starts[] = { "HTTP/1.1 200 OK\r\n",
                             "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n" };

    for (size_t i = 0; i < 2; i++) {
        WRITE(fk_http_request, .id = 1);
        fk_embedded_feed(channel, fk_text(starts[i]));
        for (int fields = 0; fields <= 100; fields++) {
            assert_int_equal(fk_embedded_next_error(channel), 0);
            fk_embedded_feed(channel, FK_LIT("A: b\r\n"));
        }
        assert_failed(-EMSGSIZE);
    }
}

static void too_many_trailers_are_reported_before_a_malformed_one_in_the_same_read(void **state)
{
    (void)state;
    fk_buf trailers = { 0 };

    for (int fields = 0; fields <= 100; fields++)
        fk_buf_put(&trailers, FK_LIT("A: b\r\n"));
    fk_buf_put(&trailers, FK_LIT("no colon\r\n"));
    WRITE(fk_http_request, .id = 1);
    fk_embedded_feed(channel, FK_LIT("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n"));
    fk_embedded_feed(channel, fk_buf_bytes(&trailers));
    assert_failed(-EMSGSIZE);
    fk_buf_clear(&trailers);
}

static void each_part_of_a_response_may_reach_its_limit(void **state)
{
    static const struct {
        const char *before, *after;
        int room, err; /* the longest run of zeros between those, and the error for one more */
    } cases[] = {
        { "HTTP/1.1 200 ", "\r\n\r\n", 1024, -EPROTO },
        { "HTTP/1.1 200 OK\r\nA:", "\r\n\r\n", 32768 - 4, -EMSGSIZE },
        { "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", "1\r\n", 1023, -EMSGSIZE },
        { "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nA:", "\r\n\r\n", 32768 - 2,
          -EMSGSIZE },
    };
    static char text[33000];

    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        for (int excess = 0; excess <= 1; excess++) {
            snprintf(text, sizeof text, "%s%0*d%s", cases[i].before, cases[i].room + excess, 0,
                     cases[i].after);
            reopen();
            WRITE(fk_http_request, .id = 1);
            fk_embedded_feed(channel, fk_text(text));
            assert_int_equal(fk_embedded_next_error(channel), excess ? cases[i].err : 0);
        }
    }
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_codec_frames_each_kind_of_request),
        TEST(nothing_of_an_invalid_request_is_sent),
        TEST(a_message_out_of_turn_or_of_the_wrong_length_fails),
        TEST(any_text_reaches_a_server_as_one_request_or_not_at_all),
        TEST(responses_read_the_same_in_any_pieces_and_across_moves),
        TEST(a_response_that_ends_early_is_an_error),
        TEST(too_many_fields_or_trailers_are_refused),
        TEST(too_many_trailers_are_reported_before_a_malformed_one_in_the_same_read),
        TEST(each_part_of_a_response_may_reach_its_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
