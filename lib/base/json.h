/* The JSON escape of one character. It lives in lib/base so that the log can use it too. */
#ifndef LIB_BASE_JSON_H
#define LIB_BASE_JSON_H

#include <stddef.h>
#include <stdint.h>

enum { FK__JSON_ESCAPE_SIZE = sizeof "\\u0000" - 1 };

/* Writes the shortest JSON escape of a code point up to U+FFFF. Returns its length. */
static inline size_t fk__json_escape(char out[FK__JSON_ESCAPE_SIZE], uint32_t code)
{
    static const char letters[] = { ['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f',
                                    ['\r'] = 'r', ['"'] = '"',  ['\\'] = '\\' };

    out[0] = '\\';
    if (code < sizeof letters && letters[code]) {
        out[1] = letters[code];
        return 2;
    }
    out[1] = 'u';
    for (size_t i = FK__JSON_ESCAPE_SIZE - 1; i > 1; i--, code >>= 4)
        out[i] = "0123456789abcdef"[code & 0xf];
    return FK__JSON_ESCAPE_SIZE;
}

#endif
