#include "tests/unit/codec/transcript.h"

#include <fyke/file.h>
#include <fyke/frame.h>

#define DECODER(...) fk_length_decoder(&(fk_length_options){ __VA_ARGS__ })
#define PREPENDER(...) fk_length_prepender(&(fk_prepender_options){ __VA_ARGS__ })

static void the_default_is_four_big_endian_bytes_stripped(void **state)
{
    (void)state;
    assert_decodes(fk_length_decoder(NULL), FK_LIT("\0\0\0\2hi\0\0\0\0\0\0\0\5part"),
                   FK_LIT("[hi][]"));
    assert_decodes(fk_length_decoder(NULL), FK_LIT("\0\x10\0\0more"), FK_LIT("<long>"));
}

static void the_field_can_be_anywhere_in_the_header(void **state)
{
    (void)state;
    assert_decodes(DECODER(.offset = 1, .width = 3, .little_endian = true), FK_LIT("T\2\0\0hi"),
                   FK_LIT("[hi]"));
    assert_decodes(DECODER(.offset = 1, .width = 1, .keep_header = true), FK_LIT("T\2hi"),
                   FK_LIT("[T\2hi]"));
    assert_decodes(DECODER(.width = 1, .adjustment = 1, .strip = 2), FK_LIT("\2Thi"),
                   FK_LIT("[hi]"));
}

static void a_length_shorter_than_its_header_is_corrupt(void **state)
{
    (void)state;
    assert_decodes(DECODER(.width = 2, .adjustment = -2, .strip = 2), FK_LIT("\0\5abc\0\1\0\4ok"),
                   FK_LIT("[abc]<corrupt>[ok]"));
}

static void a_frame_shorter_than_strip_is_corrupt_and_the_next_is_not(void **state)
{
    (void)state;
    assert_decodes(DECODER(.width = 1, .strip = 3), FK_LIT("\1a\4..ok"), FK_LIT("<corrupt>[ok]"));
}

static void huge_fields_do_not_wrap_around(void **state)
{
    (void)state;
    assert_decodes(DECODER(.width = 8, .adjustment = 1),
                   FK_LIT("\xff\xff\xff\xff\xff\xff\xff\xff\0\0\0\0\0\0\0\1ok"),
                   FK_LIT("<corrupt>[ok]"));
    assert_decodes(DECODER(.width = 8, .adjustment = 9),
                   FK_LIT("\x7f\xff\xff\xff\xff\xff\xff\xff\0\0\0\0\0\0\0\0....."),
                   FK_LIT("<long>"));
    assert_decodes(DECODER(.adjustment = 1), FK_LIT("\xff\xff\xff\xff\0\0\0\0."), FK_LIT("<long>"));
}

static void a_long_frame_gets_one_error_and_the_next_is_intact(void **state)
{
    fk_bytes in = FK_LIT("\0\0\0\x20................................\0\0\0\x0cjust fitting");

    (void)state;
    assert_decodes(DECODER(.max_length = 16), in, FK_LIT("<long>[just fitting]"));
    assert_decodes(DECODER(.max_length = 16, .error_when_over = true), in,
                   FK_LIT("<long>[just fitting]"));
    assert_decodes(DECODER(.max_length = 15), in, FK_LIT("<long><long>"));
}

static void a_long_frame_is_not_stored_and_is_reported_when_asked(void **state)
{
    (void)state;
    for (int late = 0; late <= 1; late++) {
        fk_length_options options = { .max_length = 4, .width = 1, .error_when_over = late };
        struct recording recording;

        start_recording(&recording, fk_length_decoder(&options));
        fk_embedded_feed(recording.channel, FK_LIT("\5ab"));
        assert_recorded(&recording, fk_text(late ? "" : "<long>"));
        fk_embedded_feed(recording.channel, FK_LIT("cde"));
        assert_recorded(&recording, fk_text(late ? "<long>" : ""));
        stop_recording(&recording);
    }
}

static void assert_prepends(fk_stage prepender, fk_msg msg, fk_bytes expected, int error)
{
    fk_embedded *channel;

    assert_int_equal(fk_embedded_new(&channel, FK_PIPELINE(prepender)), 0);
    fk_embedded_write(channel, msg);
    assert_bytes(fk_embedded_output(channel), expected);
    assert_int_equal(fk_embedded_next_error(channel), error);
    fk_embedded_free(channel);
}

static void the_prepender_writes_the_field_as_asked(void **state)
{
    fk_bytes bytes = FK_LIT("hi");
    fk_msg hi = FK_MSG(fk_bytes, &bytes);

    (void)state;
    assert_prepends(fk_length_prepender(NULL), hi, FK_LIT("\0\0\0\2hi"), 0);
    assert_prepends(PREPENDER(.width = 3, .little_endian = true), hi, FK_LIT("\2\0\0hi"), 0);
    assert_prepends(PREPENDER(.width = 8, .counts_itself = true), hi, FK_LIT("\0\0\0\0\0\0\0\nhi"),
                    0);
    assert_prepends(PREPENDER(.width = 1, .adjustment = 253), hi, FK_LIT("\xffhi"), 0);
    assert_prepends(PREPENDER(.width = 1, .adjustment = 254), hi, FK_LIT(""), -EMSGSIZE);
    assert_prepends(PREPENDER(.width = 8, .adjustment = -3), hi, FK_LIT(""), -EMSGSIZE);
}

static void prependers_nest_share_a_large_payload_and_pass_other_types(void **state)
{
    static const fk_type other = { .name = "other" };
    fk_embedded *channel;
    fk_buf payload = { 0 };

    (void)state;
    fk_buf_printf(&payload, "%4096s", "");
    fk_bytes bytes = fk_buf_bytes(&payload);
    const fk_stage *pipeline = FK_PIPELINE(PREPENDER(.width = 2), PREPENDER(.width = 2));
    assert_int_equal(fk_embedded_new(&channel, pipeline), 0);
    fk_embedded_write(channel, FK_MSG(fk_bytes, &bytes));
    fk_embedded_write(channel, (fk_msg){ .type = &other });

    const fk_chain *frame = FK_AS(fk_chain, fk_embedded_next_written(channel));
    assert_bytes(fk_chain_part_bytes(frame->first), FK_LIT("\x10\2\x10\0"));
    assert_ptr_equal(fk_chain_part_bytes(frame->last).ptr, bytes.ptr);
    assert_ptr_equal(fk_embedded_next_written(channel).type, &other);
    fk_embedded_free(channel);
    fk_buf_clear(&payload);
}

static void a_file_region_follows_its_field(void **state)
{
    fk_embedded *channel;

    (void)state;
    assert_int_equal(fk_embedded_new(&channel, FK_PIPELINE(PREPENDER(.width = 2))), 0);
    fk_embedded_write(channel, FK_MSG(fk_file_region, &(fk_file_region){ 1, 0, 0x1234 }));
    assert_bytes(fk_embedded_output(channel), FK_LIT("\x12\x34"));
    assert_non_null(FK_AS(fk_file_region, fk_embedded_next_written(channel)));
    fk_embedded_free(channel);
}

static void random_frames_survive_a_round_trip_however_it_is_split(void **state)
{
    static const size_t widths[] = { 1, 2, 3, 4, 8 };
    uint64_t seed = 1;

    (void)state;
    for (int round = 0; round < 100; round++) {
        size_t width = widths[random_below(&seed, 5)];
        bool little = random_below(&seed, 2);
        int extra = (int)random_below(&seed, 200);
        const fk_stage *pipeline =
            FK_PIPELINE(PREPENDER(.width = width, .little_endian = little, .adjustment = extra));
        fk_embedded *writer;
        fk_buf expected = { 0 };

        assert_int_equal(fk_embedded_new(&writer, pipeline), 0);
        for (int frames = 0; frames < 5; frames++) {
            uint64_t noise[] = { random_next(&seed), random_next(&seed) };
            fk_bytes payload = fk_view(noise, random_below(&seed, sizeof noise));

            fk_embedded_write(writer, FK_MSG(fk_bytes, &payload));
            if (payload.len > 10)
                fk_buf_put(&expected, FK_LIT("<long>"));
            else
                note_frame(&expected, payload);
        }
        assert_decodes(DECODER(.max_length = width + 10, .width = width, .little_endian = little,
                               .adjustment = -extra, .error_when_over = round % 2),
                       fk_embedded_output(writer), fk_buf_bytes(&expected));
        fk_embedded_free(writer);
        fk_buf_clear(&expected);
    }
}

static void fixed_frames_come_in_full_groups(void **state)
{
    (void)state;
    assert_decodes(fk_fixed_decoder(&(fk_fixed_options){ .length = 3 }), FK_LIT("abcdefgh"),
                   FK_LIT("[abc][def]"));
    assert_decodes(fk_fixed_decoder(&(fk_fixed_options){ .length = 1 }), FK_LIT("ab"),
                   FK_LIT("[a][b]"));
}

static void senseless_options_are_refused(void **state)
{
    (void)state;
    assert_refused(DECODER(.width = 5));
    assert_refused(DECODER(.max_length = 3));
    assert_refused(DECODER(.max_length = SIZE_MAX, .offset = SIZE_MAX - 1));
    assert_refused(DECODER(.max_length = 8, .strip = 9));
    assert_refused(DECODER(.strip = 1, .keep_header = true));
    assert_refused(PREPENDER(.width = 9));
    assert_refused(fk_fixed_decoder(NULL));
    assert_refused(fk_fixed_decoder(&(fk_fixed_options){ .length = 0 }));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_is_four_big_endian_bytes_stripped),
        cmocka_unit_test(the_field_can_be_anywhere_in_the_header),
        cmocka_unit_test(a_length_shorter_than_its_header_is_corrupt),
        cmocka_unit_test(a_frame_shorter_than_strip_is_corrupt_and_the_next_is_not),
        cmocka_unit_test(huge_fields_do_not_wrap_around),
        cmocka_unit_test(a_long_frame_gets_one_error_and_the_next_is_intact),
        cmocka_unit_test(a_long_frame_is_not_stored_and_is_reported_when_asked),
        cmocka_unit_test(the_prepender_writes_the_field_as_asked),
        cmocka_unit_test(prependers_nest_share_a_large_payload_and_pass_other_types),
        cmocka_unit_test(a_file_region_follows_its_field),
        cmocka_unit_test(random_frames_survive_a_round_trip_however_it_is_split),
        cmocka_unit_test(fixed_frames_come_in_full_groups),
        cmocka_unit_test(senseless_options_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
