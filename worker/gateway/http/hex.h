/* Hexadecimal digits, as in the escapes of URLs and of JSON. */
#ifndef WORKER_GATEWAY_HTTP_HEX_H
#define WORKER_GATEWAY_HTTP_HEX_H

#include <fyke/bytes.h>

#include <openssl/crypto.h>

/* The value of the first `digits` bytes, at most 7, or -1 unless there are that many digits. */
static inline int hex_value(fk_bytes text, size_t digits)
{
    int value = 0;

    if (text.len < digits)
        return -1;
    for (size_t i = 0; i < digits; i++) {
        int digit = OPENSSL_hexchar2int((unsigned char)text.ptr[i]);
        if (digit < 0)
            return -1;
        value = value * 16 + digit;
    }
    return value;
}

#endif
