#include "worker/gateway/http/request.h"

#include "worker/gateway/http/json.h"
#include "worker/gateway/http/url.h"

#include <fyke/resp.h>

#include <stdlib.h>

static bool read_format(struct answer *answer, const fk_http_request *request, struct error *why)
{
    const fk_bytes *encoding = fk_http_find_header(request, FK_LIT("upstash-encoding"));
    const fk_bytes *format = fk_http_find_header(request, FK_LIT("upstash-response-format"));
    bool base64 = encoding && fk_equal_nocase(*encoding, FK_LIT("base64"));
    bool resp = format && fk_equal_nocase(*format, FK_LIT("resp2"));

    answer->wants_sync_token =
        encoding || fk_http_find_header(request, FK_LIT("upstash-sync-token"));
    if (format && !resp && !fk_equal_nocase(*format, FK_LIT("json")))
        return error_set(why, ERROR_INVALID, "Upstash-Response-Format must be json or resp2");
    if (resp && base64)
        return error_set(why, ERROR_INVALID,
                         "Upstash-Response-Format: resp2 cannot be encoded in base64");
    answer->format = resp ? FORMAT_RESP : base64 ? FORMAT_BASE64 : FORMAT_JSON;
    return true;
}

bool order_accepts_body(const fk_http_request *request, struct error *why)
{
    for (size_t i = 0; i < request->header_count; i++) {
        const fk_http_header *field = &request->headers[i];

        if (fk_equal_nocase(field->name, FK_LIT("content-encoding")) && field->value.len > 0 &&
            !fk_equal_nocase(field->value, FK_LIT("identity")))
            return error_set(why, ERROR_BAD_ENCODING,
                             "Content-Encoding is not supported: send the body unencoded");
        if (fk_equal_nocase(field->name, FK_LIT("content-range")))
            return error_set(why, ERROR_INVALID,
                             "Content-Range is not supported: send the whole body");
    }
    return true;
}

static bool is_endpoint(fk_bytes path, fk_bytes name)
{
    if (path.len == name.len + 1 && path.ptr[name.len] == '/')
        path.len--;
    return fk_equal_nocase(path, name);
}

static bool read_transaction(struct order *order, fk_bytes body, struct error *why)
{
    fk_buf_put(&order->entries, FK_LIT("*1\r\n$5\r\nMULTI\r\n"));
    if (!json_read_batch(body, &order->entries, why))
        return false;
    fk_buf_put(&order->entries, FK_LIT("*1\r\n$4\r\nEXEC\r\n"));
    return !order->entries.failed || error_no_memory(why);
}

static bool read_path(struct order *order, const fk_http_request *request, struct error *why)
{
    bool has_body = request->method.ptr[0] == 'P'; /* POST or PUT */

    if (!url_read_command(request, has_body ? &request->body : NULL, &order->entries, why))
        return false;
    if (!has_body || request->body.len > 0)
        return true;
    order->path_words = url_segment_count(request);
    return url_read_command(request, NULL, &order->entries, why);
}

bool order_read(struct order *order, struct answer *answer, const fk_http_request *request,
                struct error *why)
{
    if (!read_format(answer, request, why))
        return false;

    if (is_endpoint(request->path, FK_LIT("/pipeline"))) {
        order->form = FORM_PIPELINE;
        answer->is_list = true;
        return json_read_batch(request->body, &order->entries, why);
    }
    if (is_endpoint(request->path, FK_LIT("/multi-exec"))) {
        order->form = FORM_TRANSACTION;
        answer->is_list = true;
        if (answer->format == FORMAT_RESP)
            answer->format = FORMAT_JSON;
        return read_transaction(order, request->body, why);
    }
    if (request->path.len > 1)
        return read_path(order, request, why);
    if (request->body.len == 0)
        return error_set(why, ERROR_INVALID,
                         "no command: use a path such as /get/key, or POST [\"GET\",\"key\"]");
    return json_read_command(request->body, &order->entries, why);
}

void order_settle(struct order *order, int arity)
{
    fk_bytes both = fk_buf_bytes(&order->entries);
    size_t first = fk_resp_next_value(&both).len;

    if (order->path_words + 1 == (size_t)abs(arity))
        fk_buf_truncate(&order->entries, first);
    else
        fk_buf_consume(&order->entries, first);
    order->path_words = 0;
}
