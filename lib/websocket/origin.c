/* Origins are equal if their schemes, hosts and ports are (RFC 6454). */
#include "lib/websocket/origin.h"

#include <fyke/tls.h>

#include <errno.h>

struct origin {
    fk_bytes scheme;    /* with its "://", or empty if there is none, as in "null" */
    fk_bytes authority; /* without the scheme's default port */
};

static fk_bytes without_suffix(fk_bytes text, fk_bytes suffix)
{
    bool has = text.len >= suffix.len && fk_equal(fk_skip(text, text.len - suffix.len), suffix);
    return has ? fk_slice(text, 0, text.len - suffix.len) : text;
}

static struct origin origin_of(fk_bytes scheme, fk_bytes authority)
{
    if (fk_equal_nocase(scheme, FK_LIT("http://")))
        authority = without_suffix(authority, FK_LIT(":80"));
    if (fk_equal_nocase(scheme, FK_LIT("https://")))
        authority = without_suffix(authority, FK_LIT(":443"));
    return (struct origin){ scheme, authority };
}

/* An origin that was copied from an address bar ends with a slash. */
static struct origin parse(fk_bytes text)
{
    const char *mark = memmem(text.ptr, text.len, "://", 3);
    size_t len = mark ? (size_t)(mark - text.ptr) + 3 : 0;

    return origin_of(fk_slice(text, 0, len), without_suffix(fk_skip(text, len), FK_LIT("/")));
}

static bool are_equal(struct origin a, struct origin b)
{
    return fk_equal_nocase(a.scheme, b.scheme) && fk_equal_nocase(a.authority, b.authority);
}

/* The field needs no trust, since it can only make the check stricter. */
static bool is_known_secure(const fk_ctx *ctx, const fk_http_request *request)
{
    const fk_bytes *forwarded = fk_http_find_header(request, FK_LIT("X-Forwarded-Proto"));
    fk_tls_session session;

    return fk_tls_session_of(ctx, &session) != -ENOENT ||
           (forwarded && fk_equal_nocase(*forwarded, FK_LIT("https")));
}

/* An https page is the server's own on a plain connection too, for a proxy may have ended TLS. */
static bool is_own(const fk_ctx *ctx, const fk_http_request *request, struct origin origin)
{
    const fk_bytes *host = fk_http_find_header(request, FK_LIT("Host"));

    if (!host)
        return false;
    return are_equal(origin, origin_of(FK_LIT("https://"), *host)) ||
           (are_equal(origin, origin_of(FK_LIT("http://"), *host)) &&
            !is_known_secure(ctx, request));
}

static bool is_listed(struct origin origin, const char *const *list)
{
    for (; list && *list; list++)
        if (strcmp(*list, "*") == 0 || are_equal(origin, parse(fk_text(*list))))
            return true;
    return false;
}

bool fk__ws_origin_is_allowed(const fk_ctx *ctx, const fk_http_request *request,
                              const char *const *allowed)
{
    for (size_t i = 0; i < request->header_count; i++) {
        if (!fk_equal_nocase(request->headers[i].name, FK_LIT("Origin")))
            continue;
        struct origin origin = parse(request->headers[i].value);
        if (!is_own(ctx, request, origin) && !is_listed(origin, allowed))
            return false;
    }
    return true;
}
