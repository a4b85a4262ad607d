#include "worker/gateway/protocol/interest.h"

#include "worker/gateway/protocol/url.h"

static bool add_name(struct interest *interest, fk_buf *names, fk_bytes encoded,
                     struct refusal *why)
{
    fk_buf name = { 0 };
    bool decoded = url_decode(encoded, &name, why);
    const char *problem = event_check_name(fk_buf_bytes(&name), interest->dialect);

    fk_save_bytes(names, fk_buf_bytes(&name));
    interest->count++;
    fk_buf_clear(&name);
    return decoded && (!problem || refuse(why, 400, "%s", problem));
}

/* The path's first segment, and in `*rest` what follows its slash. */
static fk_bytes first_segment(fk_bytes path, fk_bytes *rest)
{
    fk_bytes segment;

    *rest = path;
    fk_split(rest, '/', &segment);
    fk_split(rest, '/', &segment);
    return segment;
}

bool interest_read(struct interest *interest, fk_buf *names, const fk_http_request *request,
                   struct refusal *why)
{
    fk_bytes name;
    fk_bytes query = request->query;
    struct url_parameter parameter;

    interest->by_pattern =
        fk_equal_nocase(first_segment(request->path, &name), FK_LIT("psubscribe"));
    interest->dialect = request->method.ptr[0] == 'P' ? DIALECT_SDK : DIALECT_BROWSER;
    if (name.len && !add_name(interest, names, name, why))
        return false;
    while (url_next_parameter(&query, &parameter))
        if (fk_equal(parameter.name, FK_LIT("channel")) &&
            !add_name(interest, names, parameter.value, why))
            return false;
    interest->names.rest = fk_buf_bytes(names);
    if (interest->count == 0)
        return refuse(why, 400, "no channel: use a path such as /subscribe/news");
    return !names->failed || refuse_for_memory(why);
}

bool interest_is_declared(const fk_http_request *request)
{
    fk_bytes rest;
    fk_bytes segment = first_segment(request->path, &rest);

    return fk_equal_nocase(segment, FK_LIT("subscribe")) ||
           fk_equal_nocase(segment, FK_LIT("psubscribe"));
}
