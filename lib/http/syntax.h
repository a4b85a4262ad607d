/* The character classes of RFC 9110, and scans over them, for the parser and the encoder. */
#ifndef LIB_HTTP_SYNTAX_H
#define LIB_HTTP_SYNTAX_H

#include <fyke/bytes.h>

#include <sys/param.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/*
 * The empty query of a target that ends in '?' points here, so that a proxy passes the '?' on
 * (RFC 9110, 7.7). Any other empty query is no query.
 */
extern const char fk__http_empty_query[1];

enum http_class {
    HTTP_CLASS_TOKEN = 1,
    HTTP_CLASS_HOST = 2,   /* of a name, an address or a port */
    HTTP_CLASS_TARGET = 4, /* all but space and control characters */
    HTTP_CLASS_VALUE = 8,  /* those, space and tab */
    HTTP_CLASS_BLANK = 16, /* space and tab */
};

#define HTTP_IN(c, first, last) ((c) >= (first) && (c) <= (last))
#define HTTP_ALNUM(c) (HTTP_IN(c, '0', '9') || HTTP_IN(c, 'A', 'Z') || HTTP_IN(c, 'a', 'z'))

/* Letters, digits and !#$%&'*+-.^_`|~ */
#define HTTP_TCHAR(c)                                                                              \
    (HTTP_ALNUM(c) || (c) == '!' || HTTP_IN(c, '#', '\'') || HTTP_IN(c, '*', '+') ||               \
     HTTP_IN(c, '-', '.') || HTTP_IN(c, '^', '`') || (c) == '|' || (c) == '~')

/* Letters, digits and !$%&'()*+,-.:;=[]_~ */
#define HTTP_HOST_CHAR(c)                                                                          \
    (HTTP_ALNUM(c) || (c) == '!' || HTTP_IN(c, '$', '.') || HTTP_IN(c, ':', ';') || (c) == '=' ||  \
     (c) == '[' || (c) == ']' || (c) == '_' || (c) == '~')

#define HTTP_VISIBLE(c) ((c) > ' ' && (c) != 0x7f)
#define HTTP_WSP(c) ((c) == ' ' || (c) == '\t')

#define HTTP_ROW_1(c)                                                                              \
    (HTTP_TCHAR(c) * HTTP_CLASS_TOKEN | HTTP_HOST_CHAR(c) * HTTP_CLASS_HOST |                      \
     HTTP_VISIBLE(c) * (HTTP_CLASS_TARGET | HTTP_CLASS_VALUE) |                                    \
     HTTP_WSP(c) * (HTTP_CLASS_BLANK | HTTP_CLASS_VALUE))
#define HTTP_ROW_4(c) HTTP_ROW_1(c), HTTP_ROW_1((c) + 1), HTTP_ROW_1((c) + 2), HTTP_ROW_1((c) + 3)
#define HTTP_ROW_16(c) HTTP_ROW_4(c), HTTP_ROW_4((c) + 4), HTTP_ROW_4((c) + 8), HTTP_ROW_4((c) + 12)
#define HTTP_ROW_64(c)                                                                             \
    HTTP_ROW_16(c), HTTP_ROW_16((c) + 16), HTTP_ROW_16((c) + 32), HTTP_ROW_16((c) + 48)

/* The classes of each byte, computed by the compiler from the definitions above. */
static const unsigned char http_classes[256] = { HTTP_ROW_64(0), HTTP_ROW_64(64), HTTP_ROW_64(128),
                                                 HTTP_ROW_64(192) };

static inline bool http_is(enum http_class class, char byte)
{
    return http_classes[(unsigned char)byte] & class;
}

/* Returns the end of the run of that class that starts at `pos`. */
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

/*
 * A bit for each byte that may be outside the class, which is not BLANK. It flags some valid bytes
 * too (a tab in a value, a digit in a token): the table decides those.
 */
static inline unsigned http_stops(enum http_class class, __m128i block)
{
    if (class == HTTP_CLASS_TOKEN) {
        __m128i letters = http_in_range(_mm_or_si128(block, _mm_set1_epi8('a' - 'A')), 'a', 'z');
        __m128i hyphens = _mm_cmpeq_epi8(block, _mm_set1_epi8('-'));
        return (unsigned)_mm_movemask_epi8(_mm_or_si128(letters, hyphens)) ^ 0xffff;
    }
    if (class == HTTP_CLASS_HOST) {
        __m128i valid =
            _mm_or_si128(http_in_range(block, 'a', 'z'), http_in_range(block, '0', ':'));
        return (unsigned)_mm_movemask_epi8(_mm_or_si128(valid, http_in_range(block, '-', '.'))) ^
               0xffff;
    }
    __m128i low = http_in_range(block, 0, class == HTTP_CLASS_TARGET ? ' ' : ' ' - 1);
    __m128i del = _mm_cmpeq_epi8(block, _mm_set1_epi8(0x7f));
    return (unsigned)_mm_movemask_epi8(_mm_or_si128(low, del));
}

/* http_skip() for those classes, 16 bytes at a time up to the first flagged byte. */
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

/* Whether no byte is flagged, in a text of at least 8 bytes. The blocks may overlap. */
static inline bool http_is_ordinary(enum http_class class, fk_bytes text)
{
    __m128i last = _mm_loadl_epi64((const void *)(text.ptr + text.len - 8));
    __m128i first = _mm_loadl_epi64((const void *)text.ptr);
    unsigned stops = http_stops(class, _mm_unpacklo_epi64(first, last));

    for (size_t pos = 8; pos + 8 < text.len; pos += sizeof(__m128i)) {
        const char *block = text.ptr + MIN(pos, text.len - sizeof(__m128i));
        stops |= http_stops(class, _mm_loadu_si128((const void *)block));
    }
    return stops == 0;
}
#else
#define http_skip_fast http_skip
#define http_is_ordinary(class, text) false
#endif

/* Whether every byte is of the class. No branch for each byte: the text is usually valid. */
static inline bool http_is_all(enum http_class class, fk_bytes text)
{
    unsigned common = class;
#pragma GCC unroll 4
    for (size_t i = 0; i < text.len; i++)
        common &= http_classes[(unsigned char)text.ptr[i]];
    return common;
}

/* http_is_all() for any class but BLANK. */
static inline bool http_is_all_fast(enum http_class class, fk_bytes text)
{
    return (text.len >= 8 && http_is_ordinary(class, text)) || http_is_all(class, text);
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

#endif
