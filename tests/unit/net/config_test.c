/* Options are copied wherever a channel or a listener can outlast the frame that holds them. */
#include "lib/pipeline/channel.h"
#include "tests/unit/net/fixture.h"

#include <fyke/chunked.h>
#include <fyke/embedded.h>
#include <fyke/frame.h>
#include <fyke/http.h>
#include <fyke/idle.h>
#include <fyke/logger.h>
#include <fyke/offload.h>
#include <fyke/timeout.h>
#include <fyke/tls.h>
#include <fyke/topic.h>
#include <fyke/websocket.h>

/* What becomes of a frame that has returned. */
#define SPOIL(object) memset(&(object), 0xEE, sizeof(object))

static fk_buf frames;

static void note_frame(fk_ctx *ctx, fk_msg msg)
{
    (void)ctx;
    fk_buf_put(&frames, *FK_AS(fk_bytes, msg));
    fk_buf_put(&frames, FK_LIT("|"));
}

static void note_error(fk_ctx *ctx, int err)
{
    (void)ctx;
    fk_buf_put(&frames, err == -EMSGSIZE ? FK_LIT("too long|") : FK_LIT("error|"));
}

static const fk_handler collector = {
    .name = "collector", .on_added = remember, .on_read = note_frame, .on_error = note_error
};

static void expect_frames(const char *expected)
{
    TURN_UNTIL(fk_buf_len(&frames) >= strlen(expected));
    assert_true(fk_equal(fk_buf_bytes(&frames), fk_text(expected)));
    fk_buf_clear(&frames);
}

static void connect_copies_options(void **state)
{
    fk_listener echo = { .address = "127.0.0.1:0", .pipeline = FK_PIPELINE(ECHO) };
    fk_line_options lines = { .max_length = 4 };
    fk_ref listener;

    (void)state;
    assert_int_equal(fk_listen(loop, &echo, &listener), 0);
    assert_int_equal(fk_connect(loop, address_of(listener),
                                FK_PIPELINE(fk_line_decoder(&lines), { .handler = &collector }),
                                NULL, NULL),
                     0);
    SPOIL(lines);
    fk_write_bytes(app(), FK_LIT("one\nseven\ntwo\n"));
    expect_frames("one|too long|two|");
    free_loop();
}

static void listen_copies_all_that_it_is_given_and_connections_outlast_it(void **state)
{
    char semicolon[] = ";";
    fk_delimiter_options options = { .delimiters = { fk_text(semicolon) } };
    fk_offload offload = { .stage = fk_delimiter_decoder(&options) };
    fk_stage pipeline[] = { { .handler = &fk_offload_handler, .cfg = &offload },
                            { .handler = &collector },
                            { .handler = NULL } };
    fk_listener given = { .address = "127.0.0.1:0", .pipeline = pipeline };
    fk_ref listener;

    (void)state;
    assert_int_equal(fk_listen(loop, &given, &listener), 0);
    SPOIL(semicolon), SPOIL(options), SPOIL(offload), SPOIL(pipeline), SPOIL(given);
    peer = dial(address_of(listener));
    TURN_UNTIL(app());
    fk_close(fk_ref_get(listener));
    TURN_UNTIL(!fk_ref_get(listener));
    peer_sends("one;two;");
    expect_frames("one|two|");
    free_loop();
}

static void the_embedded_channel_keeps_options_for_a_move(void **state)
{
    fk_fixed_options fixed = { .length = 2 };

    (void)state;
    assert_int_equal(fk_embedded_new(&channel, FK_PIPELINE(fk_fixed_decoder(&fixed))), 0);
    SPOIL(fixed);
    assert_int_equal(fk_embedded_move(channel, NULL), 0);
    fk_embedded_feed(channel, FK_LIT("abc"));
    fk_msg frame = fk_embedded_next_read(channel);
    assert_non_null(frame.type);
    assert_true(fk_equal(*FK_AS(fk_bytes, frame), FK_LIT("ab")));
    fk_embedded_free(channel);
}

/* Adds the stage, and returns the options that its handler sees. */
static const void *add(fk_stage stage)
{
    assert_int_equal(fk_pipeline_add_last(app(), stage), 0);
    return fk_config(fk_ref_get(fk__channel_last(fk_pipeline_end(app()))));
}

#define ASSERT_COPIED(constructor, type, ...)                                                      \
    do {                                                                                           \
        type given = { __VA_ARGS__ };                                                              \
        const void *seen = add(constructor(&given));                                               \
        assert_ptr_not_equal(seen, &given);                                                        \
        assert_int_equal(constructor(&given).handler->config_size, sizeof given);                  \
    } while (0)

static void an_edit_copies_the_options_of_every_stage(void **state)
{
    (void)state;
    SERVE(APP);
    ASSERT_COPIED(fk_line_decoder, fk_line_options, .max_length = 1);
    ASSERT_COPIED(fk_delimiter_decoder, fk_delimiter_options, .delimiters = { FK_LIT(";") });
    ASSERT_COPIED(fk_fixed_decoder, fk_fixed_options, .length = 1);
    ASSERT_COPIED(fk_length_decoder, fk_length_options, .width = 2);
    ASSERT_COPIED(fk_length_prepender, fk_prepender_options, .width = 2);
    ASSERT_COPIED(fk_read_timeout, fk_timeout_options, .timeout = FK_NEVER);
    ASSERT_COPIED(fk_write_timeout, fk_timeout_options, .timeout = FK_NEVER);
    ASSERT_COPIED(fk_idle_detector, fk_idle_options, .all = FK_NEVER);
    ASSERT_COPIED(fk_logger, fk_logger_options, .debug = true);
    ASSERT_COPIED(fk_chunked_writer, fk_chunked_options, .chunk_size = 1);
    ASSERT_COPIED(fk_topics, fk_topic_options, .as_events = true);
    ASSERT_COPIED(fk_http_server, fk_http_options, .max_body = 1);
    ASSERT_COPIED(fk_ws_server, fk_ws_options, .max_message = 1);
    free_loop();
}

static void what_options_point_to_is_copied_too(void **state)
{
    char text[] = "text";
    const char *list[] = { text, NULL };
    fk_tls *tls;

    (void)state;
    SERVE(APP);
    assert_int_equal(fk_tls_new_client(&tls, &(fk_tls_options){ .skip_verification = true }), 0);
    const fk_tls_peer *server = add(fk_tls_client(&(fk_tls_peer){ tls, text }));
    const fk_logger_options *logger =
        add(fk_logger(&(fk_logger_options){ .label = text, .debug = true }));
    const fk_http_options *http = add(fk_http_server(&(fk_http_options){ .error_fields = list }));
    const fk_ws_options *ws =
        add(fk_ws_server(&(fk_ws_options){ .origins = list, .protocols = list }));
    SPOIL(text), SPOIL(list);

    assert_string_equal(server->host, "text");
    assert_string_equal(logger->label, "text");
    assert_string_equal(http->error_fields[0], "text");
    assert_string_equal(ws->origins[0], "text");
    assert_string_equal(ws->protocols[0], "text");
    assert_null(ws->protocols[1]);
    free_loop();
    fk_tls_free(tls);
}

static void channels_with_equal_options_share_one_copy(void **state)
{
    char label[] = "one";
    fk_logger_options options = { .label = label, .debug = true };

    (void)state;
    SERVE(APP);
    const void *first = add(fk_logger(&options));
    int first_peer = peer;
    SERVE(APP);
    assert_ptr_equal(add(fk_logger(&options)), first);
    strcpy(label, "two");
    assert_string_equal(((const fk_logger_options *)add(fk_logger(&options)))->label, "two");
    free_loop();
    close(first_peer);
}

/* So a program can fill them in from its flags, after it has called fk_serve(). */
static void a_servers_connections_read_its_options_in_place(void **state)
{
    fk_line_options lines = { 0 };

    (void)state;
    SERVE(fk_line_decoder(&lines), APP);
    assert_ptr_equal(fk_config(fk_pipeline_find(app(), "line")), &lines);
    free_loop();
}

static void static_options_can_be_filled_in_after_listening(void **state)
{
    static fk_line_options lines;
    fk_listener given = { .address = "127.0.0.1:0",
                          .pipeline =
                              FK_PIPELINE(fk_line_decoder(&lines), { .handler = &collector }) };
    fk_ref listener;

    (void)state;
    assert_int_equal(fk_listen(loop, &given, &listener), 0);
    lines.max_length = 4;
    peer = dial(address_of(listener));
    peer_sends("one\nseven\n");
    expect_frames("one|too long|");
    free_loop();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(connect_copies_options),
        LOOP_TEST(listen_copies_all_that_it_is_given_and_connections_outlast_it),
        cmocka_unit_test(the_embedded_channel_keeps_options_for_a_move),
        LOOP_TEST(an_edit_copies_the_options_of_every_stage),
        LOOP_TEST(what_options_point_to_is_copied_too),
        LOOP_TEST(channels_with_equal_options_share_one_copy),
        LOOP_TEST(a_servers_connections_read_its_options_in_place),
        LOOP_TEST(static_options_can_be_filled_in_after_listening),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
