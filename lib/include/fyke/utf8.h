/* Checking UTF-8 (RFC 3629): no overlong forms, no surrogates, nothing above U+10FFFF. */
#ifndef FYKE_UTF8_H
#define FYKE_UTF8_H

#include <fyke/bytes.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    FK_UTF8_VALID,      /* all of it */
    FK_UTF8_INCOMPLETE, /* it ends with 1 to 3 bytes that more bytes could make a character */
    FK_UTF8_INVALID,    /* no further bytes can make it valid */
} fk_utf8_status;

typedef struct {
    size_t len; /* of the longest prefix that is whole, valid characters */
    fk_utf8_status status;
} fk_utf8_prefix;

/* Finds how much of `bytes` is valid, and why no more is. NUL is a character like any other. */
fk_utf8_prefix fk_utf8_scan(fk_bytes bytes);

/* Whether all of `bytes` is valid. */
static inline bool fk_utf8_is_valid(fk_bytes bytes)
{
    return fk_utf8_scan(bytes).status == FK_UTF8_VALID;
}

#ifdef __cplusplus
}
#endif

#endif
