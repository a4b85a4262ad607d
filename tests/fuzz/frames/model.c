#include "tests/fuzz/frames/model.h"

#include "tests/fuzz/fuzz.h"

#include <errno.h>

__extension__ typedef __int128 wide;

/* The length of the first listed delimiter that `in` starts with, or 0. */
static size_t ending_at(const fk_bytes *delimiters, fk_bytes in)
{
    for (size_t i = 0; i < FK_MAX_DELIMITERS && delimiters[i].len; i++) {
        fk_bytes rest = in;
        if (fk_equal(take(&rest, delimiters[i].len), delimiters[i]))
            return delimiters[i].len;
    }
    return 0;
}

void model_delimited(fk_buf *out, const fk_delimiter_options *options, fk_bytes in)
{
    const fk_line_options *frame = &options->frame;

    for (size_t at = 0; at < in.len;) {
        size_t ending = ending_at(options->delimiters, fk_skip(in, at));
        if (!ending) {
            at++;
            continue;
        }
        fk_bytes whole = take(&in, at + ending);
        if (at > frame->max_length)
            note_number(out, "error", -EMSGSIZE);
        else
            note(out, "frame", frame->keep_ending ? whole : fk_slice(whole, 0, at));
        at = 0;
    }
    if (in.len > frame->max_length && !frame->error_when_over)
        note_number(out, "error", -EMSGSIZE);
}

void model_lines(fk_buf *out, const fk_line_options *options, fk_bytes in)
{
    fk_delimiter_options endings = { .delimiters = { FK_LIT("\r\n"), FK_LIT("\n") },
                                     .frame = *options };

    in.len -= in.len && in.ptr[in.len - 1] == '\r'; /* it may be half of an ending */
    model_delimited(out, &endings, in);
}

void model_fixed(fk_buf *out, const fk_fixed_options *options, fk_bytes in)
{
    while (in.len >= options->length)
        note(out, "frame", take(&in, options->length));
}

static wide read_field(const fk_length_options *options, fk_bytes in)
{
    wide field = 0;

    for (size_t i = 0; i < options->width; i++) {
        size_t place = options->little_endian ? options->width - 1 - i : i;
        field = field * 256 + (unsigned char)in.ptr[options->offset + place];
    }
    return field;
}

void model_length(fk_buf *out, const fk_length_options *options, fk_bytes in)
{
    size_t header = options->offset + options->width;
    size_t strip = options->strip ? options->strip : options->keep_header ? 0 : header;

    while (in.len >= header) {
        wide field = read_field(options, in);
        bool is_nonsense = field > INT64_MAX || field + options->adjustment < 0;
        wide size = is_nonsense ? header : header + field + options->adjustment;
        bool is_long = size > options->max_length;
        bool is_over = size <= in.len;
        fk_bytes frame = take(&in, is_over ? (size_t)size : in.len);

        if (!is_nonsense && !is_long && size >= strip) {
            if (is_over)
                note(out, "frame", fk_skip(frame, strip));
        } else if (is_over || !options->error_when_over) {
            note_number(out, "error", is_long ? -EMSGSIZE : -EBADMSG);
        }
    }
}
