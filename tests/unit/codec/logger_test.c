#include "tests/support/log.h"
#include "tests/unit/codec/transcript.h"

#include <fyke/frame.h>
#include <fyke/logger.h>

/* Runs `act` on a channel, and compares the log, less what comes before each line's first ": ". */
static void assert_logs(const fk_stage *pipeline, void (*act)(fk_embedded *), const char *expected)
{
    fk_embedded *channel;
    fk_buf said = { 0 };

    capture_log();
    assert_int_equal(fk_embedded_new(&channel, pipeline), 0);
    act(channel);
    fk_embedded_free(channel);

    for (const char *rest = captured_log(); (rest = strstr(rest, "] wire "));) {
        rest = strstr(rest, ": ") + 2;
        fk_buf_put(&said, fk_view(rest, strcspn(rest, "\n") + 1));
    }
    assert_bytes(fk_buf_bytes(&said), fk_text(expected));
    fk_buf_clear(&said);
}

static void talk(fk_embedded *channel)
{
    fk_bytes bytes = FK_LIT("a line\nthat\\is\0long\xff");

    fk_embedded_feed(channel, bytes);
    assert_bytes(*FK_AS(fk_bytes, fk_embedded_next_read(channel)), bytes);
    fk_embedded_write(channel, FK_MSG(fk_bytes, &bytes));
    assert_int_equal(fk_embedded_output(channel).len, 4 + bytes.len);
}

#define TALK(...)                                                                                  \
    FK_PIPELINE(fk_logger(&(fk_logger_options){ .label = "wire", __VA_ARGS__ }),                   \
                fk_length_prepender(NULL)),                                                        \
        talk

static void bytes_and_chains_are_dumped_and_pass_unchanged(void **state)
{
    (void)state;
    assert_logs(TALK(.max_dump = 22),
                "active\n"
                "read 20 bytes\n"
                "  0000  61 20 6c 69 6e 65 0a 74 68 61 74 5c 69 73 00 6c  |a line.that.is.l|\n"
                "  0010  6f 6e 67 ff                                      |ong.|\n"
                "read complete\n"
                "write 24 bytes\n"
                "  0000  00 00 00 14 61 20 6c 69 6e 65 0a 74 68 61 74 5c  |....a line.that.|\n"
                "  0010  69 73 00 6c 6f 6e                                |is.lon|\n"
                "flush\n"
                "inactive\n");
}

static void the_dump_or_everything_can_be_left_out(void **state)
{
    (void)state;
    assert_logs(TALK(.no_dump = true),
                "active\nread 20 bytes\nread complete\nwrite 24 bytes\nflush\ninactive\n");
    assert_logs(TALK(.debug = true), "");
}

static void fire_the_rest(fk_embedded *channel)
{
    static const fk_type greeting = { .name = "greeting" };
    fk_ctx *head = fk_embedded_head(channel);

    fk_embedded_set_writable(channel, false);
    fk_embedded_set_writable(channel, true);
    fk_fire_event(head, (fk_msg){ .type = &greeting });
    fk_fire_drain(head);
    fk_fire_error(head, -EPIPE);
    fk_fire_input_end(head);
}

static void every_event_is_logged_and_passed_on(void **state)
{
    fk_stage logger = fk_logger(&(fk_logger_options){ .label = "wire" });

    (void)state;
    assert_logs(FK_PIPELINE(logger, logger), fire_the_rest,
                "active\nactive\nunwritable\nunwritable\nwritable\nwritable\n"
                "event greeting\nevent greeting\ndrain\ndrain\n"
                "error: Broken pipe\nerror: Broken pipe\nend of input\nend of input\n"
                "close\nclose\ninactive\ninactive\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_and_chains_are_dumped_and_pass_unchanged),
        cmocka_unit_test(the_dump_or_everything_can_be_left_out),
        cmocka_unit_test(every_event_is_logged_and_passed_on),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
