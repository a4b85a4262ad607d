#include "worker/gateway/redis/cluster/endpoint.h"

#include "worker/gateway/redis/cluster/slot.h"

#include <stdio.h>

/* The host in a URL, which lies in `*server`. A Unix socket's server is on this machine. */
static fk_bytes host_of(const char *url, fk_redis_endpoint *server)
{
    const char *address = server->address;

    if (fk_redis_url_endpoint(server, url) < 0 || fk_starts_with(fk_text(address), FK_LIT("unix:")))
        return FK_LIT("127.0.0.1");
    return fk_view(address, (size_t)(strrchr(address, ':') - address));
}

bool endpoint_url(char url[NODE_URL_SIZE], const char *from, fk_bytes host, int64_t port)
{
    bool is_ipv6 = host.len && memchr(host.ptr, ':', host.len);
    fk_redis_endpoint server;
    char address[sizeof server.address];

    if (host.len == 0)
        host = host_of(from, &server);
    int len = snprintf(address, sizeof address, is_ipv6 ? "[%.*s]:%lld" : "%.*s:%lld",
                       (int)host.len, host.ptr, (long long)port);
    return len < (int)sizeof address && !memchr(host.ptr, '\0', host.len) &&
           fk_redis_url_with_address(url, from, address) == 0;
}

/* "SLOT HOST:PORT", where an IPv6 address has no brackets. */
static bool read_target(fk_bytes text, const char *from, int *slot, char url[NODE_URL_SIZE])
{
    fk_bytes digits;
    const char *colon = fk_split(&text, ' ', &digits) ? memrchr(text.ptr, ':', text.len) : NULL;
    if (!colon)
        return false;

    fk_bytes host = fk_slice(text, 0, (size_t)(colon - text.ptr));
    *slot = slot_read_number(digits);
    return *slot >= 0 && *slot < SLOT_COUNT &&
           endpoint_url(url, from, host, slot_read_number(fk_skip(text, host.len + 1)));
}

enum redirect endpoint_redirect(fk_bytes reply, const char *from, int *slot,
                                char url[NODE_URL_SIZE])
{
    fk_resp_item item = fk_resp_next(&reply);
    fk_bytes code;

    if (item.kind != FK_RESP_ERROR)
        return REDIRECT_NONE;
    fk_split(&item.text, ' ', &code);
    if (fk_equal(code, FK_LIT("MOVED")))
        return read_target(item.text, from, slot, url) ? REDIRECT_MOVED : REDIRECT_DOWN;
    if (fk_equal(code, FK_LIT("ASK")))
        return read_target(item.text, from, slot, url) ? REDIRECT_ASK : REDIRECT_DOWN;
    if (fk_equal(code, FK_LIT("TRYAGAIN")))
        return REDIRECT_LATER;
    return fk_equal(code, FK_LIT("CLUSTERDOWN")) ? REDIRECT_DOWN : REDIRECT_NONE;
}
