/*
 * relay_floor PORT REDIS-PORT: passes bytes between each client and Redis without a look at them,
 * as a lower bound on the cost of a large value. The client speaks Redis's protocol.
 */
#include "tests/bench/peers/loopback.h"

#include <fcntl.h>
#include <unistd.h>

static const char *redis_port;
static int poller, other_end[MAX_FD];

static void relay(int fd)
{
    static char in[1 << 18];

    if (!other_end[fd]) {
        int redis = loopback_connect(redis_port);
        other_end[fd] = redis;
        other_end[redis] = fd;
        watch_input(poller, redis);
        fcntl(fd, F_SETFL, 0); /* so that a send takes everything */
    }

    ssize_t len = recv(fd, in, sizeof in, 0);
    if (len > 0 && send(other_end[fd], in, (size_t)len, 0) == len)
        return;
    close(other_end[fd]);
    close(fd);
    other_end[other_end[fd]] = 0;
    other_end[fd] = 0;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "expected PORT REDIS-PORT");
    int listener = loopback_listen(argv[1]);

    redis_port = argv[2];
    poller = epoll_create1(0);
    watch_input(poller, listener);
    for (;;)
        serve_turn(poller, listener, relay);
}
