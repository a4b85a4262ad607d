/* Talks to the service manager. Both protocols are a few lines, so libsystemd is not linked. */
#include "master/process/systemd.h"

#include <fyke/address.h>
#include <fyke/clock.h>
#include <fyke/log.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NOTIFY_VARIABLE "NOTIFY_SOCKET"

/* A lost READY would leave the unit hanging, so the send may block for a second. */
static int send_to(const char *path, const char *text)
{
    static const struct timeval timeout = { .tv_sec = 1 };
    fk_address address = { .local.sun_family = AF_UNIX };
    size_t len = strlen(path);

    if (len > sizeof address.local.sun_path)
        return -ENAMETOOLONG;
    memcpy(address.local.sun_path, path, len);
    if (*path == '@')
        address.local.sun_path[0] = '\0';
    address.len = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + len);

    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    int err = sendto(fd, text, strlen(text), 0, &address.any, address.len) < 0 ? -errno : 0;
    close(fd);
    return err;
}

static void notify(const char *text)
{
    const char *path = getenv(NOTIFY_VARIABLE);
    int err = path && *path ? send_to(path, text) : 0;

    if (err)
        fk_log(FK_LOG_WARN, "cannot notify the service manager: %s", strerror(-err));
}

void fk__notify_ready(void)
{
    notify("READY=1\nSTATUS=serving");
}

void fk__notify_reloading(void)
{
    char text[80];

    snprintf(text, sizeof text, "RELOADING=1\nMONOTONIC_USEC=%" PRId64 "\nSTATUS=reloading",
             fk_clock_now() / 1000);
    notify(text);
}

/* The manager takes only UTF-8, and a line break would start another assignment. */
void fk__notify_reload_failed(const char *reason)
{
    char text[512] = "READY=1\nSTATUS=serving as before; reload failed: ";

    for (size_t len = strlen(text); *reason && len < sizeof text - 1; reason++)
        text[len++] = (char)(*reason >= ' ' && *reason <= '~' ? *reason : '?');
    notify(text);
}

void fk__notify_stopping(void)
{
    notify("STOPPING=1\nSTATUS=draining");
}

void fk__notify_unset(void)
{
    unsetenv(NOTIFY_VARIABLE);
}

enum { FIRST_PASSED = 3 };

static long take_variable(const char *name)
{
    const char *text = getenv(name);
    long number = text ? strtol(text, NULL, 10) : 0;

    unsetenv(name);
    return number;
}

static int socket_option(int fd, int name)
{
    int value = 0;

    getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){ sizeof value });
    return value;
}

static bool find_address(int fd, fk_address *address)
{
    *address = (fk_address){ .len = sizeof address->local };
    if (socket_option(fd, SO_TYPE) != SOCK_STREAM || !socket_option(fd, SO_ACCEPTCONN) ||
        getsockname(fd, &address->any, &address->len) < 0)
        return false;
    int family = address->any.sa_family;
    return family == AF_UNIX ? *address->local.sun_path : family == AF_INET || family == AF_INET6;
}

static int record_socket(fk__reload_state *reload_state, int fd)
{
    char text[FK_ADDRESS_TEXT_SIZE];
    fk_address address;

    if (!find_address(fd, &address)) {
        fk_log(FK_LOG_ERROR,
               "descriptor %d of LISTEN_FDS is not a stream socket that listens on a port or a "
               "path: use ListenStream= and Accept=no",
               fd);
        return -ENOTSOCK;
    }
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    if (fk__record_add_fd(reload_state, FK__RECORD_ACTIVATED, fk_address_format(&address, text),
                          fd) == 0)
        return 0;
    fk_log(FK_LOG_ERROR, "cannot take the socket for %s: %s", text, strerror(ENOMEM));
    return -ENOMEM;
}

int fk__activation_record(fk__reload_state *reload_state)
{
    bool are_ours = take_variable("LISTEN_PID") == getpid();
    long count = take_variable("LISTEN_FDS");
    int err = 0;

    unsetenv("LISTEN_FDNAMES");
    for (int i = 0; are_ours && i < count && !err; i++)
        err = record_socket(reload_state, FIRST_PASSED + i);
    return err;
}

int fk__activation_take(fk__reload_state *reload_state, const fk_address *address)
{
    char text[FK_ADDRESS_TEXT_SIZE];
    fk__record *record =
        fk__record_claim(reload_state, FK__RECORD_ACTIVATED, fk_address_format(address, text));

    if (!record || record->fds.count == 0)
        return -1;
    record->fds.count = 0;
    return record->fds.at[0];
}
