/*
 * The parser of request heads. Each step skips a run of bytes, checks the run against its limit,
 * and only then looks at what ended it: in that order, no split of the input changes the verdict.
 */
#include "lib/http/head.h"

#include "lib/http/syntax.h"

struct parser {
    fk_bytes in;
    struct http_head_scan at;
    struct http_head *head;
    const fk_http_options *options;
};

static size_t part_len(const struct parser *parser)
{
    return parser->at.pos - parser->at.part_start;
}

/* Returns the part that has just ended, and starts the next after `separator` bytes. */
static inline fk_bytes take_part(struct parser *parser, size_t separator, enum http_head_step next)
{
    fk_bytes part = fk_slice(parser->in, parser->at.part_start, part_len(parser));
    parser->at.pos += separator;
    parser->at.part_start = parser->at.pos;
    parser->at.step = next;
    return part;
}

static enum http_verdict read_method(struct parser *parser)
{
    size_t end = parser->at.pos = http_skip(HTTP_CLASS_TOKEN, parser->in, parser->at.pos);
    if (end > HTTP_MAX_METHOD)
        return HTTP_BAD_METHOD;
    if (end == parser->in.len)
        return HTTP_INCOMPLETE;
    if (end == 0 || parser->in.ptr[end] != ' ')
        return HTTP_BAD_METHOD;
    parser->head->method = take_part(parser, 1, HTTP_AT_TARGET);
    return HTTP_VALID;
}

static enum http_verdict read_target(struct parser *parser)
{
    size_t end = parser->at.pos = http_skip_fast(HTTP_CLASS_TARGET, parser->in, parser->at.pos);
    if (part_len(parser) > parser->options->max_target)
        return HTTP_TARGET_TOO_LONG;
    if (end == parser->in.len)
        return HTTP_INCOMPLETE;

    char next = parser->in.ptr[end];
    if (next == '\r' || next == '\n')
        return HTTP_BAD_VERSION;
    if (next != ' ' || part_len(parser) == 0)
        return HTTP_BAD_TARGET;
    parser->head->target = take_part(parser, 1, HTTP_AT_VERSION);
    return HTTP_VALID;
}

static enum http_verdict read_version(struct parser *parser)
{
    static const char form[] = "HTTP/0.0";
    enum { MAJOR = 5, MINOR = 7, SIZE = 8 };
    fk_bytes rest = fk_skip(parser->in, parser->at.pos);

    bool usual = rest.len >= SIZE && memcmp(rest.ptr, "HTTP/1.1", SIZE) == 0;
    for (size_t i = 0; !usual && i < SIZE; i++) {
        if (i == rest.len)
            return HTTP_INCOMPLETE;
        if (form[i] == '0' ? rest.ptr[i] < '0' || rest.ptr[i] > '9' : rest.ptr[i] != form[i])
            return HTTP_BAD_VERSION;
    }
    enum http_verdict verdict = http_line_end(rest, SIZE, HTTP_BAD_VERSION);
    if (verdict != HTTP_VALID)
        return verdict;
    if (rest.ptr[MAJOR] != '1')
        return HTTP_UNKNOWN_VERSION;

    parser->head->is_1_0 = rest.ptr[MINOR] == '0';
    take_part(parser, SIZE + 2, HTTP_AT_NAME);
    parser->at.fields_start = parser->at.pos;
    return HTTP_VALID;
}

static bool fields_too_large(const struct parser *parser)
{
    return parser->at.pos - parser->at.fields_start > parser->options->max_head;
}

/* A line with no name must be the empty one that ends the head. */
static enum http_verdict read_last_line(struct parser *parser)
{
    if (http_is(HTTP_CLASS_BLANK, parser->in.ptr[parser->at.pos]))
        return HTTP_FOLDED_FIELD;
    enum http_verdict verdict = http_line_end(parser->in, parser->at.pos, HTTP_BAD_FIELD_NAME);
    if (verdict == HTTP_VALID)
        take_part(parser, 2, HTTP_AT_END);
    return verdict;
}

static enum http_verdict read_name(struct parser *parser)
{
    size_t end = parser->at.pos = http_skip_fast(HTTP_CLASS_TOKEN, parser->in, parser->at.pos);
    if (fields_too_large(parser))
        return HTTP_FIELDS_TOO_LARGE;
    if (end == parser->in.len)
        return HTTP_INCOMPLETE;
    if (part_len(parser) == 0)
        return read_last_line(parser);
    if (parser->in.ptr[end] != ':')
        return HTTP_BAD_FIELD_NAME;
    if (parser->at.field_count == HTTP_MAX_FIELDS)
        return HTTP_TOO_MANY_FIELDS;
    parser->head->fields[parser->at.field_count].name = take_part(parser, 1, HTTP_AT_VALUE);
    return HTTP_VALID;
}

static enum http_verdict read_value(struct parser *parser)
{
    size_t end = parser->at.pos = http_skip_fast(HTTP_CLASS_VALUE, parser->in, parser->at.pos);
    if (fields_too_large(parser))
        return HTTP_FIELDS_TOO_LARGE;
    enum http_verdict verdict = http_line_end(parser->in, end, HTTP_BAD_FIELD_VALUE);
    if (verdict != HTTP_VALID)
        return verdict;

    fk_bytes value = take_part(parser, 2, HTTP_AT_NAME);
    parser->head->fields[parser->at.field_count++].value = http_trim(value);
    return HTTP_VALID;
}

/* Runs the steps from the current one on, until the head ends or one of them cannot finish. */
static enum http_verdict run(struct parser *parser)
{
    enum http_verdict verdict = HTTP_VALID;
    if (parser->at.step == HTTP_AT_METHOD)
        verdict = read_method(parser);
    if (parser->at.step == HTTP_AT_TARGET)
        verdict = read_target(parser);
    if (parser->at.step == HTTP_AT_VERSION)
        verdict = read_version(parser);
    while (verdict == HTTP_VALID && parser->at.step != HTTP_AT_END)
        verdict = parser->at.step == HTTP_AT_NAME ? read_name(parser) : read_value(parser);
    return verdict;
}

enum http_verdict fk__http_parse_head(struct http_head *head, struct http_head_scan *scan,
                                      fk_bytes in, const fk_http_options *options)
{
    struct parser parser = { .in = in, .at = *scan, .head = head, .options = options };
    for (;;) {
        bool resumed = parser.at.pos > 0;
        enum http_verdict verdict = run(&parser);
        if (verdict != HTTP_VALID) {
            *scan = parser.at;
            return verdict;
        }
        if (!resumed)
            break;
        /* The views that earlier calls made are gone, so a head that came in pieces is cut anew. */
        parser.at = (struct http_head_scan){ 0 };
    }
    head->size = parser.at.pos;
    head->field_count = parser.at.field_count;
    return HTTP_VALID;
}
