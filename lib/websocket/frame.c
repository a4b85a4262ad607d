/* WebSocket's wire format and message types. Nothing here knows of a connection. */
#include "lib/websocket/frame.h"

#include <fyke/integer.h>
#include <fyke/utf8.h>

#include <errno.h>

enum { FINAL_BIT = 0x80, RESERVED_BITS = 0x70, OPCODE_BITS = 0x0f };
enum { MASK_BIT = 0x80, LENGTH_BITS = 0x7f, LENGTH_IN_16 = 126, LENGTH_IN_64 = 127 };

/* How many bytes follow the first two, in the shortest form of this length. */
static size_t extension_for(uint64_t len)
{
    if (len < LENGTH_IN_16)
        return 0;
    return len <= UINT16_MAX ? sizeof(uint16_t) : sizeof(uint64_t);
}

static enum ws_error read_first_byte(struct ws_frame *frame, uint8_t byte, bool mid_message)
{
    frame->opcode = byte & OPCODE_BITS;
    frame->final = byte & FINAL_BIT;

    if (byte & RESERVED_BITS)
        return WS_RESERVED_BIT;
    if (frame->opcode > (ws_is_control(frame->opcode) ? WS_PONG : WS_BINARY))
        return WS_UNKNOWN_OPCODE;
    if (ws_is_control(frame->opcode))
        return frame->final ? WS_NO_ERROR : WS_FRAGMENTED_CONTROL;
    if (frame->opcode == WS_CONTINUATION)
        return mid_message ? WS_NO_ERROR : WS_NOTHING_TO_CONTINUE;
    return mid_message ? WS_UNFINISHED_MESSAGE : WS_NO_ERROR;
}

/* `bits` are the seven length bits of the second byte. */
static enum ws_error take_length(uint64_t *len, fk_bytes *in, unsigned bits)
{
    *len = bits;
    if (bits < LENGTH_IN_16)
        return WS_NO_ERROR;

    size_t size = bits == LENGTH_IN_16 ? sizeof(uint16_t) : sizeof(uint64_t);
    if (!fk_take_be(in, size, len))
        return WS_INCOMPLETE;
    return *len <= INT64_MAX && extension_for(*len) == size ? WS_NO_ERROR : WS_BAD_LENGTH;
}

enum ws_error fk__ws_parse_header(struct ws_frame *frame, fk_bytes *in, bool mid_message,
                                  size_t room)
{
    enum ws_error error = read_first_byte(frame, (uint8_t)in->ptr[0], mid_message);
    if (error || in->len < 2)
        return error ? error : WS_INCOMPLETE;

    uint8_t second = (uint8_t)in->ptr[1];
    if (!(second & MASK_BIT))
        return WS_UNMASKED;
    if (ws_is_control(frame->opcode) && (second & LENGTH_BITS) > WS_MAX_CONTROL)
        return WS_LONG_CONTROL;

    *in = fk_skip(*in, 2);
    error = take_length(&frame->left, in, second & LENGTH_BITS);
    if (error)
        return error;
    if (!ws_is_control(frame->opcode) && frame->left > room)
        return WS_TOO_BIG;

    uint64_t mask;
    if (!fk_take_le(in, sizeof frame->mask, &mask))
        return WS_INCOMPLETE;
    frame->mask = (uint32_t)mask;
    return WS_NO_ERROR;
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

bool fk__ws_is_server_frame(fk_bytes bytes)
{
    uint64_t first;
    uint64_t second;
    uint64_t len;

    return fk_take_be(&bytes, 1, &first) && fk_take_be(&bytes, 1, &second) &&
           (first == (FINAL_BIT | WS_TEXT) || first == (FINAL_BIT | WS_BINARY)) &&
           !(second & MASK_BIT) && take_length(&len, &bytes, (unsigned)second) == WS_NO_ERROR &&
           len == bytes.len;
}

/* The codes of section 7.4, and 1012 to 1014, which were registered later. */
bool fk__ws_is_wire_code(int code)
{
    return (code >= 1000 && code <= 1003) || (code >= 1007 && code <= 1014) ||
           (code >= 3000 && code <= 4999);
}

static const struct {
    int code;
    const char *reason;
} closures[] = {
    [WS_RESERVED_BIT] = { FK_WS_PROTOCOL_ERROR, "a reserved bit is set" },
    [WS_UNKNOWN_OPCODE] = { FK_WS_PROTOCOL_ERROR, "an opcode is unknown" },
    [WS_FRAGMENTED_CONTROL] = { FK_WS_PROTOCOL_ERROR, "a control frame is fragmented" },
    [WS_NOTHING_TO_CONTINUE] = { FK_WS_PROTOCOL_ERROR, "a continuation has no message" },
    [WS_UNFINISHED_MESSAGE] = { FK_WS_PROTOCOL_ERROR, "a message begins inside another" },
    [WS_UNMASKED] = { FK_WS_PROTOCOL_ERROR, "a frame is not masked" },
    [WS_LONG_CONTROL] = { FK_WS_PROTOCOL_ERROR, "a control frame is longer than 125 bytes" },
    [WS_BAD_LENGTH] = { FK_WS_PROTOCOL_ERROR, "a length is not in its shortest form of 63 bits" },
    [WS_BAD_CODE] = { FK_WS_PROTOCOL_ERROR, "a close frame has an invalid code" },
    [WS_BAD_TEXT] = { FK_WS_INVALID_DATA, "a text is not UTF-8" },
    [WS_BAD_REASON] = { FK_WS_INVALID_DATA, "the reason for closing is not UTF-8" },
    [WS_TOO_BIG] = { FK_WS_TOO_BIG, "a message is too large" },

    [WS_PONG_TIMEOUT] = { FK_WS_INTERNAL_ERROR, "a ping went unanswered" },
    [WS_MESSAGE_TIMEOUT] = { FK_WS_POLICY_VIOLATION, "a message stopped arriving" },
    [WS_NO_MEMORY] = { FK_WS_TRY_AGAIN_LATER, "the server is out of memory" },
    [WS_INVALID_OUTPUT] = { FK_WS_INTERNAL_ERROR, "the server made an invalid message" },
};

fk_ws_closure fk__ws_closure_for(enum ws_error error)
{
    assert(closures[error].reason && "it is an error");
    return (fk_ws_closure){ closures[error].code, fk_text(closures[error].reason) };
}

int fk_ws_encode(fk_bytes *frame, const fk_ws_message *message)
{
    *frame = (fk_bytes){ 0 };
    if (!message->binary && !fk_utf8_is_valid(message->data))
        return -EILSEQ;

    fk_buf buf = { 0 };
    char *room = fk_buf_reserve(&buf, WS_MAX_SERVER_HEADER + message->data.len);
    if (!room)
        return -ENOMEM;
    fk_buf_commit(&buf, fk__ws_store_header(room, ws_opcode_of(message), message->data.len));
    fk_buf_put(&buf, message->data);

    int err = fk_keep(frame, fk_buf_bytes(&buf));
    fk_buf_clear(&buf);
    return err;
}

static int keep_message(void *copy)
{
    fk_ws_message *message = copy;
    return fk_keep(&message->data, message->data);
}

static void drop_message(void *kept)
{
    fk_ws_message *message = kept;
    fk_drop(&message->data);
}

static int keep_closure(void *copy)
{
    fk_ws_closure *closure = copy;
    return fk_keep(&closure->reason, closure->reason);
}

static void drop_closure(void *kept)
{
    fk_ws_closure *closure = kept;
    fk_drop(&closure->reason);
}

const fk_type fk_ws_message_type = { "fk_ws_message", sizeof(fk_ws_message), keep_message,
                                     drop_message };
const fk_type fk_ws_closure_type = { "fk_ws_closure", sizeof(fk_ws_closure), keep_closure,
                                     drop_closure };
