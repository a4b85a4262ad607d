/*
 * For LD_PRELOAD: makes a call of the C library fail. The plan is in the file that FAULT_PLAN
 * names, so a test can change it for all of a server's processes at once. See support/faults.py.
 */
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

enum { SHORT = 0, RULES = 16 };

static struct rule {
    char call[16];
    int32_t error; /* or SHORT, for half of the bytes */
    _Atomic uint32_t one_in, seed, struck;
} * plan;

__attribute__((constructor)) static void map_plan(void)
{
    const char *path = getenv("FAULT_PLAN");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    void *rules = mmap(NULL, RULES * sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (rules == MAP_FAILED)
        abort();
    plan = rules;
    close(fd);
}

static uint32_t draw(struct rule *rule)
{
    uint64_t bits = ++rule->seed * 0x9e3779b97f4a7c15;
    return (uint32_t)((bits ^ bits >> 31) * 0xbf58476d1ce4e5b9 >> 32);
}

static const struct rule *strike(const char *call, bool shortens)
{
    for (struct rule *rule = plan; plan && rule < plan + RULES; rule++) {
        uint32_t one_in = rule->one_in;
        if (one_in && (rule->error == SHORT) == shortens && strcmp(rule->call, call) == 0 &&
            draw(rule) % one_in == 0) {
            rule->struck++;
            return rule;
        }
    }
    return NULL;
}

static bool fails(const char *call)
{
    const struct rule *rule = strike(call, false);
    if (rule)
        errno = rule->error;
    return rule;
}

static size_t part_of(const char *call, size_t size)
{
    return size > 1 && strike(call, true) ? size / 2 : size;
}

/* Control messages fail by rules of their own, and are never cut. */
static bool is_stream(int fd)
{
    int type = 0;
    getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof type });
    return type == SOCK_STREAM;
}

// NOLINTBEGIN(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name)
#define REAL(name) (__extension__(__typeof__(&name)) dlsym(RTLD_NEXT, #name))

#define FAILING(type, name, failure, parameters, arguments)                                        \
    type name parameters                                                                           \
    {                                                                                              \
        static __typeof__(&name) real;                                                             \
        if (!real)                                                                                 \
            real = REAL(name);                                                                     \
        return fails(#name) ? failure : real arguments;                                            \
    }

FAILING(void *, malloc, NULL, (size_t size), (size))
FAILING(void *, calloc, NULL, (size_t count, size_t size), (count, size))
FAILING(void *, reallocarray, NULL, (void *old, size_t count, size_t size), (old, count, size))
FAILING(void *, mmap, MAP_FAILED,
        (void *at, size_t size, int access, int flags, int fd, off_t from),
        (at, size, access, flags, fd, from))
FAILING(int, fallocate, -1, (int fd, int mode, off_t from, off_t size), (fd, mode, from, size))
FAILING(int, ftruncate, -1, (int fd, off_t size), (fd, size))
FAILING(int, memfd_create, -1, (const char *name, unsigned flags), (name, flags))
FAILING(pid_t, fork, -1, (void), ())
FAILING(int, execv, -1, (const char *path, char *const words[]), (path, words))
FAILING(int, eventfd, -1, (unsigned count, int flags), (count, flags))
FAILING(int, signalfd, -1, (int fd, const sigset_t *set, int flags), (fd, set, flags))
FAILING(int, epoll_create1, -1, (int flags), (flags))
FAILING(int, epoll_wait, -1, (int fd, struct epoll_event *events, int count, int timeout),
        (fd, events, count, timeout))
FAILING(int, socketpair, -1, (int family, int type, int protocol, int ends[2]),
        (family, type, protocol, ends))
FAILING(int, setsockopt, -1, (int fd, int level, int name, const void *value, socklen_t size),
        (fd, level, name, value, size))
FAILING(int, accept4, -1, (int fd, __SOCKADDR_ARG peer, socklen_t *size, int flags),
        (fd, peer, size, flags))
FAILING(int, sendmmsg, -1, (int fd, struct mmsghdr *batch, unsigned count, int flags),
        (fd, batch, count, flags))
FAILING(int, recvmmsg, -1,
        (int fd, struct mmsghdr *batch, unsigned count, int flags, struct timespec *timeout),
        (fd, batch, count, flags, timeout))
FAILING(int, socket, -1, (int family, int type, int protocol), (family, type, protocol))
FAILING(int, listen, -1, (int fd, int backlog), (fd, backlog))
FAILING(ssize_t, write, -1, (int fd, const void *bytes, size_t size), (fd, bytes, size))
FAILING(ssize_t, writev, -1, (int fd, const struct iovec *parts, int count), (fd, parts, count))

/* Only adding takes memory. */
int epoll_ctl(int poller, int operation, int fd, struct epoll_event *event)
{
    bool failed = operation == EPOLL_CTL_ADD && fails("epoll_ctl");
    return failed ? -1 : REAL(epoll_ctl)(poller, operation, fd, event);
}

ssize_t recv(int fd, void *room, size_t size, int flags)
{
    return fails("recv")
               ? -1
               : REAL(recv)(fd, room, is_stream(fd) ? part_of("recv", size) : size, flags);
}

ssize_t send(int fd, const void *bytes, size_t size, int flags)
{
    if (!is_stream(fd))
        return fails("control") ? -1 : REAL(send)(fd, bytes, size, flags);
    return fails("send") ? -1 : REAL(send)(fd, bytes, part_of("send", size), flags);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    if (!is_stream(fd))
        return fails("control") ? -1 : REAL(sendmsg)(fd, message, flags);
    struct msghdr part = *message;
    part.msg_iovlen = part_of("send", part.msg_iovlen);
    return fails("send") ? -1 : REAL(sendmsg)(fd, &part, flags);
}
// NOLINTEND(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name)
