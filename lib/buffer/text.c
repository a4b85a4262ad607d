/*
 * String functions on fk_bytes: ASCII case-insensitive comparison, splitting and UTF-8 validation.
 */
#include "lib/base/utf8.h"

#include <fyke/utf8.h>

static int ascii_lower(char c)
{
    return c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c;
}

bool fk_equal_nocase(fk_bytes a, fk_bytes b)
{
    if (a.len != b.len)
        return false;
    for (size_t i = 0; i < a.len; i++)
        if (a.ptr[i] != b.ptr[i] && ascii_lower(a.ptr[i]) != ascii_lower(b.ptr[i]))
            return false;
    return true;
}

bool fk_split(fk_bytes *rest, char separator, fk_bytes *part)
{
    const char *found = rest->len ? memchr(rest->ptr, separator, rest->len) : NULL;

    *part = fk_slice(*rest, 0, found ? (size_t)(found - rest->ptr) : rest->len);
    *rest = fk_skip(*rest, part->len + (found ? 1 : 0));
    return found != NULL;
}

/* Most text is ASCII, so it is checked 16 bytes at a time. */
static size_t ascii_prefix_len(const char *text, size_t len)
{
    size_t count = 0;

    for (uint64_t block[2]; len - count >= sizeof block; count += sizeof block) {
        memcpy(block, text + count, sizeof block);
        if ((block[0] | block[1]) & 0x8080808080808080)
            break;
    }
    while (count < len && (uint8_t)text[count] < 0x80)
        count++;
    return count;
}

fk_utf8_prefix fk_utf8_scan(fk_bytes bytes)
{
    size_t at = 0;

    while (at < bytes.len) {
        if ((uint8_t)bytes.ptr[at] < 0x80) {
            at += ascii_prefix_len(bytes.ptr + at, bytes.len - at);
            continue;
        }
        uint32_t code;
        int len = fk__utf8_decode(bytes.ptr + at, bytes.len - at, &code);
        if (len <= 0)
            return (fk_utf8_prefix){ at, len < 0 ? FK_UTF8_INVALID : FK_UTF8_INCOMPLETE };
        at += (size_t)len;
    }
    return (fk_utf8_prefix){ at, FK_UTF8_VALID };
}
