/* Comparing addresses, and sifting those of a name. */
#include "master/listeners/addresses.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* An IPv6 address has its port where an IPv4 address does. */
static in_port_t port_of(const fk_address *address)
{
    return address->any.sa_family == AF_UNIX ? 0 : address->ipv4.sin_port;
}

static bool is_wildcard(const fk_address *address)
{
    return address->any.sa_family == AF_INET ? address->ipv4.sin_addr.s_addr == INADDR_ANY
                                             : IN6_IS_ADDR_UNSPECIFIED(&address->ipv6.sin6_addr);
}

bool fk__addresses_are_same(const fk_address *left, const fk_address *right)
{
    return left->len == right->len && memcmp(&left->local, &right->local, left->len) == 0;
}

bool fk__addresses_overlap(const fk_address *left, const fk_address *right)
{
    return left->any.sa_family == right->any.sa_family && port_of(left) &&
           port_of(left) == port_of(right) && is_wildcard(left) != is_wildcard(right);
}

bool fk__addresses_clash(const fk_address *left, const fk_address *right)
{
    bool is_fixed = left->any.sa_family == AF_UNIX || port_of(left);
    return (is_fixed && fk__addresses_are_same(left, right)) || fk__addresses_overlap(left, right);
}

/* A hosts file often gives ::1 to localhost where IPv6 is turned off. */
static bool is_foreign(fk_address address)
{
    int probe = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return errno == EAFNOSUPPORT;
    address.ipv4.sin_port = 0;
    bool foreign = bind(probe, &address.any, address.len) < 0 && errno == EADDRNOTAVAIL;
    close(probe);
    return foreign;
}

static bool is_among(const fk_address *address, const fk_address *others, int count)
{
    for (int i = 0; i < count; i++)
        if (fk__addresses_are_same(address, &others[i]))
            return true;
    return false;
}

int fk__addresses_find(fk_address found[FK__MAX_ADDRESSES], const char *text)
{
    int count = fk_address_resolve(found, FK__MAX_ADDRESSES, text);
    if (count <= 1)
        return count;

    int kept = 0;
    for (int i = 0; i < count; i++)
        if (!is_among(&found[i], found, kept) && !is_foreign(found[i]))
            found[kept++] = found[i];
    return kept > 0 && port_of(found) ? kept : 1;
}
