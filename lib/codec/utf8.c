/* The table of well-formed sequences in RFC 3629, section 4, with ASCII taken a block at a time. */
#include <fyke/utf8.h>

#include <stdint.h>

enum { FIRST_TAIL = 0x80, LAST_TAIL = 0xbf };

/* What a first byte asks for: a length, 0 if it starts nothing, and a range for the second byte. */
struct sequence {
    size_t len;
    uint8_t low, high;
};

static struct sequence sequence_of(uint8_t first)
{
    if (first < 0xc2 || first > 0xf4)
        return (struct sequence){ 0 };
    if (first < 0xe0)
        return (struct sequence){ 2, FIRST_TAIL, LAST_TAIL };
    if (first < 0xf0)
        return (struct sequence){ 3, first == 0xe0 ? 0xa0 : FIRST_TAIL,
                                  first == 0xed ? 0x9f : LAST_TAIL };
    return (struct sequence){ 4, first == 0xf0 ? 0x90 : FIRST_TAIL,
                              first == 0xf4 ? 0x8f : LAST_TAIL };
}

static fk_utf8_status check(struct sequence sequence, const uint8_t *text, size_t len)
{
    if (sequence.len == 0)
        return FK_UTF8_INVALID;
    for (size_t i = 1; i < sequence.len; i++) {
        if (i == len)
            return FK_UTF8_INCOMPLETE;
        if (text[i] < sequence.low || text[i] > sequence.high)
            return FK_UTF8_INVALID;
        sequence.low = FIRST_TAIL;
        sequence.high = LAST_TAIL;
    }
    return FK_UTF8_VALID;
}

static size_t count_ascii(const uint8_t *text, size_t len)
{
    size_t count = 0;

    for (uint64_t block[2]; len - count >= sizeof block; count += sizeof block) {
        memcpy(block, text + count, sizeof block);
        if ((block[0] | block[1]) & 0x8080808080808080)
            break;
    }
    while (count < len && text[count] < 0x80)
        count++;
    return count;
}

fk_utf8_prefix fk_utf8_scan(fk_bytes bytes)
{
    const uint8_t *text = (const uint8_t *)bytes.ptr;
    size_t at = 0;

    while (at < bytes.len) {
        if (text[at] < 0x80) {
            at += count_ascii(text + at, bytes.len - at);
            continue;
        }
        struct sequence sequence = sequence_of(text[at]);
        fk_utf8_status status = check(sequence, text + at, bytes.len - at);
        if (status != FK_UTF8_VALID)
            return (fk_utf8_prefix){ at, status };
        at += sequence.len;
    }
    return (fk_utf8_prefix){ at, FK_UTF8_VALID };
}
