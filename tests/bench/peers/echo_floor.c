/* echo_floor PORT: system calls and nothing else. A short write closes the connection. */
#include "tests/bench/peers/loopback.h"

#include <unistd.h>

static void echo(int fd)
{
    static char in[1 << 16];
    ssize_t len = recv(fd, in, sizeof in, 0);

    if (len <= 0 || send(fd, in, (size_t)len, 0) != len)
        close(fd);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "expected PORT");
    serve_forever(argv[1], echo);
}
