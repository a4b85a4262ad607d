/*
 * gRPC on HTTP/2 streams, as gRPC's PROTOCOL-HTTP2 document describes it.
 *
 * The stage checks a request's head, and adds two handlers to its stream: the call, and then the
 * method's. It passes the body on as bytes. The call is an ordinary decoder of those, so the
 * pipeline joins split messages, holds them back during a pause, and moves what is left over.
 */
#include <fyke/grpc.h>
#include <fyke/log.h>
#include <fyke/migration.h>

#include <errno.h>
#include <stdio.h>

#define STAGE_NAME "grpc"
#define CALL_NAME "grpc-call"
#define CONTENT_TYPE "application/grpc"
#define DEADLINE_PASSED "the deadline has passed"

/* Increment when the saved fields of the stage or of a call change, or their enums do. */
enum { GRPC_STATE_VERSION = 1 };

enum {
    PREFIX_SIZE = 5, /* of a message: a flag for compression, and a length of four bytes */
    DEFAULT_MAX_MESSAGE = 4 << 20,
    MAX_STATUS_TEXT = 1024, /* encoded, it still fits the 8 KiB of trailers that clients take */
    MAX_TIMEOUT_DIGITS = 8,
};

/* What has been sent. It only moves forward. */
enum call_output {
    SENT_NOTHING,
    SENT_HEADERS,
    SENT_STATUS, /* or the client has gone; input is discarded */
};

struct call {
    const fk_grpc_method *method;
    size_t max_message;
    fk_time deadline;
    uint32_t id;
    enum call_output output;
    bool has_encoding; /* the client has named a compression */
    bool has_message;
    bool has_all_input; /* though some may still wait in the decoder */
};

/* The response. */

/*
 * Sends the next part of the response, and clears `fields`. Those are the headers of the first
 * part, or the trailers of the last. A part that is both is gRPC's Trailers-Only.
 */
static void send_part(fk_ctx *ctx, struct call *call, fk_bytes data, fk_buf *fields, bool last)
{
    fk_http_header accepted = { FK_LIT("grpc-accept-encoding"), FK_LIT("identity") };
    bool is_first = call->output == SENT_NOTHING;

    if (is_first)
        fk_buf_put(fields, fk_view(&accepted, sizeof accepted));
    const fk_http_header *list = (const void *)fields->start;
    size_t count = fk_buf_len(fields) / sizeof *list;

    call->output = last ? SENT_STATUS : SENT_HEADERS;
    if (fields->failed)
        fk_fail(ctx, -ENOMEM);
    else if (is_first)
        fk_http_respond(ctx, &(fk_http_response){ .id = call->id,
                                                  .content_type = CONTENT_TYPE,
                                                  .headers = list,
                                                  .header_count = count,
                                                  .body = data,
                                                  .body_follows = !last });
    else
        fk_write(ctx, FK_MSG(fk_http_chunk, &(fk_http_chunk){ .id = call->id,
                                                              .data = data,
                                                              .last = last,
                                                              .trailers = list,
                                                              .trailer_count = count }));
    fk_buf_clear(fields);
}

/* In one write: between two, on_writability could write something else. */
static void send_message(fk_ctx *ctx, struct call *call, fk_bytes message)
{
    fk_buf framed = { 0 };

    if (message.len > UINT32_MAX) {
        fk_fail(ctx, -EMSGSIZE);
        return;
    }
    fk_buf_reserve(&framed, PREFIX_SIZE + message.len);
    fk_buf_put_be(&framed, PREFIX_SIZE, message.len);
    fk_buf_put(&framed, message);
    if (framed.failed)
        fk_fail(ctx, -ENOMEM);
    else
        send_part(ctx, call, fk_buf_bytes(&framed), &(fk_buf){ 0 }, false);
    fk_buf_clear(&framed);
}

static void send_metadata(fk_ctx *ctx, struct call *call, const fk_http_response *head)
{
    fk_buf fields = { 0 };

    if (call->output != SENT_NOTHING) {
        fk_log(FK_LOG_WARN, "grpc: dropping metadata: the response has begun");
        return;
    }
    fk_buf_put(&fields, fk_view(head->headers, head->header_count * sizeof *head->headers));
    send_part(ctx, call, FK_LIT(""), &fields, false);
}

/* A space at either end is encoded too, since HTTP/2 allows none there. */
static fk_bytes percent_encode(char out[static 3 * MAX_STATUS_TEXT + 1], fk_bytes text)
{
    size_t len = text.len < MAX_STATUS_TEXT ? text.len : MAX_STATUS_TEXT;
    char *end = out;

    while (len > 0 && len < text.len && (text.ptr[len] & 0xc0) == 0x80) /* within a character */
        len--;
    for (size_t i = 0; i < len; i++) {
        unsigned char byte = (unsigned char)text.ptr[i];
        if ((byte > ' ' && byte <= '~' && byte != '%') || (byte == ' ' && i > 0 && i + 1 < len))
            *end++ = (char)byte;
        else
            end += sprintf(end, "%%%02X", byte);
    }
    return fk_view(out, (size_t)(end - out));
}

/* Ending the output stops producers, and has the codec tell a client that still sends to stop. */
static void send_status(fk_ctx *ctx, struct call *call, const fk_grpc_status *status)
{
    char code[sizeof "4294967295"], text[3 * MAX_STATUS_TEXT + 1];
    fk_buf fields = { 0 };

    snprintf(code, sizeof code, "%u", (unsigned)status->code);
    fk_http_header own[] = {
        { FK_LIT("grpc-status"), fk_text(code) },
        { FK_LIT("grpc-message"), percent_encode(text, status->message) },
    };
    fk_buf_put(&fields, fk_view(own, own[1].value.len > 0 ? sizeof own : sizeof *own));
    fk_buf_put(&fields, fk_view(status->metadata, status->metadata_count * sizeof *own));
    send_part(ctx, call, FK_LIT(""), &fields, true);
    fk_end_output(ctx);
}

/* Ends a call that its handler has not, and tells the handler. */
static void fail_call(fk_ctx *ctx, fk_grpc_code code, const char *cause)
{
    struct call *call = fk_state(ctx);
    fk_grpc_status status = { .code = code, .message = fk_text(cause) };

    if (call->output == SENT_STATUS)
        return;
    if (fk_is_open(ctx))
        send_status(ctx, call, &status);
    call->output = SENT_STATUS;
    fk_fire_event(ctx, FK_MSG(fk_grpc_status, &status));
}

/* The call's handler. */

static void call_write(fk_ctx *ctx, fk_msg msg)
{
    struct call *call = fk_state(ctx);

    if (msg.type != &fk_bytes_type && msg.type != &fk_grpc_status_type &&
        msg.type != &fk_http_response_type)
        fk_write(ctx, msg);
    else if (call->output == SENT_STATUS)
        return;
    else if (msg.type == &fk_bytes_type)
        send_message(ctx, call, *FK_AS(fk_bytes, msg));
    else if (msg.type == &fk_grpc_status_type)
        send_status(ctx, call, msg.body);
    else
        send_metadata(ctx, call, msg.body);
}

/* Fails the call, as soon as the prefix shows a reason to. */
static void check_message(fk_ctx *ctx, const struct call *call, fk_bytes in)
{
    uint64_t flag = fk_load_be(in.ptr, 1), size = fk_load_be(in.ptr + 1, PREFIX_SIZE - 1);

    if (flag == 1 && call->has_encoding)
        fail_call(ctx, FK_GRPC_UNIMPLEMENTED, "compressed messages are not supported");
    else if (flag == 1)
        fail_call(ctx, FK_GRPC_INTERNAL, "a message is compressed, with no grpc-encoding");
    else if (flag != 0)
        fail_call(ctx, FK_GRPC_INTERNAL, "a message's compressed flag is neither 0 nor 1");
    else if (size > call->max_message)
        fail_call(ctx, FK_GRPC_RESOURCE_EXHAUSTED, "a message is larger than the server's limit");
    else if (!call->method->client_streams && in.len - PREFIX_SIZE > size)
        fail_call(ctx, FK_GRPC_UNIMPLEMENTED, "the method takes one message, and got more");
}

static ssize_t call_decode(fk_ctx *ctx, fk_bytes in)
{
    struct call *call = fk_state(ctx);

    if (in.len >= PREFIX_SIZE)
        check_message(ctx, call, in);
    if (call->output == SENT_STATUS)
        return (ssize_t)in.len;
    if (in.len < PREFIX_SIZE || !(call->method->client_streams || call->has_all_input))
        return 0;

    size_t size = fk_load_be(in.ptr + 1, PREFIX_SIZE - 1);
    if (in.len - PREFIX_SIZE < size)
        return 0;

    fk_bytes message = fk_slice(in, PREFIX_SIZE, size);
    call->has_message = true;
    fk_fire_read(ctx, FK_MSG(fk_bytes, &message));
    return (ssize_t)(PREFIX_SIZE + size);
}

static void call_input_end(fk_ctx *ctx)
{
    const struct call *call = fk_state(ctx);

    if (fk_pending_bytes(ctx).len > 0)
        fail_call(ctx, FK_GRPC_INTERNAL, "the request ends within a message");
    else if (!call->method->client_streams && !call->has_message)
        fail_call(ctx, FK_GRPC_UNIMPLEMENTED, "the method takes one message, and got none");
    else if (call->method->client_streams && call->output != SENT_STATUS)
        fk_fire_input_end(ctx);
}

static void call_deadline(fk_ctx *ctx)
{
    fail_call(ctx, FK_GRPC_DEADLINE_EXCEEDED, DEADLINE_PASSED);
}

static void call_error(fk_ctx *ctx, int err)
{
    if (err == -ENOMEM && fk_is_open(ctx))
        fail_call(ctx, FK_GRPC_RESOURCE_EXHAUSTED, "the server has no memory for a message");
    else
        fk_fire_error(ctx, err);
}

static void call_close(fk_ctx *ctx)
{
    if (fk_has_unhandled_error(ctx))
        fail_call(ctx, FK_GRPC_INTERNAL, "the method has failed");
    else
        fail_call(ctx, FK_GRPC_UNKNOWN, "the method has ended without a status");
    fk_close(ctx);
}

static void call_inactive(fk_ctx *ctx)
{
    fail_call(ctx, FK_GRPC_CANCELLED, "the call was cancelled");
    fk_fire_inactive(ctx);
}

/* The monotonic clock is the same in every process. */
static int call_save(fk_ctx *ctx, fk_buf *state)
{
    const struct call *call = fk_state(ctx);

    fk_save_number(state, (uint64_t)call->deadline);
    fk_save_number(state, call->id);
    fk_save_number(state, call->output);
    fk_save_number(state, call->has_encoding);
    fk_save_number(state, call->has_message);
    fk_save_number(state, call->has_all_input);
    return 0;
}

static int call_restore(fk_ctx *ctx, fk_bytes state)
{
    struct call *call = fk_state(ctx);
    fk_saved saved = { .rest = state };

    call->deadline = (fk_time)fk_restore_number(&saved);
    call->id = (uint32_t)fk_restore_number(&saved);
    call->output = (enum call_output)fk_restore_number(&saved);
    call->has_encoding = fk_restore_number(&saved);
    call->has_message = fk_restore_number(&saved);
    call->has_all_input = fk_restore_number(&saved);
    if (call->output == SENT_STATUS)
        fk_end_output(ctx);
    return fk_restored_all(&saved) ? 0 : -EPROTO;
}

/* It has the stage's name and version, so that an upgrade compares the two as one. */
static const fk_handler call_handler = {
    .name = STAGE_NAME,
    .state_size = sizeof(struct call),
    .on_decode = call_decode,
    .on_input_end = call_input_end,
    .on_error = call_error,
    .on_inactive = call_inactive,
    .on_write = call_write,
    .on_close = call_close,
    .on_deadline = call_deadline,
    .on_save = call_save,
    .on_restore = call_restore,
    .state_version = GRPC_STATE_VERSION,
};

/* The request's head. */

/* Not application/grpc-web, which has another framing. */
static bool is_grpc(const fk_bytes *type)
{
    size_t len = strlen(CONTENT_TYPE);

    return type && type->len >= len &&
           fk_equal_nocase(fk_slice(*type, 0, len), FK_LIT(CONTENT_TYPE)) &&
           (type->len == len || type->ptr[len] == '+' || type->ptr[len] == ';');
}

/* Answers a request that is no call with an HTTP error, so that no client takes it for success. */
static bool refuse_other(fk_ctx *ctx, const fk_http_request *request)
{
    fk_http_header allow = { FK_LIT("Allow"), FK_LIT("POST") };
    fk_http_response response = { .id = request->id,
                                  .content_type = "application/json",
                                  .close = request->body_follows };

    if (!is_grpc(fk_http_find_header(request, FK_LIT("content-type")))) {
        response.status = 415;
        response.body = FK_LIT("{\"error\":\"Content-Type must be " CONTENT_TYPE "\"}");
    } else if (!fk_equal(request->method, FK_LIT("POST"))) {
        response.status = 405;
        response.headers = &allow;
        response.header_count = 1;
        response.body = FK_LIT("{\"error\":\"gRPC needs POST\"}");
    } else if (request->version != 20) {
        response.status = 505;
        response.body = FK_LIT("{\"error\":\"gRPC needs HTTP/2\"}");
    } else {
        return false;
    }
    fk_http_respond(ctx, &response);
    return true;
}

/* Returns the delay; FK_NEVER for none, or one that overflows; or -1 if it is malformed. */
static fk_time parse_timeout(const fk_bytes *text)
{
    static const char letters[] = "HMSmun";
    static const fk_time units[] = { FK_SECONDS(3600), FK_SECONDS(60), FK_SECONDS(1),
                                     FK_MS(1),         1000,           1 };
    fk_time count = 0;

    if (!text)
        return FK_NEVER;
    if (text->len < 2 || text->len > MAX_TIMEOUT_DIGITS + 1)
        return -1;
    for (size_t i = 0; i + 1 < text->len; i++) {
        if (text->ptr[i] < '0' || text->ptr[i] > '9')
            return -1;
        count = count * 10 + (text->ptr[i] - '0');
    }
    const char *letter = memchr(letters, text->ptr[text->len - 1], sizeof letters - 1);
    if (!letter)
        return -1;
    fk_time unit = units[letter - letters];
    return count > FK_NEVER / unit ? FK_NEVER : count * unit;
}

/* The stage. Its state is the call's handler, once a stream has one. */

static fk_ctx *call_of(fk_ctx *ctx)
{
    return fk_ref_get(*(const fk_ref *)fk_state(ctx));
}

static const fk_grpc_method *find_method(const fk_ctx *ctx, fk_bytes name)
{
    const fk_grpc_options *options = fk_config(ctx);

    for (const fk_grpc_method *method = options->methods; method && method->name; method++)
        if (fk_equal(fk_text(method->name), name))
            return method;
    return NULL;
}

/* Adds the handlers of a call. Returns 0 or -errno. */
static int add_call(fk_ctx *ctx, struct call call)
{
    const fk_grpc_options *options = fk_config(ctx);
    int err = fk_pipeline_add_after(ctx, STAGE_NAME,
                                    (fk_stage){ .handler = &call_handler, .name = CALL_NAME });
    if (err)
        return err;

    fk_ctx *added = fk_pipeline_find(ctx, CALL_NAME);
    call.max_message = options->max_message ? options->max_message : DEFAULT_MAX_MESSAGE;
    *(struct call *)fk_state(added) = call;
    *(fk_ref *)fk_state(ctx) = fk_ref_of(added);
    fk_limit_input(added, SIZE_MAX); /* each prefix is checked instead */
    return fk_pipeline_add_after(
        ctx, CALL_NAME, (fk_stage){ .handler = call.method->handler, .cfg = call.method->cfg });
}

static void refuse_call(fk_ctx *ctx, struct call *call, fk_grpc_code code, const char *cause)
{
    send_status(ctx, call, &(fk_grpc_status){ .code = code, .message = fk_text(cause) });
}

static void start_call(fk_ctx *ctx, const fk_http_request *request)
{
    const fk_bytes *encoding = fk_http_find_header(request, FK_LIT("grpc-encoding"));
    fk_time timeout = parse_timeout(fk_http_find_header(request, FK_LIT("grpc-timeout")));
    struct call call = {
        .method = find_method(ctx, request->path),
        .deadline = fk_time_after(fk_loop_now(fk_loop_of(ctx)), timeout),
        .id = request->id,
        .has_encoding = encoding && !fk_equal(*encoding, FK_LIT("identity")),
    };
    int err;

    if (!call.method) {
        refuse_call(ctx, &call, FK_GRPC_UNIMPLEMENTED, "the server has no such method");
    } else if (timeout < 0) {
        refuse_call(ctx, &call, FK_GRPC_INTERNAL, "grpc-timeout is malformed");
    } else if (timeout == 0) {
        refuse_call(ctx, &call, FK_GRPC_DEADLINE_EXCEEDED, DEADLINE_PASSED);
    } else if ((err = add_call(ctx, call))) {
        fk_fail(ctx, err);
    } else {
        fk_http_streaming streaming = { .id = call.id, .may_idle = true };
        if (call.method->client_streams)
            fk_write(ctx, FK_MSG(fk_http_streaming, &streaming));
        fk_set_deadline(call_of(ctx), timeout);
        fk_fire_event(ctx, FK_MSG(fk_http_request, request));
    }
}

static void read_body(fk_ctx *ctx, fk_bytes data, bool last)
{
    fk_ctx *call = call_of(ctx);

    if (!call)
        return;
    ((struct call *)fk_state(call))->has_all_input = last;
    fk_fire_read(ctx, FK_MSG(fk_bytes, &data));
    if (last)
        fk_fire_input_end(ctx);
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);
    const fk_http_chunk *chunk = FK_AS(fk_http_chunk, msg);

    if (chunk) {
        read_body(ctx, chunk->data, chunk->last);
    } else if (!request) {
        fk_fire_read(ctx, msg);
    } else if (!refuse_other(ctx, request)) {
        start_call(ctx, request);
        if (!request->body_follows)
            read_body(ctx, request->body, true);
    }
}

static void on_event(fk_ctx *ctx, fk_msg event)
{
    const fk_http_request *head = FK_AS(fk_http_request, event);

    if (head)
        fk_http_stream_body(ctx, head->id);
    else
        fk_fire_event(ctx, event);
}

/* The state is the name of the call's method, or nothing. */
static int on_save(fk_ctx *ctx, fk_buf *state)
{
    fk_ctx *call = call_of(ctx);

    if (call)
        fk_buf_put(state, fk_text(((const struct call *)fk_state(call))->method->name));
    return 0;
}

static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    if (state.len == 0)
        return 0;

    const fk_grpc_method *method = find_method(ctx, state);
    return method ? add_call(ctx, (struct call){ .method = method }) : -ENOENT;
}

static void copy_config(fk_copier *copier, void *config)
{
    fk_grpc_options *options = config;
    size_t count = 0;

    while (options->methods && options->methods[count].name)
        count++;
    fk_grpc_method *methods =
        fk_copy_memory(copier, options->methods, (count + 1) * sizeof *methods);
    for (size_t i = 0; methods && i < count; i++)
        methods[i].name = fk_copy_text(copier, methods[i].name);
    options->methods = methods;
}

static const fk_handler *later_handler(const void *cfg, size_t index)
{
    const fk_grpc_method *methods = ((const fk_grpc_options *)cfg)->methods;

    return methods && methods[index].name ? methods[index].handler : NULL;
}

static const fk_handler stage_handler = {
    .name = STAGE_NAME,
    .state_size = sizeof(fk_ref),
    .on_read = on_read,
    .on_event = on_event,
    .on_save = on_save,
    .on_restore = on_restore,
    .state_version = GRPC_STATE_VERSION,
    .config_size = sizeof(fk_grpc_options),
    .copy_config = copy_config,
    .later_handler = later_handler,
};

fk_stage fk_grpc_server(const fk_grpc_options *options)
{
    assert(options && "a gRPC server needs its methods");
    return (fk_stage){ .handler = &stage_handler, .cfg = options };
}

/* For methods' handlers. */

void fk_grpc_send_metadata(fk_ctx *ctx, const fk_http_header *metadata, size_t count)
{
    fk_http_respond(ctx, &(fk_http_response){ .headers = metadata, .header_count = count });
}

fk_time fk_grpc_deadline(const fk_ctx *ctx)
{
    fk_ctx *call = fk_pipeline_find(ctx, CALL_NAME);

    return call ? ((const struct call *)fk_state(call))->deadline : FK_NEVER;
}

/* A status holds what a last chunk does, text and fields, so it is kept as one. */
static fk_http_chunk as_chunk(const fk_grpc_status *status)
{
    return (fk_http_chunk){ .data = status->message,
                            .last = true,
                            .trailers = status->metadata,
                            .trailer_count = status->metadata_count };
}

static int keep_status(void *copy)
{
    fk_grpc_status *status = copy;
    fk_http_chunk chunk = as_chunk(status);
    int err = fk_http_chunk_type.keep(&chunk);

    status->message = chunk.data;
    status->metadata = chunk.trailers;
    return err;
}

static void drop_status(void *kept)
{
    fk_http_chunk chunk = as_chunk(kept);

    fk_http_chunk_type.drop(&chunk);
}

const fk_type fk_grpc_status_type = { "fk_grpc_status", sizeof(fk_grpc_status), keep_status,
                                      drop_status };
