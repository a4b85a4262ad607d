/* WebSocket's wire format and message types. Nothing here knows of a connection. */
#include "lib/websocket/frame.h"

#include <fyke/integer.h>
#include <fyke/utf8.h>

#include <errno.h>
#include <stdlib.h>

static enum ws_error read_first_byte(struct ws_frame *frame, uint8_t byte,
                                     const struct ws_rules *rules)
{
    frame->opcode = byte & WS_OPCODE_BITS;
    frame->final = byte & WS_FINAL_BIT;
    frame->compressed = false;

    if (frame->opcode == WS_TEXT || frame->opcode == WS_BINARY) {
        if (byte & WS_RESERVED_BITS) {
            if ((byte & WS_RESERVED_BITS) != WS_COMPRESSED || !rules->may_compress)
                return WS_RESERVED_BIT;
            frame->compressed = true;
        }
        return rules->mid_message ? WS_UNFINISHED_MESSAGE : WS_NO_ERROR;
    }
    if (byte & WS_RESERVED_BITS)
        return WS_RESERVED_BIT;
    if (frame->opcode == WS_CONTINUATION)
        return rules->mid_message ? WS_NO_ERROR : WS_NOTHING_TO_CONTINUE;
    if (!ws_is_control(frame->opcode) || frame->opcode > WS_PONG)
        return WS_UNKNOWN_OPCODE;
    return frame->final ? WS_NO_ERROR : WS_FRAGMENTED_CONTROL;
}

/* `bits` are the seven length bits of the second byte. */
static inline enum ws_error take_length(uint64_t *len, fk_bytes *in, unsigned bits)
{
    *len = bits;
    if (bits < WS_LENGTH_IN_16)
        return WS_NO_ERROR;

    size_t size = bits == WS_LENGTH_IN_16 ? sizeof(uint16_t) : sizeof(uint64_t);
    if (!fk_take_be(in, size, len))
        return WS_INCOMPLETE;
    return *len <= INT64_MAX && ws_extension_for(*len) == size ? WS_NO_ERROR : WS_BAD_LENGTH;
}

enum ws_error fk__ws_parse_header(struct ws_frame *frame, fk_bytes *in,
                                  const struct ws_rules *rules)
{
    enum ws_error error = read_first_byte(frame, (uint8_t)in->ptr[0], rules);
    if (error || in->len < 2)
        return error ? error : WS_INCOMPLETE;

    uint8_t second = (uint8_t)in->ptr[1];
    bool is_masked = second & WS_MASK_BIT;
    if (is_masked == rules->from_server)
        return WS_BAD_MASK_BIT;
    if (ws_is_control(frame->opcode) && (second & WS_LENGTH_BITS) > WS_MAX_CONTROL)
        return WS_LONG_CONTROL;

    *in = fk_skip(*in, 2);
    error = take_length(&frame->left, in, second & WS_LENGTH_BITS);
    if (error)
        return error;
    if (!ws_is_control(frame->opcode) && frame->left > rules->room)
        return WS_TOO_BIG;

    uint64_t mask = 0;
    if (is_masked && !fk_take_le(in, WS_MASK_SIZE, &mask))
        return WS_INCOMPLETE;
    frame->mask = (uint32_t)mask;
    return WS_NO_ERROR;
}

#ifdef __x86_64__
typedef uint32_t long_block __attribute__((vector_size(32)));

enum { LONG_STEP = 4 * sizeof(long_block) };

/* ws_apply_mask() for a multiple of LONG_STEP bytes. */
__attribute__((target("avx2"))) static bool apply_mask_avx2(char *out, const char *in, size_t len,
                                                            uint32_t mask)
{
    long_block block, bits = { 0 };
    ws_block halves[2];

    for (size_t step = 0; step < len; step += LONG_STEP) {
        for (size_t at = 0; at < LONG_STEP; at += sizeof block) {
            memcpy(&block, in + step + at, sizeof block);
            block ^= mask;
            bits |= block;
            memcpy(out + step + at, &block, sizeof block);
        }
    }
    memcpy(halves, &bits, sizeof bits);
    return ws_is_ascii(halves[0] | halves[1]);
}
#endif

bool fk__ws_unmask(struct ws_frame *frame, char *out, fk_bytes masked)
{
    uint32_t mask = frame->mask;
    bool is_ascii = true;
    size_t at = 0;

    frame->mask = ws_mask_after(mask, masked.len);
    frame->left -= masked.len;
#ifdef __x86_64__
    if (masked.len >= 2 * (size_t)LONG_STEP && __builtin_cpu_supports("avx2")) {
        at = masked.len - masked.len % LONG_STEP;
        is_ascii = apply_mask_avx2(out, masked.ptr, at, mask);
    }
#endif
    return ws_apply_mask(out + at, fk_skip(masked, at), mask) && is_ascii;
}

size_t fk__ws_store_masked(char *out, unsigned kind, fk_bytes payload)
{
    struct ws_frame frame = { .left = payload.len, .mask = arc4random() };
    size_t size = ws_store_header(out, kind, payload.len);

    out[1] = (char)(out[1] | WS_MASK_BIT);
    fk_store_le(out + size, WS_MASK_SIZE, frame.mask);
    fk__ws_unmask(&frame, out + size + WS_MASK_SIZE, payload); /* masking is the same operation */
    return size + WS_MASK_SIZE + payload.len;
}

/* Takes a whole server frame of this kind. */
static inline bool take_frame(fk_bytes *rest, unsigned kind, fk_bytes *payload)
{
    uint64_t first;
    uint64_t second;
    uint64_t len;

    if (!fk_take_be(rest, 1, &first) || first != (WS_FINAL_BIT | kind) ||
        !fk_take_be(rest, 1, &second) || (second & WS_MASK_BIT) ||
        take_length(&len, rest, (unsigned)second) != WS_NO_ERROR || len > rest->len)
        return false;
    *payload = fk_slice(*rest, 0, (size_t)len);
    *rest = fk_skip(*rest, (size_t)len);
    return true;
}

bool fk__ws_split_encoded(struct ws_encoded *out, fk_bytes bytes)
{
    fk_bytes rest = bytes;
    fk_bytes deflated;

    out->message.binary = bytes.len > 0 && (bytes.ptr[0] & WS_OPCODE_BITS) == WS_BINARY;
    unsigned opcode = ws_opcode_of(&out->message);
    if (!take_frame(&rest, opcode, &out->message.data))
        return false;
    out->plain = fk_slice(bytes, 0, bytes.len - rest.len);
    out->compressed = rest;
    return rest.len == 0 || (take_frame(&rest, opcode | WS_COMPRESSED, &deflated) && rest.len == 0);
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
    const char *client_reason; /* if a client says otherwise */
} closures[] = {
    [WS_RESERVED_BIT] = { FK_WS_PROTOCOL_ERROR, "a reserved bit is set", NULL },
    [WS_UNKNOWN_OPCODE] = { FK_WS_PROTOCOL_ERROR, "an opcode is unknown", NULL },
    [WS_FRAGMENTED_CONTROL] = { FK_WS_PROTOCOL_ERROR, "a control frame is fragmented", NULL },
    [WS_NOTHING_TO_CONTINUE] = { FK_WS_PROTOCOL_ERROR, "a continuation has no message", NULL },
    [WS_UNFINISHED_MESSAGE] = { FK_WS_PROTOCOL_ERROR, "a message begins inside another", NULL },
    [WS_BAD_MASK_BIT] = { FK_WS_PROTOCOL_ERROR, "a frame is not masked",
                          "a frame from the server is masked" },
    [WS_LONG_CONTROL] = { FK_WS_PROTOCOL_ERROR, "a control frame is longer than 125 bytes", NULL },
    [WS_BAD_LENGTH] = { FK_WS_PROTOCOL_ERROR, "a length is not in its shortest form of 63 bits",
                        NULL },
    [WS_BAD_CODE] = { FK_WS_PROTOCOL_ERROR, "a close frame has an invalid code", NULL },
    [WS_BAD_TEXT] = { FK_WS_INVALID_DATA, "a text is not UTF-8", NULL },
    [WS_BAD_REASON] = { FK_WS_INVALID_DATA, "the reason for closing is not UTF-8", NULL },
    [WS_BAD_DEFLATE] = { FK_WS_INVALID_DATA, "a compressed message is damaged", NULL },
    [WS_TOO_BIG] = { FK_WS_TOO_BIG, "a message is too large", NULL },

    [WS_PONG_TIMEOUT] = { FK_WS_INTERNAL_ERROR, "a ping went unanswered", NULL },
    [WS_MESSAGE_TIMEOUT] = { FK_WS_POLICY_VIOLATION, "a message stopped arriving", NULL },
    [WS_NO_MEMORY] = { FK_WS_TRY_AGAIN_LATER, "the server is out of memory",
                       "the client is out of memory" },
    [WS_INVALID_OUTPUT] = { FK_WS_INTERNAL_ERROR, "the server made an invalid message",
                            "the client made an invalid message" },
};

fk_ws_closure fk__ws_closure_for(enum ws_error error, bool is_client)
{
    const char *reason = is_client ? closures[error].client_reason : NULL;

    assert(closures[error].reason && "it is an error");
    return (fk_ws_closure){ closures[error].code,
                            fk_text(reason ? reason : closures[error].reason) };
}

/* The room has been reserved. */
static void put_frame(fk_buf *buf, unsigned kind, fk_bytes payload)
{
    fk_buf_commit(buf, ws_store_header(buf->end, kind, payload.len));
    fk_buf_put(buf, payload);
}

int fk__ws_encode(fk_bytes *out, const fk_ws_message *message, fk_bytes deflated)
{
    size_t compressed_size = deflated.len > 0 ? WS_MAX_SERVER_HEADER + deflated.len : 0;
    fk_buf buf = { 0 };

    *out = (fk_bytes){ 0 };
    if (!message->binary && !fk_utf8_is_valid(message->data))
        return -EILSEQ;
    if (!fk_buf_reserve(&buf, WS_MAX_SERVER_HEADER + message->data.len + compressed_size))
        return -ENOMEM;
    put_frame(&buf, ws_opcode_of(message), message->data);
    if (deflated.len > 0)
        put_frame(&buf, ws_opcode_of(message) | WS_COMPRESSED, deflated);

    int err = fk_keep(out, fk_buf_bytes(&buf));
    fk_buf_clear(&buf);
    return err;
}

int fk_ws_encode(fk_bytes *frame, const fk_ws_message *message)
{
    return fk__ws_encode(frame, message, FK_LIT(""));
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
