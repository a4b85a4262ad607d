/* Base64, of which OpenSSL's encoder alone costs more for a short value than Redis's GET. */
#ifndef WORKER_GATEWAY_HTTP_BASE64_H
#define WORKER_GATEWAY_HTTP_BASE64_H

#include <fyke/bytes.h>

static inline size_t base64_len(size_t len)
{
    return (len + 2) / 3 * 4;
}

/* Writes base64_len() characters, which must be under 2 GiB, and then a NUL. */
void base64_encode(char *out, fk_bytes bytes);

#endif
