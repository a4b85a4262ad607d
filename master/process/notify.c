/* One datagram of NAME=VALUE lines for each change. */
#include "master/process/notify.h"

#include <fyke/address.h>
#include <fyke/clock.h>
#include <fyke/log.h>

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define VARIABLE "NOTIFY_SOCKET"

/* A lost READY would hang the unit, so a busy manager is waited for, briefly. */
static int send_to(const char *path, const char *text)
{
    static const struct timeval patience = { .tv_sec = 1 };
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
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    int err = sendto(fd, text, strlen(text), 0, &address.any, address.len) < 0 ? -errno : 0;
    close(fd);
    return err;
}

static void notify(const char *text)
{
    const char *path = getenv(VARIABLE);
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

void fk__notify_forget(void)
{
    unsetenv(VARIABLE);
}
