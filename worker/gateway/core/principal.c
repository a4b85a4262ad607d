#include "worker/gateway/core/principal.h"

#include "worker/gateway/http/url.h"

#include <openssl/crypto.h>

const struct principal *principal_match(const struct principal *principals, size_t count,
                                        fk_bytes token)
{
    for (const struct principal *principal = principals; principal < principals + count;
         principal++)
        if (token.len == principal->token.len &&
            CRYPTO_memcmp(token.ptr, principal->token.ptr, token.len) == 0)
            return principal;
    return NULL;
}

static bool find_bearer_token(const fk_http_request *request, fk_bytes *token)
{
    const fk_bytes *field = fk_http_find_header(request, FK_LIT("authorization"));
    fk_bytes scheme;

    if (!field)
        return false;
    *token = *field;
    fk_split(token, ' ', &scheme);
    while (token->len && token->ptr[0] == ' ')
        *token = fk_skip(*token, 1);
    return fk_equal_nocase(scheme, FK_LIT("bearer"));
}

static bool find_query_token(fk_bytes query, fk_buf *token, struct error *why)
{
    struct url_parameter parameter;

    while (url_next_parameter(&query, &parameter))
        if (fk_equal(parameter.name, FK_LIT("_token")))
            return url_decode(parameter.value, token, why);
    return false;
}

const struct principal *principal_find(const struct principal *principals, size_t count,
                                       const fk_http_request *request, struct error *why)
{
    fk_buf decoded = { 0 };
    fk_bytes token;
    bool given = find_bearer_token(request, &token);

    if (!given) {
        given = find_query_token(request->query, &decoded, why);
        token = fk_buf_bytes(&decoded);
    }

    const struct principal *principal = given ? principal_match(principals, count, token) : NULL;
    if (decoded.failed)
        error_no_memory(why);
    else if (!principal && given)
        error_set(why, ERROR_UNAUTHENTICATED, "Unauthorized: the token is not valid");
    else if (!principal)
        error_set(why, ERROR_UNAUTHENTICATED,
                  "Unauthorized: send a token as 'Authorization: Bearer TOKEN'");
    fk_buf_clear(&decoded);
    return principal;
}
