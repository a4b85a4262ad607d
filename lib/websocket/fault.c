/* The code and the wording of each fault. */
#include "lib/websocket/fault.h"

static const struct {
    int code;
    const char *reason;
} faults[] = {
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

    [WS_PONG_OVERDUE] = { FK_WS_INTERNAL_ERROR, "a ping went unanswered" },
    [WS_MESSAGE_OVERDUE] = { FK_WS_POLICY_VIOLATION, "a message stopped arriving" },
    [WS_NO_MEMORY] = { FK_WS_TRY_AGAIN_LATER, "the server is out of memory" },
    [WS_INVALID_OUTPUT] = { FK_WS_INTERNAL_ERROR, "the server made an invalid message" },
};

fk_ws_closure fk__ws_closure_for(enum ws_fault fault)
{
    assert(faults[fault].reason && "it is a fault");
    return (fk_ws_closure){ faults[fault].code, fk_text(faults[fault].reason) };
}
