/*
 * The UTF-8 decoder, following the table of well-formed sequences in RFC 3629, section 4. It lives
 * in lib/base so that the log can use it too.
 */
#ifndef LIB_BASE_UTF8_H
#define LIB_BASE_UTF8_H

#include <stddef.h>
#include <stdint.h>

enum { FK__UTF8_INVALID = -1, FK__UTF8_INCOMPLETE = 0 };

/*
 * Decodes the character at the start of `text`, which is not empty, into `*code`. Returns its
 * length, or one of the values above. It reads nothing after a bad byte, such as a string's NUL.
 */
static inline int fk__utf8_decode(const char *text, size_t len, uint32_t *code)
{
    uint8_t first = (uint8_t)text[0];

    *code = first;
    if (first < 0x80)
        return 1;
    if (first < 0xc2 || first > 0xf4)
        return FK__UTF8_INVALID;

    /* The second byte's range excludes overlong forms, surrogates and codes above U+10FFFF. */
    uint8_t low = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
    uint8_t high = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;
    size_t size = first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;

    *code &= 0x7fU >> size;
    for (size_t i = 1; i < size; i++, low = 0x80, high = 0xbf) {
        if (i == len)
            return FK__UTF8_INCOMPLETE;
        uint8_t byte = (uint8_t)text[i];
        if (byte < low || byte > high)
            return FK__UTF8_INVALID;
        *code = *code << 6 | (byte & 0x3f);
    }
    return (int)size;
}

#endif
