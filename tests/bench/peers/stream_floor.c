/*
 * stream_floor PORT: the least that a server of event streams can do, as a lower bound on cost.
 *
 * It parses nothing and has no Redis. A GET subscribes, and any other request sends the one event
 * that the benchmark publishes to every subscriber.
 */
#include "tests/bench/peers/loopback.h"

#include <unistd.h>

static const char subscribed[] = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
                                 "18\r\ndata: subscribe,news,1\n\n\r\n";
static const char event[] = "1a\r\ndata: message,news,hello\n\n\r\n";
static const char published[] = "HTTP/1.1 200 OK\r\nContent-Length: 12\r\n\r\n{\"result\":1}";

static bool is_subscribed[MAX_FD];
static int highest;

static void serve(int fd)
{
    static char in[1 << 13];

    if (recv(fd, in, sizeof in, 0) <= 0) {
        is_subscribed[fd] = false;
        close(fd);
    } else if (in[0] == 'G') {
        is_subscribed[fd] = true;
        highest = fd > highest ? fd : highest;
        send(fd, subscribed, sizeof subscribed - 1, 0);
    } else {
        for (int to = 0; to <= highest; to++)
            if (is_subscribed[to])
                send(to, event, sizeof event - 1, 0);
        send(fd, published, sizeof published - 1, 0);
    }
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "expected PORT");
    serve_forever(argv[1], serve);
}
