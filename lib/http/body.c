/* Body framing, by RFC 9112 sections 6 and 7. Extensions and trailers are checked and ignored. */
#include "lib/http/body.h"

#include "lib/http/syntax.h"

#include <sys/param.h>

struct http_body fk__http_body_start(const struct http_terms *terms, const fk_http_options *options)
{
    return (struct http_body){
        .step = terms->chunked ? HTTP_BODY_CHUNK_SIZE : HTTP_BODY_COUNTED,
        .left = terms->length,
        .room = options->max_body,
        .trailer_room = options->max_head,
    };
}

/* Each take function moves `*text` past what it names, if that is what comes next. */
static bool take_run(fk_bytes *text, enum http_class class)
{
    size_t len = http_skip(class, *text, 0);
    *text = fk_skip(*text, len);
    return len > 0;
}

static bool take_byte(fk_bytes *text, char byte)
{
    if (text->len == 0 || text->ptr[0] != byte)
        return false;
    *text = fk_skip(*text, 1);
    return true;
}

static bool take_quoted(fk_bytes *text)
{
    if (text->len == 0 || text->ptr[0] != '"')
        return false;
    for (size_t i = 1; i < text->len; i += text->ptr[i] == '\\' ? 2 : 1) {
        if (text->ptr[i] == '"') {
            *text = fk_skip(*text, i + 1);
            return true;
        }
    }
    return false;
}

/* No sender may put blanks around ; or =, and parsers disagree on a line that has them. */
static bool are_extensions(fk_bytes text)
{
    while (take_byte(&text, ';')) {
        if (!take_run(&text, HTTP_CLASS_TOKEN))
            return false;
        if (take_byte(&text, '=') && !take_run(&text, HTTP_CLASS_TOKEN) && !take_quoted(&text))
            return false;
    }
    return text.len == 0;
}

static int hex_value(char byte)
{
    if (byte >= '0' && byte <= '9')
        return byte - '0';
    int letter = byte | ('a' - 'A');
    return letter >= 'a' && letter <= 'f' ? letter - 'a' + 10 : -1;
}

static enum http_verdict parse_chunk_line(fk_bytes line, uint64_t *size)
{
    size_t digits = 0;
    for (*size = 0; digits < line.len && hex_value(line.ptr[digits]) >= 0; digits++) {
        if (*size > UINT64_MAX / 16)
            return HTTP_BAD_CHUNK_SIZE;
        *size = *size * 16 + (uint64_t)hex_value(line.ptr[digits]);
    }
    fk_bytes rest = fk_skip(line, digits);
    if (digits > 0 && are_extensions(rest))
        return HTTP_VALID;
    return digits > 0 && take_byte(&rest, ';') ? HTTP_BAD_CHUNK_EXTENSION : HTTP_BAD_CHUNK_SIZE;
}

/* What a kind of line may hold, and the verdicts on one that breaks the rules. */
struct line_rules {
    size_t max_len;
    enum http_verdict too_long;
    enum http_verdict control_character;
};

static enum http_verdict take_line(struct http_body *body, fk_bytes *in, fk_bytes *line,
                                   struct line_rules rules)
{
    size_t end = body->scanned = http_skip_fast(HTTP_CLASS_VALUE, *in, body->scanned);
    if (end > rules.max_len)
        return rules.too_long;
    enum http_verdict verdict = http_line_end(*in, end, rules.control_character);
    if (verdict != HTTP_VALID)
        return verdict;

    *line = fk_slice(*in, 0, end);
    *in = fk_skip(*in, end + 2);
    body->scanned = 0;
    return HTTP_VALID;
}

static enum http_verdict read_chunk_size(struct http_body *body, fk_bytes *in)
{
    struct line_rules rules = { HTTP_MAX_CHUNK_LINE, HTTP_CHUNK_LINE_TOO_LONG,
                                HTTP_BAD_CHUNK_SIZE };
    fk_bytes line = { 0 };
    enum http_verdict verdict = take_line(body, in, &line, rules);
    if (verdict == HTTP_VALID)
        verdict = parse_chunk_line(line, &body->left);
    if (verdict != HTTP_VALID)
        return verdict;
    if (body->left > body->room)
        return HTTP_BODY_TOO_LARGE;

    body->room -= (size_t)body->left;
    body->step = body->left > 0 ? HTTP_BODY_CHUNK_DATA : HTTP_BODY_TRAILER;
    return HTTP_VALID;
}

static enum http_verdict read_chunk_end(struct http_body *body, fk_bytes *in)
{
    enum http_verdict verdict = http_line_end(*in, 0, HTTP_BAD_CHUNK_END);
    if (verdict == HTTP_VALID) {
        *in = fk_skip(*in, 2);
        body->step = HTTP_BODY_CHUNK_SIZE;
    }
    return verdict;
}

/* A framing field cannot be one (RFC 9110, 6.5.1), and some parsers would obey it. */
static bool is_trailer(fk_bytes line)
{
    fk_bytes name = fk_slice(line, 0, http_skip(HTTP_CLASS_TOKEN, line, 0));
    fk_bytes rest = fk_skip(line, name.len);

    return name.len > 0 && take_byte(&rest, ':') && !http_is_word(name, "content-length") &&
           !http_is_word(name, "transfer-encoding");
}

static enum http_verdict read_trailer(struct http_body *body, fk_bytes *in)
{
    struct line_rules rules = { body->trailer_room, HTTP_TRAILERS_TOO_LARGE, HTTP_BAD_TRAILER };
    fk_bytes line = { 0 };
    enum http_verdict verdict = take_line(body, in, &line, rules);
    if (verdict != HTTP_VALID)
        return verdict;
    if (line.len == 0) {
        body->step = HTTP_BODY_DONE;
        return HTTP_VALID;
    }
    body->trailer_room -= line.len;
    return is_trailer(line) ? HTTP_VALID : HTTP_BAD_TRAILER;
}

static fk_bytes read_data(struct http_body *body, fk_bytes *in)
{
    fk_bytes data = fk_slice(*in, 0, (size_t)MIN(body->left, in->len));
    *in = fk_skip(*in, data.len);
    body->left -= data.len;
    if (body->left == 0)
        body->step = body->step == HTTP_BODY_COUNTED ? HTTP_BODY_DONE : HTTP_BODY_CHUNK_END;
    return data;
}

enum http_verdict fk__http_body_read(struct http_body *body, fk_bytes *in, fk_bytes *data)
{
    *data = FK_LIT("");
    switch (body->step) {
    case HTTP_BODY_CHUNK_SIZE:
        return read_chunk_size(body, in);
    case HTTP_BODY_CHUNK_END:
        return read_chunk_end(body, in);
    case HTTP_BODY_TRAILER:
        return read_trailer(body, in);
    default:
        *data = read_data(body, in);
        return HTTP_VALID;
    }
}
