/* Base64 for replies, which the SDK asks for by default. OpenSSL's encoder alone is too slow. */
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
