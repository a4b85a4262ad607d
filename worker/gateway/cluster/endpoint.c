#include "worker/gateway/cluster/endpoint.h"

#include "worker/gateway/cluster/slot.h"

#include <fyke/redis.h>

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

/* What a node's URL takes over from another. */
struct model {
    fk_bytes scheme;
    fk_bytes credentials; /* with their @ */
    fk_bytes host;
    const char *query;
};

static struct model read_model(const char *url)
{
    const char *colon = strchr(url, ':');
    const char *start = colon + (strncmp(colon, "://", 3) == 0 ? 3 : 1);
    bool is_unix = strncasecmp(url, "unix:", strlen("unix:")) == 0;
    bool is_bare_path = is_unix && (start == colon + 1 || *start == '/');
    const char *at = is_bare_path ? NULL : strrchr(start, '@');
    const char *host = at ? at + 1 : start;
    fk_bytes credentials = fk_view(start, (size_t)(host - start));

    if (is_unix)
        return (struct model){ FK_LIT("redis"), credentials, FK_LIT("127.0.0.1"), "" };
    return (struct model){
        .scheme = fk_view(url, (size_t)(colon - url)),
        .credentials = credentials,
        .host = fk_view(host, *host == '[' ? strcspn(host, "]") + 1 : strcspn(host, ":/?")),
        .query = strchrnul(host, '?'),
    };
}

static bool is_host(fk_bytes host)
{
    for (size_t i = 0; i < host.len; i++)
        if (!isalnum((unsigned char)host.ptr[i]) && !(host.ptr[i] && strchr("-._:", host.ptr[i])))
            return false;
    return true;
}

bool endpoint_url(char url[NODE_URL_SIZE], const char *from, fk_bytes host, int64_t port)
{
    struct model model = read_model(from);
    bool is_ipv6 = host.len && memchr(host.ptr, ':', host.len);
    fk_bytes shown = host.len ? host : model.host;
    char text[NODE_URL_SIZE];
    int len = snprintf(text, sizeof text, "%.*s://%.*s%s%.*s%s:%lld%s", (int)model.scheme.len,
                       model.scheme.ptr, (int)model.credentials.len, model.credentials.ptr,
                       is_ipv6 ? "[" : "", (int)shown.len, shown.ptr, is_ipv6 ? "]" : "",
                       (long long)port, model.query);

    if (!is_host(host) || len >= NODE_URL_SIZE || fk_redis_check_url(text))
        return false;
    memcpy(url, text, (size_t)len + 1);
    return true;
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
