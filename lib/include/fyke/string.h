/* Messages as C strings, in UTF-8. */
#ifndef FYKE_STRING_H
#define FYKE_STRING_H

#include <fyke/pipeline.h>

#ifdef __cplusplus
extern "C" {
#endif

/* In one that is read or kept, `text[len]` is a NUL. One to write needs none. */
typedef struct {
    const char *text;
    size_t len;
} fk_string;

extern const fk_type fk_string_type;

/*
 * Turns each fk_bytes that is read into an fk_string, and each fk_string that is written into
 * fk_bytes. Named "string". It does no framing, so a frame decoder must come before it.
 *
 * Either way, a message that is not UTF-8 or holds a NUL goes no further, and the handlers after
 * this one get -EILSEQ.
 */
fk_stage fk_string_codec(void);

/* Writes one fk_string, formatted as by printf(). Without memory for it, the channel fails. */
void fk_write_format(fk_ctx *ctx, const char *format, ...) __attribute__((format(printf, 2, 3)));

#ifdef __cplusplus
}
#endif

#endif
