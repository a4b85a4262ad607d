/* JSON strings: reading one into its bytes, and writing any bytes as one. */
#ifndef WORKER_GATEWAY_HTTP_JSON_STRING_H
#define WORKER_GATEWAY_HTTP_JSON_STRING_H

#include <fyke/buf.h>

/*
 * Takes a string from `*in`, which starts after the opening quote, and appends its bytes. A lone
 * surrogate becomes U+FFFD. Returns NULL, or what is wrong at the new start of `*in`.
 */
const char *json_take_string(fk_bytes *in, fk_buf *out);

/* The bytes before the first that is not ASCII, or that a string has to escape. */
fk_bytes json_plain_prefix(fk_bytes text);

/* Appends `text` in quotes. What is not UTF-8 becomes U+FFFD. */
void json_put_string(fk_buf *out, fk_bytes text);

#endif
