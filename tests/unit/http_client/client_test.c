/* The HTTP client, calling a server on the same loop. test_reverse_proxy.py has broken servers. */
#include "lib/http_client/url.h"
#include "lib/loop/internal.h"
#include "tests/support/allocation.h"
#include "tests/unit/net/fixture.h"
#include "tests/unit/tls/certificates.h"

#include <fyke/http_client.h>
#include <fyke/listener.h>

static fk_http_client *client;
static fk_ref listener;
static int accepted, open_connections, finished;
static fk_buf outcomes;

/* The server. */

static void send_piece(fk_ctx *ctx)
{
    fk_http_chunk chunk = { .id = *(uint32_t *)fk_state(ctx), .data = FK_LIT(".") };

    fk_write(ctx, FK_MSG(fk_http_chunk, &chunk));
    fk_set_deadline(ctx, FK_MS(1));
}

static void serve_request(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);
    fk_http_response response = { .id = request->id, .body = request->path };
    fk_http_chunk last = { .id = request->id, .data = request->body, .last = true };

    if (fk_equal(request->path, FK_LIT("/silent")))
        return;
    if (fk_equal(request->path, FK_LIT("/crash"))) {
        fk_close(fk_ref_get(listener));
        fk_abort(ctx);
        return;
    }
    response.body_follows = request->body.len > 0 || fk_equal(request->path, FK_LIT("/endless"));
    fk_http_respond(ctx, &(fk_http_response){ .id = request->id, .status = 103 });
    fk_http_respond(ctx, &response);
    *(uint32_t *)fk_state(ctx) = request->id;
    if (request->body.len > 0)
        fk_write(ctx, FK_MSG(fk_http_chunk, &last));
    else if (response.body_follows)
        send_piece(ctx);
}

static void on_accepted(fk_ctx *ctx)
{
    (void)ctx;
    accepted++, open_connections++;
}

static void on_gone(fk_ctx *ctx)
{
    (void)ctx;
    open_connections--;
}

static void start(fk_http_client_options options)
{
    static const fk_handler server = { .state_size = sizeof(uint32_t),
                                       .on_active = on_accepted,
                                       .on_read = serve_request,
                                       .on_deadline = send_piece,
                                       .on_inactive = on_gone };
    const fk_listener where = { .address = "127.0.0.1:0",
                                .pipeline =
                                    FK_PIPELINE(fk_http_server(NULL), { .handler = &server }) };

    accepted = open_connections = finished = 0;
    assert_int_equal(fk_listen(loop, &where, &listener), 0);
    options.url = address_of(listener);
    assert_int_equal(fk_http_client_open(&client, loop, &options), 0);
}

static void stop(void)
{
    fk_http_client_close(client);
    fk_buf_clear(&outcomes);
    free_loop();
}

/* The caller. */

static void note_outcome(void *arg, int err, const fk_http_response *response)
{
    (void)arg;
    assert_true(response ? !err && response->status == 200 && !response->body_follows : err < 0);
    fk_buf_put(&outcomes, response ? response->body : fk_text(strerrorname_np(-err)));
    fk_buf_put(&outcomes, FK_LIT(" "));
    finished++;
}

static void fetch(fk_http_fetch_fn *done, const char *path, const char *body)
{
    fk_http_request request = { .path = fk_text(path), .body = fk_text(body) };
    int before = finished;

    assert_int_equal(fk_http_fetch(client, done, NULL, &request), 0);
    assert_int_equal(finished, before);
}

static void expect(int count, const char *text)
{
    TURN_UNTIL(finished == count);
    fk_buf_put(&outcomes, fk_view("", 1));
    assert_string_equal(outcomes.start, text);
    fk_buf_clear(&outcomes);
    finished = 0;
}

static void fetch_again(void *arg, int err, const fk_http_response *response)
{
    note_outcome(arg, err, response);
    fetch(note_outcome, "/b", "streamed");
}

static void a_connection_serves_call_after_call_until_it_has_been_idle(void **state)
{
    (void)state;
    start((fk_http_client_options){ .idle_timeout = FK_MS(20) });
    fetch(fetch_again, "/a", "");
    expect(2, "/a /bstreamed ");
    assert_int_equal(accepted, 1);
    TURN_UNTIL(open_connections == 0);
    stop();
}

/* Each flush ends a TLS record. */
static void answer_twice(fk_ctx *ctx, fk_msg msg)
{
    if (!fk_starts_with(*FK_AS(fk_bytes, msg), FK_LIT("GET ")))
        return;
    fk_write_bytes(ctx, FK_LIT("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"));
    fk_flush(ctx);
    fk_write_bytes(ctx, FK_LIT("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nextra"));
    fk_flush(ctx);
}

static void a_tls_record_behind_a_response_is_not_taken_for_the_next(void **state)
{
    (void)state;
    static const fk_handler server = { .on_read = answer_twice };
    fk_tls_options shown = { .identities = &(fk_tls_identity){ .certificate = "server" },
                             .identity_count = 1 };
    fk_tls *server_tls, *client_tls;
    char url[200];

    assert_int_equal(fk_tls_new_server(&server_tls, &shown), 0);
    assert_int_equal(fk_tls_new_client(&client_tls, &(fk_tls_options){ .ca_file = "root" }), 0);
    const fk_listener where = { .address = "127.0.0.1:0",
                                .pipeline = FK_PIPELINE(fk_tls_server(server_tls),
                                                        { .handler = &server }) };
    assert_int_equal(fk_listen(loop, &where, &listener), 0);
    snprintf(url, sizeof url, "https://%s", address_of(listener));
    fk_http_client_options options = { .url = url, .tls = client_tls };
    assert_int_equal(fk_http_client_open(&client, loop, &options), 0);

    fetch(fetch_again, "/a", "");
    expect(2, "ok ok ");
    stop();
    fk_tls_free(client_tls);
    fk_tls_free(server_tls);
}

static void errors_have_a_code_and_a_cause(void **state)
{
    (void)state;
    start((fk_http_client_options){ .max_body = 10 });
    fetch(note_outcome, "/of-size10", "");
    expect(1, "/of-size10 ");
    fetch(note_outcome, "/of-size-11", "");
    fetch(note_outcome, "/endless", "");
    expect(2, "EMSGSIZE EMSGSIZE ");
    fetch(note_outcome, "no slash", "");
    expect(1, "EINVAL ");
    assert_non_null(strstr(fk_http_client_problem(client), ": the path does not start with"));
    stop();
}

static void only_a_request_that_was_never_sent_is_said_not_to_have_run(void **state)
{
    (void)state;
    start((fk_http_client_options){ 0 });
    fetch(note_outcome, "/a", "");
    expect(1, "/a ");
    fetch(note_outcome, "/crash", ""); /* its retry finds nobody listening */
    expect(1, "ECONNRESET ");
    fetch(note_outcome, "/a", "");
    expect(1, "ENOTCONN ");
    stop();
}

static void the_timeout_covers_a_whole_fetch_and_its_wait(void **state)
{
    (void)state;
    start((fk_http_client_options){ .timeout = FK_MS(50), .max_calls = 2 });
    fetch(note_outcome, "/silent", "");
    fetch(note_outcome, "/endless", "");
    fetch(note_outcome, "/silent", "");
    expect(3, "ETIMEDOUT ETIMEDOUT ETIMEDOUT ");
    stop();
}

static void calls_past_the_limit_wait_their_turn(void **state)
{
    (void)state;
    start((fk_http_client_options){ .max_calls = 1 });
    fetch(fetch_again, "/1", "");
    fetch(note_outcome, "/2", "");
    fetch(note_outcome, "/3", "");
    assert_int_equal(fk__loop_holds(loop), 3); /* so a draining worker waits for them */
    expect(4, "/1 /2 /3 /bstreamed ");
    assert_int_equal(fk__loop_holds(loop), 0);
    assert_int_equal(accepted, 1);
    stop();
}

static void close_client(void *arg, int err, const fk_http_response *response)
{
    note_outcome(arg, err, response);
    if (err)
        assert_int_equal(fk_http_fetch(client, note_outcome, NULL, &(fk_http_request){ 0 }),
                         -ECANCELED);
    fk_http_client_close(client);
}

static void a_callback_may_close_the_client(void **state)
{
    (void)state;
    start((fk_http_client_options){ .max_calls = 2 });
    fetch(close_client, "/silent", "");
    fetch(close_client, "/a", "");
    fetch(close_client, "/waiting", "");
    expect(3, "/a ECANCELED ECANCELED ");
    client = NULL;
    TURN_UNTIL(open_connections == 0);
    stop();
}

/* A streamed call. */

static fk_http_call *call;
static size_t chunks;
static bool is_paused;

static void pause_at_head(void *arg, const fk_http_response *response)
{
    (void)arg;
    assert_int_equal(response->id, 9);
    is_paused = response->status == 200;
    if (is_paused)
        fk_http_call_pause(call);
}

static void cancel_at_third(void *arg, const fk_http_chunk *chunk)
{
    (void)arg, (void)chunk;
    if (++chunks == 3)
        fk_http_call_cancel(call);
}

static void note_end(void *arg, int err)
{
    assert_int_not_equal(err, 0);
    note_outcome(arg, err, NULL);
}

static void a_paused_call_keeps_its_place_and_a_waiting_one_times_out(void **state)
{
    (void)state;
    static const fk_http_call_handler handler = { .on_response = pause_at_head,
                                                  .on_chunk = cancel_at_third,
                                                  .on_end = note_end };
    fk_http_request request = { .id = 9, .path = FK_LIT("/endless") };
    fk_http_call *waiting;

    assert_int_equal(fk__loop_new_manual(&loop), 0);
    start((fk_http_client_options){ .max_calls = 1 });
    assert_int_equal(fk_http_call_start(&call, client, &request, &handler, NULL), 0);
    assert_int_equal(fk_http_call_start(&waiting, client, &request, &handler, NULL), 0);
    TURN_UNTIL(is_paused);
    for (int second = 0; second < 60; second++) {
        assert_int_equal(finished, 0);
        fk__loop_advance(loop, FK_SECONDS(1));
    }
    expect(1, "ETIMEDOUT ");
    assert_string_equal(fk_http_client_problem(client), "too many calls are under way");
    assert_int_equal(chunks, 0);

    fk_http_call_resume(call);
    TURN_UNTIL(open_connections == 0);
    assert_int_equal(chunks, 3);
    assert_int_equal(finished, 0);
    stop();
}

static void count_outcome(void *arg, int err, const fk_http_response *response)
{
    (void)arg;
    bool is_right = !err && fk_equal(response->body, FK_LIT("/base/abody"));
    assert_true(is_right || allocation_has_failed());
    finished++;
}

static void fetch_twice(void *url)
{
    fk_http_request request = { .path = FK_LIT("/a"), .body = FK_LIT("body") };
    fk_http_client *own;

    if (fk_http_client_open(&own, loop, &(fk_http_client_options){ .url = url }) < 0)
        return;
    for (int i = 0; i < 2; i++) {
        finished = 0;
        if (fk_http_fetch(own, count_outcome, NULL, &request) == 0)
            TURN_UNTIL(finished == 1);
    }
    fk_http_client_close(own);
}

static void fetch_on_a_loop(void *arg)
{
    (void)arg;
    static const fk_handler server = { .state_size = sizeof(uint32_t), .on_read = serve_request };
    const fk_listener where = { .address = "127.0.0.1:0",
                                .pipeline =
                                    FK_PIPELINE(fk_http_server(NULL), { .handler = &server }) };
    char url[200];

    if (fk_loop_new(&loop, NULL) < 0)
        return;
    if (fk_listen(loop, &where, &listener) == 0) {
        snprintf(url, sizeof url, "http://%s/base", address_of(listener));
        fetch_twice(url);
    }
    fk_loop_free(loop);
}

static void any_allocation_may_fail(void **state)
{
    (void)state;
    fail_each_allocation(fetch_on_a_loop, NULL);
}

static void urls_give_an_address_a_host_and_a_prefix(void **state)
{
    (void)state;
    static const char *const valid[][4] = {
        { "http://a.test", "a.test:80", "a.test", "" },
        { "HTTPS://a.test/b?c#d", "a.test:443", "a.test", "a.test" },
        { "https://[::1]:8/", "[::1]:8", "[::1]:8", "::1" },
        { "http://[::1]?q", "[::1]:80", "[::1]", "" },
        { "a.test:81", "a.test:81", "a.test:81", "" },
        { "unix:/run/a", "unix:/run/a", "localhost", "" },
    };
    static const char *const invalid[] = {
        NULL,         "",           "a.test",       "http://",        "http://a:",    "http://:1",
        "http://a b", "http://u@a", "http://[::1",  "http://[]",      "http://a\r\n", "a:1/b",
        "ftp://a",    "unix:",      "http://a:1:2", "http://a:65536",
    };
    fk_http_url url;

    for (size_t i = 0; i < sizeof valid / sizeof *valid; i++) {
        assert_null(fk_http_parse_url(&url, valid[i][0]));
        assert_string_equal(url.address, valid[i][1]);
        assert_string_equal(url.authority, valid[i][2]);
        assert_string_equal(url.tls_host, valid[i][3]);
    }
    for (size_t i = 0; i < sizeof invalid / sizeof *invalid; i++)
        assert_non_null(fk_http_check_url(invalid[i]));

    fk_http_request request = { 0 };
    fk_buf space = { 0 };
    assert_null(fk_http_parse_url(&url, "http://a/hook/?key=k#x"));
    assert_true(fk__http_prefix_target(&request, &url, &space));
    assert_true(fk_equal(request.path, FK_LIT("/hook/")) &&
                fk_equal(request.query, FK_LIT("key=k")));
    fk_buf_clear(&space);
}

static void a_client_has_64_urls_and_a_host_255_bytes(void **state)
{
    const char *urls[65];
    char url[300];

    (void)state;
    for (size_t i = 0; i < 65; i++)
        urls[i] = "http://127.0.0.1:1";
    fk_http_client_options options = { .urls = { .items = urls, .count = 65 } };
    assert_int_equal(fk_http_client_open(&client, loop, &options), -EINVAL);
    options.urls.count = 64;
    assert_int_equal(fk_http_client_open(&client, loop, &options), 0);
    stop();

    snprintf(url, sizeof url, "http://x%0254d", 0);
    assert_null(fk_http_check_url(url));
    snprintf(url, sizeof url, "http://x%0255d", 0);
    assert_non_null(fk_http_check_url(url));
}

/* The listener has no handler that would answer the TLS handshake. */
static void connecting_has_a_timeout_of_its_own(void **state)
{
    const fk_listener silent = { .address = "127.0.0.1:0", .pipeline = FK_PIPELINE(APP) };
    char url[200];

    (void)state;
    finished = 0;
    assert_int_equal(fk_listen(loop, &silent, &listener), 0);
    snprintf(url, sizeof url, "https://%s", address_of(listener));
    fk_http_client_options options = { .url = url,
                                       .timeout = FK_NEVER,
                                       .connect_timeout = FK_MS(20) };
    assert_int_equal(fk_http_client_open(&client, loop, &options), 0);
    fetch(note_outcome, "/", "");
    expect(1, "ETIMEDOUT ");
    stop();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(a_connection_serves_call_after_call_until_it_has_been_idle),
        LOOP_TEST(a_tls_record_behind_a_response_is_not_taken_for_the_next),
        LOOP_TEST(errors_have_a_code_and_a_cause),
        LOOP_TEST(only_a_request_that_was_never_sent_is_said_not_to_have_run),
        LOOP_TEST(the_timeout_covers_a_whole_fetch_and_its_wait),
        LOOP_TEST(calls_past_the_limit_wait_their_turn),
        LOOP_TEST(a_callback_may_close_the_client),
        cmocka_unit_test(a_paused_call_keeps_its_place_and_a_waiting_one_times_out),
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(urls_give_an_address_a_host_and_a_prefix),
        LOOP_TEST(a_client_has_64_urls_and_a_host_255_bytes),
        LOOP_TEST(connecting_has_a_timeout_of_its_own),
    };
    return cmocka_run_group_tests(tests, make_certificates, remove_certificates);
}
