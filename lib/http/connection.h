/* The codec's state on one connection. An idle one owns no other memory. */
#ifndef LIB_HTTP_CONNECTION_H
#define LIB_HTTP_CONNECTION_H

#include "lib/http/options.h"

/* Ids start above 0, so that a response with none is not right by luck. */
enum { HTTP_FIRST_ID = 1 };

enum http_phase {
    HTTP_BETWEEN_REQUESTS,
    HTTP_IN_HEAD,
    HTTP_GATHERING_BODY,
    HTTP_STREAMING_BODY,
    HTTP_DEAF, /* input is thrown away */
};

/*
 * A request gets its id when its head has been read. Those from `oldest` up to `next` are open:
 * their responses have not been sent to the end. There are at most HTTP_WINDOW of them.
 */
struct http_connection {
    struct http_partial *partial; /* a request that has not all arrived */
    struct http_held *held;       /* what was written before its turn */
    uint64_t head_requests;       /* a bit for each open request: is its method HEAD? */
    uint64_t requests_in_1_0;     /* likewise for its version */
    uint32_t oldest;
    uint32_t next;
    uint8_t phase;        /* enum http_phase */
    uint8_t refusal;      /* enum http_verdict: the answer to the newest request, or HTTP_VALID */
    uint8_t blank_bytes;  /* of the empty lines since the last request */
    uint8_t memory_waits; /* since there was last memory to spare */
    uint8_t probes;       /* of a client that has hung up, since the last output */

    bool ending : 1;        /* no request will follow the newest */
    bool owes_continue : 1; /* to the newest request, when its turn comes */
    bool mid_response : 1;  /* the oldest request's response has begun, and awaits chunks */
    bool sending : 1;       /* a message is being written, and another must not get into it */
    bool decoding : 1;      /* and so about to see to the deadline */
    bool abandoned : 1;     /* the application has closed, so no more answers will come */
    bool paused : 1;        /* for the answers to earlier requests */
    bool starved : 1;       /* paused for memory, until the deadline */
    bool draining : 1;
    bool hung_up : 1;      /* the client has ended its output, though some may be unread */
    bool has_throttle : 1; /* as an attribute, since few connections ever need one */
    bool logged : 1;       /* in the access log */
    bool
        upgrade_waits : 1; /* the next request may switch protocols, and starts when none is open */
    bool may_switch : 1;   /* the newest may, so no more input is read while it is open */
};

static inline uint64_t http_bit(uint32_t id)
{
    return UINT64_C(1) << (id % HTTP_WINDOW);
}

static inline void http_set_bit(uint64_t *bits, uint32_t id, bool value)
{
    *bits = value ? *bits | http_bit(id) : *bits & ~http_bit(id);
}

static inline uint32_t http_open_count(const struct http_connection *conn)
{
    return conn->next - conn->oldest;
}

static inline uint32_t http_newest(const struct http_connection *conn)
{
    return conn->next - 1;
}

/* Whether the newest request's body is being read. */
static inline bool http_in_body(const struct http_connection *conn)
{
    return conn->phase == HTTP_GATHERING_BODY || conn->phase == HTTP_STREAMING_BODY;
}

static inline void http_stop_reading(struct http_connection *conn)
{
    conn->phase = HTTP_DEAF;
    conn->ending = true;
    conn->owes_continue = false;
}

#endif
