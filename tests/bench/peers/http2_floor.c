/*
 * http2_floor PORT: the least that an HTTP/2 server can do, as a lower bound on cost.
 *
 * It decodes each HEADERS frame with nghttp2's HPACK, checks nothing, and answers. It relies on
 * frames that arrive whole and on windows that stay open; the load generator notices if they do
 * not.
 */
#include "tests/bench/peers/loopback.h"

#include <nghttp2/nghttp2.h>
#include <string.h>
#include <unistd.h>

enum { HEADER_SIZE = 9, ID_OFFSET = 5, PREFACE_SIZE = 24, INPUT_SIZE = 1 << 13 };

/* The stream's id goes in place of the underscores. */
static const char head[] = "\0\0\23\1\4____\x88\17\20\12text/plain\17\15\00213";
static const char body[] = "\0\0\15\0\1____Hello, World!";
static const char settings_and_ack[] = "\0\0\0\4\0\0\0\0\0\0\0\0\4\1\0\0\0\0";

static nghttp2_hd_inflater *decoders[MAX_FD];

static void decode(nghttp2_hd_inflater *decoder, const uint8_t *block, size_t size)
{
    for (int flags = 0; !(flags & NGHTTP2_HD_INFLATE_FINAL);) {
        nghttp2_nv field;
        ssize_t used = nghttp2_hd_inflate_hd2(decoder, &field, &flags, block, size, 1);
        if (used < 0)
            errx(1, "a field block cannot be decoded");
        block += used;
        size -= (size_t)used;
    }
    nghttp2_hd_inflate_end_headers(decoder);
}

static char *put_frame(char *out, const char *frame, size_t size, const uint8_t *request)
{
    memcpy(out, frame, size);
    memcpy(out + ID_OFFSET, request + ID_OFFSET, sizeof(uint32_t));
    return out + size;
}

static void serve(int fd)
{
    static uint8_t in[INPUT_SIZE];
    static char out[INPUT_SIZE / HEADER_SIZE * (sizeof head + sizeof body)];
    ssize_t len = recv(fd, in, sizeof in, 0);
    const uint8_t *frame = in;
    char *end = out;

    if (!decoders[fd]) {
        if (nghttp2_hd_inflate_new(&decoders[fd]))
            errx(1, "out of memory");
        frame += PREFACE_SIZE;
        end = mempcpy(end, settings_and_ack, sizeof settings_and_ack - 1);
    }
    if (len <= 0) {
        nghttp2_hd_inflate_del(decoders[fd]);
        decoders[fd] = NULL;
        close(fd);
        return;
    }
    for (size_t size; frame + HEADER_SIZE <= in + len; frame += HEADER_SIZE + size) {
        size = (size_t)frame[1] << 8 | frame[2];
        if (frame[3] != NGHTTP2_HEADERS)
            continue;
        decode(decoders[fd], frame + HEADER_SIZE, size);
        end = put_frame(put_frame(end, head, sizeof head - 1, frame), body, sizeof body - 1, frame);
    }
    if (end > out)
        send(fd, out, (size_t)(end - out), 0);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "expected PORT");
    serve_forever(argv[1], serve);
}
