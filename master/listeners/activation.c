/* Each socket has a record, named for its address. That outlasts reloads, and so the socket does.
 */
#include "master/listeners/activation.h"

#include <fyke/log.h>

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FIRST_PASSED = 3 };

static long take_variable(const char *name)
{
    const char *text = getenv(name);
    long number = text ? strtol(text, NULL, 10) : 0;

    unsetenv(name);
    return number;
}

static int option_of(int fd, int name)
{
    int value = 0;

    getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){ sizeof value });
    return value;
}

static bool find_address(int fd, fk_address *address)
{
    *address = (fk_address){ .len = sizeof address->local };
    if (option_of(fd, SO_TYPE) != SOCK_STREAM || !option_of(fd, SO_ACCEPTCONN) ||
        getsockname(fd, &address->any, &address->len) < 0)
        return false;
    int family = address->any.sa_family;
    return family == AF_UNIX ? *address->local.sun_path : family == AF_INET || family == AF_INET6;
}

static int record_socket(fk__estate *estate, int fd)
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
    if (fk__estate_add(estate, FK__RECORD_ACTIVATED, fk_address_format(&address, text),
                       FK__ONE_FD(fd), NULL, 0))
        return 0;
    fk_log(FK_LOG_ERROR, "cannot take the socket for %s: %s", text, strerror(ENOMEM));
    return -ENOMEM;
}

int fk__activation_record(fk__estate *estate)
{
    bool are_ours = take_variable("LISTEN_PID") == getpid();
    long count = take_variable("LISTEN_FDS");
    int err = 0;

    unsetenv("LISTEN_FDNAMES");
    for (int i = 0; are_ours && i < count && !err; i++)
        err = record_socket(estate, FIRST_PASSED + i);
    return err;
}

static bool stands_for(const char *given, const fk__record *record)
{
    char text[FK_ADDRESS_TEXT_SIZE];
    fk_address address;

    return fk_address_resolve(&address, 1, given) > 0 &&
           strcmp(fk_address_format(&address, text), record->name) == 0;
}

static bool is_named(const fk__record *record, fk_option_list main, const fk_listener *further)
{
    for (size_t i = 0; i < main.count; i++)
        if (stands_for(main.items[i], record))
            return true;
    for (; further && further->address; further++)
        if (stands_for(further->address, record))
            return true;
    return false;
}

int fk__activation_main_addresses(fk__estate *estate, const fk__settings *settings,
                                  const fk_server *server, fk_option_list *out)
{
    fk_option_list given = settings->listen_is_given ? settings->listen : (fk_option_list){ 0 };
    size_t room = settings->listen.count;

    FK__EACH_RECORD (record, estate, FK__RECORD_ACTIVATED)
        room++;
    *out = (fk_option_list){ calloc(room, sizeof *out->items), given.count };
    if (!out->items)
        return -ENOMEM;

    memcpy(out->items, settings->listen.items, settings->listen.count * sizeof *out->items);
    FK__EACH_RECORD (record, estate, FK__RECORD_ACTIVATED) {
        record->claimed = true;
        if (!is_named(record, given, server->listeners))
            out->items[out->count++] = record->name;
    }
    if (out->count == 0)
        out->count = settings->listen.count;
    return 0;
}

int fk__activation_take(fk__estate *estate, const fk_address *address)
{
    char text[FK_ADDRESS_TEXT_SIZE];
    fk__record *record =
        fk__estate_claim(estate, FK__RECORD_ACTIVATED, fk_address_format(address, text));

    if (!record || record->fds.count == 0)
        return -1;
    record->fds.count = 0;
    return record->fds.at[0];
}
