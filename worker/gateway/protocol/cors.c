#include "worker/gateway/protocol/cors.h"

const char *cors_match(fk_option_list allowed, fk_bytes origin)
{
    for (size_t i = 0; i < allowed.count; i++)
        if (strcmp(allowed.items[i], "*") == 0 || fk_equal(origin, fk_text(allowed.items[i])))
            return allowed.items[i];
    return NULL;
}

const char *cors_find(fk_option_list allowed, const fk_http_request *request)
{
    const fk_bytes *origin = allowed.count ? fk_http_find_header(request, FK_LIT("origin")) : NULL;

    return origin ? cors_match(allowed, *origin) : NULL;
}

void cors_answer_preflight(fk_ctx *ctx, const fk_http_request *request, const char *origin)
{
    const fk_bytes *asked = fk_http_find_header(request, FK_LIT("access-control-request-headers"));
    const fk_http_header headers[] = {
        { FK_LIT("Access-Control-Allow-Origin"), fk_text(origin) },
        { FK_LIT("Access-Control-Allow-Methods"), FK_LIT("GET, HEAD, POST, PUT") },
        { FK_LIT("Access-Control-Allow-Headers"), asked ? *asked : FK_LIT("Authorization") },
        { FK_LIT("Access-Control-Max-Age"), FK_LIT("7200") },
        { FK_LIT("Vary"), FK_LIT("Origin, Access-Control-Request-Headers") },
    };

    fk_http_respond(ctx, &(fk_http_response){ .id = request->id,
                                              .status = 204,
                                              .headers = headers,
                                              .header_count = sizeof headers / sizeof *headers });
}
