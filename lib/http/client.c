/*
 * The HTTP client codec as a pipeline handler. It shares the server's parser and encoder.
 *
 * Firing a message runs the application, which may write the next request or close. So the state is
 * updated before that.
 */
#include "lib/http/encoder.h"
#include "lib/http/parser.h"
#include "lib/http/syntax.h"

#include <fyke/http_client_codec.h>
#include <fyke/migration.h>

#include <errno.h>

#define NAME "http client"

/* Increment when the saved fields change, or one of the enums that are among them. */
enum { CODEC_STATE_VERSION = 1 };

/*
 * IDLE -> WAITING                       a request
 * WAITING -> HEAD                       the first byte in answer; it stays there past any 1xx
 * HEAD -> BODY, UNTIL_END or SWITCHED   the final head
 * HEAD, BODY or UNTIL_END -> IDLE       the end of the response, if the connection is kept
 * HEAD, BODY or UNTIL_END -> STOPPED    if it is not
 */
enum read_state {
    READ_IDLE,
    READ_WAITING,
    READ_HEAD,
    READ_BODY,
    READ_UNTIL_END, /* a body that only the end of input delimits */
    READ_SWITCHED,
    READ_STOPPED, /* input is discarded */
};

/* What the request's body needs next. */
enum write_state {
    WRITE_IDLE,
    WRITE_FIXED_LENGTH,
    WRITE_CHUNKED,
};

struct codec {
    enum read_state read_state;
    enum write_state write_state;
    uint64_t unwritten; /* of a body with a stated length */
    uint32_t id;
    bool is_head;
    bool may_switch;
    bool keep_alive; /* until the request or its response rules that out */
    const char *problem;
    struct http_head_parser head_parser;
    struct http_body_parser body_parser;
};

static const char *const problems[] = {
    [HTTP_BAD_LINE_END] = "a line does not end with CRLF",
    [HTTP_BAD_VERSION] = "the response does not start with an HTTP/1 status line",
    [HTTP_BAD_FIELD_NAME] = "a header name is not a token followed by a colon",
    [HTTP_BAD_FIELD_VALUE] = "a header value has a control character",
    [HTTP_FOLDED_FIELD] = "a header line starts with white space",
    [HTTP_BAD_LENGTH] = "Content-Length is not a decimal number of 64 bits",
    [HTTP_REPEATED_LENGTH] = "Content-Length is repeated",
    [HTTP_LENGTH_WITH_CODING] = "Content-Length conflicts with Transfer-Encoding",
    [HTTP_CODING_IN_1_0] = "HTTP/1.0 has no Transfer-Encoding",
    [HTTP_BAD_CODING] = "Transfer-Encoding is not just chunked",
    [HTTP_BAD_CHUNK_SIZE] = "a chunk size is not a hexadecimal number of 64 bits",
    [HTTP_BAD_CHUNK_EXTENSION] = "a chunk extension is malformed",
    [HTTP_BAD_CHUNK_END] = "a chunk is longer than its size",
    [HTTP_BAD_TRAILER] = "a trailer is malformed",
    [HTTP_FIELDS_TOO_LARGE] = "the headers are too large",
    [HTTP_TOO_MANY_FIELDS] = "there are too many headers",
    [HTTP_BODY_TOO_LARGE] = "the body is too large",
    [HTTP_CHUNK_LINE_TOO_LONG] = "a chunk's size and extensions are too long",
    [HTTP_TRAILERS_TOO_LARGE] = "the trailers are too large",
};

static void fail(fk_ctx *ctx, int err, const char *problem)
{
    struct codec *codec = fk_state(ctx);

    if (!fk_is_open(ctx))
        return;
    codec->problem = problem;
    fk_fail(ctx, err);
}

/* Returns 0, for a decoder that has consumed nothing. */
static size_t wait_or_fail(fk_ctx *ctx, enum http_error error)
{
    if (error != HTTP_INCOMPLETE)
        fail(ctx, error > HTTP_TRUNCATED ? -EMSGSIZE : -EPROTO, problems[error]);
    return 0;
}

static struct http_limits limits_of(const fk_ctx *ctx)
{
    const fk_http_client_codec_options *options = fk_config(ctx);

    return (struct http_limits){
        .max_head = options && options->max_head ? options->max_head : 32 * 1024,
        .max_body = SIZE_MAX,
    };
}

/* Reading. Each function returns how much of its input it has consumed. */

/* Input that follows a response could be taken for the next one, so it ends the connection. */
static void end_response(struct codec *codec, size_t input_left)
{
    codec->read_state = codec->keep_alive && input_left == 0 ? READ_IDLE : READ_STOPPED;
}

static enum http_error parse_body(struct http_body_parser *parser, fk_bytes *in, fk_bytes *data)
{
    parser->body_budget = SIZE_MAX; /* there is no limit, so a move need not save what is left */

    enum http_error error = fk__http_parse_body(parser, in, data);
    return parser->trailer_count > HTTP_MAX_FIELDS ? HTTP_TRAILERS_TOO_LARGE : error;
}

static size_t read_body(fk_ctx *ctx, struct codec *codec, fk_bytes in)
{
    fk_http_header trailers[HTTP_MAX_FIELDS];
    fk_http_chunk chunk = { .id = codec->id };
    fk_bytes rest = in;
    enum http_error error = parse_body(&codec->body_parser, &rest, &chunk.data);
    if (error)
        return wait_or_fail(ctx, error);

    chunk.last = codec->body_parser.state == HTTP_BODY_DONE;
    if (chunk.last) {
        chunk.trailers = trailers;
        chunk.trailer_count = codec->body_parser.trailer_count;
        fk__http_split_trailers(in, trailers, chunk.trailer_count);
        end_response(codec, rest.len);
    }
    if (chunk.last || chunk.data.len > 0)
        fk_fire_read(ctx, FK_MSG(fk_http_chunk, &chunk));
    return in.len - rest.len;
}

/* A fault that has already arrived is reported before the head, while a proxy can still say 502. */
static enum http_error check_chunks(struct http_body_parser parser, fk_bytes in)
{
    enum http_error error = HTTP_NO_ERROR;

    for (fk_bytes data; !error && in.len > 0 && parser.state != HTTP_BODY_DONE;)
        error = parse_body(&parser, &in, &data);
    return error == HTTP_INCOMPLETE ? HTTP_NO_ERROR : error;
}

/* Sets the state for the body of a final response, and gives it what it can have of `rest`. */
static enum http_error start_body(const fk_ctx *ctx, struct codec *codec,
                                  fk_http_response *response, const struct http_framing *framing,
                                  fk_bytes rest)
{
    bool has_length = !framing->chunked && !framing->ends_with_input;
    bool has_no_body = codec->is_head || response->status == 204 || response->status == 304;

    /* A server that announces a body for a 204 may be about to send it. */
    codec->keep_alive &= framing->keep_alive && (has_no_body || !framing->ends_with_input) &&
                         !(response->status == 204 && (framing->chunked || framing->length > 0));
    response->close = !codec->keep_alive;
    if (has_no_body || (has_length && framing->length <= rest.len)) {
        response->body = fk_slice(rest, 0, has_no_body ? 0 : (size_t)framing->length);
        end_response(codec, rest.len - response->body.len);
        response->close = codec->read_state == READ_STOPPED;
        return HTTP_NO_ERROR;
    }

    struct http_limits limits = limits_of(ctx);
    response->body_follows = true;
    codec->read_state = framing->ends_with_input ? READ_UNTIL_END : READ_BODY;
    codec->body_parser = fk__http_body_parser(framing, &limits);
    return framing->chunked ? check_chunks(codec->body_parser, rest) : HTTP_NO_ERROR;
}

static const char *check_informational(const struct codec *codec, const fk_http_response *response,
                                       const struct http_framing *framing)
{
    if (framing->chunked || framing->length > 0)
        return "a 1xx response announces a body";
    if (response->status != HTTP_SWITCHING)
        return NULL;
    if (!codec->may_switch)
        return "the server has switched protocols without being asked";
    return fk_http_find_response_header(response, FK_LIT("upgrade")) ? NULL
                                                                     : "a 101 has no Upgrade";
}

static size_t read_head(fk_ctx *ctx, struct codec *codec, fk_bytes in)
{
    struct http_limits limits = limits_of(ctx);
    struct http_head head;
    struct http_framing framing;
    fk_http_response response;

    codec->read_state = READ_HEAD;
    enum http_error error = fk__http_parse_response_head(&head, &codec->head_parser, in, &limits);
    if (!error)
        error = fk__http_make_response(&head, &response, &framing);
    if (!error && response.status >= 200)
        error = start_body(ctx, codec, &response, &framing, fk_skip(in, head.size));
    if (error)
        return wait_or_fail(ctx, error);

    const char *problem =
        response.status < 200 ? check_informational(codec, &response, &framing) : NULL;
    if (problem) {
        fail(ctx, -EPROTO, problem);
        return 0;
    }
    codec->head_parser = (struct http_head_parser){ 0 };
    response.id = codec->id;
    if (response.status == HTTP_SWITCHING)
        codec->read_state = READ_SWITCHED;
    fk_fire_read(ctx, FK_MSG(fk_http_response, &response));
    if (codec->read_state == READ_SWITCHED)
        fk_remove(ctx);
    return head.size + response.body.len;
}

static ssize_t on_decode(fk_ctx *ctx, fk_bytes in)
{
    struct codec *codec = fk_state(ctx);

    if (codec->read_state == READ_WAITING || codec->read_state == READ_HEAD)
        return (ssize_t)read_head(ctx, codec, in);
    if (codec->read_state == READ_BODY)
        return (ssize_t)read_body(ctx, codec, in);
    if (codec->read_state == READ_UNTIL_END)
        fk_fire_read(ctx, FK_MSG(fk_http_chunk, &(fk_http_chunk){ .id = codec->id, .data = in }));
    else if (codec->read_state == READ_IDLE)
        fail(ctx, -EPROTO, "the server has sent something without being asked");
    return (ssize_t)in.len;
}

static void on_input_end(fk_ctx *ctx)
{
    struct codec *codec = fk_state(ctx);
    fk_http_chunk last = { .id = codec->id, .data = FK_LIT(""), .last = true };

    if (codec->read_state == READ_WAITING) {
        fail(ctx, -ECONNRESET, "the server closed the connection without an answer");
    } else if (codec->read_state == READ_HEAD || codec->read_state == READ_BODY) {
        fail(ctx, -ECONNRESET, "the server closed the connection in the middle of its response");
    } else if (fk_is_open(ctx)) {
        bool ends_body = codec->read_state == READ_UNTIL_END;
        codec->read_state = READ_STOPPED;
        if (ends_body)
            fk_fire_read(ctx, FK_MSG(fk_http_chunk, &last));
        fk_fire_input_end(ctx);
    }
}

/* Writing. */

/* After these schemes, a server may take every later request on the connection for that user's. */
static bool authenticates_connection(const fk_http_request *request)
{
    for (size_t i = 0; i < request->header_count; i++) {
        if (!http_is_word(request->headers[i].name, "authorization"))
            continue;
        fk_bytes value = http_trim(request->headers[i].value);
        fk_bytes scheme = fk_slice(value, 0, http_skip(HTTP_CLASS_TOKEN, value, 0));
        if (http_is_word(scheme, "ntlm") || http_is_word(scheme, "negotiate"))
            return true;
    }
    return false;
}

/* This and the next return why the message cannot be sent, or NULL once it is. */
static const char *write_request(fk_ctx *ctx, struct codec *codec, const fk_http_request *request)
{
    const fk_http_client_codec_options *options = fk_config(ctx);
    const char *host = options ? options->host : NULL;

    if (codec->read_state != READ_IDLE || codec->write_state != WRITE_IDLE)
        return "the connection cannot take a request now";
    const char *problem = fk__http_validate_request(request, host);
    if (problem)
        return problem;

    codec->read_state = READ_WAITING;
    codec->id = request->id;
    codec->is_head = fk_equal(request->method, FK_LIT("HEAD"));
    codec->may_switch = request->may_switch;
    codec->keep_alive = !authenticates_connection(request);
    if (request->body_follows) {
        codec->write_state = request->length ? WRITE_FIXED_LENGTH : WRITE_CHUNKED;
        codec->unwritten = request->length ? request->length - request->body.len : 0;
    }
    fk__http_encode_request(ctx, request, host);
    return NULL;
}

static const char *write_chunk(fk_ctx *ctx, struct codec *codec, const fk_http_chunk *chunk)
{
    struct http_response_flags flags = { .has_length = codec->write_state == WRITE_FIXED_LENGTH };
    size_t len = http_body_len(chunk->data, chunk->file);

    if (codec->write_state == WRITE_IDLE)
        return "a chunk has no request under way";
    if (flags.has_length && (len > codec->unwritten || (chunk->last && len < codec->unwritten)))
        return "the request's body does not have its stated length";
    const char *problem = fk__http_validate_trailers(chunk);
    if (problem)
        return problem;

    codec->unwritten -= flags.has_length ? len : 0;
    if (chunk->last)
        codec->write_state = WRITE_IDLE;
    fk__http_encode_chunk(ctx, chunk, flags);
    return NULL;
}

static void on_write(fk_ctx *ctx, fk_msg msg)
{
    struct codec *codec = fk_state(ctx);
    const char *problem = NULL;

    if (msg.type == &fk_http_request_type)
        problem = write_request(ctx, codec, msg.body);
    else if (msg.type == &fk_http_chunk_type)
        problem = write_chunk(ctx, codec, msg.body);
    else if (codec->read_state != READ_SWITCHED &&
             (FK_AS(fk_bytes, msg) || FK_AS(fk_chain, msg) || FK_AS(fk_file_region, msg)))
        problem = "a body must be in a fk_http_request or a fk_http_chunk";
    else
        fk_write(ctx, msg);
    if (problem)
        fail(ctx, -EINVAL, problem);
}

/* Moving. An incomplete head, line or list of trailers is unconsumed input, and is parsed again. */

static int on_save(fk_ctx *ctx, fk_buf *state)
{
    const struct codec *codec = fk_state(ctx);

    fk_save_number(state, CODEC_STATE_VERSION);
    fk_save_number(state, codec->read_state);
    fk_save_number(state, codec->write_state);
    fk_save_number(state, codec->unwritten);
    fk_save_number(state, codec->id);
    fk_save_number(state, codec->is_head);
    fk_save_number(state, codec->may_switch);
    fk_save_number(state, codec->keep_alive);
    fk_save_number(state, codec->body_parser.state);
    fk_save_number(state, codec->body_parser.left);
    return 0;
}

static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    struct codec *codec = fk_state(ctx);
    struct http_limits limits = limits_of(ctx);
    fk_saved saved = { .rest = state };
    uint64_t version = fk_restore_number(&saved);

    codec->read_state = (enum read_state)fk_restore_number(&saved);
    codec->write_state = (enum write_state)fk_restore_number(&saved);
    codec->unwritten = fk_restore_number(&saved);
    codec->id = (uint32_t)fk_restore_number(&saved);
    codec->is_head = fk_restore_number(&saved);
    codec->may_switch = fk_restore_number(&saved);
    codec->keep_alive = fk_restore_number(&saved);
    codec->body_parser = fk__http_body_parser(&(struct http_framing){ 0 }, &limits);
    codec->body_parser.state = (enum http_body_state)fk_restore_number(&saved);
    codec->body_parser.left = fk_restore_number(&saved);
    return version == CODEC_STATE_VERSION && fk_restored_all(&saved) ? 0 : -EPROTO;
}

static int on_added(fk_ctx *ctx, const void *cfg)
{
    (void)cfg;
    fk_limit_input(ctx, SIZE_MAX); /* the parser has its own limits */
    return 0;
}

static void copy_options(fk_copier *copier, void *config)
{
    fk_http_client_codec_options *options = config;

    options->host = fk_copy_text(copier, options->host);
}

fk_stage fk_http_client_codec(const fk_http_client_codec_options *options)
{
    static const fk_handler handler = {
        .name = NAME,
        .untimed = true,
        .config_size = sizeof(fk_http_client_codec_options),
        .copy_config = copy_options,
        .state_size = sizeof(struct codec),
        .on_added = on_added,
        .on_decode = on_decode,
        .on_input_end = on_input_end,
        .on_write = on_write,
        .on_save = on_save,
        .on_restore = on_restore,
        .state_version = CODEC_STATE_VERSION,
    };

    return (fk_stage){ .handler = &handler, .cfg = options };
}

fk_http_client_codec_status fk_http_client_codec_status_of(const fk_ctx *ctx)
{
    fk_ctx *found = fk_pipeline_find(ctx, NAME);
    if (!found)
        return (fk_http_client_codec_status){ 0 };

    const struct codec *codec = fk_state(found);
    return (fk_http_client_codec_status){
        .is_ready = codec->read_state == READ_IDLE && codec->write_state == WRITE_IDLE &&
                    fk_is_open(ctx) && !fk_peer_has_hung_up(ctx),
        .is_unanswered = codec->read_state == READ_WAITING,
        .problem = codec->problem,
    };
}

const fk_bytes *fk_http_find_response_header(const fk_http_response *response, fk_bytes name)
{
    fk_http_request same = { .headers = response->headers, .header_count = response->header_count };

    return fk_http_find_header(&same, name);
}
