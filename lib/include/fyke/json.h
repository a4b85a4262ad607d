/* Writing any bytes as a JSON string (RFC 8259). */
#ifndef FYKE_JSON_H
#define FYKE_JSON_H

#include <fyke/buf.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Appends `text` in quotes, escaping only what JSON requires. Invalid UTF-8 becomes U+FFFD. */
void fk_json_put_string(fk_buf *out, fk_bytes text);

/* The longest prefix that is ASCII and needs no escape, and so is the same in JSON. */
fk_bytes fk_json_plain_prefix(fk_bytes text);

#ifdef __cplusplus
}
#endif

#endif
