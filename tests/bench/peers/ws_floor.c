/*
 * ws_floor PORT: the least that a WebSocket echo server can do, as a lower bound on cost.
 *
 * It unmasks each frame and checks nothing, not even UTF-8. It relies on frames that are under
 * 64 KiB and arrive whole, and closes the connection if one does not.
 */
#include "tests/bench/peers/loopback.h"

#include <string.h>
#include <unistd.h>

enum { LENGTH_BITS = 127, LENGTH_FOLLOWS = 126, MASK_SIZE = 4, INPUT_SIZE = 1 << 17 };

static const char switched[] = "HTTP/1.1 101 Switching Protocols\r\n\r\n";

/* It works in whole words, so both buffers need room for one beyond `size`. */
static void unmask(uint8_t *restrict to, const uint8_t *restrict key, size_t size)
{
    uint32_t mask, word;

    memcpy(&mask, key, MASK_SIZE);
    for (size_t i = 0; i < size; i += sizeof word) {
        memcpy(&word, key + MASK_SIZE + i, sizeof word);
        word ^= mask;
        memcpy(to + i, &word, sizeof word);
    }
}

static bool echo(int fd)
{
    static uint8_t in[INPUT_SIZE + MASK_SIZE], out[sizeof in];
    ssize_t len = recv(fd, in, INPUT_SIZE, 0);
    uint8_t *end = out;

    if (len <= 0)
        return false;
    if (in[0] == 'G')
        return send(fd, switched, sizeof switched - 1, 0) > 0;
    for (const uint8_t *frame = in; frame < in + len;) {
        size_t head = 2, size = frame[1] & LENGTH_BITS;
        if (size == LENGTH_FOLLOWS) {
            head = 4;
            size = (size_t)frame[2] << 8 | frame[3];
        }
        if (head + MASK_SIZE + size > (size_t)(in + len - frame))
            return false;
        memcpy(end, frame, 4);
        end[1] &= LENGTH_BITS;
        unmask(end + head, frame + head, size);
        frame += head + MASK_SIZE + size;
        end += head + size;
    }
    return send(fd, out, (size_t)(end - out), 0) == end - out;
}

static void serve(int fd)
{
    if (!echo(fd))
        close(fd);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "expected PORT");
    serve_forever(argv[1], serve);
}
