/* Telling local addresses and names from others. */
#include "worker/admin/host.h"

#include <arpa/inet.h>

bool fk__is_loopback(const fk_address *address)
{
    const struct in6_addr *ipv6 = &address->ipv6.sin6_addr;
    if (address->any.sa_family == AF_INET)
        return ntohl(address->ipv4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return address->any.sa_family == AF_INET6 &&
           (IN6_IS_ADDR_LOOPBACK(ipv6) ||
            (IN6_IS_ADDR_V4MAPPED(ipv6) && ipv6->s6_addr[12] == IN_LOOPBACKNET));
}

static bool is_address(int family, fk_bytes host)
{
    char text[INET6_ADDRSTRLEN] = { 0 };
    struct in6_addr address;
    if (host.len >= sizeof text)
        return false;
    memcpy(text, host.ptr, host.len);
    return inet_pton(family, text, &address) == 1;
}

bool fk__host_is_fixed(fk_bytes field)
{
    fk_bytes host;
    if (field.len == 0)
        return true;
    if (field.ptr[0] == '[')
        return fk_split(&field, ']', &host) && is_address(AF_INET6, fk_skip(host, 1));
    fk_split(&field, ':', &host);
    return fk_equal_nocase(host, FK_LIT("localhost")) || is_address(AF_INET, host);
}
