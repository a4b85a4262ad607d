/* Encodes one command's result in the format that the client asked for. */
#ifndef WORKER_GATEWAY_HTTP_RESULT_H
#define WORKER_GATEWAY_HTTP_RESULT_H

#include <fyke/buf.h>

/* The values are saved when a job moves. */
enum result_format {
    FORMAT_JSON,
    FORMAT_BASE64, /* JSON, with the strings of a result in base64 */
    FORMAT_RESP,
};

/* Appends one whole reply of Redis: {"result":...} or {"error":"..."}, or the reply as it is. */
void result_put_reply(fk_buf *out, enum result_format format, fk_bytes reply);

/* Appends an error of the gateway's own in the same way. */
void result_put_error(fk_buf *out, enum result_format format, const char *text);

#endif
