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

/*
 * Copies out the next bytes of the frame's payload, unmasked, and counts them as read. Returns
 * whether they are all ASCII, which spares most texts a pass of their own.
 */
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
