/* The syntax of frames (RFC 6455, section 5.2). */
#ifndef LIB_WEBSOCKET_FRAME_H
#define LIB_WEBSOCKET_FRAME_H

#include "lib/websocket/fault.h"

#include <stdint.h>

enum ws_opcode {
    WS_CONTINUATION = 0,
    WS_TEXT = 1,
    WS_BINARY = 2,
    WS_CLOSE = 8,
    WS_PING = 9,
    WS_PONG = 10,
};

enum { WS_MAX_OWN_HEADER = 10, WS_MAX_CONTROL = 125, WS_CODE_SIZE = 2 };

struct ws_frame {
    uint64_t left;  /* of the payload */
    uint32_t mask;  /* its lowest byte is for the next byte of the payload */
    uint8_t opcode; /* enum ws_opcode */
    bool final;
};

static inline bool ws_is_control(unsigned opcode)
{
    return opcode >= WS_CLOSE;
}

/*
 * Takes a client's header from the start of `*in`, which is not empty. A fault is found at the
 * first byte that shows it. `room` is what the message may still grow by.
 */
enum ws_fault fk__ws_take_header(struct ws_frame *frame, fk_bytes *in, bool mid_message,
                                 size_t room);

/* Copies out the next bytes of the frame's payload, unmasked, and counts them as read. */
void fk__ws_unmask(struct ws_frame *frame, char *out, fk_bytes masked);

/* Stores the header of a server's only frame for `len` bytes, and returns its size. */
size_t fk__ws_store_header(char *out, enum ws_opcode opcode, size_t len);

/* Whether the bytes are one whole message in one frame, as a server sends it. */
bool fk__ws_is_own_frame(fk_bytes bytes);

/* Whether a close frame may carry the code. */
bool fk__ws_is_wire_code(int code);

#endif
