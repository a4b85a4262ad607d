#include "worker/gateway/redis/cluster/slot.h"

#include <ctype.h>

uint16_t slot_checksum(uint16_t crc, fk_bytes bytes)
{
    /* The polynomial is x^16 + x^12 + x^5 + 1, and these shifts divide by it a byte at a time. */
    for (size_t i = 0; i < bytes.len; i++) {
        unsigned top = (unsigned)(crc >> 8) ^ (unsigned char)bytes.ptr[i];
        top ^= top >> 4;
        crc = (uint16_t)(((unsigned)crc << 8) ^ (top << 12) ^ (top << 5) ^ top);
    }
    return crc;
}

int slot_of_key(fk_bytes key)
{
    fk_bytes rest = key;
    fk_bytes tag;
    bool has_tag = fk_split(&rest, '{', &tag) && fk_split(&rest, '}', &tag) && tag.len > 0;

    return slot_checksum(0, has_tag ? tag : key) % SLOT_COUNT;
}

int slot_read_number(fk_bytes digits)
{
    int number = 0;

    for (size_t i = 0; i < digits.len; i++) {
        if (!isdigit((unsigned char)digits.ptr[i]) || number > UINT16_MAX)
            return -1;
        number = 10 * number + (digits.ptr[i] - '0');
    }
    return digits.len ? number : -1;
}

static void skip_words(fk_bytes *args, int count)
{
    while (count-- > 0 && args->len)
        frame_next(args);
}

int slot_of_command(const struct command *command, const struct frame *frame)
{
    const struct key_place *key = &command->key;
    fk_bytes args = frame->args;

    if (key->start == 0)
        return NO_SLOT;
    skip_words(&args, key->start - 1);
    while (key->keyword[0] && args.len &&
           !fk_equal_nocase(frame_next_keyword(&args), fk_text(key->keyword)))
        continue;
    if (key->count_gap && fk_equal(frame_next(&args), FK_LIT("0")))
        return NO_SLOT;
    skip_words(&args, key->count_gap - 1);
    return args.len ? slot_of_key(frame_next(&args)) : NO_SLOT;
}
