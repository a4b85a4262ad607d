/* What the codec allocates, what it does when it cannot, and kept messages. */
#include "lib/buffer/block.h"
#include "tests/support/allocation.h"
#include "tests/unit/http/fixture.h"
#include "tests/unit/shm/fixture.h"

#define NO_MEMORY 503, "the server is out of memory"

static fk__pool *pool;

static void use_new_pool(void)
{
    pool = open_pool(16 * MIB);
    fk__block_use_pool(pool);
}

static void close_pool(void)
{
    fk__block_use_pool(NULL);
    close_sound_pool(pool);
}

static void use_spent_pool(void)
{
    use_new_pool();
    exhaust(pool, 64 * KIB);
    assert_null(fk_alloc(1));
}

static void an_idle_connection_is_small(void **state)
{
    (void)state;
    assert_in_range(fk_http_server(NULL).handler->state_size, 1, 48);
}

static void ordinary_requests_allocate_nothing(void **state)
{
    (void)state;
    use_spent_pool();
    rig.on_request = answer_at_once;
    feed(GET("/") POST("Content-Length: 3\r\n") "abc");
    rig.on_request = NULL;
    feed(GET("/") GET("/"));
    answer(3, "c");
    answer(4, "d");
    assert_output(ANSWER("a") ANSWER("a") ANSWER("c") ANSWER("d"));
    close_pool();
}

static void a_connection_that_is_idle_again_holds_nothing(void **state)
{
    (void)state;
    use_new_pool();
    feed(GET("/") "PO");
    feed("ST / HTTP/1.1\r\nHost: h\r\n" CHUNKED "\r\n1\r\na\r\n0\r\n\r\n");
    answer(2, "b");
    assert_true(fk__pool_in_use(pool) > 0);
    answer(1, "a");
    assert_int_equal(fk__pool_in_use(pool), 0);
    close_pool();
}

static void a_lost_connection_frees_what_it_held(void **state)
{
    (void)state;
    use_new_pool();
    feed(GET("/") GET("/") POST("Content-Length: 3\r\n") "a");
    answer(2, "b");
    fire(fk_abort);
    assert_int_equal(fk__pool_in_use(pool), 0);
    close_pool();
}

static void a_body_takes_memory_only_as_it_arrives(void **state)
{
    (void)state;
    static const char piece[2000];
    use_new_pool();
    feed(POST("Content-Length: 20000000\r\n" EXPECT));
    assert_output(CONTINUE);
    for (size_t sent = 0; !is_closed(); sent += sizeof piece) {
        assert_true(fk__pool_in_use(pool) <= 4096 + 3 * sent);
        feed_bytes(fk_view(piece, sizeof piece));
    }
    assert_refused(NO_MEMORY);
    assert_int_equal(fk__pool_in_use(pool), 0);
    close_pool();
}

static void a_body_that_the_application_refuses_takes_no_memory(void **state)
{
    (void)state;
    use_spent_pool();
    rig.on_head = answer_at_once;
    feed(POST("Content-Length: 1000000\r\n"));
    assert_output(LAST_ANSWER("a"));
    close_pool();
}

static void whatever_finds_no_memory_gets_a_503(void **state)
{
    (void)state;
    feed(POST(CHUNKED));
    use_spent_pool();
    feed("1\r\na");
    assert_refused(NO_MEMORY);

    connect_with((fk_http_options){ .stream_bodies = true });
    feed(POST(CHUNKED));
    assert_refused(NO_MEMORY);

    connect_plainly(NULL);
    feed("GET /");
    assert_refused(NO_MEMORY);

    connect_plainly(NULL);
    feed(GET("/") GET("/"));
    answer(2, "b");
    answer(1, "a");
    assert_refused_after(ANSWER("a"), NO_MEMORY);
    close_pool();
}

/* A head in pieces, an aggregated body, and a stream that is pending behind its answer. */
static void converse(void)
{
    feed("POST / HTTP/1.1\r\nHo");
    feed("st: h\r\n" CHUNKED "\r\n1\r\na\r\n0\r\n\r\n" GET("/"));
    respond((fk_http_response){ .id = 2, .body = FK_LIT("b"), .body_follows = true });
    send_chunk(2, "c", true);
    answer(1, "a");
}

static void any_allocation_can_fail(void **state)
{
    (void)state;
    for (size_t nth = 1;; nth++) {
        connect_plainly(NULL);
        fail_allocation(nth);
        converse();
        bool failed = allocation_has_failed();
        fail_allocation(0);
        if (!failed)
            break;
        assert_refused_after(rig.requests == 2 ? ANSWER("a") : "", NO_MEMORY);
    }
    assert_output(ANSWER("a") OK(CHUNKED) "1\r\nb\r\n1\r\nc\r\n0\r\n\r\n");
}

static fk_msg kept;

static void keep_request(const fk_http_request *request)
{
    assert_int_equal(fk_msg_keep(&kept, FK_MSG(fk_http_request, request)), 0);
}

static void a_request_waits_for_memory_even_across_a_move(void **state)
{
    (void)state;
    rig.on_request = answer_at_once;
    memory_is_short = true;
    feed(GET("/"));
    advance(FK_MS(25));
    assert_int_equal(fk_embedded_move(rig.channel, NULL), 0);
    rig.app = fk_pipeline_find(fk_embedded_head(rig.channel), "app");
    assert_output("");
    memory_is_short = false;
    advance(FK_MS(25));
    assert_output(ANSWER("a"));
}

static void the_wait_for_memory_ends_after_five_seconds(void **state)
{
    (void)state;
    fk_time waited = 0;
    memory_is_short = true;
    feed(GET("/"));
    for (; rig.requests == 0 && waited < FK_SECONDS(9); waited += FK_MS(25))
        advance(FK_MS(25));
    memory_is_short = false;
    assert_int_equal(waited, FK_SECONDS(5));
}

static void a_body_that_moves_to_a_full_worker_gets_a_503(void **state)
{
    (void)state;
    feed(POST("Content-Length: 2\r\n") "a");
    memory_is_short = true;
    int err = fk_embedded_move(rig.channel, NULL);
    memory_is_short = false;
    assert_int_equal(err, 0);
    assert_refused(NO_MEMORY);
}

static void a_kept_request_outlives_its_connection(void **state)
{
    (void)state;
    rig.on_request = keep_request;
    feed("PUT /a?b HTTP/1.1\r\nHost: h\r\nContent-Length: 3\r\n\r\nabc");
    connect_plainly(NULL);
    app_read(rig.app, kept);
    assert_input("PUT /a?b [Host=h] [Content-Length=3] <abc>");

    const fk_http_request *request = FK_AS(fk_http_request, kept);
    assert_ptr_equal(fk_http_find_header(request, FK_LIT("content-length")),
                     &request->headers[1].value);
    assert_null(fk_http_find_header(request, FK_LIT("Hose")));
    fk_msg_drop(&kept);
}

static void a_held_response_outlives_what_it_was_made_from(void **state)
{
    (void)state;
    char text[] = "x";
    fk_http_header field = { fk_text(text), fk_text(text) };
    feed(GET("/") GET("/"));
    respond((fk_http_response){ .id = 2,
                                .content_type = text,
                                .headers = &field,
                                .header_count = 1,
                                .body = fk_text(text),
                                .body_follows = true });
    send_chunk(2, text, true);
    text[0] = '!';
    answer(1, "a");
    assert_output(ANSWER("a")
                      OK("Content-Type: x\r\nx: x\r\n" CHUNKED) "1\r\nx\r\n1\r\nx\r\n0\r\n\r\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HTTP_TEST(an_idle_connection_is_small),
        HTTP_TEST(ordinary_requests_allocate_nothing),
        HTTP_TEST(a_connection_that_is_idle_again_holds_nothing),
        HTTP_TEST(a_lost_connection_frees_what_it_held),
        HTTP_TEST(a_body_takes_memory_only_as_it_arrives),
        HTTP_TEST(a_body_that_the_application_refuses_takes_no_memory),
        HTTP_TEST(whatever_finds_no_memory_gets_a_503),
        HTTP_TEST(any_allocation_can_fail),
        HTTP_TEST(a_request_waits_for_memory_even_across_a_move),
        HTTP_TEST(the_wait_for_memory_ends_after_five_seconds),
        HTTP_TEST(a_body_that_moves_to_a_full_worker_gets_a_503),
        HTTP_TEST(a_kept_request_outlives_its_connection),
        HTTP_TEST(a_held_response_outlives_what_it_was_made_from),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
