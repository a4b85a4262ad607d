/* Cookies (RFC 6265). A value may be any bytes: it is percent-encoded, and decoded on its return.
 */
#ifndef FYKE_COOKIE_H
#define FYKE_COOKIE_H

#include <fyke/form.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Reads the request's cookies as a form, to be cleared with fk_form_clear(). Other programs of a
 * site set cookies too, so none is an error: one without a name is skipped, as are those past
 * FK_FORM_MAX_FIELDS, and a value with a malformed escape is taken as it is. Returns 0 or -ENOMEM.
 */
int fk_form_from_cookies(fk_form *out, const fk_http_request *request);

/* Which requests that start on another site carry the cookie. */
typedef enum {
    FK_SAME_SITE_LAX,    /* following a link */
    FK_SAME_SITE_STRICT, /* none */
    FK_SAME_SITE_NONE,   /* all; it implies `secure` */
} fk_same_site;

/* Zero is the default in each field but the name. */
typedef struct {
    const char *name; /* one that starts with __Secure- or __Host- implies `secure` */
    fk_bytes value;
    const char *path;   /* "/" */
    const char *domain; /* the request's host alone */
    fk_time max_age;    /* until the browser closes; a negative one deletes the cookie */
    fk_same_site same_site;
    bool secure;      /* sent over HTTPS only */
    bool for_scripts; /* a page's scripts may read it: HttpOnly is left out */
    uint64_t reserved_[2];
} fk_cookie;

enum { FK_COOKIE_MAX_SIZE = 4096 }; /* with its attributes: what every browser keeps */

/* `header` points into `text`, so the whole must not be copied. */
typedef struct {
    fk_http_header header;
    char text[FK_COOKIE_MAX_SIZE];
} fk_set_cookie;

/*
 * Makes the Set-Cookie header for a response. Returns 0, -E2BIG, -ENOMEM, or -EINVAL if the name is
 * not a token, or the path or the domain has a semicolon or a control character.
 */
int fk_cookie_format(fk_set_cookie *out, const fk_cookie *cookie);

#ifdef __cplusplus
}
#endif

#endif
