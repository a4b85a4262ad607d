#include "worker/gateway/http/subscribe.h"

#include "worker/gateway/http/url.h"

static bool add_name(struct interest *interest, fk_buf *names, fk_bytes encoded, struct error *why)
{
    fk_buf name = { 0 };
    bool decoded = url_decode(encoded, &name, why);
    const char *problem = event_check_name(fk_buf_bytes(&name), interest->dialect);

    fk_save_bytes(names, fk_buf_bytes(&name));
    interest->count++;
    fk_buf_clear(&name);
    return decoded && (!problem || error_set(why, ERROR_INVALID, "%s", problem));
}

static bool is_under(fk_bytes path, fk_bytes folder)
{
    bool ends_there =
        path.len == folder.len || (path.len > folder.len && path.ptr[folder.len] == '/');

    return ends_there && fk_equal_nocase(fk_slice(path, 0, folder.len), folder);
}

bool interest_read(struct interest *interest, fk_buf *names, const fk_http_request *request,
                   struct error *why)
{
    fk_bytes name = fk_skip(request->path, 1);
    fk_bytes query = request->query;
    struct url_parameter parameter;

    fk_split(&name, '/', &(fk_bytes){ 0 });
    interest->by_pattern = is_under(request->path, FK_LIT("/psubscribe"));
    interest->dialect = request->method.ptr[0] == 'P' ? DIALECT_SDK : DIALECT_BROWSER;
    if (name.len && !add_name(interest, names, name, why))
        return false;
    while (url_next_parameter(&query, &parameter))
        if (fk_equal(parameter.name, FK_LIT("channel")) &&
            !add_name(interest, names, parameter.value, why))
            return false;
    interest->names.rest = fk_buf_bytes(names);
    if (interest->count == 0)
        return error_set(why, ERROR_INVALID, "no channel: use a path such as /subscribe/news");
    return !names->failed || error_no_memory(why);
}

bool interest_is_declared(const fk_http_request *request)
{
    return is_under(request->path, FK_LIT("/subscribe")) ||
           is_under(request->path, FK_LIT("/psubscribe"));
}
