/*
 * http_floor PORT [REDIS-PORT]: the least that an HTTP server can do, as a lower bound on cost.
 *
 * It parses nothing: each blank line counts as a request. With Redis, each becomes "GET key" on one
 * link that is written once a turn, and the key must hold 100 bytes. It relies on requests that
 * arrive whole and on writes that are never short; the load generator notices if they are not.
 */
#include "tests/bench/peers/loopback.h"

#include <string.h>
#include <unistd.h>

#define HEAD(type, length)                                                                         \
    "HTTP/1.1 200 OK\r\nDate: Thu, 01 Jan 1970 00:00:00 GMT\r\nContent-Type: " type                \
    "\r\nContent-Length: " length "\r\n\r\n"

static const char hello[] = HEAD("text/plain", "13") "Hello, World!";
static const char before_value[] = HEAD("application/json", "113") "{\"result\":\"";
static const char get[] = "*2\r\n$3\r\nGET\r\n$3\r\nkey\r\n";

enum {
    VALUE_OFFSET = sizeof "$100\r\n" - 1,
    VALUE_SIZE = 100,
    REPLY_SIZE = VALUE_OFFSET + VALUE_SIZE + 2,
    INPUT_SIZE = 1 << 13,
    MAX_BATCH = INPUT_SIZE / 4, /* the most blank lines in one read */
    MAX_WAITING = 1 << 16,
};

static int redis;
static char commands[MAX_WAITING * sizeof get];
static size_t commands_len;
static int waiting[MAX_WAITING];
static unsigned first_waiting, last_waiting;

static unsigned read_requests(int fd)
{
    static char in[INPUT_SIZE];
    ssize_t len = recv(fd, in, sizeof in, 0);
    unsigned count = 0;

    if (len <= 0) {
        close(fd);
        return 0;
    }
    for (char *at = in; (at = memmem(at, (size_t)(in + len - at), "\r\n\r\n", 4)); at += 4)
        count++;
    return count;
}

static void say_hello(int fd)
{
    static char out[MAX_BATCH * sizeof hello];
    char *end = out;

    for (unsigned count = read_requests(fd); count > 0; count--)
        end = mempcpy(end, hello, sizeof hello - 1);
    if (end > out)
        send(fd, out, (size_t)(end - out), 0);
}

static void ask_redis(int fd)
{
    for (unsigned count = read_requests(fd); count > 0; count--) {
        if (last_waiting - first_waiting == MAX_WAITING)
            errx(1, "too many requests wait for Redis");
        waiting[last_waiting++ % MAX_WAITING] = fd;
        memcpy(commands + commands_len, get, sizeof get - 1);
        commands_len += sizeof get - 1;
    }
}

static void relay_replies(void)
{
    static char in[1 << 20];
    static size_t held;
    char out[sizeof before_value + REPLY_SIZE];
    ssize_t len = recv(redis, in + held, sizeof in - held, 0);
    const char *reply = in;

    if (len <= 0)
        errx(1, "the link to Redis is lost");
    for (held += (size_t)len; held >= REPLY_SIZE; held -= REPLY_SIZE, reply += REPLY_SIZE) {
        char *end = mempcpy(out, before_value, sizeof before_value - 1);
        end = mempcpy(end, reply + VALUE_OFFSET, VALUE_SIZE);
        end = mempcpy(end, "\"}", 2);
        send(waiting[first_waiting++ % MAX_WAITING], out, (size_t)(end - out), 0);
    }
    memmove(in, reply, held);
}

static void relay(int fd)
{
    if (fd == redis)
        relay_replies();
    else
        ask_redis(fd);
}

int main(int argc, char **argv)
{
    if (argc == 2)
        serve_forever(argv[1], say_hello);
    if (argc != 3)
        errx(2, "expected PORT [REDIS-PORT]");

    int listener = loopback_listen(argv[1]), poller = epoll_create1(0);
    redis = loopback_connect(argv[2]);
    watch_input(poller, listener);
    watch_input(poller, redis);
    for (;;) {
        serve_turn(poller, listener, relay);
        if (commands_len > 0)
            send(redis, commands, commands_len, 0);
        commands_len = 0;
    }
}
