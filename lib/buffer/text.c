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

/* UTF-8 is checked 16 bytes at a time, in SSE2 or NEON registers. Comparing gives 0 or -1 in each.
 */
typedef int8_t block __attribute__((vector_size(16)));

enum { LOOK_BACK = 3 }; /* from a character's last byte to its first */

static block load_block(const char *text)
{
    block bytes;

    memcpy(&bytes, text, sizeof bytes);
    return bytes;
}

static bool has_high_bit(block bytes)
{
    uint64_t words[2];

    memcpy(words, &bytes, sizeof bytes);
    return (words[0] | words[1]) & 0x8080808080808080;
}

static size_t ascii_prefix_len(const char *text, size_t len)
{
    size_t count = 0;

    while (len - count >= sizeof(block) && !has_high_bit(load_block(text + count)))
        count += sizeof(block);
    while (count < len && (uint8_t)text[count] < 0x80)
        count++;
    return count;
}

/* As signed numbers, 0x80 to 0xff keep their order and come before ASCII. */
#define BYTE(value) ((int8_t)((value)-0x100))

/* Whether a byte of this block cannot follow the LOOK_BACK bytes before it. */
static bool has_fault(const char *text)
{
    block byte = load_block(text), last = load_block(text - 1);
    block must_continue = ((last & BYTE(0xc0)) == BYTE(0xc0)) |
                          ((load_block(text - 2) & BYTE(0xe0)) == BYTE(0xe0)) |
                          ((load_block(text - 3) & BYTE(0xf0)) == BYTE(0xf0));
    block never_valid = ((byte & BYTE(0xfe)) == BYTE(0xc0)) | ((byte > BYTE(0xf4)) & byte);
    block below_a0 = byte < BYTE(0xa0), below_90 = byte < BYTE(0x90);
    block out_of_range = ((last == BYTE(0xe0)) & below_a0) | ((last == BYTE(0xed)) & ~below_a0) |
                         ((last == BYTE(0xf0)) & below_90) | ((last == BYTE(0xf4)) & ~below_90);

    return has_high_bit((must_continue ^ (byte < BYTE(0xc0))) | never_valid | out_of_range);
}

/* Skips whole characters from `start` on, until a block has a fault or only ASCII. */
static size_t skip_blocks(fk_bytes bytes, size_t start)
{
    size_t at = start;

    while (bytes.len - at >= sizeof(block) && has_high_bit(load_block(bytes.ptr + at)) &&
           !has_fault(bytes.ptr + at))
        at += sizeof(block);
    while (at > start && (int8_t)bytes.ptr[--at] < BYTE(0xc0))
        continue; /* back to the start of the last character, which may be unfinished */
    return at;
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
        if (at >= LOOK_BACK)
            at = skip_blocks(bytes, at);
    }
    return (fk_utf8_prefix){ at, FK_UTF8_VALID };
}
