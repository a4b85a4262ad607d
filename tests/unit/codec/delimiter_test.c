#include "tests/unit/codec/transcript.h"

#include <fyke/frame.h>

#define LINES(...) fk_line_decoder(&(fk_line_options){ __VA_ARGS__ })
#define DELIMITED(...) fk_delimiter_decoder(&(fk_delimiter_options){ __VA_ARGS__ })

static void lines_end_with_lf_or_cr_lf(void **state)
{
    fk_bytes in = FK_LIT("a\nb\r\n\n\r\nc\rd\r\r\npartial\r");

    (void)state;
    assert_decodes(fk_line_decoder(NULL), in, FK_LIT("[a][b][][][c\rd\r]"));
    assert_decodes(LINES(.keep_ending = true), in, FK_LIT("[a\n][b\r\n][\n][\r\n][c\rd\r\r\n]"));
}

static void the_limit_does_not_count_the_ending(void **state)
{
    (void)state;
    assert_decodes(LINES(.max_length = 4), FK_LIT("abcd\r\nabcde\r\nabcd\r\r\nok\n"),
                   FK_LIT("[abcd]<long><long>[ok]"));
}

static void a_long_line_gets_one_error_when_asked(void **state)
{
    (void)state;
    for (int late = 0; late <= 1; late++) {
        fk_line_options options = { .max_length = 4, .error_when_over = late };
        struct recording recording;

        start_recording(&recording, fk_line_decoder(&options));
        fk_embedded_feed(recording.channel, FK_LIT("abcdefg"));
        assert_recorded(&recording, fk_text(late ? "" : "<long>"));
        fk_embedded_feed(recording.channel, FK_LIT("h\nok\n"));
        assert_recorded(&recording, fk_text(late ? "<long>[ok]" : "[ok]"));
        stop_recording(&recording);
    }
}

static void an_endless_line_is_not_stored(void **state)
{
    static const char noise[1000];
    struct recording recording;

    (void)state;
    start_recording(&recording, fk_line_decoder(NULL));
    fk_ctx *decoder = fk_pipeline_find(fk_embedded_head(recording.channel), "line");
    for (int i = 0; i < 1000; i++) {
        fk_embedded_feed(recording.channel, fk_view(noise, sizeof noise));
        assert_in_range(fk_pending_bytes(decoder).len, 0, 64 * 1024);
    }
    assert_recorded(&recording, FK_LIT("<long>"));
    stop_recording(&recording);
}

/* An ending slipped in among the bytes that wait would be found only by a second look at them. */
static void assert_does_not_rescan(fk_stage stage)
{
    struct recording recording;

    start_recording(&recording, stage);
    fk_ctx *decoder = fk_pipeline_find(fk_embedded_head(recording.channel), stage.handler->name);
    fk_embedded_feed(recording.channel, FK_LIT("abc"));
    ((char *)fk_pending_bytes(decoder).ptr)[2] = '\n';
    fk_embedded_feed(recording.channel, FK_LIT("d\n"));
    assert_recorded(&recording, FK_LIT("[ab\nd]"));
    stop_recording(&recording);
}

static void trickled_input_is_scanned_once(void **state)
{
    (void)state;
    assert_does_not_rescan(fk_line_decoder(NULL));
    assert_does_not_rescan(DELIMITED(.delimiters = { FK_LIT("\n") }));
}

static void the_shortest_frame_wins_and_then_the_first_listed(void **state)
{
    (void)state;
    assert_decodes(DELIMITED(.delimiters = { FK_LIT("b"), FK_LIT("abc") }), FK_LIT("1abc2ab3"),
                   FK_LIT("[1][2a]"));
    assert_decodes(DELIMITED(.delimiters = { FK_LIT(";"), FK_LIT(";;") }), FK_LIT("a;;b;"),
                   FK_LIT("[a][][b]"));
    assert_decodes(DELIMITED(.delimiters = { FK_LIT(";;"), FK_LIT(";") }), FK_LIT("a;;b;"),
                   FK_LIT("[a][b]"));
}

static void delimiters_are_required(void **state)
{
    (void)state;
    assert_refused(fk_delimiter_decoder(NULL));
    assert_refused(DELIMITED(.frame.max_length = 4));
    assert_refused(DELIMITED(.delimiters = { FK_LIT(""), FK_LIT(";") }));
}

static fk_bytes random_text(uint64_t *seed, char *out, size_t len)
{
    for (size_t i = 0; i < len; i++)
        out[i] = "a\r\n"[random_below(seed, 3)];
    return fk_view(out, len);
}

/* The rule itself, for a stream that is all there. */
static void cut_whole(const fk_delimiter_options *options, fk_bytes in, fk_buf *expected)
{
    for (size_t at = 0, start = 0; at < in.len;) {
        const fk_bytes *ending = options->delimiters;

        while (ending->len &&
               (ending->len > in.len - at || !fk_equal(*ending, fk_slice(in, at, ending->len))))
            ending++;
        if (!ending->len) {
            at++;
            continue;
        }
        if (at - start > options->frame.max_length)
            fk_buf_put(expected, FK_LIT("<long>"));
        else
            note_frame(expected, fk_slice(in, start, at - start));
        start = at += ending->len;
    }
}

static void random_delimiters_cut_the_same_however_input_is_split(void **state)
{
    uint64_t seed = 2;

    (void)state;
    for (int round = 0; round < 300; round++) {
        fk_delimiter_options options = { .frame = { 1 + random_below(&seed, 6), false, true } };
        char delimiters[3][3], text[30];
        fk_bytes in = random_text(&seed, text, sizeof text);
        fk_buf expected = { 0 };

        for (int i = 0; i <= round % 3; i++)
            options.delimiters[i] = random_text(&seed, delimiters[i], 1 + random_below(&seed, 3));
        cut_whole(&options, in, &expected);
        assert_decodes(fk_delimiter_decoder(&options), in, fk_buf_bytes(&expected));
        fk_buf_clear(&expected);
    }
}

static void random_lines_are_cut_as_by_the_two_delimiters(void **state)
{
    uint64_t seed = 3;

    (void)state;
    for (int round = 0; round < 100; round++) {
        fk_delimiter_options options = {
            .delimiters = { FK_LIT("\n"), FK_LIT("\r\n") },
            .frame = { .max_length = 1 + random_below(&seed, 4), .error_when_over = round % 2 },
        };
        char text[30];
        fk_bytes in = random_text(&seed, text, sizeof text);
        fk_buf expected = { 0 };

        text[sizeof text - 1] = '\n';
        cut_whole(&options, in, &expected);
        assert_decodes(fk_line_decoder(&options.frame), in, fk_buf_bytes(&expected));
        assert_decodes(fk_delimiter_decoder(&options), in, fk_buf_bytes(&expected));
        fk_buf_clear(&expected);
    }
}

static void switch_protocol(fk_ctx *ctx, fk_msg msg)
{
    fk_fire_read(ctx, msg);
    fk_pipeline_remove(ctx, "line");
}

static void a_removed_decoder_hands_on_the_rest_once(void **state)
{
    static const fk_handler switcher = { .on_read = switch_protocol };
    struct recording recording;

    (void)state;
    start_recording(&recording, fk_line_decoder(NULL));
    fk_ctx *head = fk_embedded_head(recording.channel);
    assert_int_equal(fk_pipeline_add_after(head, "line", (fk_stage){ .handler = &switcher }), 0);
    fk_embedded_feed(recording.channel, FK_LIT("upgrade\nraw\nbytes"));
    assert_recorded(&recording, FK_LIT("[upgrade][raw\nbytes]"));
    stop_recording(&recording);
}

static void a_kept_frame_never_changes(void **state)
{
    fk_embedded *channel;
    fk_buf line = { 0 };

    (void)state;
    assert_int_equal(fk_embedded_new(&channel, FK_PIPELINE(fk_line_decoder(NULL))), 0);
    for (int i = 0; i < 20; i++) {
        fk_buf_printf(&line, "%4000d", i);
        fk_embedded_feed(channel, fk_buf_bytes(&line));
        fk_embedded_feed(channel, FK_LIT("\n>"));
        fk_buf_clear(&line);
    }
    for (int i = 0; i < 20; i++) {
        fk_buf_printf(&line, "%s%4000d", i ? ">" : "", i);
        assert_bytes(*FK_AS(fk_bytes, fk_embedded_next_read(channel)), fk_buf_bytes(&line));
        fk_buf_clear(&line);
    }
    fk_embedded_free(channel);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lines_end_with_lf_or_cr_lf),
        cmocka_unit_test(the_limit_does_not_count_the_ending),
        cmocka_unit_test(a_long_line_gets_one_error_when_asked),
        cmocka_unit_test(an_endless_line_is_not_stored),
        cmocka_unit_test(trickled_input_is_scanned_once),
        cmocka_unit_test(the_shortest_frame_wins_and_then_the_first_listed),
        cmocka_unit_test(delimiters_are_required),
        cmocka_unit_test(random_delimiters_cut_the_same_however_input_is_split),
        cmocka_unit_test(random_lines_are_cut_as_by_the_two_delimiters),
        cmocka_unit_test(a_removed_decoder_hands_on_the_rest_once),
        cmocka_unit_test(a_kept_frame_never_changes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
