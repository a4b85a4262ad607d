/* Writes JSON strings. Most text needs no escaping, so it is scanned 16 bytes at a time. */
#include "lib/base/json.h"
#include "lib/base/utf8.h"

#include <fyke/integer.h>
#include <fyke/json.h>

typedef signed char byte_vector __attribute__((vector_size(16)));

/* The bytes are signed, so non-ASCII bytes are negative and compare below a space. */
static bool is_plain(signed char byte)
{
    return byte >= ' ' && byte != '"' && byte != '\\';
}

/* How many of 16 bytes are plain, up to the first that is not. */
static size_t count_plain(const char *block)
{
    byte_vector bytes;

    memcpy(&bytes, block, sizeof bytes);
    byte_vector stops = (bytes < ' ') | (bytes == '"') | (bytes == '\\');
    uint64_t low = fk_load_le(&stops, 8);
    uint64_t high = fk_load_le((const char *)&stops + 8, 8);

    if (!(low | high))
        return sizeof bytes;
    return low ? (size_t)__builtin_ctzll(low) / 8 : 8 + (size_t)__builtin_ctzll(high) / 8;
}

fk_bytes fk_json_plain_prefix(fk_bytes text)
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

/* The length of the run of valid multi-byte characters at the start of `text`. */
static size_t count_multibyte(fk_bytes text)
{
    size_t len = 0;
    uint32_t code;
    int size;

    while (len < text.len && (size = fk__utf8_decode(text.ptr + len, text.len - len, &code)) > 1)
        len += (size_t)size;
    return len;
}

/* One U+FFFD replaces all the bytes that could have begun a character, as Unicode advises. */
static size_t count_invalid(fk_bytes text)
{
    size_t len = 1;
    uint32_t code;

    while (len < text.len && fk__utf8_decode(text.ptr, len + 1, &code) == FK__UTF8_INCOMPLETE)
        len++;
    return len;
}

/* Writes one escape, one U+FFFD or a run of multi-byte characters. Returns the bytes consumed. */
static size_t put_special(fk_buf *out, fk_bytes text)
{
    uint8_t first = (uint8_t)text.ptr[0];
    char escape[FK__JSON_ESCAPE_SIZE];

    if (first < 0x80) {
        fk_buf_put(out, fk_view(escape, fk__json_escape(escape, first)));
        return 1;
    }
    size_t len = count_multibyte(text);
    fk_buf_put(out, len ? fk_slice(text, 0, len) : FK_LIT("\xef\xbf\xbd"));
    return len ? len : count_invalid(text);
}

void fk_json_put_string(fk_buf *out, fk_bytes text)
{
    fk_buf_put(out, FK_LIT("\""));
    while (text.len && !out->failed) {
        fk_bytes plain = fk_json_plain_prefix(text);

        fk_buf_put(out, plain);
        text = fk_skip(text, plain.len);
        if (text.len)
            text = fk_skip(text, put_special(out, text));
    }
    fk_buf_put(out, FK_LIT("\""));
}
