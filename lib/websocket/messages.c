/* The two message types. */
#include <fyke/websocket.h>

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
