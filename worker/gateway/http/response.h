/* The HTTP response to one request. It implements a job's response, and reports errors. */
#ifndef WORKER_GATEWAY_HTTP_RESPONSE_H
#define WORKER_GATEWAY_HTTP_RESPONSE_H

#include "worker/gateway/core/job.h"
#include "worker/gateway/http/result.h"

#include <fyke/http.h>

#include <netinet/in.h>

/* Those that can carry a command. */
#define METHODS "GET, HEAD, POST, PUT"

/* The state of the gateway's handler on a connection. */
struct http_session {
    struct session base;
    fk_ref client;
};

/* NULL between the handler's removal and its on_removed. */
static inline fk_ctx *session_context(const struct session *session)
{
    return fk_ref_get(((const struct http_session *)session)->client);
}

/* EMPTY -> BUFFERING -> STREAMING, and either of the first two -> FAILED. */
enum response_state {
    RESPONSE_EMPTY,
    RESPONSE_BUFFERING, /* it has results, and has sent nothing */
    RESPONSE_STREAMING, /* the head and the start of a list have been sent */
    RESPONSE_FAILED,    /* the body is one error, and results are ignored */
};

/* Start from response_for(). The request decides the second group of fields. */
struct http_response {
    struct response base;
    fk_ref client;
    uint32_t id;

    const struct principal *principal; /* NULL without a valid token */
    enum result_format format;
    bool is_list; /* it has a result for each command, and an error among them is still a 200 */
    bool wants_sync_token;

    uint16_t status; /* 0 is 200 */
    enum response_state state;
    fk_buf body;

    /* The client that a trusted proxy has named, if any. An IPv4 address fits too. */
    struct sockaddr_in6 forwarded_for;
};

extern const struct response_ops http_response_ops;

static inline struct http_response response_for(fk_ref client, uint32_t id)
{
    return (struct http_response){ { &http_response_ops }, client, .id = id };
}

/* Keeps what `fyke slow` needs of the request in order to name its client. */
void response_note_client(struct http_response *response, const fk_ctx *ctx,
                          const fk_http_request *request);

int response_status_for(const struct error *error);

/* Each sends an error as the whole response. The second is for what only HTTP can get wrong. */
void response_send_error(struct http_response *response, const struct error *error);
void response_send_status(struct http_response *response, int status, const char *text);

/* Answers an OPTIONS request with the methods. */
void response_send_options(const struct http_response *response);

/*
 * A request that moves to another worker is saved as a header, which both kinds of request share,
 * and then the job's or the stream's own fields.
 */

/* The handler's state_version. Earlier ones are read too, and the kind tells them apart. */
enum { SAVED_VERSION = 3 };

enum saved_kind { SAVED_JOB_V1 = 1, SAVED_STREAM_V1, SAVED_JOB_V2, SAVED_STREAM, SAVED_JOB };

struct saved_header {
    uint64_t kind;
    fk_bytes token;
    fk_bytes origin;     /* of a stream's page; earlier gateways saved a job's too */
    fk_bytes redis_name; /* empty in version 1 */
};

void response_save(const struct http_response *response, enum saved_kind kind,
                   const struct principal *principal, fk_bytes origin, fk_buf *state);

/* Reads the header, and fills in all of a new response but its client. */
struct saved_header response_restore(struct http_response *response, fk_saved *state);

#endif
