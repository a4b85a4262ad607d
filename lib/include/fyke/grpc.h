/*
 * A gRPC server: the framing, status and deadline of calls, on the streams of fyke/http2.h.
 * Messages are bytes, so any serializer fits.
 *
 * Each call has a channel of its own, to which the stage adds its method's handler. That one gets:
 *
 *   on_event      first the fk_http_request, whose headers are the call's metadata. Then, only if
 *                 the call ends without the handler's own status, a fk_grpc_status: CANCELLED,
 *                 DEADLINE_EXCEEDED, or what the client was told about a bad message
 *   on_read       each message, as fk_bytes. None comes while the channel is paused
 *   on_input_end  with `client_streams`: the client has sent its last message
 *
 * It writes each message as fk_bytes, and then calls fk_grpc_finish(). From the call's end on, the
 * channel is unwritable and writes are dropped. Before that, fk_close() ends it as UNKNOWN, and an
 * error that no handler takes as INTERNAL.
 *
 * A call moves with its deadline and any part of a message, if its handler has on_save.
 */
#ifndef FYKE_GRPC_H
#define FYKE_GRPC_H

#include <fyke/http.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const char *name; /* "/package.Service/Method" */
    const fk_handler *handler;
    const void *cfg; /* the handler's; it is not copied */

    /* Without it, a call must have exactly one message, which is read once the request has ended.
     */
    bool client_streams;

    uint64_t reserved_[2];
} fk_grpc_method;

typedef struct {
    const fk_grpc_method *methods; /* up to one whose name is NULL; any other is UNIMPLEMENTED */
    size_t max_message;            /* a longer one from a client is RESOURCE_EXHAUSTED; 4 MiB */
    uint64_t reserved_[4];
} fk_grpc_options;

/*
 * The stage, named "grpc", for after an HTTP codec that has `http2`. It takes every request. One
 * that is not gRPC gets 415, one that is not a POST 405, and one over HTTP/1 505.
 */
fk_stage fk_grpc_server(const fk_grpc_options *options);

typedef enum {
    FK_GRPC_OK,
    FK_GRPC_CANCELLED,
    FK_GRPC_UNKNOWN,
    FK_GRPC_INVALID_ARGUMENT,
    FK_GRPC_DEADLINE_EXCEEDED,
    FK_GRPC_NOT_FOUND,
    FK_GRPC_ALREADY_EXISTS,
    FK_GRPC_PERMISSION_DENIED,
    FK_GRPC_RESOURCE_EXHAUSTED,
    FK_GRPC_FAILED_PRECONDITION,
    FK_GRPC_ABORTED,
    FK_GRPC_OUT_OF_RANGE,
    FK_GRPC_UNIMPLEMENTED,
    FK_GRPC_INTERNAL,
    FK_GRPC_UNAVAILABLE,
    FK_GRPC_DATA_LOSS,
    FK_GRPC_UNAUTHENTICATED,
} fk_grpc_code;

/* Writing one ends the call. */
typedef struct {
    fk_grpc_code code;
    fk_bytes message; /* any UTF-8 text; the characters within its first 1 KiB are sent */
    const fk_http_header *metadata;
    size_t metadata_count;
} fk_grpc_status;

extern const fk_type fk_grpc_status_type;

/* fk_write() for a status. `message` may be NULL. */
static inline void fk_grpc_finish(fk_ctx *ctx, fk_grpc_code code, const char *message)
{
    fk_grpc_status status = { code, fk_text(message ? message : ""), NULL, 0 };
    fk_write(ctx, FK_MSG(fk_grpc_status, &status));
}

/* Sends the response's headers now. Once they or a message have been sent, it is logged instead. */
void fk_grpc_send_metadata(fk_ctx *ctx, const fk_http_header *metadata, size_t count);

/* The instant at which the call's grpc-timeout runs out, or FK_NEVER. */
fk_time fk_grpc_deadline(const fk_ctx *ctx);

#ifdef __cplusplus
}
#endif

#endif
