/* Writes what became of one command, in the form that the client asked for. */
#ifndef WORKER_GATEWAY_HTTP_RESULT_H
#define WORKER_GATEWAY_HTTP_RESULT_H

#include <fyke/buf.h>

enum format {
    FORMAT_JSON,
    FORMAT_BASE64, /* JSON, with the strings of a result in base64 */
    FORMAT_RESP,
};

/* Appends one whole reply of Redis: {"result":...} or {"error":"..."}, or the reply as it is. */
void outcome_put_reply(fk_buf *out, enum format format, fk_bytes reply);

/* Appends an error of the gateway's own in the same way. */
void outcome_put_error(fk_buf *out, enum format format, const char *text);

#endif
