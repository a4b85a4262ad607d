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
static inline __m128i http_in_range(__m128i block, char first, char last)
{
    __m128i offset = _mm_sub_epi8(block, _mm_set1_epi8(first));
    return _mm_cmpeq_epi8(_mm_min_epu8(offset, _mm_set1_epi8((char)(last - first))), offset);
}

/* A bit for each byte that may end a run of a token, a target or a value. */
static inline unsigned http_stops(enum http_class class, __m128i block)
{
    if (class == HTTP_CLASS_TOKEN) {
        __m128i letters = http_in_range(_mm_or_si128(block, _mm_set1_epi8('a' - 'A')), 'a', 'z');
        __m128i hyphens = _mm_cmpeq_epi8(block, _mm_set1_epi8('-'));
        return (unsigned)_mm_movemask_epi8(_mm_or_si128(letters, hyphens)) ^ 0xffff;
    }
    __m128i low = http_in_range(block, 0, class == HTTP_CLASS_TARGET ? ' ' : ' ' - 1);
    __m128i del = _mm_cmpeq_epi8(block, _mm_set1_epi8(0x7f));
    return (unsigned)_mm_movemask_epi8(_mm_or_si128(low, del));
}

/* http_skip() for those three classes. It takes whole blocks as far as the first unusual byte. */
static inline size_t http_skip_fast(enum http_class class, fk_bytes in, size_t pos)
{
    for (; in.len - pos >= sizeof(__m128i); pos += sizeof(__m128i)) {
        unsigned stops = http_stops(class, _mm_loadu_si128((const void *)(in.ptr + pos)));
        if (stops) {
            pos += (size_t)__builtin_ctz(stops);
            break;
        }
    }
    return http_skip(class, in, pos);
}
#else
#define http_skip_fast http_skip
#endif

/* With no branch for each byte, which is the fastest way for text that is short and valid. */
static inline bool http_is_all(enum http_class class, fk_bytes text)
{
    unsigned common = class;
#pragma GCC unroll 4
    for (size_t i = 0; i < text.len; i++)
        common &= fk__http_classes[(unsigned char)text.ptr[i]];
    return common;
}

static inline bool http_is_token(fk_bytes text)
{
    return text.len > 0 && http_is_all(HTTP_CLASS_TOKEN, text);
}

/*
 * Whether `text`, which has no control character but tab, is `word` in any case. The word is made
 * of small letters, digits and hyphens, so setting one bit is enough to fold the case.
 */
static inline bool http_is_word(fk_bytes text, const char *word)
{
    size_t len = strlen(word);
    if (text.len != len)
        return false;
#pragma GCC unroll 32
    for (size_t i = 0; i < len; i++) {
        if ((text.ptr[i] | ('a' - 'A')) != word[i])
            return false;
    }
    return true;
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
