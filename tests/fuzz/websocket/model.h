/* What RFC 6455 asks of a server that echoes, worked out from the whole input at once. */
#ifndef TESTS_FUZZ_WEBSOCKET_MODEL_H
#define TESTS_FUZZ_WEBSOCKET_MODEL_H

#include <fyke/buf.h>

struct outcome {
    fk_buf frames; /* that the server sends, but for a close frame after a violation */
    int violation; /* the code of that one, or 0 */
    int closure;   /* the code that the application is told */
};

struct outcome model_echo(fk_bytes in, size_t max_message);

#endif
