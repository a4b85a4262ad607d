/* Sockets on loopback for the benchmark's programs. A failure ends the program. */
#ifndef TESTS_BENCH_PEERS_LOOPBACK_H
#define TESTS_BENCH_PEERS_LOOPBACK_H

#include <arpa/inet.h>
#include <bsd/stdlib.h>
#include <err.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/epoll.h>
#include <sys/socket.h>

enum { MAX_EVENTS = 512, BACKLOG = 4096, MAX_FD = 1 << 16 };

static inline unsigned parse_number(const char *text)
{
    const char *problem;
    long long number = strtonum(text, 1, INT_MAX, &problem);

    if (problem)
        errx(2, "the number %s is %s", text, problem);
    return (unsigned)number;
}

static inline struct sockaddr_in loopback_address(const char *port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET,
        .sin_port = htons((uint16_t)parse_number(port)),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
}

static inline int loopback_socket(const char *port, int flags, struct sockaddr_in *address)
{
    int on = 1, fd = socket(AF_INET, SOCK_STREAM | flags, 0);

    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0)
        err(1, "socket");
    *address = loopback_address(port);
    return fd;
}

/* The listener does not block, and the sockets that it accepts inherit TCP_NODELAY. */
static inline int loopback_listen(const char *port)
{
    struct sockaddr_in address;
    int on = 1, fd = loopback_socket(port, SOCK_NONBLOCK, &address);

    /* The caller reserves the port by binding a socket of its own. */
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, BACKLOG) < 0)
        err(1, "cannot listen on port %s", port);
    signal(SIGPIPE, SIG_IGN);
    return fd;
}

static inline int loopback_connect(const char *port)
{
    struct sockaddr_in address;
    int fd = loopback_socket(port, 0, &address);

    if (connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        err(1, "cannot connect to port %s", port);
    return fd;
}

/* A server's is bound to the port, and a client's is connected to it. */
static inline int loopback_udp(const char *port, bool is_server)
{
    struct sockaddr_in address = loopback_address(port);
    const struct sockaddr *any = (struct sockaddr *)&address;
    int fd = socket(AF_INET, SOCK_DGRAM, 0);

    if (fd < 0 ||
        (is_server ? bind(fd, any, sizeof address) : connect(fd, any, sizeof address)) < 0)
        err(1, "cannot use UDP port %s", port);
    return fd;
}

static inline void watch_input(int poller, int fd)
{
    struct epoll_event event = { .events = EPOLLIN, .data.fd = fd };

    if (fd >= MAX_FD) /* so that a descriptor can index a table */
        errx(1, "too many connections");
    if (epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event) < 0)
        err(1, "epoll_ctl");
}

/* One turn of a floor's event loop. It is inlined, so that `serve` is called directly. */
static inline void serve_turn(int poller, int listener, void (*serve)(int fd))
{
    static struct epoll_event events[MAX_EVENTS];
    int ready = epoll_wait(poller, events, MAX_EVENTS, -1);

    for (int i = 0; i < ready; i++) {
        if (events[i].data.fd != listener)
            serve(events[i].data.fd);
        else
            for (int fd; (fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0;)
                watch_input(poller, fd);
    }
}

/* Calls `serve` whenever a connection to the port has input. */
static inline _Noreturn void serve_forever(const char *port, void (*serve)(int fd))
{
    int listener = loopback_listen(port), poller = epoll_create1(0);

    watch_input(poller, listener);
    for (;;)
        serve_turn(poller, listener, serve);
}

#endif
