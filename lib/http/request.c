/* The rules of RFC 9112 on targets, Host, message framing and persistence. */
#include "lib/http/request.h"

#include "lib/http/syntax.h"

/* What the fields that matter to the codec have said. */
struct findings {
    fk_bytes *host;
    uint64_t length;
    bool has_length;
    bool has_coding;
    bool chunked;
    bool other_coding;
    bool expects_continue;
    bool expects_other;
    bool close;
    bool keep_alive;
    bool upgrade;
};

static enum http_verdict note_host(struct findings *found, fk_bytes *value)
{
    if (found->host)
        return HTTP_REPEATED_HOST;
    found->host = value;
    return http_is_all(HTTP_CLASS_HOST, *value) ? HTTP_VALID : HTTP_BAD_HOST;
}

static enum http_verdict note_length(struct findings *found, fk_bytes value)
{
    if (found->has_length)
        return HTTP_REPEATED_LENGTH;
    found->has_length = true;
    for (size_t i = 0; i < value.len; i++) {
        unsigned digit = (unsigned)(value.ptr[i] - '0');
        if (digit > 9 || found->length > (UINT64_MAX - digit) / 10)
            return HTTP_BAD_LENGTH;
        found->length = found->length * 10 + digit;
    }
    return value.len > 0 ? HTTP_VALID : HTTP_BAD_LENGTH;
}

static enum http_verdict note_codings(struct findings *found, fk_bytes list)
{
    found->has_coding = true;
    for (bool more = true; more;) {
        fk_bytes coding;
        more = fk_split(&list, ',', &coding);
        coding = http_trim(coding);
        if (found->chunked || coding.len == 0)
            return HTTP_BAD_CODING;
        found->chunked = http_is_word(coding, "chunked");
        found->other_coding |= !found->chunked;
    }
    return HTTP_VALID;
}

static void note_connection(struct findings *found, fk_bytes list)
{
    for (bool more = true; more;) {
        fk_bytes option;
        more = fk_split(&list, ',', &option);
        option = http_trim(option);
        found->close |= http_is_word(option, "close");
        found->keep_alive |= http_is_word(option, "keep-alive");
        found->upgrade |= http_is_word(option, "upgrade");
    }
}

static void note_expectation(struct findings *found, fk_bytes value)
{
    if (http_is_word(value, "100-continue"))
        found->expects_continue = true;
    else if (value.len > 0)
        found->expects_other = true;
}

static enum http_verdict note_field(struct findings *found, fk_http_header *field)
{
    if (http_is_word(field->name, "host"))
        return note_host(found, &field->value);
    if (http_is_word(field->name, "content-length"))
        return note_length(found, field->value);
    if (http_is_word(field->name, "transfer-encoding"))
        return note_codings(found, field->value);
    if (http_is_word(field->name, "connection"))
        note_connection(found, field->value);
    else if (http_is_word(field->name, "expect"))
        note_expectation(found, field->value);
    return HTTP_VALID;
}

static enum http_verdict judge(const struct findings *found, bool is_1_0)
{
    if (!found->host && !is_1_0)
        return HTTP_NO_HOST;
    if (found->has_coding) {
        if (is_1_0)
            return HTTP_CODING_IN_1_0;
        if (found->has_length)
            return HTTP_LENGTH_WITH_CODING;
        if (!found->chunked)
            return HTTP_BAD_CODING;
        if (found->other_coding)
            return HTTP_UNKNOWN_CODING;
    }
    return found->expects_other ? HTTP_UNKNOWN_EXPECTATION : HTTP_VALID;
}

/* Reduces scheme://authority/path to its path. The authority overrides Host (RFC 9112, 3.2.2). */
static enum http_verdict strip_origin(fk_bytes *path, fk_bytes *host)
{
    fk_bytes scheme;
    fk_split(path, ':', &scheme);
    if (!http_is_word(scheme, "http") && !http_is_word(scheme, "https"))
        return HTTP_BAD_TARGET;
    if (path->len < 2 || memcmp(path->ptr, "//", 2) != 0)
        return HTTP_BAD_TARGET;

    size_t end = http_skip(HTTP_CLASS_HOST, *path, 2);
    if (end == 2 || (end < path->len && path->ptr[end] != '/'))
        return HTTP_BAD_TARGET;
    if (host)
        *host = fk_slice(*path, 2, end - 2);
    *path = end < path->len ? fk_skip(*path, end) : FK_LIT("/");
    return HTTP_VALID;
}

static enum http_verdict split_target(fk_http_request *request, fk_bytes target, fk_bytes *host)
{
    const char *mark = memchr(target.ptr, '?', target.len);
    request->path = fk_slice(target, 0, mark ? (size_t)(mark - target.ptr) : target.len);
    request->query = fk_skip(target, mark ? request->path.len + 1 : target.len);

    if (fk_equal(request->method, FK_LIT("CONNECT")))
        return HTTP_TUNNEL;
    if (target.ptr[0] == '/')
        return HTTP_VALID;
    if (fk_equal(target, FK_LIT("*")))
        return fk_equal(request->method, FK_LIT("OPTIONS")) ? HTTP_VALID : HTTP_BAD_TARGET;
    return strip_origin(&request->path, host);
}

enum http_verdict fk__http_interpret(struct http_head *head, fk_http_request *request,
                                     struct http_terms *terms)
{
    struct findings found = { 0 };
    enum http_verdict verdict = HTTP_VALID;
    for (size_t i = 0; i < head->field_count && verdict == HTTP_VALID; i++)
        verdict = note_field(&found, &head->fields[i]);
    if (verdict == HTTP_VALID)
        verdict = judge(&found, head->is_1_0);
    if (verdict != HTTP_VALID)
        return verdict;

    *terms = (struct http_terms){
        .length = found.length,
        .chunked = found.chunked,
        .expects_continue = found.expects_continue && !head->is_1_0,
        .keep_alive = !found.close && (found.keep_alive || !head->is_1_0),
    };
    request->method = head->method;
    request->headers = head->fields;
    request->header_count = head->field_count;
    request->body = FK_LIT("");
    request->body_follows = found.chunked || found.length > 0;
    request->may_switch = found.upgrade && !found.close && !head->is_1_0 &&
                          !request->body_follows && fk_http_find_header(request, FK_LIT("upgrade"));
    return split_target(request, head->target, found.host);
}
