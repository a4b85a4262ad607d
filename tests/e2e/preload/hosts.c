/*
 * For LD_PRELOAD: a host name that is a list, such as 127.0.0.1+127.0.0.2, has those addresses.
 * And sockets are tied to the loopback device, so that 0.0.0.0 can be listened on in private.
 */
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                struct addrinfo **found)
{
    __typeof__(&getaddrinfo) real = __extension__(__typeof__(real)) dlsym(RTLD_NEXT, "getaddrinfo");
    if (hints->ai_flags & AI_NUMERICHOST)
        return real(host, port, hints, found);

    char list[NI_MAXHOST], *rest = list;
    int err = 0;
    snprintf(list, sizeof list, "%s", host);
    while (rest && !err) {
        err = real(strsep(&rest, "+"), port, hints, found);
        while (!err && *found)
            found = &(*found)->ai_next;
    }
    return err;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int socket(int family, int type, int protocol)
{
    int fd = (int)syscall(SYS_socket, family, type, protocol);
    if (fd >= 0 && family == AF_INET && setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", 3) < 0)
        abort();
    return fd;
}
