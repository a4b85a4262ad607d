/* Validates UTF-8. Runs of ASCII, the usual case, are checked 16 bytes at a time. */
#include "lib/base/utf8.h"

#include <fyke/utf8.h>

static size_t count_ascii(const char *text, size_t len)
{
    size_t count = 0;

    for (uint64_t block[2]; len - count >= sizeof block; count += sizeof block) {
        memcpy(block, text + count, sizeof block);
        if ((block[0] | block[1]) & 0x8080808080808080)
            break;
    }
    while (count < len && (uint8_t)text[count] < 0x80)
        count++;
    return count;
}

fk_utf8_prefix fk_utf8_scan(fk_bytes bytes)
{
    size_t at = 0;

    while (at < bytes.len) {
        if ((uint8_t)bytes.ptr[at] < 0x80) {
            at += count_ascii(bytes.ptr + at, bytes.len - at);
            continue;
        }
        uint32_t code;
        int len = fk__utf8_decode(bytes.ptr + at, bytes.len - at, &code);
        if (len <= 0)
            return (fk_utf8_prefix){ at, len < 0 ? FK_UTF8_INVALID : FK_UTF8_INCOMPLETE };
        at += (size_t)len;
    }
    return (fk_utf8_prefix){ at, FK_UTF8_VALID };
}
