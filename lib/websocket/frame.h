/* The syntax of frames (RFC 6455, section 5.2), and the errors that end a WebSocket. */
#ifndef LIB_WEBSOCKET_FRAME_H
#define LIB_WEBSOCKET_FRAME_H

#include <fyke/websocket.h>

#include <stdint.h>

enum ws_error {
    WS_NO_ERROR,
    WS_INCOMPLETE, /* valid so far; every later value is an error */

    WS_RESERVED_BIT,
    WS_UNKNOWN_OPCODE,
    WS_FRAGMENTED_CONTROL,
    WS_NOTHING_TO_CONTINUE,
    WS_UNFINISHED_MESSAGE,
    WS_UNMASKED,
    WS_LONG_CONTROL,
    WS_BAD_LENGTH,
    WS_BAD_CODE,
    WS_BAD_TEXT,
    WS_BAD_REASON,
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

enum { WS_MAX_SERVER_HEADER = 10, WS_MAX_CONTROL = 125, WS_CODE_SIZE = 2 };

struct ws_frame {
    uint64_t left;  /* bytes of the payload still to come */
    uint32_t mask;  /* its lowest byte is for the next byte of the payload */
    uint8_t opcode; /* enum ws_opcode */
    bool final;
};

static inline bool ws_is_control(unsigned opcode)
{
    return opcode >= WS_CLOSE;
}

/*
 * Consumes a client's frame header from `*in`, which is not empty. An error is reported at the
 * first byte that shows it. `room` is how much the message may still grow.
 */
enum ws_error fk__ws_parse_header(struct ws_frame *frame, fk_bytes *in, bool mid_message,
                                  size_t room);

/* Copies out the next bytes of the frame's payload, unmasked, and counts them as read. */
void fk__ws_unmask(struct ws_frame *frame, char *out, fk_bytes masked);

/* Stores the header of an unfragmented server frame of `len` bytes, and returns its size. */
size_t fk__ws_store_header(char *out, enum ws_opcode opcode, size_t len);

/* Whether the bytes are one whole message in one frame, as a server sends it. */
bool fk__ws_is_server_frame(fk_bytes bytes);

/* Whether a close frame may carry the code. */
bool fk__ws_is_wire_code(int code);

/* The close code and reason for an error. */
fk_ws_closure fk__ws_closure_for(enum ws_error error);

static inline enum ws_opcode ws_opcode_of(const fk_ws_message *message)
{
    return message->binary ? WS_BINARY : WS_TEXT;
}

#endif
