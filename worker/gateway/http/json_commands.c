#include "worker/gateway/http/json_commands.h"

#include "worker/gateway/http/json_string.h"
#include "worker/gateway/redis/frame.h"

enum { MAX_DEPTH = 64 };

struct reader {
    fk_bytes body;
    fk_bytes in; /* what is left of it */
    fk_buf *out;
    struct error *why;
};

static bool reject(struct reader *reader, const char *problem)
{
    return error_set(reader->why, ERROR_INVALID, "the body is not valid JSON at byte %zu: %s",
                     reader->body.len - reader->in.len + 1, problem);
}

static bool reject_length(struct reader *reader)
{
    return error_set(reader->why, ERROR_TOO_LARGE, "an array has more than %d elements",
                     JSON_MAX_ELEMENTS);
}

static char next_byte(const struct reader *reader)
{
    return (char)(reader->in.len ? reader->in.ptr[0] : '\0');
}

static bool take_byte(struct reader *reader, char byte)
{
    if (next_byte(reader) != byte)
        return false;
    reader->in = fk_skip(reader->in, 1);
    return true;
}

static bool take_word(struct reader *reader, fk_bytes word)
{
    if (reader->in.len < word.len || memcmp(reader->in.ptr, word.ptr, word.len) != 0)
        return false;
    reader->in = fk_skip(reader->in, word.len);
    return true;
}

/* The first byte of the next token. */
static inline char peek(struct reader *reader)
{
    for (;; reader->in = fk_skip(reader->in, 1)) {
        char byte = next_byte(reader);
        if (byte > ' ' || (byte != ' ' && byte != '\n' && byte != '\r' && byte != '\t'))
            return byte;
    }
}

static inline bool take_token(struct reader *reader, char token)
{
    if (peek(reader) != token)
        return false;
    reader->in = fk_skip(reader->in, 1);
    return true;
}

static bool take_digits(struct reader *reader)
{
    size_t before = reader->in.len;

    while (next_byte(reader) >= '0' && next_byte(reader) <= '9')
        reader->in = fk_skip(reader->in, 1);
    return reader->in.len < before;
}

static bool take_number(struct reader *reader)
{
    take_byte(reader, '-');
    if (!take_byte(reader, '0') && !take_digits(reader))
        return false;
    if (take_byte(reader, '.') && !take_digits(reader))
        return false;
    if (!take_byte(reader, 'e') && !take_byte(reader, 'E'))
        return true;
    if (!take_byte(reader, '+'))
        take_byte(reader, '-');
    return take_digits(reader);
}

/* Appends the bytes of a string, or the text of a number, true, false or null. */
static bool read_scalar(struct reader *reader)
{
    if (take_token(reader, '"')) {
        const char *problem = json_take_string(&reader->in, reader->out);
        return !problem || reject(reader, problem);
    }

    fk_bytes start = reader->in;
    if (!take_word(reader, FK_LIT("true")) && !take_word(reader, FK_LIT("false")) &&
        !take_word(reader, FK_LIT("null")) && !take_number(reader))
        return reject(reader, "expected a value");
    fk_buf_put(reader->out, fk_slice(start, 0, start.len - reader->in.len));
    return true;
}

static bool read_member_name(struct reader *reader)
{
    if (peek(reader) != '"')
        return reject(reader, "expected a name in quotes");
    return read_scalar(reader) && (take_token(reader, ':') || reject(reader, "expected ':'"));
}

/* Checks a value of any kind. What it appends is of no use. */
static bool skip_value(struct reader *reader)
{
    char closers[MAX_DEPTH];
    int depth = 0;

    for (;;) {
        char first = peek(reader);
        bool opens = first == '[' || first == '{';

        if (opens && depth == MAX_DEPTH)
            return error_set(reader->why, ERROR_INVALID, "the body nests more than %d deep",
                             MAX_DEPTH);
        if (opens && take_byte(reader, first))
            closers[depth++] = first == '[' ? ']' : '}';
        else if (!read_scalar(reader))
            return false;

        bool ends_element = !opens;
        for (; depth > 0 && take_token(reader, closers[depth - 1]); depth--)
            ends_element = true;
        if (depth == 0)
            return true;
        if (ends_element && !take_token(reader, ','))
            return reject(reader, "expected a comma or a closing bracket");
        if (closers[depth - 1] == '}' && !read_member_name(reader))
            return false;
    }
}

static bool end_array(struct reader *reader)
{
    return take_token(reader, ']') || reject(reader, "expected ',' or ']'");
}

/* What to call a value that starts so, if it cannot be an argument. */
static const char *unfit_kind(char first)
{
    return first == 'n' ? "null" : first == '[' ? "an array" : first == '{' ? "an object" : NULL;
}

/* Most arguments are strings that need no decoding, so their size is known beforehand. */
__attribute__((flatten)) static bool take_plain_string(struct reader *reader)
{
    if (next_byte(reader) != '"')
        return false;

    fk_bytes rest = fk_skip(reader->in, 1);
    fk_bytes plain = json_plain_prefix(rest);
    if (plain.len == rest.len || rest.ptr[plain.len] != '"')
        return false;
    frame_put_argument(reader->out, plain);
    reader->in = fk_skip(rest, plain.len + 1);
    return true;
}

static bool read_argument(struct reader *reader)
{
    size_t start = fk_buf_len(reader->out);

    if (take_plain_string(reader))
        return true;
    if (!read_scalar(reader))
        return false;
    frame_end_argument(reader->out, start);
    return true;
}

/* Takes back the output from `start` on. Running out of memory stays a failure. */
static bool discard_from(struct reader *reader, size_t start)
{
    if (reader->out->failed)
        return error_no_memory(reader->why);
    fk_buf_truncate(reader->out, start);
    return true;
}

static bool read_words(struct reader *reader, size_t start)
{
    size_t count = 0;
    size_t unfit_position = 0;
    const char *unfit = NULL;

    do {
        const char *kind = unfit_kind(peek(reader));
        if (count == JSON_MAX_ELEMENTS)
            return reject_length(reader);
        if (!(kind ? skip_value(reader) : read_argument(reader)))
            return false;
        if (kind && !unfit) {
            unfit = kind;
            unfit_position = count;
        }
        count++;
    } while (take_token(reader, ','));

    if (!end_array(reader) || (unfit && !discard_from(reader, start)))
        return false;
    if (unfit)
        fk_buf_printf(reader->out,
                      "-ERR index %zu of the command is %s, not a string, number or boolean\r\n",
                      unfit_position, unfit);
    else
        frame_end_command(reader->out, start, count);
    return true;
}

static bool read_command(struct reader *reader)
{
    size_t start = fk_buf_len(reader->out);

    if (!take_token(reader, '[')) {
        if (!skip_value(reader) || !discard_from(reader, start))
            return false;
        fk_buf_put(reader->out,
                   FK_LIT("-ERR a command is an array, such as [\"GET\",\"key\"]\r\n"));
    } else if (take_token(reader, ']')) {
        fk_buf_put(reader->out, FK_LIT("-ERR the command is empty\r\n"));
    } else {
        return read_words(reader, start);
    }
    return true;
}

static bool read_batch(struct reader *reader)
{
    size_t count = 0;

    if (!take_token(reader, '['))
        return error_set(reader->why, ERROR_INVALID, "the body must be a JSON array of commands");
    if (take_token(reader, ']'))
        return true;
    do {
        if (++count > JSON_MAX_ELEMENTS)
            return reject_length(reader);
        if (!read_command(reader))
            return false;
    } while (take_token(reader, ','));
    return end_array(reader);
}

static bool read_body(fk_bytes body, fk_buf *out, struct error *why, bool (*read)(struct reader *))
{
    struct reader reader = { .body = body, .in = body, .out = out, .why = why };

    /* Room for the framing too, or a large value would double the buffer at its very end. */
    if (!fk_buf_reserve(out, body.len + 128))
        return error_no_memory(why);
    take_word(&reader, FK_LIT("\xef\xbb\xbf"));
    if (!read(&reader))
        return false;
    if (peek(&reader) || reader.in.len)
        return reject(&reader, "expected the end of the body");
    return !out->failed || error_no_memory(why);
}

bool json_read_command(fk_bytes body, fk_buf *out, struct error *why)
{
    return read_body(body, out, why, read_command);
}

bool json_read_batch(fk_bytes body, fk_buf *out, struct error *why)
{
    return read_body(body, out, why, read_batch);
}
