/* The causes for which the server fails a WebSocket. */
#ifndef LIB_WEBSOCKET_FAULT_H
#define LIB_WEBSOCKET_FAULT_H

#include <fyke/websocket.h>

enum ws_fault {
    WS_VALID,
    WS_INCOMPLETE, /* valid so far; all that follow are faults */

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

    WS_PONG_OVERDUE,
    WS_MESSAGE_OVERDUE,
    WS_NO_MEMORY,
    WS_INVALID_OUTPUT,
};

/* The code and the reason that tell the client of a fault. */
fk_ws_closure fk__ws_closure_for(enum ws_fault fault);

#endif
