/*
 * Expands request bodies, like Netty's HttpContentDecompressor. One read can expand a thousandfold,
 * so the work is done a piece at a time, over several turns if need be. The channel is paused
 * meanwhile, so there is never more than one body, and requests keep their order.
 *
 * zlib cannot save a stream, but it can start between two deflate blocks, given the last 32 KiB of
 * output. So a streamed body keeps a checkpoint at a recent boundary, and the input since then.
 * After a move it expands that input again, and drops the output that was passed on before. zlib
 * verifies no checksum when it starts there, so this file reads the trailer itself.
 */
#include "lib/web/field.h"
#include "lib/web/gzip.h"
#include "lib/web/negotiation.h"

#include <fyke/compress.h>
#include <fyke/migration.h>

#include <errno.h>
#include <sys/param.h>

/* A handler is not told when another resumes the channel, so it looks again this often. */
#define PAUSE_POLL FK_MS(5)

enum { DECOMPRESSOR_STATE_VERSION = 1 };

enum { DEFAULT_MAX_BODY = 64 << 20, GZIP_WBITS = MAX_WBITS + 16, WINDOW_SIZE = 1 << MAX_WBITS };

/*
 * A checkpoint copies the window, so checkpoints are at least the first of these apart, in input
 * or output. One is given up if the input since then exceeds the second.
 */
enum { CHECKPOINT_DISTANCE = 64 << 10, MAX_KEPT_INPUT = 1 << 20 };

/* Flags in a z_stream's `data_type`, whose lowest bits count the unused ones of the last byte. */
enum { UNUSED_BITS = 7, IN_LAST_BLOCK = 64, AT_BOUNDARY = 128 };

/* In gzip another member may follow the end. The values are part of the saved state. */
enum body_part {
    IN_HEADER,
    IN_BLOCKS,
    IN_TRAILER,
    AT_END,
};

struct position {
    enum body_part part;
    uint32_t check, size; /* of this member's output */
    size_t expanded;      /* of all the members */
};

/* It is at the start of `in`. */
struct checkpoint {
    bool exists;
    struct position position;
    unsigned bits; /* of the first byte, which belong to the next block */
    fk_buf window;
};

struct body {
    uint32_t id;
    bool is_streamed;
    bool is_gzip;
    fk_msg end; /* kept: the whole request, or the last chunk once it is here, without their data */
    fk_buf in, out;
    size_t read;      /* of `in` */
    size_t passed_on; /* of the output; after a move, more than has been expanded */
    struct position position;
    struct checkpoint checkpoint;
    z_stream zlib;
};

struct decompressor {
    struct body *body; /* or NULL */
    struct gzip_quota quota;
};

static void free_body(struct body *body)
{
    if (!body)
        return;
    inflateEnd(&body->zlib);
    fk_msg_drop(&body->end);
    fk_buf_clear(&body->in);
    fk_buf_clear(&body->out);
    fk_buf_clear(&body->checkpoint.window);
    fk_free(body);
}

static void refuse(fk_ctx *ctx, uint32_t id, bool is_streamed, const fk_http_problem *problem)
{
    fk_http_header accepted = { FK_LIT("Accept-Encoding"), FK_LIT("gzip, deflate") };
    fk_buf text = { 0 };

    fk_buf_printf(&text, "{\"error\":\"%s\"}", problem->cause);
    fk_http_respond(ctx, &(fk_http_response){ .id = id,
                                              .status = problem->status,
                                              .content_type = "application/json",
                                              .headers = &accepted,
                                              .header_count = problem->status == 415,
                                              .body = fk_buf_bytes(&text),
                                              .close = is_streamed });
    fk_buf_clear(&text);
}

/* Expanding. */

static void drop_input(struct body *body, size_t len)
{
    fk_buf_consume(&body->in, len);
    body->read -= len;
}

/* Call it at a boundary. Without memory, the last checkpoint stays. */
static void advance_checkpoint(struct body *body)
{
    struct checkpoint *checkpoint = &body->checkpoint;
    size_t distance = MAX(body->read, body->position.expanded - checkpoint->position.expanded);
    if (!body->is_streamed || (checkpoint->exists && distance < CHECKPOINT_DISTANCE))
        return;

    fk_buf window = { 0 };
    uInt len = 0;
    Bytef *room = (Bytef *)fk_buf_reserve(&window, WINDOW_SIZE);
    if (!room)
        return;
    inflateGetDictionary(&body->zlib, room, &len);
    fk_buf_commit(&window, len);
    fk_buf_clear(&checkpoint->window);
    *checkpoint = (struct checkpoint){ .exists = true,
                                       .position = body->position,
                                       .bits = (unsigned)body->zlib.data_type & UNUSED_BITS,
                                       .window = window };
    drop_input(body, body->read - (checkpoint->bits > 0));
}

/* Calls zlib once, up to the next boundary. Returns its result. */
static int inflate_block(struct body *body)
{
    struct position *position = &body->position;
    z_stream *zlib = &body->zlib;
    const Bytef *in = (const Bytef *)fk_skip(fk_buf_bytes(&body->in), body->read).ptr;
    const Bytef *out = zlib->next_out;

    zlib->next_in = in;
    int result = inflate(zlib, Z_BLOCK);
    uInt len = (uInt)(zlib->next_out - out);
    bool is_at_boundary = (zlib->data_type & (AT_BOUNDARY | IN_LAST_BLOCK)) == AT_BOUNDARY;

    body->read += (size_t)(zlib->next_in - in);
    fk_buf_commit(&body->out, len);
    position->check = (uint32_t)(body->is_gzip ? crc32 : adler32)(position->check, out, len);
    position->size += len;
    position->expanded += len;
    if (is_at_boundary && position->part == IN_HEADER) {
        *position = (struct position){ .part = IN_BLOCKS,
                                       .check = body->is_gzip ? 0 : 1,
                                       .expanded = position->expanded };
        inflateReset2(zlib, -MAX_WBITS);
        zlib->data_type = AT_BOUNDARY;
    }
    if (is_at_boundary)
        advance_checkpoint(body);
    if (result == Z_STREAM_END)
        position->part = IN_TRAILER;
    return result;
}

/* Goes on until the blocks end, or the input or the room that zlib was given. */
static int inflate_blocks(struct body *body)
{
    int result;

    do
        result = inflate_block(body);
    while ((result == Z_OK || result == Z_BUF_ERROR) && body->zlib.data_type & AT_BOUNDARY);
    return result;
}

/* Takes the trailer if all of it is here. Returns false if it is wrong. */
static bool read_trailer(struct body *body)
{
    const struct position *position = &body->position;
    fk_bytes rest = fk_skip(fk_buf_bytes(&body->in), body->read);
    uint64_t trailer;

    if (!(body->is_gzip ? fk_take_le(&rest, 8, &trailer) : fk_take_be(&rest, 4, &trailer)))
        return true;
    body->read = fk_buf_len(&body->in) - rest.len;
    body->position.part = AT_END;
    return trailer == (body->is_gzip ? (uint64_t)position->size << 32 : 0) + position->check;
}

/* Expands up to a piece. `*has_more` tells whether there is more to do without further input. */
static const fk_http_problem *inflate_piece(fk_ctx *ctx, struct decompressor *self, bool *has_more)
{
    const fk_http_decompressor_options *options = fk_config(ctx);
    struct body *body = self->body;
    struct position *position = &body->position;
    z_stream *zlib = &body->zlib;
    size_t offered = MIN(fk_buf_len(&body->in) - body->read, GZIP_PIECE);

    *has_more = false;
    if (position->part == AT_END && offered == 0)
        return NULL;
    if (position->part == AT_END && (!body->is_gzip || inflateReset2(zlib, GZIP_WBITS) != Z_OK))
        WEB_REFUSE(400, "the compressed body goes on after its end");
    if (position->part == AT_END)
        position->part = IN_HEADER;
    zlib->avail_in = (uInt)offered;
    zlib->next_out = (Bytef *)fk_buf_reserve(&body->out, GZIP_PIECE);
    zlib->avail_out = GZIP_PIECE;
    if (!zlib->next_out || fk_loop_spare_memory(fk_loop_of(ctx)) == 0)
        return web_no_memory();

    int result = position->part == IN_TRAILER ? Z_OK : inflate_blocks(body);
    self->quota.used += offered - zlib->avail_in + GZIP_PIECE - zlib->avail_out;
    if (position->expanded > (options && options->max_body ? options->max_body : DEFAULT_MAX_BODY))
        WEB_REFUSE(413, "the body is too large once it is decompressed");
    if (result == Z_MEM_ERROR)
        return web_no_memory();
    if ((result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR) ||
        (position->part == IN_TRAILER && !read_trailer(body)))
        WEB_REFUSE(400, "the compressed body is damaged");

    /* The next checkpoint may need some bits of the last byte. */
    body->checkpoint.exists &= body->read <= MAX_KEPT_INPUT;
    if (!body->checkpoint.exists && body->read > 0)
        drop_input(body, body->read - 1);
    *has_more = position->part != IN_TRAILER &&
                (body->read < fk_buf_len(&body->in) || zlib->avail_out == 0);
    return NULL;
}

/* Requests. */

/* Fires a request without the fields that described the compressed body. */
static const fk_http_problem *fire_request(fk_ctx *ctx, fk_http_request request)
{
    fk_http_header *headers = fk_alloc(request.header_count * sizeof *headers);
    size_t count = 0;
    if (!headers)
        return web_no_memory();

    for (size_t i = 0; i < request.header_count; i++) {
        fk_bytes name = request.headers[i].name;
        if (!fk_equal_nocase(name, FK_LIT("content-encoding")) &&
            !fk_equal_nocase(name, FK_LIT("content-length")))
            headers[count++] = request.headers[i];
    }
    request.headers = headers;
    request.header_count = count;
    request.length = 0;
    fk_fire_read(ctx, FK_MSG(fk_http_request, &request));
    fk_free(headers);
    return NULL;
}

/* All the input has been expanded. */
static const fk_http_problem *fire_end(fk_ctx *ctx, const struct body *body)
{
    if (body->position.part != AT_END)
        WEB_REFUSE(400, "the compressed body ends too soon");
    if (body->is_streamed) {
        fk_fire_read(ctx, body->end);
        return NULL;
    }
    fk_http_request request = *FK_AS(fk_http_request, body->end);
    request.body = fk_buf_bytes(&body->out);
    return fire_request(ctx, request);
}

/* The close is for a handler that has begun its response to a streamed body: ours is then dropped.
 */
static void end_body(fk_ctx *ctx, struct decompressor *self, const fk_http_problem *problem)
{
    struct body *body = self->body;

    self->body = NULL;
    if (!problem)
        problem = fire_end(ctx, body);
    if (problem)
        refuse(ctx, body->id, body->is_streamed, problem);
    if (problem && body->is_streamed)
        fk_close(ctx);
    free_body(body);
}

static void fire_output(fk_ctx *ctx, struct body *body)
{
    size_t expanded = body->position.expanded;

    if (expanded > body->passed_on) {
        fk_bytes out = fk_buf_bytes(&body->out);
        fk_http_chunk chunk = { .id = body->id,
                                .data = fk_skip(out, out.len - (expanded - body->passed_on)) };
        body->passed_on = expanded;
        fk_fire_read(ctx, FK_MSG(fk_http_chunk, &chunk));
    }
    fk_buf_clear(&body->out);
}

/* Goes on until it needs input, its quota has run out, or a handler that reads chunks pauses. */
static void expand(fk_ctx *ctx, struct decompressor *self)
{
    struct body *body = self->body;
    const fk_http_problem *problem = NULL;

    fk_resume(ctx);
    for (bool has_more = true; has_more && !problem && fk_is_open(ctx);) {
        bool is_held_up = body->is_streamed && fk_is_paused(ctx);
        if (is_held_up || !gzip_has_quota(ctx, &self->quota)) {
            fk_pause(ctx);
            fk_set_deadline(ctx, is_held_up ? PAUSE_POLL : 0);
            return;
        }
        problem = inflate_piece(ctx, self, &has_more);
        if (!problem && body->is_streamed)
            fire_output(ctx, body);
    }
    if (fk_is_open(ctx) && (problem || body->end.type))
        end_body(ctx, self, problem);
}

/* `end` is the message to fire after this data, if it is the last. */
static void add_input(fk_ctx *ctx, struct decompressor *self, fk_bytes data, fk_msg end)
{
    fk_buf_put(&self->body->in, data);
    if (self->body->in.failed || (end.type && fk_msg_keep(&self->body->end, end) < 0))
        end_body(ctx, self, web_no_memory());
    else
        expand(ctx, self);
}

/* NULL without memory. */
static struct body *new_body(uint32_t id, bool is_streamed, bool is_gzip)
{
    struct body *body = fk_alloc(sizeof *body);
    if (!body)
        return NULL;

    *body = (struct body){ .id = id,
                           .is_streamed = is_streamed,
                           .is_gzip = is_gzip,
                           .checkpoint.exists = is_streamed,
                           .zlib = gzip_stream() };
    if (inflateInit2(&body->zlib, is_gzip ? GZIP_WBITS : MAX_WBITS) == Z_OK)
        return body;
    fk_free(body);
    return NULL;
}

/* `codings` is what follows the first. */
static const fk_http_problem *start_body(struct decompressor *self, const fk_http_request *request,
                                         fk_bytes coding, struct web_list codings)
{
    bool is_gzip = fk_equal_nocase(web_plain_coding(coding), FK_LIT("gzip"));

    if (!(is_gzip || fk_equal_nocase(coding, FK_LIT("deflate"))) ||
        fk__web_list_next(&codings, &coding))
        WEB_REFUSE(415, "Content-Encoding must be either gzip or deflate");
    assert(!self->body && "a paused channel reads no further request");

    self->body = new_body(request->id, request->body_follows, is_gzip);
    return self->body ? NULL : web_no_memory();
}

static void read_request(fk_ctx *ctx, struct decompressor *self, const fk_http_request *request)
{
    struct web_list codings = web_request_list(request, "content-encoding");
    fk_bytes coding = { 0 };
    bool is_coded = false;

    while (!is_coded && fk__web_list_next(&codings, &coding))
        is_coded = !fk_equal_nocase(coding, FK_LIT("identity"));
    if (!is_coded || (request->body.len == 0 && !request->body_follows)) {
        fk_fire_read(ctx, FK_MSG(fk_http_request, request));
        return;
    }
    const fk_http_problem *problem = start_body(self, request, coding, codings);
    fk_http_request head = *request;

    head.body = FK_LIT("");
    if (problem)
        refuse(ctx, request->id, request->body_follows, problem);
    else if (!request->body_follows)
        add_input(ctx, self, request->body, FK_MSG(fk_http_request, &head));
    else if ((problem = fire_request(ctx, head)))
        end_body(ctx, self, problem);
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    struct decompressor *self = fk_state(ctx);
    const fk_http_request *request = FK_AS(fk_http_request, msg);
    const fk_http_chunk *chunk = FK_AS(fk_http_chunk, msg);

    if (request) {
        read_request(ctx, self, request);
    } else if (chunk && self->body && self->body->id == chunk->id) {
        fk_http_chunk end = *chunk;
        end.data = FK_LIT("");
        add_input(ctx, self, chunk->data,
                  chunk->last ? FK_MSG(fk_http_chunk, &end) : (fk_msg){ 0 });
    } else {
        fk_fire_read(ctx, msg);
    }
}

static void on_deadline(fk_ctx *ctx)
{
    struct decompressor *self = fk_state(ctx);

    self->quota.used = 0;
    if (self->body)
        expand(ctx, self);
}

static void on_removed(fk_ctx *ctx)
{
    struct decompressor *self = fk_state(ctx);

    if (self->body && fk_is_open(ctx))
        fk_fail(ctx, -ECANCELED);
    free_body(self->body);
}

/* Moving. */

/* A body that has all arrived is expanded here first. */
static int on_save(fk_ctx *ctx, fk_buf *state)
{
    const struct body *body = ((const struct decompressor *)fk_state(ctx))->body;
    if (!body)
        return 0;
    if (body->end.type || !body->checkpoint.exists)
        return -EAGAIN;

    const struct checkpoint *checkpoint = &body->checkpoint;
    fk_save_number(state, DECOMPRESSOR_STATE_VERSION);
    fk_save_number(state, body->id);
    fk_save_number(state, body->is_gzip);
    fk_save_number(state, body->passed_on);
    fk_save_number(state, checkpoint->position.part);
    fk_save_number(state, checkpoint->position.check);
    fk_save_number(state, checkpoint->position.size);
    fk_save_number(state, checkpoint->position.expanded);
    fk_save_number(state, checkpoint->bits);
    fk_save_bytes(state, fk_buf_bytes(&checkpoint->window));
    fk_save_bytes(state, fk_buf_bytes(&body->in));
    return 0;
}

/* Sets zlib to the checkpoint. Returns 0 or -errno. */
static int start_at_checkpoint(struct body *body)
{
    const struct checkpoint *checkpoint = &body->checkpoint;
    fk_bytes window = fk_buf_bytes(&checkpoint->window);

    body->position = checkpoint->position;
    if (body->position.part == IN_HEADER)
        return 0;
    body->read = checkpoint->bits > 0;
    if (body->position.part != IN_BLOCKS || body->read > fk_buf_len(&body->in))
        return -EPROTO;

    inflateReset2(&body->zlib, -MAX_WBITS);
    if (checkpoint->bits > 0)
        inflatePrime(&body->zlib, (int)checkpoint->bits,
                     (unsigned char)body->in.start[0] >> (8 - checkpoint->bits));
    return inflateSetDictionary(&body->zlib, (const Bytef *)window.ptr, (uInt)window.len) == Z_OK
               ? 0
               : -ENOMEM;
}

/* Work that was waiting goes on at the deadline, which moves too. */
static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    struct decompressor *self = fk_state(ctx);
    fk_saved saved = { .rest = state };

    if (state.len == 0)
        return 0;
    if (fk_restore_number(&saved) != DECOMPRESSOR_STATE_VERSION)
        return -EPROTO;
    uint32_t id = (uint32_t)fk_restore_number(&saved);
    struct body *body = self->body = new_body(id, true, fk_restore_number(&saved));
    if (!body)
        return -ENOMEM;

    struct checkpoint *checkpoint = &body->checkpoint;
    body->passed_on = fk_restore_number(&saved);
    checkpoint->position.part = (enum body_part)fk_restore_number(&saved);
    checkpoint->position.check = (uint32_t)fk_restore_number(&saved);
    checkpoint->position.size = (uint32_t)fk_restore_number(&saved);
    checkpoint->position.expanded = fk_restore_number(&saved);
    checkpoint->bits = fk_restore_number(&saved) & UNUSED_BITS;
    fk_buf_put(&checkpoint->window, fk_restore_bytes(&saved));
    fk_buf_put(&body->in, fk_restore_bytes(&saved));
    if (checkpoint->window.failed || body->in.failed)
        return -ENOMEM;
    return fk_restored_all(&saved) && body->passed_on >= checkpoint->position.expanded
               ? start_at_checkpoint(body)
               : -EPROTO;
}

fk_stage fk_http_decompressor(const fk_http_decompressor_options *options)
{
    static const fk_handler handler = {
        .name = "decompressor",
        .config_size = sizeof(fk_http_decompressor_options),
        .state_size = sizeof(struct decompressor),
        .on_removed = on_removed,
        .on_read = on_read,
        .on_deadline = on_deadline,
        .on_save = on_save,
        .on_restore = on_restore,
        .state_version = DECOMPRESSOR_STATE_VERSION,
    };

    return (fk_stage){ .handler = &handler, .cfg = options };
}
