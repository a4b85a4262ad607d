/* A channel whose last handler writes down what reaches it: "[frame]", or an error as "<name>". */
#ifndef TESTS_UNIT_CODEC_TRANSCRIPT_H
#define TESTS_UNIT_CODEC_TRANSCRIPT_H

#include "tests/support/log.h"
#include "tests/support/unit.h"

#include <fyke/buf.h>
#include <fyke/embedded.h>

#include <errno.h>

struct recording {
    fk_embedded *channel;
    fk_buf text;
};

static inline void note_frame(fk_buf *text, fk_bytes frame)
{
    fk_buf_put(text, FK_LIT("["));
    fk_buf_put(text, frame);
    fk_buf_put(text, FK_LIT("]"));
}

static inline void record_read(fk_ctx *ctx, fk_msg msg)
{
    note_frame(fk_config(ctx), *FK_AS(fk_bytes, msg));
}

static inline void record_error(fk_ctx *ctx, int err)
{
    assert_true(err == -EMSGSIZE || err == -EBADMSG);
    fk_buf_put(fk_config(ctx), fk_text(err == -EMSGSIZE ? "<long>" : "<corrupt>"));
}

static inline void start_recording(struct recording *recording, fk_stage decoder)
{
    static const fk_handler recorder = { .on_read = record_read, .on_error = record_error };
    const fk_stage *pipeline = FK_PIPELINE(decoder, { &recorder, &recording->text, NULL });

    *recording = (struct recording){ 0 };
    assert_int_equal(fk_embedded_new(&recording->channel, pipeline), 0);
}

static inline void stop_recording(struct recording *recording)
{
    fk_embedded_free(recording->channel);
    fk_buf_clear(&recording->text);
}

static inline void assert_bytes(fk_bytes actual, fk_bytes expected)
{
    if (!fk_equal(actual, expected))
        fail_msg("\"%.*s\" is not \"%.*s\"", (int)actual.len, actual.ptr, (int)expected.len,
                 expected.ptr);
}

/* Checks what was recorded since the last check. */
static inline void assert_recorded(struct recording *recording, fk_bytes expected)
{
    assert_bytes(fk_buf_bytes(&recording->text), expected);
    fk_buf_clear(&recording->text);
}

/* Feeds the `first` bytes, then the rest `step` at a time, then the end of the input. */
static inline void assert_split_decodes(fk_stage decoder, fk_bytes in, size_t first, size_t step,
                                        fk_bytes expected)
{
    struct recording recording;

    start_recording(&recording, decoder);
    for (size_t len = first; in.len; len = step) {
        fk_bytes piece = fk_slice(in, 0, len < in.len ? len : in.len);
        fk_embedded_feed(recording.channel, piece);
        in = fk_skip(in, piece.len);
    }
    fk_fire_input_end(fk_embedded_head(recording.channel));
    assert_recorded(&recording, expected);
    stop_recording(&recording);
}

/* Whole, in two at every position, and a few bytes at a time. */
static inline void assert_decodes(fk_stage decoder, fk_bytes in, fk_bytes expected)
{
    for (size_t first = 0; first < in.len; first++)
        assert_split_decodes(decoder, in, first, in.len, expected);
    for (size_t step = 1; step <= 3; step++)
        assert_split_decodes(decoder, in, step, step, expected);
}

static inline void assert_refused(fk_stage stage)
{
    fk_embedded *channel;

    capture_log();
    int err = fk_embedded_new(&channel, FK_PIPELINE(stage));
    assert_contains(captured_log(), "bad options for the ");
    assert_int_equal(err, -EINVAL);
}

#endif
