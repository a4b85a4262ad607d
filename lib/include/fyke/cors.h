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
    const char *refusal;    /* the error's text for a preflight from any other origin */
    uint64_t reserved_[3];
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

/* Whether the options allow this origin. */
bool fk_cors_allows(const fk_cors_options *options, fk_bytes origin);

/*
 * Tells the stage of a request that came before it was added, so that the response gets the headers
 * too. Returns 0, -ENOENT if the pipeline has no such stage, or -ENOMEM.
 */
int fk_cors_admit(fk_ctx *ctx, uint32_t id, fk_bytes origin);

#ifdef __cplusplus
}
#endif

#endif
