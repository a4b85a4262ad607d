/* What the client refuses before and during its handshake, with a server that never answers. */
#include "tests/support/unit.h"

#include <fyke/websocket_client.h>

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

static struct {
    fk_loop *loop;
    int listener;
    char url[64];
    int error, closures;
    char reason[128];
} rig;

static void on_event(fk_ctx *ctx, fk_msg event)
{
    const fk_ws_closure *closure = FK_AS(fk_ws_closure, event);

    (void)ctx;
    assert_int_equal(closure->code, FK_WS_ABNORMAL);
    snprintf(rig.reason, sizeof rig.reason, "%.*s", (int)closure->reason.len, closure->reason.ptr);
    rig.closures++;
}

static void on_error(fk_ctx *ctx, int err)
{
    (void)ctx;
    rig.error = err;
}

static void never(fk_ctx *ctx)
{
    (void)ctx;
    fail();
}

static void stop(fk_ctx *ctx)
{
    fk_loop_stop(fk_loop_of(ctx));
}

static int start(fk_ws_client_options options, fk_ref *ref)
{
    static const fk_handler app = { .on_active = never,
                                    .on_inactive = never,
                                    .on_event = on_event,
                                    .on_error = on_error,
                                    .on_removed = stop };

    options.url = options.url ? options.url : rig.url;
    return fk_ws_connect(rig.loop, &options, FK_PIPELINE({ .handler = &app }), ref);
}

static void assert_fails_with(int err, const char *cause)
{
    assert_int_equal(rig.closures, 0); /* not inside the caller's own call */
    fk_loop_run(rig.loop);
    assert_int_equal(rig.error, err);
    assert_int_equal(rig.closures, 1);
    assert_non_null(strstr(rig.reason, cause));
}

static int set_up(void **state)
{
    struct sockaddr_in address = { .sin_family = AF_INET,
                                   .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
    socklen_t size = sizeof address;

    (void)state;
    memset(&rig, 0, sizeof rig);
    rig.listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(rig.listener, (struct sockaddr *)&address, size) < 0 || listen(rig.listener, 8) < 0 ||
        getsockname(rig.listener, (struct sockaddr *)&address, &size) < 0)
        return -1;
    snprintf(rig.url, sizeof rig.url, "WS://127.0.0.1:%d", ntohs(address.sin_port));
    return fk_loop_new(&rig.loop, NULL);
}

static int tear_down(void **state)
{
    (void)state;
    fk_loop_free(rig.loop);
    return close(rig.listener);
}

static void bad_options_make_no_channel(void **state)
{
    static const fk_http_header many[FK_WS_MAX_HEADERS + 1];
    static const fk_http_header own[] = {
        { FK_LIT_INIT("upgrade"), FK_LIT_INIT("h2c") },
        { FK_LIT_INIT("sec-websocket-key"), FK_LIT_INIT("mine") },
    };

    (void)state;
    assert_int_equal(start((fk_ws_client_options){ .url = "ws:/" }, NULL), -EINVAL);
    assert_int_equal(
        start((fk_ws_client_options){ .headers = many, .header_count = FK_WS_MAX_HEADERS + 1 },
              NULL),
        -EINVAL);
    for (size_t i = 0; i < 2; i++)
        assert_int_equal(
            start((fk_ws_client_options){ .headers = &own[i], .header_count = 1 }, NULL), -EINVAL);
}

static void a_subprotocol_cannot_add_a_header(void **state)
{
    const char *const protocols[] = { "a\r\nCookie: b", NULL };

    (void)state;
    assert_int_equal(start((fk_ws_client_options){ .websocket.protocols = protocols }, NULL), 0);
    assert_fails_with(-EINVAL, "header");
}

static void early_writes_push_back_and_have_a_limit(void **state)
{
    static const char zeros[40000];
    fk_ws_message message = { fk_view(zeros, sizeof zeros), true };
    fk_ref ref;

    (void)state;
    assert_int_equal(start((fk_ws_client_options){ .socket.max_queued = 100000 }, &ref), 0);
    fk_ctx *ctx = fk_ref_get(ref);
    for (size_t count = 0; count < 4; count++) {
        assert_int_equal(fk_is_writable(ctx), count < 2);
        assert_true(fk_queued_output(ctx) > count * sizeof zeros);
        fk_write(ctx, FK_MSG(fk_ws_message, &message));
    }
    assert_fails_with(-ENOBUFS, "too much");
}

static void a_url_has_8_kib_and_a_pipeline_32_stages(void **state)
{
    static const fk_handler idle = { .on_error = on_error };
    char url[8192 + 2];
    fk_stage stages[33 + 1] = { 0 };

    (void)state;
    for (int excess = 0; excess <= 1; excess++) {
        snprintf(url, sizeof url, "%s?%0*d", rig.url, 8192 + excess - (int)strlen(rig.url) - 1, 0);
        assert_int_equal(
            fk_ws_connect(rig.loop, &(fk_ws_client_options){ .url = url }, stages, NULL),
            excess ? -EINVAL : 0);
        for (int i = 0; i < 32 + excess; i++)
            stages[i].handler = &idle;
        assert_int_equal(
            fk_ws_connect(rig.loop, &(fk_ws_client_options){ .url = rig.url }, stages, NULL),
            excess ? -EINVAL : 0);
        memset(stages, 0, sizeof stages);
    }
}

#define CLIENT_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CLIENT_TEST(bad_options_make_no_channel),
        CLIENT_TEST(a_subprotocol_cannot_add_a_header),
        CLIENT_TEST(early_writes_push_back_and_have_a_limit),
        CLIENT_TEST(a_url_has_8_kib_and_a_pipeline_32_stages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
