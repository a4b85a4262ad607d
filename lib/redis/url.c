/* Reads a Redis URL. The functions cut up a copy of it, and return NULL or what they expected. */
#include "lib/redis/url.h"

#include <fyke/address.h>
#include <fyke/redis.h>

#define LIBBSD_NETBSD_VIS
#include <bsd/stdlib.h>
#include <bsd/string.h>
#include <bsd/vis.h>
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <strings.h>

#define DIGITS "0123456789"
#define NAME_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-._" DIGITS

/* What follows the prefix, in any case, or NULL. */
static char *after(char *text, const char *prefix)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* Ends a text at `separator`, which may be NULL, and returns what follows. */
static char *cut(char *separator)
{
    if (!separator)
        return NULL;
    *separator = '\0';
    return separator + 1;
}

static bool read_number(int *out, const char *text, int min, int max)
{
    const char *complaint;
    *out = (int)strtonum(text, min, max, &complaint);
    return !complaint && text[strspn(text, DIGITS)] == '\0';
}

static bool decode(fk__credential *out, const char *text)
{
    for (const char *mark = strchr(text, '%'); mark; mark = strchr(mark + 1, '%'))
        if (!isxdigit((unsigned char)mark[1]) || !isxdigit((unsigned char)mark[2]))
            return false;
    int len = strunvisx(out->bytes, text, VIS_HTTP1808 | VIS_NOESCAPE);
    out->len = (size_t)len;
    return len >= 0;
}

static const char *read_credentials(fk__redis_url *url, char *text)
{
    const char *password = cut(strchr(text, ':'));
    if (decode(&url->user, text) && decode(&url->password, password ? password : ""))
        return NULL;
    return "a user and password with each % written as %25";
}

static const char *read_database(fk__redis_url *url, const char *text)
{
    if (!text || !*text || read_number(&url->database, text, 0, INT_MAX))
        return NULL;
    return "a database number, such as 0";
}

static const char *read_host_and_port(fk__redis_url *url, char *host)
{
    bool bracketed = *host == '[';
    const char *bad_host = "a host name, an IPv4 address or an [IPv6] address";
    char *host_end = bracketed ? strchr(host, ']') : host;
    const char *digits = host_end ? cut(strchr(host_end, ':')) : NULL;
    if (!host_end || (digits && strchr(digits, ':')))
        return bad_host;
    if (strcmp(host, "unix") == 0) /* with its port, it would read as the path of a socket */
        return "a host that is not called unix (a socket is written unix:PATH)";

    int port = 6379;
    if (digits && !read_number(&port, digits, 1, UINT16_MAX))
        return "a port from 1 to 65535";

    int len =
        snprintf(url->address, sizeof url->address, "%s:%d", *host ? host : "127.0.0.1", port);
    if (len >= (int)sizeof url->address)
        return bad_host;
    fk_address address;
    int err = fk_address_parse(&address, url->address);
    bool is_name = err == -EAGAIN && host[strspn(host, NAME_BYTES)] == '\0';
    return !err || is_name ? NULL : bad_host;
}

/* The last @ ends the password, which may thus hold any punctuation but %. */
static const char *read_tcp(fk__redis_url *url, char *text)
{
    char *host = cut(strrchr(text, '@'));
    const char *problem = host ? read_credentials(url, text) : NULL;
    if (problem)
        return problem;
    if (!host)
        host = text;
    if (strpbrk(host, "?#"))
        return "a URL without ?options (the database goes after a slash, as in /0)";

    char *path = cut(strchr(host, '/'));
    if (path && *path && path[strlen(path) - 1] == '/')
        path[strlen(path) - 1] = '\0';
    problem = read_host_and_port(url, host);
    return problem ? problem : read_database(url, path);
}

static const char *read_tls(fk__redis_url *url, char *text)
{
    const char *problem = read_tcp(url, text);
    if (problem)
        return problem;

    int bracketed = *url->address == '[';
    int len = (int)(strrchr(url->address, ':') - url->address) - 2 * bracketed;
    snprintf(url->tls_host, sizeof url->tls_host, "%.*s", len, url->address + bracketed);
    return NULL;
}

static const char *read_path(fk__redis_url *url, char *path)
{
    const char *query = cut(strstr(path, "?db="));
    fk_address address;

    const char *option = strchr(path, '?');
    if (option && strchr(option, '='))
        return "no ?option but db (a password is written unix://:PASSWORD@/PATH)";
    snprintf(url->address, sizeof url->address, "unix:%s", path);
    if (fk_address_parse(&address, url->address) < 0)
        return "a socket path of 1 to 107 bytes";
    return read_database(url, query ? query + strlen("db=") : NULL);
}

static const char *read_unix(fk__redis_url *url, char *text)
{
    char *rest = after(text, "//");
    if (!rest)
        return read_path(url, text);
    char *path = *rest == '/' ? NULL : cut(strrchr(rest, '@'));
    if (!path)
        return read_path(url, rest);
    const char *problem = read_credentials(url, rest);
    return problem ? problem : read_path(url, path);
}

const char *fk__redis_url_parse(fk__redis_url *out, const char *text)
{
    char copy[FK__REDIS_URL_SIZE];

    memset(out, 0, sizeof *out);
    if (strlcpy(copy, text ? text : "redis://", sizeof copy) >= sizeof copy)
        return "a URL of at most 4095 bytes";
    if (after(copy, "redis://"))
        return read_tcp(out, after(copy, "redis://"));
    if (after(copy, "unix:"))
        return read_unix(out, after(copy, "unix:"));
    if (after(copy, "rediss://"))
        return read_tls(out, after(copy, "rediss://"));
    return "a URL like redis[s]://[user][:password]@host:port/db or unix:PATH";
}

const char *fk_redis_check_url(const char *url)
{
    fk__redis_url parsed;
    return fk__redis_url_parse(&parsed, url);
}

bool fk_redis_url_has_tls(const char *url)
{
    fk__redis_url parsed;
    return !fk__redis_url_parse(&parsed, url) && *parsed.tls_host;
}
