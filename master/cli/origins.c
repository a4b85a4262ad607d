#include "master/cli/origins.h"

#include <arpa/inet.h>
#include <bsd/stdlib.h>
#include <bsd/string.h>
#include <ctype.h>
#include <errno.h>
#include <stdio.h>

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyz0123456789"

/* A host name has at most 253 bytes. */
enum { ORIGIN_SIZE = 320 };

static const char any_origin[] = "* or an origin such as https://example.com";

static bool consists_of(const char *text, const char *bytes)
{
    return *text && text[strspn(text, bytes)] == '\0';
}

static const char *write_ipv6(char out[ORIGIN_SIZE], char *host)
{
    struct in6_addr address;
    char text[INET6_ADDRSTRLEN];
    char *end = host + strlen(host) - 1;

    if (*end != ']')
        return any_origin;
    *end = '\0';
    if (inet_pton(AF_INET6, host + 1, &address) != 1)
        return any_origin;
    snprintf(out, ORIGIN_SIZE, "[%s]", inet_ntop(AF_INET6, &address, text, sizeof text));
    return NULL;
}

static const char *write_host(char out[ORIGIN_SIZE], char *host)
{
    struct in_addr address;

    if (*host == '[')
        return write_ipv6(out, host);
    if (strchr(host, '*'))
        return "each origin in full, or * alone";
    for (const char *letter = host; *letter; letter++)
        if (!isascii((unsigned char)*letter))
            return "a host name in its ASCII form (xn--...), as browsers send it";
    if (!consists_of(host, LETTERS_AND_DIGITS "-._") || *host == '.')
        return any_origin;
    strlcpy(out, inet_aton(host, &address) ? inet_ntoa(address) : host, ORIGIN_SIZE);
    return NULL;
}

static const char *write_origin(char out[ORIGIN_SIZE], const char *scheme, char *authority)
{
    char host[ORIGIN_SIZE], suffix[sizeof ":65535"] = "";
    char *bracket = strchr(authority, ']');
    char *colon = strchr(bracket ? bracket : authority, ':');

    if (colon) {
        unsigned short port = (unsigned short)strtonum(colon + 1, 1, UINT16_MAX, NULL);
        if (!port)
            return "an origin with a port from 1 to 65535";
        if (!(port == 80 && strcmp(scheme, "http") == 0) &&
            !(port == 443 && strcmp(scheme, "https") == 0))
            snprintf(suffix, sizeof suffix, ":%hu", port);
        *colon = '\0';
    }
    const char *expected = write_host(host, authority);
    if (!expected && snprintf(out, ORIGIN_SIZE, "%s://%s%s", scheme, host, suffix) >= ORIGIN_SIZE)
        return any_origin;
    return expected;
}

/* Returns NULL, or what was expected. */
static const char *normalize(char out[ORIGIN_SIZE], const char *text)
{
    char scheme[ORIGIN_SIZE];

    if (strcmp(text, "*") == 0) {
        strlcpy(out, text, ORIGIN_SIZE);
        return NULL;
    }
    if (strchr(text, ','))
        return "one origin: repeat the flag for more";
    if (strlcpy(scheme, text, sizeof scheme) >= sizeof scheme || !strstr(scheme, "://"))
        return any_origin;
    for (char *letter = scheme; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);

    char *scheme_end = strstr(scheme, "://");
    char *authority = scheme_end + strlen("://");
    char *path = authority + strcspn(authority, "/?#");
    if ((*path && strcmp(path, "/") != 0) || strchr(authority, '@'))
        return "an origin such as https://example.com, with no user, path or query";
    *scheme_end = *path = '\0';
    if (strcmp(scheme, "ws") == 0 || strcmp(scheme, "wss") == 0)
        return "the origin of the page, such as https://example.com";
    return consists_of(scheme, LETTERS_AND_DIGITS "+-.") ? write_origin(out, scheme, authority)
                                                         : any_origin;
}

const char *origins_check(const char *text)
{
    char origin[ORIGIN_SIZE];

    return normalize(origin, text);
}

int origins_normalize(fk_option_list *origins)
{
    if (origins->count == 0)
        return 0;
    const char **items = calloc(origins->count, sizeof *items + ORIGIN_SIZE);
    if (!items)
        return -ENOMEM;

    char *text = (char *)(items + origins->count);
    for (size_t i = 0; i < origins->count; i++, text += ORIGIN_SIZE) {
        normalize(text, origins->items[i]);
        items[i] = text;
    }
    origins->items = items;
    return 0;
}
