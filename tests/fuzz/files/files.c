/*
 * Static files and compression. The input is a path and header lines, and perhaps an empty line
 * and a body. Without a body it asks for a file, in a folder whose links lead in and out of it.
 * With one, the body is decompressed as it arrives in pieces, and zlib in one call is the model.
 */
#include "tests/fuzz/fuzz.h"

#include <fyke/compress.h>
#include <fyke/static.h>

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define ZLIB_CONST
#include <zlib.h>

#define CONTENT FK_LIT("0123456789abcdefghijklmnopqrstuvwxyz")

enum { MAX_FIELDS = 16, MAX_BODY = 200000, GZIP_WBITS = MAX_WBITS + 16 };

static char folder[] = "/tmp/fyke-fuzz-XXXXXX";
static char root[sizeof folder + sizeof "/root"];

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_folder(void)
{
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static void make_file(int at, const char *name, fk_bytes content)
{
    int fd = openat(at, name, O_WRONLY | O_CREAT, 0600);

    CHECK(write(fd, content.ptr, content.len) == (ssize_t)content.len);
    CHECK(futimens(fd, (struct timespec[]){ { 784111777, 0 }, { 784111777, 0 } }) == 0);
    close(fd);
}

/* Every file that may be served has the same content. */
static void make_folder(void)
{
    CHECK(mkdtemp(folder) && atexit(remove_folder) == 0);
    snprintf(root, sizeof root, "%s/root", folder);
    CHECK(mkdir(root, 0700) == 0);

    int at = open(root, O_PATH);
    CHECK(mkdirat(at, "d", 0700) == 0 && mkfifoat(at, "fifo", 0600) == 0);
    make_file(at, "a.txt", CONTENT);
    make_file(at, "d/index.html", CONTENT);
    make_file(at, ".s", FK_LIT("secret"));
    make_file(at, "../s", FK_LIT("secret"));
    CHECK(symlinkat("..", at, "up") == 0 && symlinkat(folder, at, "abs") == 0);
    CHECK(symlinkat("..", at, "d/up") == 0 && symlinkat("../../s", at, "d/s") == 0);
    close(at);
}

/* Expands all of `in`, as zlib does with enough room. Returns the status that this deserves. */
static int expand(fk_bytes in, bool is_gzip, fk_buf *out)
{
    z_stream zlib = { .next_in = (const Bytef *)in.ptr,
                      .avail_in = (uInt)in.len,
                      .next_out = (Bytef *)fk_buf_reserve(out, MAX_BODY + 1),
                      .avail_out = MAX_BODY + 1 };
    int result = inflateInit2(&zlib, is_gzip ? GZIP_WBITS : MAX_WBITS);

    while (result == Z_OK) {
        result = inflate(&zlib, Z_FINISH);
        if (result == Z_STREAM_END && zlib.avail_in > 0)
            result = is_gzip ? inflateReset(&zlib) : Z_DATA_ERROR;
    }
    inflateEnd(&zlib);
    fk_buf_commit(out, MAX_BODY + 1 - zlib.avail_out);
    return zlib.avail_out == 0 ? 413 : result == Z_STREAM_END ? 200 : 400;
}

static const fk_bytes *field_of(const fk_http_response *response, const char *name)
{
    fk_http_request fields = { .headers = response->headers,
                               .header_count = response->header_count };

    return fk_http_find_header(&fields, fk_text(name));
}

static bool mentions(const fk_http_request *request, const char *name, const char *word)
{
    for (size_t i = 0; i < request->header_count; i++) {
        fk_bytes value = request->headers[i].value;
        for (; fk_equal_nocase(request->headers[i].name, fk_text(name));
             value = fk_skip(value, 1)) {
            if (value.len < strlen(word))
                break;
            if (fk_equal_nocase(fk_slice(value, 0, strlen(word)), fk_text(word)))
                return true;
        }
    }
    return false;
}

/* `range` is a Content-Range, and `rest` starts with the bytes that it names. Returns how many. */
static size_t check_range(fk_bytes range, fk_bytes rest)
{
    char *text = to_string(range);
    char *end;
    CHECK(starts_with(range, "bytes "));
    size_t first = strtoul(text + strlen("bytes "), &end, 10);
    size_t last = strtoul(end + 1, &end, 10);

    CHECK(first <= last && last < CONTENT.len && strtoul(end + 1, NULL, 10) == CONTENT.len);
    CHECK(fk_starts_with(rest, fk_slice(CONTENT, first, last + 1 - first)));
    free(text);
    return last + 1 - first;
}

static void check_parts(fk_embedded *channel, uint64_t length)
{
    fk_buf body = { 0 };
    size_t total = 0;

    for (const fk_http_chunk *chunk;
         (chunk = FK_AS(fk_http_chunk, fk_embedded_next_written(channel)));)
        fk_buf_put(&body, chunk->data);
    CHECK(fk_buf_len(&body) == length);
    for (fk_bytes rest = fk_buf_bytes(&body), line; fk_split(&rest, '\n', &line);) {
        if (starts_with(line, "Content-Range: "))
            total += check_range(fk_skip(line, strlen("Content-Range: ")), fk_skip(rest, 2));
    }
    CHECK(total > 1 && total <= CONTENT.len);
    fk_buf_clear(&body);
}

static void check_whole(const fk_http_request *request, const fk_http_response *response)
{
    fk_buf plain = { 0 };

    if (field_of(response, "content-encoding")) {
        CHECK(mentions(request, "accept-encoding", "gzip") ||
              mentions(request, "accept-encoding", "*"));
        CHECK(expand(response->body, true, &plain) == 200);
    } else {
        fk_buf_put(&plain, response->body);
    }
    CHECK_SAME(fk_buf_bytes(&plain), CONTENT);
    fk_buf_clear(&plain);
}

static void fuzz_file(const fk_http_request *request)
{
    fk_static_options files = { .root = root };
    fk_http_compressor_options compressor = { .min_size = CONTENT.len };
    fk_embedded *channel;

    if (!root[0])
        make_folder();
    CHECK(fk_embedded_new(&channel, FK_PIPELINE(fk_http_compressor(&compressor),
                                                fk_static_files(&files))) == 0);
    fk_embedded_feed_msg(channel, FK_MSG(fk_http_request, request));

    const fk_http_response *response = FK_AS(fk_http_response, fk_embedded_next_written(channel));
    int status = response->status;
    if (status == 206 || status == 416)
        CHECK(mentions(request, "range", ""));
    if (status == 0)
        check_whole(request, response);
    else if (status == 206 && response->body_follows)
        check_parts(channel, response->length);
    else if (status == 206)
        CHECK(check_range(*field_of(response, "content-range"), response->body) ==
              response->body.len);
    else if (status == 301)
        CHECK(starts_with(*field_of(response, "location"), "./"));
    else if (status == 304)
        CHECK(mentions(request, "if-none-match", "") ||
              mentions(request, "if-modified-since", ":"));
    else if (status == 412)
        CHECK(mentions(request, "if-match", "") || mentions(request, "if-unmodified-since", ":"));
    else
        CHECK(status == 400 || status == 404 || status == 416);
    CHECK(!fk_embedded_next_written(channel).type);
    fk_embedded_free(channel);
}

static void fuzz_body(fk_bytes body, bool is_gzip)
{
    fk_http_header coding = { FK_LIT("Content-Encoding"), fk_text(is_gzip ? "gzip" : "deflate") };
    fk_http_request head = { .headers = &coding, .header_count = 1, .body_follows = true };
    fk_http_decompressor_options options = { .max_body = MAX_BODY };
    fk_buf expected = { 0 };
    fk_buf got = { 0 };
    fk_embedded *channel;
    bool is_whole = false;

    CHECK(fk_embedded_new(&channel, FK_PIPELINE(fk_http_decompressor(&options))) == 0);
    fk_embedded_feed_msg(channel, FK_MSG(fk_http_request, &head));
    for (struct splitter splitter = in_pieces(body); next_piece(&splitter);) {
        fk_embedded_feed_msg(channel,
                             FK_MSG(fk_http_chunk, &(fk_http_chunk){ .data = splitter.piece }));
        if (splitter.piece.len % 2)
            fk_embedded_move(channel, NULL);
    }
    fk_embedded_feed_msg(channel, FK_MSG(fk_http_chunk, &(fk_http_chunk){ .last = true }));

    CHECK(FK_AS(fk_http_request, fk_embedded_next_read(channel))->header_count == 0);
    for (const fk_http_chunk *chunk;
         (chunk = FK_AS(fk_http_chunk, fk_embedded_next_read(channel)));) {
        fk_buf_put(&got, chunk->data);
        is_whole = chunk->last;
    }
    const fk_http_response *refusal = FK_AS(fk_http_response, fk_embedded_next_written(channel));
    CHECK(expand(body, is_gzip, &expected) == (refusal ? refusal->status : 200));
    CHECK(is_whole == !refusal);
    if (is_whole)
        CHECK_SAME(fk_buf_bytes(&got), fk_buf_bytes(&expected));
    fk_buf_clear(&expected);
    fk_buf_clear(&got);
    fk_embedded_free(channel);
}

void fuzz(fk_bytes input)
{
    fk_http_header headers[MAX_FIELDS];
    fk_http_request request = { .method = FK_LIT("GET"), .headers = headers };

    fk_split(&input, '\n', &request.path);
    for (fk_bytes line; input.len > 0 && request.header_count < MAX_FIELDS;) {
        fk_split(&input, '\n', &line);
        if (line.len == 0) {
            fuzz_body(input, !fk_equal(request.path, FK_LIT("deflate")));
            return;
        }
        fk_split(&line, ':', &headers[request.header_count].name);
        headers[request.header_count++].value = line;
    }
    fuzz_file(&request);
}
