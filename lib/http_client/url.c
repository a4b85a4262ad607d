/* Reads the URL of a server, and joins its path and query with those of a request. */
#include "lib/http_client/url.h"

#include <fyke/address.h>
#include <fyke/http_client.h>

#include <errno.h>
#include <stdio.h>

#define FORMS "http[s]://HOST[:PORT][/PATH], HOST:PORT or unix:PATH"

static bool is_address(const char *text)
{
    int err = fk_address_parse(&(fk_address){ 0 }, text);

    return err == 0 || err == -EAGAIN;
}

static bool take(fk_bytes *text, fk_bytes start)
{
    if (text->len < start.len || !fk_equal_nocase(fk_slice(*text, 0, start.len), start))
        return false;
    *text = fk_skip(*text, start.len);
    return true;
}

/* `authority` is HOST or HOST:PORT, inside a C string. With no `default_port`, it needs its own. */
static bool parse_authority(fk_http_url *url, fk_bytes authority, const char *default_port,
                            bool has_tls)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                  "0123456789-._:[]";
    if (authority.len == 0 || authority.len >= sizeof url->authority ||
        strspn(authority.ptr, allowed) < authority.len)
        return false;

    const char *colon = memrchr(authority.ptr, ':', authority.len);
    bool has_port = colon && authority.ptr[authority.len - 1] != ']';
    fk_bytes host = has_port ? fk_view(authority.ptr, (size_t)(colon - authority.ptr)) : authority;
    if (host.len > FK_HTTP_MAX_HOST || !(has_port || default_port))
        return false;

    snprintf(url->authority, sizeof url->authority, "%.*s", (int)authority.len, authority.ptr);
    snprintf(url->address, sizeof url->address, "%.*s%s", (int)authority.len, authority.ptr,
             has_port ? "" : default_port);
    if (!is_address(url->address))
        return false;
    if (host.ptr[0] == '[')
        host = fk_slice(host, 1, host.len - 2);
    if (has_tls)
        memcpy(url->tls_host, host.ptr, host.len);
    return true;
}

const char *fk_http_parse_url(fk_http_url *url, const char *text)
{
    fk_bytes rest = fk_text(text ? text : "");

    *url = (fk_http_url){ .authority = "localhost" };
    if (fk_starts_with(rest, FK_LIT("unix:"))) {
        snprintf(url->address, sizeof url->address, "%s", rest.ptr);
        return is_address(text) ? NULL : FORMS;
    }
    bool has_tls = take(&rest, FK_LIT("https://"));
    if (!has_tls && !take(&rest, FK_LIT("http://")))
        return parse_authority(url, rest, NULL, false) ? NULL : FORMS;

    fk_bytes authority = fk_slice(rest, 0, strcspn(rest.ptr, "/?#"));
    if (memchr(authority.ptr, '@', authority.len))
        return "a URL without credentials, which belong in an Authorization header";
    if (!parse_authority(url, authority, has_tls ? ":443" : ":80", has_tls))
        return FORMS;

    rest = fk_skip(rest, authority.len);
    url->query = fk_slice(rest, 0, strcspn(rest.ptr, "#"));
    fk_split(&url->query, '?', &url->path);
    return NULL;
}

const char *fk_http_check_url(const char *url)
{
    return fk_http_parse_url(&(fk_http_url){ 0 }, url);
}

static bool take_dot(fk_bytes *path)
{
    return take(path, FK_LIT(".")) || take(path, FK_LIT("%2e"));
}

/* Many servers decode a path before they split it, and some split at a backslash too. */
static bool take_slash(fk_bytes *path)
{
    return take(path, FK_LIT("/")) || take(path, FK_LIT("%2f")) || take(path, FK_LIT("\\")) ||
           take(path, FK_LIT("%5c"));
}

/* Java's servers ignore what follows a semicolon in a segment. */
static bool starts_with_parent(fk_bytes path)
{
    for (int dots = 0; dots < 2; dots++)
        if (!take_dot(&path))
            return false;
    return path.len == 0 || path.ptr[0] == ';' || take_slash(&path);
}

bool fk__http_leaves_prefix(fk_bytes path, const fk_http_url *url)
{
    while (url->path.len > 1 && path.len > 0) {
        if (!take_slash(&path))
            path = fk_skip(path, 1);
        else if (starts_with_parent(path))
            return true;
    }
    return false;
}

bool fk__http_prefix_target(fk_http_request *request, const fk_http_url *url, fk_buf *space)
{
    fk_bytes prefix = url->path;

    /* Any other path is "*", or is for the codec to refuse. */
    if ((prefix.len == 0 && url->query.len == 0) ||
        (request->path.len > 0 && request->path.ptr[0] != '/'))
        return true;
    if (request->path.len > 0 && prefix.len > 0 && prefix.ptr[prefix.len - 1] == '/')
        prefix.len--;

    fk_buf_put(space, prefix);
    fk_buf_put(space, request->path);
    size_t path_len = fk_buf_len(space);
    fk_buf_put(space, url->query);
    if (url->query.len > 0 && request->query.len > 0)
        fk_buf_put(space, FK_LIT("&"));
    fk_buf_put(space, request->query);

    request->path = fk_slice(fk_buf_bytes(space), 0, path_len);
    if (fk_buf_len(space) > path_len) /* an empty query's pointer says whether it had a '?' */
        request->query = fk_skip(fk_buf_bytes(space), path_len);
    return !space->failed;
}
