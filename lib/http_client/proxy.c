/*
 * The reverse proxy: a handler that turns each request into a call, and relays the answer. It knows
 * only the HTTP messages, and nothing of the codec before it.
 *
 * It serves one request at a time. Its channel is paused from the end of a request to the end of
 * the response, and whenever the call is not writable. The call is paused while the channel is not.
 */
#include <fyke/http_client.h>
#include <fyke/log.h>
#include <fyke/proxy.h>

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <sys/param.h>

enum {
    PROXY_STATE_VERSION = 1, /* increment when the saved fields change, or those of a call do */
    MAX_FIELDS = 128,        /* above what the codecs read in a head */
    ADDED_FIELDS = 6,
    MAX_FORWARDS = 255,
};

/* What the client has been sent for the current request. The values are part of the saved state. */
enum progress {
    SENT_NOTHING, /* but perhaps a 1xx */
    SENT_HEAD,
    SENT_ALL,
    SWITCHED, /* a 101, so the channel is a tunnel */
};

struct proxy {
    fk_http_call *call; /* or NULL */
    uint32_t id;
    enum progress progress;
    bool is_head;
    bool request_ended;

    /* Found at the first request in each worker. */
    char peer[INET6_ADDRSTRLEN];
    bool peer_is_trusted;
    bool has_tls;
};

static fk_http_client *client_of(const fk_ctx *ctx)
{
    return *(fk_http_client *const *)fk_config(ctx);
}

/* Fields. */

static inline bool is(fk_bytes text, fk_bytes word)
{
    return text.len == word.len && fk_equal_nocase(text, word);
}

/* Takes the next item of a list with commas, without the blanks around it. */
static fk_bytes take_item(fk_bytes *list)
{
    fk_bytes item;

    fk_split(list, ',', &item);
    while (item.len > 0 && (item.ptr[0] == ' ' || item.ptr[0] == '\t'))
        item = fk_skip(item, 1);
    while (item.len > 0 && (item.ptr[item.len - 1] == ' ' || item.ptr[item.len - 1] == '\t'))
        item.len--;
    return item;
}

static bool has_item(const fk_bytes *value, fk_bytes word)
{
    for (fk_bytes list = value ? *value : FK_LIT(""); list.len > 0;)
        if (is(take_item(&list), word))
            return true;
    return false;
}

/* The fields that belong to one connection (RFC 9110, 7.6.1), and the length, which codecs set. */
static bool is_hop_by_hop(fk_bytes name)
{
    return is(name, FK_LIT("connection")) || is(name, FK_LIT("content-length")) ||
           is(name, FK_LIT("transfer-encoding")) || is(name, FK_LIT("keep-alive")) ||
           is(name, FK_LIT("te")) || is(name, FK_LIT("upgrade")) ||
           is(name, FK_LIT("proxy-connection")) || is(name, FK_LIT("proxy-authorization")) ||
           is(name, FK_LIT("proxy-authenticate"));
}

struct fields {
    size_t count;
    fk_http_header items[MAX_FIELDS + ADDED_FIELDS];
};

static void add_field(struct fields *fields, fk_bytes name, fk_bytes value)
{
    fields->items[fields->count++] = (fk_http_header){ name, value };
}

static inline void remove_fields(struct fields *fields, fk_bytes name)
{
    for (size_t i = 0; i < fields->count;) {
        if (is(fields->items[i].name, name))
            memmove(&fields->items[i], &fields->items[i + 1],
                    (--fields->count - i) * sizeof *fields->items);
        else
            i++;
    }
}

/* Copies all but the hop-by-hop fields, and those that Connection names. */
static void copy_end_to_end(struct fields *out, const fk_http_header *fields, size_t count)
{
    out->count = 0;
    for (size_t i = 0; i < count; i++)
        if (!is_hop_by_hop(fields[i].name))
            out->items[out->count++] = fields[i];

    for (size_t i = 0; i < count; i++) {
        if (!is(fields[i].name, FK_LIT("connection")))
            continue;
        for (fk_bytes list = fields[i].value; list.len > 0;)
            remove_fields(out, take_item(&list));
    }
}

/* Any fields past MAX_FIELDS are dropped, as a recipient may do with trailers. */
static void filter_trailers(struct fields *space, const fk_http_header **trailers, size_t *count)
{
    if (*count == 0)
        return;
    copy_end_to_end(space, *trailers, MIN(*count, MAX_FIELDS));

    /* Some servers merge trailers with the head, where the proxy vouches for these two. */
    remove_fields(space, FK_LIT("x-forwarded-for"));
    remove_fields(space, FK_LIT("x-forwarded-proto"));
    *trailers = space->items;
    *count = space->count;
}

/* A Unix socket has no IP address, and the word for that is RFC 7239's. */
static void identify_peer(const fk_ctx *ctx, struct proxy *proxy)
{
    fk_address address;
    int family = fk_peer_address(ctx, &address) == 0 ? address.any.sa_family : AF_UNSPEC;
    const struct in6_addr *ipv6 = &address.ipv6.sin6_addr;

    if (family == AF_INET)
        inet_ntop(AF_INET, &address.ipv4.sin_addr, proxy->peer, sizeof proxy->peer);
    else if (family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(ipv6))
        inet_ntop(AF_INET, &ipv6->s6_addr[12], proxy->peer, sizeof proxy->peer);
    else if (family == AF_INET6)
        inet_ntop(AF_INET6, ipv6, proxy->peer, sizeof proxy->peer);
    else
        memcpy(proxy->peer, "unknown", sizeof "unknown");
    proxy->peer_is_trusted = family != AF_UNSPEC && fk_is_trusted_proxy(&address);
    proxy->has_tls = fk_tls_session_of(ctx, &(fk_tls_session){ 0 }) == 0;
}

/* The client's own X-Forwarded-For, joined in `space`, gets its address as the last item. */
static void add_forwarded_for(const struct proxy *proxy, struct fields *fields, fk_buf *space)
{
    fk_bytes name = FK_LIT("X-Forwarded-For");
    fk_bytes addresses = fk_text(proxy->peer);

    for (size_t i = 0; i < fields->count; i++) {
        if (is(fields->items[i].name, name) && fields->items[i].value.len > 0) {
            fk_buf_put(space, fields->items[i].value);
            fk_buf_put(space, FK_LIT(", "));
        }
    }
    if (fk_buf_len(space) > 0) {
        fk_buf_put(space, addresses);
        addresses = fk_buf_bytes(space);
    }
    remove_fields(fields, name);
    add_field(fields, name, addresses);
}

/* Only a trusted proxy may say which scheme the client used. */
static void add_forwarded_proto(const struct proxy *proxy, struct fields *fields)
{
    fk_bytes name = FK_LIT("X-Forwarded-Proto");

    for (size_t i = 0; proxy->peer_is_trusted && i < fields->count; i++)
        if (is(fields->items[i].name, name))
            return;
    remove_fields(fields, name);
    add_field(fields, name, proxy->has_tls ? FK_LIT("https") : FK_LIT("http"));
}

/* This hop's entry in Via, which goes after any others (RFC 9110, 7.6.3). */
static fk_bytes via_for(unsigned version)
{
    if (version == 20)
        return FK_LIT("2 fyke");
    return version == 10 ? FK_LIT("1.0 fyke") : FK_LIT("1.1 fyke");
}

/* How many more hops an OPTIONS or a TRACE may take, or -1 for no limit (RFC 9110, 7.6.2). */
static int max_forwards_of(const fk_http_request *request)
{
    if (!fk_equal(request->method, FK_LIT("OPTIONS")) &&
        !fk_equal(request->method, FK_LIT("TRACE")))
        return -1;
    const fk_bytes *digits = fk_http_find_header(request, FK_LIT("max-forwards"));
    if (!digits || digits->len == 0)
        return -1;

    int hops = 0;
    for (size_t i = 0; i < digits->len; i++) {
        if (digits->ptr[i] < '0' || digits->ptr[i] > '9')
            return -1;
        hops = MIN(10 * hops + digits->ptr[i] - '0', MAX_FORWARDS + 1);
    }
    return hops;
}

/* Back-pressure. Call these after anything that changes what the other side can take. */

static void update_channel_pause(fk_ctx *ctx)
{
    const struct proxy *proxy = fk_state(ctx);
    fk_http_call *call = proxy->call;

    if (call &&
        (proxy->request_ended ? proxy->progress != SWITCHED : !fk_http_call_is_writable(call)))
        fk_pause(ctx);
    else
        fk_resume(ctx);
}

static void update_call_pause(fk_ctx *ctx)
{
    const struct proxy *proxy = fk_state(ctx);

    if (proxy->call)
        (fk_is_writable(ctx) ? fk_http_call_resume : fk_http_call_pause)(proxy->call);
}

static void cancel_call(fk_ctx *ctx)
{
    struct proxy *proxy = fk_state(ctx);

    if (proxy->call)
        fk_http_call_cancel(proxy->call);
    proxy->call = NULL;
    fk_resume(ctx);
}

/* From the upstream to the client. */

/* A response to HEAD states a length only as a streamed one can. */
static void answer_head(fk_ctx *ctx, fk_http_response *response)
{
    response->body_follows = true;
    fk_http_respond(ctx, response);
    fk_write(ctx, FK_MSG(fk_http_chunk, &(fk_http_chunk){ .id = response->id, .last = true }));
}

static void on_response(void *arg, const fk_http_response *upstream)
{
    fk_ctx *ctx = arg;
    struct proxy *proxy = fk_state(ctx);
    fk_http_response response = *upstream;
    struct fields fields;

    copy_end_to_end(&fields, upstream->headers, upstream->header_count);
    remove_fields(&fields, FK_LIT("date")); /* the codec sets its own */
    const fk_bytes *upgrade = response.status == 101 || response.status == 426
                                  ? fk_http_find_response_header(upstream, FK_LIT("upgrade"))
                                  : NULL;
    if (upgrade)
        add_field(&fields, FK_LIT("Upgrade"), *upgrade);
    response.headers = fields.items;
    response.header_count = fields.count;

    /* The rest of a request that already has its whole answer is not worth reading. */
    response.close = response.status >= 200 && !response.body_follows && !proxy->request_ended;
    if (response.status >= 200)
        proxy->progress = response.body_follows ? SENT_HEAD : SENT_ALL;

    if (proxy->is_head && response.status >= 200 &&
        (response.length || !fk_http_find_response_header(upstream, FK_LIT("content-length"))))
        answer_head(ctx, &response);
    else
        fk_http_respond(ctx, &response);

    if (response.status == 101 && proxy->progress != SWITCHED) /* the codec has sent an error */
        cancel_call(ctx);
    update_call_pause(ctx);
}

static void on_chunk(void *arg, const fk_http_chunk *chunk)
{
    fk_ctx *ctx = arg;
    struct proxy *proxy = fk_state(ctx);

    if (proxy->progress != SWITCHED) {
        fk_http_chunk passed = *chunk;
        struct fields trailers;
        filter_trailers(&trailers, &passed.trailers, &passed.trailer_count);
        proxy->progress = chunk->last ? SENT_ALL : SENT_HEAD;
        fk_write(ctx, FK_MSG(fk_http_chunk, &passed));
    } else if (chunk->last) {
        fk_end_output(ctx);
    } else {
        fk_write_bytes(ctx, chunk->data);
    }
    update_call_pause(ctx);
}

static void on_writable(void *ctx)
{
    update_channel_pause(ctx);
}

/* The client learns the kind of failure, and only the log has addresses. */
static void answer_error(fk_ctx *ctx, uint32_t id, int err)
{
    static const struct {
        int err, status;
        const char *cause;
    } errors[] = {
        { -ENOTCONN, 502, "the upstream cannot be reached" },
        { -ECONNRESET, 502, "the upstream closed the connection before it had answered" },
        { -EPROTO, 502, "the upstream's response is malformed" },
        { -EMSGSIZE, 502, "the upstream's response has too large a head" },
        { -ETIMEDOUT, 504, "the upstream took too long" },
        { -EINVAL, 400, "the path has a .. segment, or a field cannot be passed on" },
        { -ENOMEM, 503, "the server is out of memory" },
        { 0, 503, "the server is stopping" },
    };
    size_t i = 0;

    while (errors[i].err && errors[i].err != err)
        i++;
    fk_http_respond_error(ctx, id, errors[i].status, errors[i].cause);
}

/* Once a response has begun, only a close before its end can tell the client of a failure. */
static void on_end(void *arg, int err)
{
    fk_ctx *ctx = arg;
    struct proxy *proxy = fk_state(ctx);

    proxy->call = NULL;
    fk_resume(ctx);
    if (!fk_is_open(ctx) || proxy->progress == SENT_ALL)
        return;
    if (err)
        fk_log(proxy->progress == SWITCHED ? FK_LOG_DEBUG : FK_LOG_WARN, "http proxy: %s",
               fk_http_client_problem(client_of(ctx)));
    if (proxy->progress == SENT_NOTHING)
        answer_error(ctx, proxy->id, err);
    else
        fk_close(ctx);
}

static const fk_http_call_handler call_handler = {
    .on_response = on_response, .on_chunk = on_chunk, .on_writable = on_writable, .on_end = on_end
};

/* From the client to the upstream. */

/* An upgrade to h2c is not passed on: the proxy would never see the requests that follow it. */
static int start_call(fk_ctx *ctx, struct proxy *proxy, fk_http_request request, int max_forwards)
{
    const fk_bytes *upgrade =
        request.may_switch ? fk_http_find_header(&request, FK_LIT("upgrade")) : NULL;
    struct fields fields, trailers;
    fk_buf space = { 0 };
    char hops[sizeof "-2147483648"];

    copy_end_to_end(&fields, request.headers, request.header_count);
    filter_trailers(&trailers, &request.trailers, &request.trailer_count);
    if (max_forwards > 0) {
        snprintf(hops, sizeof hops, "%d", max_forwards - 1);
        remove_fields(&fields, FK_LIT("max-forwards"));
        add_field(&fields, FK_LIT("Max-Forwards"), fk_text(hops));
    }
    add_forwarded_for(proxy, &fields, &space);
    add_forwarded_proto(proxy, &fields);
    add_field(&fields, FK_LIT("Via"), via_for(request.version));
    if (has_item(fk_http_find_header(&request, FK_LIT("te")), FK_LIT("trailers")))
        add_field(&fields, FK_LIT("TE"), FK_LIT("trailers"));
    request.may_switch = upgrade && !has_item(upgrade, FK_LIT("h2c"));
    if (request.may_switch)
        add_field(&fields, FK_LIT("Upgrade"), *upgrade);
    request.headers = fields.items;
    request.header_count = fields.count;

    int err = space.failed
                  ? -ENOMEM
                  : fk_http_call_start(&proxy->call, client_of(ctx), &request, &call_handler, ctx);
    fk_buf_clear(&space);
    return err;
}

/* The proxy does not reflect a TRACE, which could show a script the client's cookies. */
static void answer_as_last_hop(fk_ctx *ctx, const fk_http_request *request)
{
    if (fk_equal(request->method, FK_LIT("OPTIONS")))
        fk_http_respond(ctx, &(fk_http_response){ .id = request->id, .status = 204 });
    else
        fk_http_respond_error(ctx, request->id, 501, "the proxy does not answer TRACE");
}

static void read_request(fk_ctx *ctx, struct proxy *proxy, const fk_http_request *request)
{
    if (proxy->call) { /* a stage before this one has not heeded the pause */
        fk_http_respond_error(ctx, request->id, 503, "the proxy is busy with an earlier request");
        return;
    }
    int max_forwards = max_forwards_of(request);
    if (max_forwards == 0) {
        answer_as_last_hop(ctx, request);
        return;
    }
    if (!*proxy->peer)
        identify_peer(ctx, proxy);
    proxy->id = request->id;
    proxy->progress = SENT_NOTHING;
    proxy->is_head = fk_equal(request->method, FK_LIT("HEAD"));
    proxy->request_ended = !request->body_follows;

    int err = request->header_count > MAX_FIELDS ? -EINVAL
                                                 : start_call(ctx, proxy, *request, max_forwards);
    if (err)
        answer_error(ctx, request->id, err);
    else if (request->body_follows)
        fk_http_withhold_continue(ctx, request->id); /* that is for the upstream to say */
}

static void write_to_call(struct proxy *proxy, fk_http_chunk chunk)
{
    struct fields trailers;

    if (!proxy->call || chunk.id != proxy->id)
        return;
    filter_trailers(&trailers, &chunk.trailers, &chunk.trailer_count);
    proxy->request_ended = chunk.last;
    fk_http_call_write(proxy->call, &chunk);
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    struct proxy *proxy = fk_state(ctx);

    if (FK_AS(fk_http_request, msg))
        read_request(ctx, proxy, msg.body);
    else if (FK_AS(fk_http_chunk, msg))
        write_to_call(proxy, *FK_AS(fk_http_chunk, msg));
    else if (FK_AS(fk_bytes, msg) && proxy->progress == SWITCHED)
        write_to_call(proxy, (fk_http_chunk){ .id = proxy->id, .data = *FK_AS(fk_bytes, msg) });
    else
        fk_fire_read(ctx, msg);
    update_channel_pause(ctx);
}

static void on_event(fk_ctx *ctx, fk_msg event)
{
    struct proxy *proxy = fk_state(ctx);

    if (FK_AS(fk_http_request, event)) {
        fk_http_stream_body(ctx, FK_AS(fk_http_request, event)->id);
    } else if (FK_AS(fk_http_response, event) && proxy->call) { /* the codec has sent our 101 */
        proxy->progress = SWITCHED;
        proxy->request_ended = false;
        update_channel_pause(ctx);
    } else {
        fk_fire_event(ctx, event);
    }
}

static void on_input_end(fk_ctx *ctx)
{
    struct proxy *proxy = fk_state(ctx);

    if (proxy->progress == SWITCHED && proxy->call)
        write_to_call(proxy, (fk_http_chunk){ .id = proxy->id, .data = FK_LIT(""), .last = true });
    else
        fk_fire_input_end(ctx);
}

static void on_writability(fk_ctx *ctx, bool writable)
{
    update_call_pause(ctx);
    fk_fire_writability(ctx, writable);
}

/* Moving. */

static int on_save(fk_ctx *ctx, fk_buf *state)
{
    const struct proxy *proxy = fk_state(ctx);

    fk_save_number(state, PROXY_STATE_VERSION);
    fk_save_number(state, proxy->id);
    fk_save_number(state, proxy->progress);
    fk_save_number(state, proxy->is_head);
    fk_save_number(state, proxy->request_ended);
    return proxy->call ? fk_http_call_save(proxy->call, state) : 0;
}

static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    struct proxy *proxy = fk_state(ctx);
    fk_saved saved = { .rest = state };

    if (fk_restore_number(&saved) != PROXY_STATE_VERSION)
        return -EPROTO;
    proxy->id = (uint32_t)fk_restore_number(&saved);
    proxy->progress = (enum progress)fk_restore_number(&saved);
    proxy->is_head = fk_restore_number(&saved);
    proxy->request_ended = fk_restore_number(&saved);

    int err = saved.rest.len > 0
                  ? fk_http_call_restore(&proxy->call, client_of(ctx), &saved, &call_handler, ctx)
                  : 0;
    if (err || !fk_restored_all(&saved))
        return err ? err : -EPROTO;
    update_channel_pause(ctx);
    update_call_pause(ctx);
    return 0;
}

fk_stage fk_http_proxy(fk_http_client *const *client)
{
    static const fk_handler handler = {
        .name = "http proxy",
        .untimed = true,
        .state_size = sizeof(struct proxy),
        .on_removed = cancel_call,
        .on_read = on_read,
        .on_event = on_event,
        .on_input_end = on_input_end,
        .on_writability = on_writability,
        .on_save = on_save,
        .on_restore = on_restore,
        .state_version = PROXY_STATE_VERSION,
    };

    return (fk_stage){ .handler = &handler, .cfg = client };
}
