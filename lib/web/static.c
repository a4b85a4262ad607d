/*
 * Static files: turns a request's path into a file, and answers with all of it or with ranges. The
 * response is written at once, with the file's bytes or regions of it, so the stage keeps no state.
 */
#include "lib/web/field.h"
#include "lib/web/file_cache.h"
#include "lib/web/negotiation.h"

#include <fyke/log.h>
#include <fyke/static.h>
#include <fyke/url.h>

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_HEADERS = 8, BOUNDARY_SIZE = 17, CONTENT_RANGE_SIZE = 72 };
enum { SIBLING_ETAG_SIZE = WEB_ETAG_SIZE + sizeof "-gzip" };

/* The siblings of a file, in the order of preference. */
static const struct {
    const char *coding, *suffix;
} siblings[] = { { "br", ".br" }, { "zstd", ".zst" }, { "gzip", ".gz" } };

enum { SIBLING_COUNT = sizeof siblings / sizeof *siblings };

/* A response as it is put together. */
struct answer {
    fk_ctx *ctx;
    const fk_http_request *request;
    const fk_static_options *options;
    fk_http_response response;
    fk_http_header headers[MAX_HEADERS];
};

static inline void add_header(struct answer *answer, const char *name, fk_bytes value)
{
    assert(answer->response.header_count < MAX_HEADERS && "the headers fit the array");
    answer->headers[answer->response.header_count++] = (fk_http_header){ fk_text(name), value };
}

/* The cause is a constant that needs no escape. */
static void refuse(struct answer *answer, const fk_http_problem *problem)
{
    char body[128];

    snprintf(body, sizeof body, "{\"error\":\"%s\"}", problem->cause);
    answer->response.status = problem->status;
    answer->response.content_type = "application/json";
    answer->response.body = fk_text(body);
    fk_http_respond(answer->ctx, &answer->response);
}

/* Paths. */

static const fk_http_problem *problem_of(int err)
{
    if (err == -ENOENT || err == -EISDIR)
        WEB_REFUSE(404, "there is no such file");
    if (err == -EACCES || err == -EPERM)
        WEB_REFUSE(403, "the server may not read the file");
    if (err == -EMFILE || err == -ENFILE)
        WEB_REFUSE(503, "the server has too many open files");
    if (err == -ENOMEM)
        return web_no_memory();
    fk_log(FK_LOG_ERROR, "static: cannot read a file: %s", strerror(-err));
    WEB_REFUSE(500, "the server cannot read the file");
}

/*
 * A file has only one spelling, but for its escapes: "//a", "/./a" and "/b%2Fa" find nothing. So
 * they cannot get around a route that guards a folder.
 */
static const fk_http_problem *check_name(fk_bytes name, bool is_first,
                                         const fk_static_options *options)
{
    if (web_contains(name, '\0'))
        WEB_REFUSE(400, "the path has a NUL");
    if (fk_equal(name, FK_LIT(".")) || fk_equal(name, FK_LIT("..")))
        WEB_REFUSE(400, "the path has a . or .. segment");
    if (name.len == 0 || web_contains(name, '/'))
        return problem_of(-ENOENT);

    bool is_well_known = is_first && fk_equal(name, FK_LIT(".well-known"));
    return name.ptr[0] != '.' || options->dotfiles || is_well_known ? NULL : problem_of(-ENOENT);
}

/* Makes the file's path below the root. */
static const fk_http_problem *decode_path(fk_buf *out, fk_bytes path,
                                          const fk_static_options *options)
{
    if (!fk_starts_with(path, FK_LIT("/")))
        return problem_of(-ENOENT);
    for (fk_bytes rest = fk_skip(path, 1), segment; rest.len > 0;) {
        size_t start = fk_buf_len(out);
        bool is_folder = fk_split(&rest, '/', &segment);
        if (fk_percent_decode(out, segment) == -EINVAL)
            WEB_REFUSE(400, "the path has a % without two hexadecimal digits");
        if (out->failed)
            return web_no_memory();

        const fk_http_problem *problem =
            check_name(fk_skip(fk_buf_bytes(out), start), start == 0, options);
        if (problem)
            return problem;
        if (is_folder)
            fk_buf_put(out, FK_LIT("/"));
    }
    if (path.ptr[path.len - 1] == '/')
        fk_buf_put(out, fk_text(options->index ? options->index : "index.html"));
    return out->failed ? web_no_memory() : NULL;
}

/* The address is relative, so it is right under any prefix, and can never name another host. */
static void redirect_to_folder(struct answer *answer)
{
    const fk_http_request *request = answer->request;
    const char *slash = memrchr(request->path.ptr, '/', request->path.len);
    fk_buf location = { 0 };

    fk_buf_put(&location, FK_LIT("."));
    fk_buf_put(&location, fk_skip(request->path, slash ? (size_t)(slash - request->path.ptr) : 0));
    fk_buf_put(&location, request->query.len ? FK_LIT("/?") : FK_LIT("/"));
    fk_buf_put(&location, request->query);
    if (location.failed) {
        refuse(answer, web_no_memory());
    } else {
        answer->response.status = 301;
        add_header(answer, "Location", fk_buf_bytes(&location));
        fk_http_respond(answer->ctx, &answer->response);
    }
    fk_buf_clear(&location);
}

/* Precompressed siblings. */

/* One that is older than its file is out of date. Some tools keep only the time's seconds. */
static struct web_file *open_sibling(const struct answer *answer, struct web_file *file,
                                     fk_buf *path, size_t index)
{
    struct web_file *sibling = NULL;
    size_t len = fk_buf_len(path);

    fk_buf_put(path, fk_text(siblings[index].suffix));
    if (!path->failed &&
        fk__web_file_open(&sibling, fk_loop_of(answer->ctx), answer->options->root,
                          fk_buf_bytes(path)) == 0 &&
        sibling->status.st_mtime < file->status.st_mtime) {
        fk__web_file_release(sibling);
        sibling = NULL;
    }
    fk_buf_truncate(path, len);
    if (!sibling)
        file->missing_siblings |= 1U << index;
    return sibling;
}

/* Returns the sibling that the client wants most and stores its coding, or returns NULL. */
static struct web_file *choose_sibling(const struct answer *answer, struct web_file *file,
                                       fk_buf *path, const char **coding)
{
    struct web_file *best = NULL;
    unsigned best_weight = 0;

    for (size_t i = 0; i < SIBLING_COUNT; i++) {
        unsigned weight = file->missing_siblings & (1U << i)
                              ? 0
                              : fk__web_coding_weight(answer->request, siblings[i].coding);
        struct web_file *sibling =
            weight > best_weight ? open_sibling(answer, file, path, i) : NULL;
        if (!sibling)
            continue;
        if (best)
            fk__web_file_release(best);
        best = sibling;
        best_weight = weight;
        *coding = siblings[i].coding;
    }
    return best;
}

/* Compressors copy the file's time, so two siblings of one size differ only in their coding. */
static fk_bytes format_sibling_etag(char out[SIBLING_ETAG_SIZE], fk_bytes etag, const char *coding)
{
    snprintf(out, SIBLING_ETAG_SIZE, "%.*s-%s\"", (int)etag.len - 1, etag.ptr, coding);
    return fk_text(out);
}

/* Bodies. */

/* A range as bytes or as a region, whichever the file has. The other is empty. */
struct part {
    fk_bytes bytes;
    fk_file_region region;
};

static struct part part_of(const struct web_file *file, struct web_range range)
{
    if (file->fd < 0)
        return (struct part){ .bytes =
                                  fk_slice(fk_buf_bytes(&file->content), range.start, range.len) };
    return (struct part){ .region = { file->fd, (off_t)range.start, range.len } };
}

static void send_part(const struct answer *answer, struct part part)
{
    fk_http_response response = answer->response;

    response.body = part.bytes;
    response.file = part.region.len ? &part.region : NULL;
    fk_http_respond(answer->ctx, &response);
}

static const char *format_range(char out[CONTENT_RANGE_SIZE], struct web_range range, uint64_t size)
{
    snprintf(out, CONTENT_RANGE_SIZE, "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, range.start,
             range.start + range.len - 1, size);
    return out;
}

static void write_chunk(const struct answer *answer, struct part part, bool last)
{
    fk_http_chunk chunk = { .id = answer->response.id,
                            .data = part.bytes,
                            .last = last,
                            .file = part.region.len ? &part.region : NULL };

    fk_write(answer->ctx, FK_MSG(fk_http_chunk, &chunk));
}

/* multipart/byteranges. The text between the parts is made first, so that the length is known. */
static void send_multipart(struct answer *answer, const struct web_file *file,
                           const struct web_ranges *ranges)
{
    char boundary[BOUNDARY_SIZE];
    char range[CONTENT_RANGE_SIZE];
    char type[sizeof "multipart/byteranges; boundary=" + BOUNDARY_SIZE];
    size_t offsets[WEB_MAX_RANGES + 1] = { 0 };
    fk_http_response response = answer->response;
    fk_buf text = { 0 };

    snprintf(boundary, sizeof boundary, "%08x%08x", arc4random(), arc4random());
    snprintf(type, sizeof type, "multipart/byteranges; boundary=%s", boundary);
    for (size_t i = 0; i < ranges->count; i++) {
        fk_buf_printf(&text, "\r\n--%s\r\nContent-Type: %s\r\nContent-Range: %s\r\n\r\n", boundary,
                      response.content_type,
                      format_range(range, ranges->items[i], (uint64_t)file->status.st_size));
        offsets[i + 1] = fk_buf_len(&text);
        response.length += ranges->items[i].len;
    }
    fk_buf_printf(&text, "\r\n--%s--\r\n", boundary);
    if (text.failed) {
        fk_buf_clear(&text);
        fk_http_respond_error(answer->ctx, response.id, 503, web_no_memory()->cause);
        return;
    }
    response.content_type = type;
    response.length += fk_buf_len(&text);
    response.body_follows = true;
    fk_http_respond(answer->ctx, &response);

    fk_bytes all = fk_buf_bytes(&text);
    for (size_t i = 0; i < ranges->count; i++) {
        write_chunk(
            answer,
            (struct part){ .bytes = fk_slice(all, offsets[i], offsets[i + 1] - offsets[i]) },
            false);
        write_chunk(answer, part_of(file, ranges->items[i]), false);
    }
    write_chunk(answer, (struct part){ .bytes = fk_skip(all, offsets[ranges->count]) }, true);
    fk_buf_clear(&text);
}

/* `coding` is that of a sibling, or NULL. */
static void send_file(struct answer *answer, const struct web_file *file, const char *type,
                      const char *coding)
{
    static const fk_http_problem changed = { 412,
                                             "the file is not the version that was asked for" };
    const char *cache_control = answer->options->cache_control;
    uint64_t size = (uint64_t)file->status.st_size;
    struct web_validators validators = file->validators;
    struct web_ranges ranges;
    char range[CONTENT_RANGE_SIZE];
    char etag[SIBLING_ETAG_SIZE];

    if (coding)
        validators.etag = format_sibling_etag(etag, validators.etag, coding);
    int status = fk__web_check_preconditions(answer->request, &validators);
    if (status == 412) {
        refuse(answer, &changed);
        return;
    }
    const fk_http_problem *problem =
        status == 304 ? NULL : fk__web_select_ranges(&ranges, answer->request, &validators, size);
    if (problem) {
        snprintf(range, sizeof range, "bytes */%" PRIu64, size);
        add_header(answer, "Content-Range", fk_text(range));
        refuse(answer, problem);
        return;
    }
    add_header(answer, "ETag", validators.etag);
    add_header(answer, "Cache-Control",
               cache_control ? fk_text(cache_control) : FK_LIT("no-cache"));
    if (status == 304) {
        answer->response.status = 304;
        fk_http_respond(answer->ctx, &answer->response);
        return;
    }
    add_header(answer, "Last-Modified", fk_view(file->date, WEB_DATE_SIZE - 1));
    add_header(answer, "Accept-Ranges", FK_LIT("bytes"));
    add_header(answer, "X-Content-Type-Options", FK_LIT("nosniff"));
    if (coding)
        add_header(answer, "Content-Encoding", fk_text(coding));
    answer->response.content_type = type;

    /* On several parts, Content-Encoding would be taken to describe the whole multipart body. */
    if (ranges.count == 0 || (ranges.count > 1 && coding)) {
        send_part(answer, part_of(file, (struct web_range){ 0, size }));
        return;
    }
    answer->response.status = 206;
    if (ranges.count > 1) {
        send_multipart(answer, file, &ranges);
        return;
    }
    add_header(answer, "Content-Range", fk_text(format_range(range, ranges.items[0], size)));
    send_part(answer, part_of(file, ranges.items[0]));
}

static void send_best_variant(struct answer *answer, struct web_file *file, fk_buf *path)
{
    const fk_static_options *options = answer->options;
    const char *own_type = options->content_type ? options->content_type(fk_buf_bytes(path)) : NULL;
    const char *type = own_type ? own_type : file->type;
    fk_bytes parameters = fk_text(type);
    struct web_file *sibling = NULL;
    const char *coding = NULL;

    if (fk__web_is_compressible(web_take_type(&parameters))) {
        add_header(answer, "Vary", FK_LIT("Accept-Encoding"));
        sibling = choose_sibling(answer, file, path, &coding);
    }
    send_file(answer, sibling ? sibling : file, type, coding);
    if (sibling)
        fk__web_file_release(sibling);
}

static bool only_reads(const fk_http_request *request)
{
    return fk_equal(request->method, FK_LIT("GET")) || fk_equal(request->method, FK_LIT("HEAD"));
}

/* Answers, or returns why not. `decoded` is an empty buffer to work in. */
static const fk_http_problem *serve(struct answer *answer, fk_bytes path, fk_buf *decoded)
{
    if (!only_reads(answer->request)) {
        add_header(answer, "Allow", FK_LIT("GET, HEAD"));
        WEB_REFUSE(405, "a file can only be read, with GET or HEAD");
    }
    const fk_http_problem *problem = decode_path(decoded, path, answer->options);
    if (problem)
        return problem;

    struct web_file *file;
    int err = fk__web_file_open(&file, fk_loop_of(answer->ctx), answer->options->root,
                                fk_buf_bytes(decoded));
    if (err == -EISDIR && path.ptr[path.len - 1] != '/') {
        redirect_to_folder(answer);
        return NULL;
    }
    if (err)
        return problem_of(err);
    send_best_variant(answer, file, decoded);
    fk__web_file_release(file);
    return NULL;
}

bool fk_static_serve(fk_ctx *ctx, const fk_http_request *request, fk_bytes path,
                     const fk_static_options *options)
{
    assert(options && options->root && "static files need a root");
    struct answer answer = { .ctx = ctx, .request = request, .options = options };
    fk_buf decoded = { 0 };

    answer.response = (fk_http_response){ .id = request->id, .headers = answer.headers };
    const fk_http_problem *problem = serve(&answer, path, &decoded);
    fk_buf_clear(&decoded);
    if (problem && options->fallthrough && (problem->status == 404 || problem->status == 405))
        return false;
    if (problem)
        refuse(&answer, problem);
    return true;
}

/* The stage. */

static int on_added(fk_ctx *ctx, const void *cfg)
{
    const fk_static_options *options = cfg;

    (void)ctx;
    if (options && options->root)
        return 0;
    fk_log(FK_LOG_ERROR, "static: the options have no root");
    return -EINVAL;
}

/* With `fallthrough` all streamed bodies go on, and without it none, so a chunk needs no state. */
static void on_read(fk_ctx *ctx, fk_msg msg)
{
    const fk_static_options *options = fk_config(ctx);
    const fk_http_request *request = FK_AS(fk_http_request, msg);
    bool is_taken = request ? !(options->fallthrough && request->body_follows) &&
                                  fk_static_serve(ctx, request, request->path, options)
                            : FK_AS(fk_http_chunk, msg) && !options->fallthrough;

    if (!is_taken)
        fk_fire_read(ctx, msg);
}

/* Refuses a wrong method at the request's head, so that its body is not read. */
static void on_event(fk_ctx *ctx, fk_msg event)
{
    const fk_http_request *head = FK_AS(fk_http_request, event);

    if (!head || only_reads(head) || !fk_static_serve(ctx, head, head->path, fk_config(ctx)))
        fk_fire_event(ctx, event);
}

static void copy_options(fk_copier *copier, void *config)
{
    fk_static_options *options = config;

    options->root = fk_copy_text(copier, options->root);
    options->index = fk_copy_text(copier, options->index);
    options->cache_control = fk_copy_text(copier, options->cache_control);
}

fk_stage fk_static_files(const fk_static_options *options)
{
    static const fk_handler handler = {
        .name = "static",
        .config_size = sizeof(fk_static_options),
        .copy_config = copy_options,
        .on_added = on_added,
        .on_read = on_read,
        .on_event = on_event,
        .on_save = fk_save_nothing,
    };

    return (fk_stage){ .handler = &handler, .cfg = options };
}
