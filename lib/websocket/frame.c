/* Headers and masks. */
#include "lib/websocket/frame.h"

#include <fyke/integer.h>

enum { FINAL_BIT = 0x80, RESERVED_BITS = 0x70, OPCODE_BITS = 0x0f };
enum { MASK_BIT = 0x80, LENGTH_BITS = 0x7f, LENGTH_IN_16 = 126, LENGTH_IN_64 = 127 };

/* How many bytes follow the first two, in the shortest form of this length. */
static size_t extension_for(uint64_t len)
{
    if (len < LENGTH_IN_16)
        return 0;
    return len <= UINT16_MAX ? sizeof(uint16_t) : sizeof(uint64_t);
}

static enum ws_fault read_first_byte(struct ws_frame *frame, uint8_t byte, bool mid_message)
{
    frame->opcode = byte & OPCODE_BITS;
    frame->final = byte & FINAL_BIT;

    if (byte & RESERVED_BITS)
        return WS_RESERVED_BIT;
    if (frame->opcode > (ws_is_control(frame->opcode) ? WS_PONG : WS_BINARY))
        return WS_UNKNOWN_OPCODE;
    if (ws_is_control(frame->opcode))
        return frame->final ? WS_VALID : WS_FRAGMENTED_CONTROL;
    if (frame->opcode == WS_CONTINUATION)
        return mid_message ? WS_VALID : WS_NOTHING_TO_CONTINUE;
    return mid_message ? WS_UNFINISHED_MESSAGE : WS_VALID;
}

/* `bits` are the seven in the second byte. */
static enum ws_fault take_length(uint64_t *len, fk_bytes *in, unsigned bits)
{
    *len = bits;
    if (bits < LENGTH_IN_16)
        return WS_VALID;

    size_t size = bits == LENGTH_IN_16 ? sizeof(uint16_t) : sizeof(uint64_t);
    if (!fk_take_be(in, size, len))
        return WS_INCOMPLETE;
    return *len <= INT64_MAX && extension_for(*len) == size ? WS_VALID : WS_BAD_LENGTH;
}

enum ws_fault fk__ws_take_header(struct ws_frame *frame, fk_bytes *in, bool mid_message,
                                 size_t room)
{
    enum ws_fault fault = read_first_byte(frame, (uint8_t)in->ptr[0], mid_message);
    if (fault || in->len < 2)
        return fault ? fault : WS_INCOMPLETE;

    uint8_t second = (uint8_t)in->ptr[1];
    if (!(second & MASK_BIT))
        return WS_UNMASKED;
    if (ws_is_control(frame->opcode) && (second & LENGTH_BITS) > WS_MAX_CONTROL)
        return WS_LONG_CONTROL;

    *in = fk_skip(*in, 2);
    fault = take_length(&frame->left, in, second & LENGTH_BITS);
    if (fault)
        return fault;
    if (!ws_is_control(frame->opcode) && frame->left > room)
        return WS_TOO_BIG;

    uint64_t mask;
    if (!fk_take_le(in, sizeof frame->mask, &mask))
        return WS_INCOMPLETE;
    frame->mask = (uint32_t)mask;
    return WS_VALID;
}

void fk__ws_unmask(struct ws_frame *frame, char *out, fk_bytes masked)
{
    uint32_t mask = frame->mask;
    uint32_t in_memory_order;
    uint32_t block __attribute__((vector_size(16)));
    size_t at = 0;

    fk_store_le(&in_memory_order, sizeof mask, mask);
    for (; masked.len - at >= sizeof block; at += sizeof block) {
        memcpy(&block, masked.ptr + at, sizeof block);
        block ^= in_memory_order;
        memcpy(out + at, &block, sizeof block);
    }
    for (; at < masked.len; at++) {
        out[at] = (char)(masked.ptr[at] ^ (char)mask);
        mask = mask >> 8 | mask << 24;
    }
    frame->mask = mask;
    frame->left -= masked.len;
}

size_t fk__ws_store_header(char *out, enum ws_opcode opcode, size_t len)
{
    size_t extension = extension_for(len);

    out[0] = (char)(FINAL_BIT | opcode);
    out[1] = (char)len;
    if (extension) {
        out[1] = extension == sizeof(uint16_t) ? LENGTH_IN_16 : LENGTH_IN_64;
        fk_store_be(out + 2, extension, len);
    }
    return 2 + extension;
}

bool fk__ws_is_own_frame(fk_bytes bytes)
{
    uint64_t first;
    uint64_t second;
    uint64_t len;

    return fk_take_be(&bytes, 1, &first) && fk_take_be(&bytes, 1, &second) &&
           (first == (FINAL_BIT | WS_TEXT) || first == (FINAL_BIT | WS_BINARY)) &&
           !(second & MASK_BIT) && take_length(&len, &bytes, (unsigned)second) == WS_VALID &&
           len == bytes.len;
}

/* Those of section 7.4, and 1012 to 1014, which were registered later. */
bool fk__ws_is_wire_code(int code)
{
    return (code >= 1000 && code <= 1003) || (code >= 1007 && code <= 1014) ||
           (code >= 3000 && code <= 4999);
}
