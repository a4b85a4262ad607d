/*
 * Cross-origin resource sharing: lets pages on other origins read a server's responses. It is no
 * access control, since a browser sends some requests without asking first.
 */
#ifndef FYKE_CORS_H
#define FYKE_CORS_H

#include <fyke/http.h>
#include <fyke/option.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Zero is the default in each field. The texts are lists with commas, as in the headers. */
typedef struct {
    fk_option_list origins; /* such as "https://app.example", or "*"; with none, CORS is off */
    const char *methods;    /* that pages may use; any */
    const char *headers;    /* that they may send; any */
    const char *expose;     /* the response's headers that they may read, besides the usual ones */
    bool credentials;       /* they may send cookies, unless it was "*" that allowed them */
    uint64_t reserved_[4];
} fk_cors_options;

/*
 * The stage, named "cors", for after the HTTP codec. It answers preflight requests, with 403 if the
 * origin is not allowed, and adds the headers to each response of the stages after it.
 */
fk_stage fk_cors(const fk_cors_options *options);

/* For `error_headers` and `error_fields` of the codec, so that pages can read its errors too. */
size_t fk_cors_error_headers(fk_ctx *ctx, const fk_http_request *request, int status,
                             fk_http_header *out);
extern const char *const fk_cors_error_fields[];

/* The rest is what the stage is made of, for a handler that adds the headers by itself. */

/*
 * The entry of `origins` that allows this origin, or the request's. The result is "" if none does,
 * and NULL if CORS is off.
 */
const char *fk_cors_match(const fk_cors_options *options, fk_bytes origin);
const char *fk_cors_match_request(const fk_cors_options *options, const fk_http_request *request);

/* Whether that result is an entry. */
static inline bool fk_cors_is_allowed(const char *match)
{
    return match && match[0];
}

enum { FK_CORS_MAX_HEADERS = 6 };

/*
 * Each stores headers and returns how many: those of any response after such a match, and those of
 * the 204 for a preflight request that is allowed.
 */
size_t fk_cors_put_headers(fk_http_header *out, const fk_cors_options *options, const char *match);
size_t fk_cors_put_preflight(fk_http_header *out, const fk_cors_options *options, const char *match,
                             const fk_http_request *request);

#ifdef __cplusplus
}
#endif

#endif
