/*
 * The frame decoders, the prepender and the UTF-8 check. An input is a byte that picks one, bytes
 * of options, and then the stream.
 *
 * A decoder must agree with its model, however the stream is split, paused or moved.
 */
#include "tests/fuzz/frames/model.h"
#include "tests/fuzz/fuzz.h"

#include <fyke/utf8.h>

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>

struct recorder {
    fk_buf transcript;
    struct splitter *input;
};

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    struct recorder *recorder = fk_config(ctx);

    note(&recorder->transcript, "frame", *FK_AS(fk_bytes, msg));
    if (sometimes(recorder->input, 4))
        fk_pause(ctx);
}

static void on_error(fk_ctx *ctx, int err)
{
    note_number(&((struct recorder *)fk_config(ctx))->transcript, "error", err);
}

static void resume(fk_embedded *channel)
{
    fk_resume(fk_pipeline_find(fk_embedded_head(channel), "recorder"));
    fk_embedded_advance(channel, 0);
}

static void check_decoding(fk_stage decoder, struct splitter input, fk_bytes expected)
{
    static const fk_handler handler = {
        .name = "recorder", .on_read = on_read, .on_error = on_error, .on_save = fk_save_nothing
    };
    struct recorder recorder = { .input = &input };
    fk_embedded *channel;

    CHECK(fk_embedded_new(&channel, FK_PIPELINE(decoder, { &handler, &recorder, NULL })) == 0);
    while (next_piece(&input)) {
        fk_embedded_feed(channel, input.piece);
        if (sometimes(&input, 4))
            resume(channel);
        if (sometimes(&input, 8))
            CHECK(fk_embedded_move(channel, NULL) == 0);
    }
    end_input(channel);
    while (fk_embedded_head(channel)) {
        CHECK(fk_is_paused(fk_embedded_head(channel)));
        resume(channel);
    }
    CHECK_SAME(fk_buf_bytes(&recorder.transcript), expected);
    fk_buf_clear(&recorder.transcript);
    fk_embedded_free(channel);
}

/* Also frees `expected`. */
static void check_decoder(fk_stage decoder, fk_bytes stream, fk_buf *expected)
{
    check_decoding(decoder, in_one_piece(stream), fk_buf_bytes(expected));
    check_decoding(decoder, in_pieces(stream), fk_buf_bytes(expected));
    fk_buf_clear(expected);
}

static fk_line_options choose_line_options(fk_bytes *input)
{
    unsigned flags = choose(input, 4);

    return (fk_line_options){ .max_length = 1 + choose(input, 32),
                              .keep_ending = flags & 1,
                              .error_when_over = flags & 2 };
}

static void fuzz_lines(fk_bytes input)
{
    fk_line_options options = choose_line_options(&input);
    fk_buf expected = { 0 };

    model_lines(&expected, &options, input);
    check_decoder(fk_line_decoder(&options), input, &expected);
}

static void fuzz_delimited(fk_bytes input)
{
    fk_delimiter_options options = { .frame = choose_line_options(&input) };
    fk_buf expected = { 0 };

    for (size_t i = 0, count = 1 + choose(&input, FK_MAX_DELIMITERS); i < count; i++) {
        size_t len = 1 + choose(&input, 4);
        options.delimiters[i] = take(&input, len);
    }
    if (options.delimiters[0].len == 0)
        return;
    model_delimited(&expected, &options, input);
    check_decoder(fk_delimiter_decoder(&options), input, &expected);
}

static void fuzz_fixed(fk_bytes input)
{
    fk_fixed_options options = { .length = 1 + choose(&input, 32) };
    fk_buf expected = { 0 };

    model_fixed(&expected, &options, input);
    check_decoder(fk_fixed_decoder(&options), input, &expected);
}

static size_t choose_width(fk_bytes *input)
{
    static const size_t widths[] = { 1, 2, 3, 4, 8 };

    return widths[choose(input, COUNT(widths))];
}

static void fuzz_length(fk_bytes input)
{
    unsigned flags = choose(&input, 8);
    fk_length_options options = { .little_endian = flags & 1,
                                  .keep_header = flags & 2,
                                  .error_when_over = flags & 4 };
    fk_buf expected = { 0 };

    options.width = choose_width(&input);
    options.offset = choose(&input, 4);
    options.adjustment = (int)choose(&input, 32) - 16;
    options.max_length = options.offset + options.width + choose(&input, 64);
    options.strip = options.keep_header ? 0 : choose(&input, (unsigned)options.max_length + 1);
    model_length(&expected, &options, input);
    check_decoder(fk_length_decoder(&options), input, &expected);
}

/* Each line is written as a message. It must be read back, unless its length does not fit. */
static void fuzz_prepender(fk_bytes input)
{
    unsigned flags = choose(&input, 4);
    fk_prepender_options options = { .width = choose_width(&input),
                                     .little_endian = flags & 1,
                                     .counts_itself = flags & 2 };
    options.adjustment = (int)choose(&input, 256) - 128;
    int extra = options.adjustment + (options.counts_itself ? (int)options.width : 0);
    fk_buf expected = { 0 };
    fk_embedded *channel;

    CHECK(fk_embedded_new(&channel, FK_PIPELINE(fk_length_prepender(&options))) == 0);
    for (fk_bytes line; fk_split(&input, '\n', &line);) {
        int field = (int)line.len + extra;
        bool fits = field >= 0 && (options.width > 2 || field >> 8 * options.width == 0);
        fk_embedded_write(channel, FK_MSG(fk_bytes, &line));
        CHECK(fk_embedded_next_error(channel) == (fits ? 0 : -EMSGSIZE));
        if (fits)
            note(&expected, "frame", line);
    }

    fk_length_options inverse = { .width = options.width,
                                  .little_endian = options.little_endian,
                                  .adjustment = -extra };
    check_decoder(fk_length_decoder(&inverse), fk_embedded_output(channel), &expected);
    fk_embedded_free(channel);
}

/* How much of the input the C library can convert from UTF-8 to UTF-16. */
static size_t convertible_len(fk_bytes input)
{
    static iconv_t converter;
    char *in = (char *)input.ptr, *room = malloc(2 * input.len + 1), *out = room;
    size_t in_left = input.len, out_left = 2 * input.len;

    if (!converter)
        converter = iconv_open("UTF-16LE", "UTF-8");
    CHECK(room && (intptr_t)converter != -1);
    iconv(converter, &in, &in_left, &out, &out_left);
    free(room);
    return input.len - in_left;
}

/* Only a character's second byte can have a narrower range, which includes one of these ends. */
static bool can_be_completed(fk_bytes start)
{
    char low[] = "\x80\x80\x80\x80", high[] = "\xbf\xbf\xbf\xbf";

    if (start.len > 3)
        return false;
    memcpy(low, start.ptr, start.len);
    memcpy(high, start.ptr, start.len);
    return convertible_len(fk_view(low, 4)) || convertible_len(fk_view(high, 4));
}

static void fuzz_utf8(fk_bytes input)
{
    fk_utf8_prefix prefix = fk_utf8_scan(input);

    CHECK(prefix.len == convertible_len(input));
    if (prefix.len == input.len)
        CHECK(prefix.status == FK_UTF8_VALID);
    else if (can_be_completed(fk_skip(input, prefix.len)))
        CHECK(prefix.status == FK_UTF8_INCOMPLETE);
    else
        CHECK(prefix.status == FK_UTF8_INVALID);
}

void fuzz(fk_bytes input)
{
    static void (*const targets[])(fk_bytes) = {
        fuzz_lines, fuzz_delimited, fuzz_fixed, fuzz_length, fuzz_prepender, fuzz_utf8,
    };
    unsigned target = choose(&input, COUNT(targets));

    targets[target](input);
}
