/* The syntax of frames (RFC 6455, section 5.2), and the errors that end a WebSocket. */
#ifndef LIB_WEBSOCKET_FRAME_H
#define LIB_WEBSOCKET_FRAME_H

#include <fyke/integer.h>
#include <fyke/websocket.h>

#include <stdint.h>

enum ws_error {
    WS_NO_ERROR,
    WS_INCOMPLETE, /* valid so far */
    WS_YIELD,      /* valid, but other channels are due a turn; every later value is an error */

    WS_RESERVED_BIT,
    WS_UNKNOWN_OPCODE,
    WS_FRAGMENTED_CONTROL,
    WS_NOTHING_TO_CONTINUE,
    WS_UNFINISHED_MESSAGE,
    WS_BAD_MASK_BIT,
    WS_LONG_CONTROL,
    WS_BAD_LENGTH,
    WS_BAD_CODE,
    WS_BAD_TEXT,
    WS_BAD_REASON,
    WS_BAD_DEFLATE,
    WS_TOO_BIG,

    WS_PONG_TIMEOUT,
    WS_MESSAGE_TIMEOUT,
    WS_NO_MEMORY,
    WS_INVALID_OUTPUT,
};

enum ws_opcode {
    WS_CONTINUATION = 0,
    WS_TEXT = 1,
    WS_BINARY = 2,
    WS_CLOSE = 8,
    WS_PING = 9,
    WS_PONG = 10,
};

enum { WS_FINAL_BIT = 0x80, WS_RESERVED_BITS = 0x70, WS_OPCODE_BITS = 0x0f };
enum { WS_MASK_BIT = 0x80, WS_LENGTH_BITS = 0x7f, WS_LENGTH_IN_16 = 126, WS_LENGTH_IN_64 = 127 };

/* RSV1, beside the opcode in the first frame of a compressed message. */
enum { WS_COMPRESSED = 0x40 };

enum { WS_MAX_SERVER_HEADER = 10, WS_MASK_SIZE = 4, WS_MAX_CONTROL = 125, WS_CODE_SIZE = 2 };
enum { WS_MAX_CLIENT_HEADER = WS_MAX_SERVER_HEADER + WS_MASK_SIZE };

struct ws_frame {
    uint64_t left;  /* bytes of the payload still to come */
    uint32_t mask;  /* its lowest byte is for the next byte of the payload */
    uint8_t opcode; /* enum ws_opcode */
    bool final;
    bool compressed;
};

/* What the next frame is judged by. */
struct ws_rules {
    size_t room; /* how much the message may still grow */
    bool mid_message;
    bool from_server;
    bool may_compress;
};

static inline bool ws_is_control(unsigned opcode)
{
    return opcode >= WS_CLOSE;
}

/*
 * Consumes a frame's header from `*in`, which is not empty. An error is reported at the first byte
 * that shows it.
 */
enum ws_error fk__ws_parse_header(struct ws_frame *frame, fk_bytes *in,
                                  const struct ws_rules *rules);

/* The compiler keeps one in an SSE2 or NEON register. */
typedef uint32_t ws_block __attribute__((vector_size(16)));

static inline bool ws_is_ascii(ws_block block)
{
    uint64_t words[2];

    memcpy(words, &block, sizeof block);
    return !((words[0] | words[1]) & UINT64_C(0x8080808080808080));
}

/* The mask for what follows `len` bytes. */
static inline uint32_t ws_mask_after(uint32_t mask, size_t len)
{
    unsigned shift = len % WS_MASK_SIZE * 8;

    return mask >> shift | mask << (-shift % 32);
}

static inline ws_block ws_apply_mask_to_block(char *out, const char *in, uint32_t mask)
{
    uint32_t in_memory_order;
    ws_block block;

    fk_store_le(&in_memory_order, sizeof mask, mask);
    memcpy(&block, in, sizeof block);
    block ^= in_memory_order;
    memcpy(out, &block, sizeof block);
    return block;
}

/*
 * Copies bytes to separate memory, masked or unmasked. Returns whether the copy is all ASCII, which
 * spares most texts a pass of their own.
 */
static inline bool ws_apply_mask(char *out, fk_bytes in, uint32_t mask)
{
    if (in.len < sizeof(ws_block)) {
        unsigned bits = 0;
        for (size_t at = 0; at < in.len; at++, mask = ws_mask_after(mask, 1))
            bits |= (uint8_t)(out[at] = (char)(in.ptr[at] ^ (char)mask));
        return bits < 0x80;
    }
    size_t last = in.len - sizeof(ws_block); /* it may overlap the block before it */
    ws_block bits = { 0 };
    for (size_t at = 0; at < last; at += sizeof bits)
        bits |= ws_apply_mask_to_block(out + at, in.ptr + at, mask);
    return ws_is_ascii(
        bits | ws_apply_mask_to_block(out + last, in.ptr + last, ws_mask_after(mask, last)));
}

/* The same for the next bytes of the frame's payload, which it counts as read. */
bool fk__ws_unmask(struct ws_frame *frame, char *out, fk_bytes masked);

/* How many bytes follow the first two, in the shortest form of this length. */
static inline size_t ws_extension_for(uint64_t len)
{
    if (len < WS_LENGTH_IN_16)
        return 0;
    return len <= UINT16_MAX ? sizeof(uint16_t) : sizeof(uint64_t);
}

/*
 * Stores the header of an unfragmented server frame of `len` bytes, and returns its size. `kind` is
 * an opcode, perhaps with WS_COMPRESSED.
 */
static inline size_t ws_store_header(char *out, unsigned kind, size_t len)
{
    size_t extension = ws_extension_for(len);

    out[0] = (char)(WS_FINAL_BIT | kind);
    out[1] = (char)len;
    if (extension) {
        out[1] = extension == sizeof(uint16_t) ? WS_LENGTH_IN_16 : WS_LENGTH_IN_64;
        fk_store_be(out + 2, extension, len);
    }
    return 2 + extension;
}

/* Stores a client's whole frame, with a new random mask, and returns its size. */
size_t fk__ws_store_masked(char *out, unsigned kind, fk_bytes payload);

/* A message for a broadcast: its plain frame, which may be followed by its compressed one. */
struct ws_encoded {
    fk_bytes plain, compressed; /* whole server frames */
    fk_ws_message message;
};

/* Makes those bytes. `deflated` is the compressed payload, or empty. Returns as fk_ws_encode(). */
int fk__ws_encode(fk_bytes *out, const fk_ws_message *message, fk_bytes deflated);

/* Returns false if the bytes are not such a message. */
bool fk__ws_split_encoded(struct ws_encoded *out, fk_bytes bytes);

/* Whether a close frame may carry the code. */
bool fk__ws_is_wire_code(int code);

/* The close code and reason for an error. */
fk_ws_closure fk__ws_closure_for(enum ws_error error, bool is_client);

static inline enum ws_opcode ws_opcode_of(const fk_ws_message *message)
{
    return message->binary ? WS_BINARY : WS_TEXT;
}

#endif
