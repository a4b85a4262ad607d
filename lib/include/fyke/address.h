/* Socket addresses, and their text: HOST:PORT, [IPV6]:PORT, unix:PATH, or a port on loopback. */
#ifndef FYKE_ADDRESS_H
#define FYKE_ADDRESS_H

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    socklen_t len;
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
        struct sockaddr_un local;
    };
} fk_address;

enum { FK_ADDRESS_TEXT_SIZE = 128 };

/*
 * Reads an address that needs no look-up. Returns 0, -EAGAIN if the host is a name, -EINVAL if the
 * text has none of the forms, or -ENAMETOOLONG.
 */
int fk_address_parse(fk_address *out, const char *text);

/*
 * Like fk_address_parse(), but looks a name up, which blocks: do not call it on a running loop.
 * Stores at most `capacity` addresses and returns how many, or -ENXIO for an unknown name.
 */
int fk_address_resolve(fk_address *out, int capacity, const char *text);

/* Writes the address in the form that fk_address_parse() reads, and returns `text`. */
const char *fk_address_format(const fk_address *address, char text[FK_ADDRESS_TEXT_SIZE]);

#ifdef __cplusplus
}
#endif

#endif
