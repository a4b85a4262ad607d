/* The character classes of RFC 9110. Each skip function returns where a run from `pos` ends. */
#ifndef LIB_HTTP_SYNTAX_H
#define LIB_HTTP_SYNTAX_H

#include "lib/http/verdict.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum http_class {
    HTTP_CLASS_TOKEN = 1,
    HTTP_CLASS_HOST = 2,   /* of a name, an address or a port */
    HTTP_CLASS_TARGET = 4, /* all but space and control characters */
    HTTP_CLASS_VALUE = 8,  /* those, space and tab */
    HTTP_CLASS_BLANK = 16, /* space and tab */
};

extern const unsigned char fk__http_classes[256];

static inline bool http_is(enum http_class class, char byte)
{
    return fk__http_classes[(unsigned char)byte] & class;
}

static inline size_t http_skip(enum http_class class, fk_bytes in, size_t pos)
{
    while (pos < in.len && http_is(class, in.ptr[pos]))
        pos++;
    return pos;
}

#ifdef __SSE2__
/* Stops at DEL, at a byte up to `highest`, or where fewer than 16 bytes are left. */
static inline size_t http_skip_blocks(char highest, fk_bytes in, size_t pos)
{
    for (; in.len - pos >= sizeof(__m128i); pos += sizeof(__m128i)) {
        __m128i block = _mm_loadu_si128((const void *)(in.ptr + pos));
        __m128i low = _mm_cmpeq_epi8(_mm_subs_epu8(block, _mm_set1_epi8(highest)), (__m128i){ 0 });
        __m128i del = _mm_cmpeq_epi8(block, _mm_set1_epi8(0x7f));
        unsigned stops = (unsigned)_mm_movemask_epi8(_mm_or_si128(low, del));
        if (stops)
            return pos + (size_t)__builtin_ctz(stops);
    }
    return pos;
}
#else
static inline size_t http_skip_blocks(char highest, fk_bytes in, size_t pos)
{
    (void)highest;
    (void)in;
    return pos;
}
#endif

/* http_skip() for the two classes whose runs are long. */
static inline size_t http_skip_target(fk_bytes in, size_t pos)
{
    return http_skip(HTTP_CLASS_TARGET, in, http_skip_blocks(' ', in, pos));
}

static inline size_t http_skip_value(fk_bytes in, size_t pos)
{
    return http_skip(HTTP_CLASS_VALUE, in, http_skip_blocks(' ' - 1, in, pos));
}

static inline bool http_is_token(fk_bytes text)
{
    return text.len > 0 && http_skip(HTTP_CLASS_TOKEN, text, 0) == text.len;
}

/* Whether `text` is `word` in any case. Most calls end at the comparison of lengths. */
static inline bool http_is_word(fk_bytes text, const char *word)
{
    return text.len == strlen(word) && fk_equal_nocase(text, fk_text(word));
}

static inline fk_bytes http_trim(fk_bytes text)
{
    while (text.len > 0 && http_is(HTTP_CLASS_BLANK, text.ptr[text.len - 1]))
        text.len--;
    return fk_skip(text, http_skip(HTTP_CLASS_BLANK, text, 0));
}

/* Looks for CRLF at `pos`. `otherwise` is the verdict on a byte that is neither CR nor LF. */
static inline enum http_verdict http_line_end(fk_bytes in, size_t pos, enum http_verdict otherwise)
{
    if (pos == in.len)
        return HTTP_INCOMPLETE;
    if (in.ptr[pos] != '\r')
        return in.ptr[pos] == '\n' ? HTTP_BAD_LINE_END : otherwise;
    if (pos + 1 == in.len)
        return HTTP_INCOMPLETE;
    return in.ptr[pos + 1] == '\n' ? HTTP_VALID : HTTP_BAD_LINE_END;
}

#endif
