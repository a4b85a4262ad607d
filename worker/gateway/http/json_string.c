#include "worker/gateway/http/json_string.h"

#include "worker/gateway/http/hex.h"

#include <fyke/integer.h>
#include <fyke/utf8.h>

#include <stdint.h>

enum { REPLACEMENT = 0xfffd, UNICODE_ESCAPE_LEN = sizeof "\\u0000" - 1 };

static const char escaped_bytes[] = "\"\\\b\f\n\r\t/";
static const char escape_letters[] = "\"\\bfnrt/";

typedef signed char byte_vector __attribute__((vector_size(16)));

static bool is_plain(signed char byte)
{
    return byte >= ' ' && byte != '"' && byte != '\\';
}

/* How many of sixteen bytes are plain, up to the first that is not. */
static size_t count_plain(const char *sixteen)
{
    byte_vector bytes;

    memcpy(&bytes, sixteen, sizeof bytes);
    byte_vector stops = (bytes < ' ') | (bytes == '"') | (bytes == '\\');
    uint64_t low = fk_load_le(&stops, 8);
    uint64_t high = fk_load_le((const char *)&stops + 8, 8);

    if (!(low | high))
        return sizeof bytes;
    return low ? (size_t)__builtin_ctzll(low) / 8 : 8 + (size_t)__builtin_ctzll(high) / 8;
}

fk_bytes json_plain_prefix(fk_bytes text)
{
    size_t len = 0;

    for (; text.len - len >= sizeof(byte_vector); len += sizeof(byte_vector)) {
        size_t plain = count_plain(text.ptr + len);
        if (plain < sizeof(byte_vector))
            return fk_slice(text, 0, len + plain);
    }
    while (len < text.len && is_plain((signed char)text.ptr[len]))
        len++;
    return fk_slice(text, 0, len);
}

/* The bytes before the first that is ASCII. */
static fk_bytes foreign_prefix(fk_bytes text)
{
    size_t len = 0;

    while (len < text.len && (unsigned char)text.ptr[len] >= 0x80)
        len++;
    return fk_slice(text, 0, len);
}

static void put_code_point(fk_buf *out, int code)
{
    static const int lead_bits[] = { 0x00, 0xc0, 0xe0, 0xf0 };
    size_t trailing = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    unsigned char bytes[4];

    for (size_t i = trailing; i > 0; i--, code >>= 6)
        bytes[i] = (unsigned char)(0x80 | (code & 0x3f));
    bytes[0] = (unsigned char)(lead_bits[trailing] | code);
    fk_buf_put(out, fk_view(bytes, trailing + 1));
}

/* The UTF-16 unit of the \u escape that `text` starts with, or -1. */
static int escaped_unit(fk_bytes text)
{
    bool marked = text.len >= 2 && text.ptr[0] == '\\' && text.ptr[1] == 'u';
    return marked ? hex_value(fk_skip(text, 2), 4) : -1;
}

static bool take_unicode_escape(fk_bytes *in, fk_buf *out)
{
    int code = escaped_unit(*in);
    if (code < 0)
        return false;
    *in = fk_skip(*in, UNICODE_ESCAPE_LEN);

    int low = escaped_unit(*in);
    if (code >= 0xd800 && code <= 0xdbff && low >= 0xdc00 && low <= 0xdfff) {
        code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
        *in = fk_skip(*in, UNICODE_ESCAPE_LEN);
    }
    put_code_point(out, code >= 0xd800 && code <= 0xdfff ? REPLACEMENT : code);
    return true;
}

static bool take_escape(fk_bytes *in, fk_buf *out)
{
    const char *letter =
        in->len < 2 ? NULL : memchr(escape_letters, in->ptr[1], sizeof escape_letters - 1);
    if (!letter)
        return take_unicode_escape(in, out);
    fk_buf_put(out, fk_view(&escaped_bytes[letter - escape_letters], 1));
    *in = fk_skip(*in, 2);
    return true;
}

static bool take_utf8(fk_bytes *in, fk_buf *out)
{
    fk_bytes foreign = foreign_prefix(*in);
    size_t valid = fk_utf8_scan(foreign).len;

    fk_buf_put(out, foreign);
    *in = fk_skip(*in, valid);
    return valid == foreign.len;
}

const char *json_take_string(fk_bytes *in, fk_buf *out)
{
    for (;;) {
        fk_bytes plain = json_plain_prefix(*in);

        fk_buf_put(out, plain);
        *in = fk_skip(*in, plain.len);
        if (in->len == 0)
            return "a string has no closing quote";

        unsigned char byte = (unsigned char)in->ptr[0];
        if (byte == '"') {
            *in = fk_skip(*in, 1);
            return NULL;
        }
        if (byte < ' ')
            return "a control character in a string is not escaped";
        if (byte == '\\' && !take_escape(in, out))
            return "a string has a bad escape";
        if (byte >= 0x80 && !take_utf8(in, out))
            return "a string is not valid UTF-8";
    }
}

/* One U+FFFD stands for as many bytes as could have begun a character, as Unicode advises. */
static size_t broken_len(fk_bytes text)
{
    size_t len = 1;

    while (len < text.len && fk_utf8_scan(fk_slice(text, 0, len + 1)).status == FK_UTF8_INCOMPLETE)
        len++;
    return len;
}

static void put_repaired(fk_buf *out, fk_bytes text)
{
    while (text.len) {
        size_t valid = fk_utf8_scan(text).len;

        fk_buf_put(out, fk_slice(text, 0, valid));
        text = fk_skip(text, valid);
        if (text.len) {
            put_code_point(out, REPLACEMENT);
            text = fk_skip(text, broken_len(text));
        }
    }
}

static void put_escape(fk_buf *out, char byte)
{
    const char *known = memchr(escaped_bytes, byte, sizeof escaped_bytes - 1);

    if (known) {
        char escape[] = { '\\', escape_letters[known - escaped_bytes] };
        fk_buf_put(out, fk_view(escape, sizeof escape));
    } else {
        char escape[] = { '\\', 'u', '0', '0', "01"[byte >> 4], "0123456789abcdef"[byte & 0xf] };
        fk_buf_put(out, fk_view(escape, sizeof escape));
    }
}

void json_put_string(fk_buf *out, fk_bytes text)
{
    fk_buf_put(out, FK_LIT("\""));
    while (text.len && !out->failed) {
        fk_bytes plain = json_plain_prefix(text);

        fk_buf_put(out, plain);
        text = fk_skip(text, plain.len);

        fk_bytes foreign = foreign_prefix(text);
        if (foreign.len) {
            put_repaired(out, foreign);
            text = fk_skip(text, foreign.len);
        } else if (text.len) {
            put_escape(out, text.ptr[0]);
            text = fk_skip(text, 1);
        }
    }
    fk_buf_put(out, FK_LIT("\""));
}
