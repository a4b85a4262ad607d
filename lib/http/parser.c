/*
 * The HTTP/1.1 parser (RFC 9112). It knows nothing of connections, and allocates nothing.
 *
 * It is strict, because a request that two parsers read differently can be smuggled past a proxy.
 * It is incremental, and the result does not depend on how the input is split. For that, each state
 * skips a run of valid bytes, checks the run's length, and only then looks at the byte after it.
 */
#include "lib/http/parser.h"

#include "lib/http/syntax.h"

#include <sys/param.h>

enum { MAX_CHUNK_LINE = 1024, MAX_REASON = 1024 };

/* Looks for CRLF at `pos`. `otherwise` is the error for a byte that is neither CR nor LF. */
static inline enum http_error expect_crlf(fk_bytes in, size_t pos, enum http_error otherwise)
{
    if (pos == in.len)
        return HTTP_INCOMPLETE;
    if (in.ptr[pos] != '\r')
        return in.ptr[pos] == '\n' ? HTTP_BAD_LINE_END : otherwise;
    if (pos + 1 == in.len)
        return HTTP_INCOMPLETE;
    return in.ptr[pos + 1] == '\n' ? HTTP_NO_ERROR : HTTP_BAD_LINE_END;
}

/* The syntax of a head: its first line and the header lines. */

/* A copy of the parser that can stay in registers, and the arguments of the current call. */
struct cursor {
    fk_bytes in;
    struct http_head_parser at;
    struct http_head *head;
    const struct http_limits *limits;
};

static size_t part_len(const struct cursor *cursor)
{
    return cursor->at.pos - cursor->at.part_start;
}

/* Returns the part that has just ended, and starts the next after `separator` bytes. */
static inline fk_bytes take_part(struct cursor *cursor, size_t separator, enum http_head_state next)
{
    fk_bytes part = fk_slice(cursor->in, cursor->at.part_start, part_len(cursor));
    cursor->at.pos += separator;
    cursor->at.part_start = cursor->at.pos;
    cursor->at.state = next;
    return part;
}

static enum http_error read_method(struct cursor *cursor)
{
    size_t end = cursor->at.pos = http_skip(HTTP_CLASS_TOKEN, cursor->in, cursor->at.pos);
    if (end > HTTP_MAX_METHOD)
        return HTTP_BAD_METHOD;
    if (end == cursor->in.len)
        return HTTP_INCOMPLETE;
    if (end == 0 || cursor->in.ptr[end] != ' ')
        return HTTP_BAD_METHOD;
    cursor->head->method = take_part(cursor, 1, HTTP_AT_TARGET);
    return HTTP_NO_ERROR;
}

static enum http_error read_target(struct cursor *cursor)
{
    size_t end = cursor->at.pos = http_skip_fast(HTTP_CLASS_TARGET, cursor->in, cursor->at.pos);
    if (part_len(cursor) > cursor->limits->max_target)
        return HTTP_TARGET_TOO_LONG;
    if (end == cursor->in.len)
        return HTTP_INCOMPLETE;

    char next = cursor->in.ptr[end];
    if (next == '\r' || next == '\n')
        return HTTP_BAD_VERSION;
    if (next != ' ' || part_len(cursor) == 0)
        return HTTP_BAD_TARGET;
    cursor->head->target = take_part(cursor, 1, HTTP_AT_VERSION);
    return HTTP_NO_ERROR;
}

static enum http_error read_version(struct cursor *cursor)
{
    static const char form[] = "HTTP/0.0";
    enum { MAJOR = 5, MINOR = 7, SIZE = 8 };
    fk_bytes rest = fk_skip(cursor->in, cursor->at.pos);

    bool is_1_1 = rest.len >= SIZE && memcmp(rest.ptr, "HTTP/1.1", SIZE) == 0;
    for (size_t i = 0; !is_1_1 && i < SIZE; i++) {
        if (i == rest.len)
            return HTTP_INCOMPLETE;
        if (form[i] == '0' ? rest.ptr[i] < '0' || rest.ptr[i] > '9' : rest.ptr[i] != form[i])
            return HTTP_BAD_VERSION;
    }
    enum http_error error = expect_crlf(rest, SIZE, HTTP_BAD_VERSION);
    if (error != HTTP_NO_ERROR)
        return error;
    if (rest.ptr[MAJOR] != '1')
        return HTTP_UNKNOWN_VERSION;

    cursor->head->is_1_0 = rest.ptr[MINOR] == '0';
    take_part(cursor, SIZE + 2, HTTP_AT_NAME);
    cursor->at.fields_start = cursor->at.pos;
    return HTTP_NO_ERROR;
}

static enum http_error read_status(struct cursor *cursor)
{
    static const char lowest[] = "HTTP/1.0 100", highest[] = "HTTP/1.9 599";
    enum { MINOR = 7, STATUS = 9, SIZE = sizeof lowest - 1 };
    const char *text = cursor->in.ptr;

    bool is_usual = cursor->in.len >= SIZE && memcmp(text, "HTTP/1.1 200", SIZE) == 0;
    for (size_t i = 0; !is_usual && i < SIZE; i++) {
        if (i == cursor->in.len)
            return HTTP_INCOMPLETE;
        if (text[i] < lowest[i] || text[i] > highest[i])
            return HTTP_BAD_VERSION;
    }
    cursor->head->is_1_0 = text[MINOR] == '0';
    cursor->head->status = 0;
    for (size_t i = STATUS; i < SIZE; i++)
        cursor->head->status = cursor->head->status * 10 + (text[i] - '0');
    take_part(cursor, SIZE, HTTP_AT_REASON);
    return HTTP_NO_ERROR;
}

/* A server with no reason to give often leaves out the space before it too. */
static enum http_error read_reason(struct cursor *cursor)
{
    size_t end = cursor->at.pos = http_skip_fast(HTTP_CLASS_VALUE, cursor->in, cursor->at.pos);
    if (part_len(cursor) > 1 + MAX_REASON ||
        (part_len(cursor) > 0 && cursor->in.ptr[cursor->at.part_start] != ' '))
        return HTTP_BAD_VERSION;
    enum http_error error = expect_crlf(cursor->in, end, HTTP_BAD_VERSION);
    if (error != HTTP_NO_ERROR)
        return error;

    take_part(cursor, 2, HTTP_AT_NAME);
    cursor->at.fields_start = cursor->at.pos;
    return HTTP_NO_ERROR;
}

static bool fields_too_large(const struct cursor *cursor)
{
    return cursor->at.pos - cursor->at.fields_start > cursor->limits->max_head;
}

/* A line with no name must be the empty one that ends the head. */
static enum http_error read_last_line(struct cursor *cursor)
{
    if (http_is(HTTP_CLASS_BLANK, cursor->in.ptr[cursor->at.pos]))
        return HTTP_FOLDED_FIELD;
    enum http_error error = expect_crlf(cursor->in, cursor->at.pos, HTTP_BAD_FIELD_NAME);
    if (error == HTTP_NO_ERROR)
        take_part(cursor, 2, HTTP_AT_END);
    return error;
}

static enum http_error read_name(struct cursor *cursor)
{
    size_t end = cursor->at.pos = http_skip_fast(HTTP_CLASS_TOKEN, cursor->in, cursor->at.pos);
    if (fields_too_large(cursor))
        return HTTP_FIELDS_TOO_LARGE;
    if (end == cursor->in.len)
        return HTTP_INCOMPLETE;
    if (part_len(cursor) == 0)
        return read_last_line(cursor);
    if (cursor->in.ptr[end] != ':')
        return HTTP_BAD_FIELD_NAME;
    if (cursor->at.field_count == HTTP_MAX_FIELDS)
        return HTTP_TOO_MANY_FIELDS;
    cursor->head->fields[cursor->at.field_count].name = take_part(cursor, 1, HTTP_AT_VALUE);
    return HTTP_NO_ERROR;
}

static enum http_error read_value(struct cursor *cursor)
{
    size_t end = cursor->at.pos = http_skip_fast(HTTP_CLASS_VALUE, cursor->in, cursor->at.pos);
    if (fields_too_large(cursor))
        return HTTP_FIELDS_TOO_LARGE;
    enum http_error error = expect_crlf(cursor->in, end, HTTP_BAD_FIELD_VALUE);
    if (error != HTTP_NO_ERROR)
        return error;

    fk_bytes value = take_part(cursor, 2, HTTP_AT_NAME);
    cursor->head->fields[cursor->at.field_count++].value = http_trim(value);
    return HTTP_NO_ERROR;
}

/* Runs until the head ends, the input ends, or there is an error. */
static enum http_error run_states(struct cursor *cursor, bool is_response)
{
    enum http_error error = HTTP_NO_ERROR;
    if (cursor->at.state == HTTP_AT_START)
        error = is_response ? read_status(cursor) : read_method(cursor);
    if (is_response && cursor->at.state == HTTP_AT_REASON)
        error = read_reason(cursor);
    if (!is_response && cursor->at.state == HTTP_AT_TARGET)
        error = read_target(cursor);
    if (!is_response && cursor->at.state == HTTP_AT_VERSION)
        error = read_version(cursor);
    while (error == HTTP_NO_ERROR && cursor->at.state != HTTP_AT_END)
        error = cursor->at.state == HTTP_AT_NAME ? read_name(cursor) : read_value(cursor);
    return error;
}

static enum http_error parse_head(struct http_head *head, struct http_head_parser *parser,
                                  fk_bytes in, const struct http_limits *limits, bool is_response)
{
    struct cursor cursor = { .in = in, .at = *parser, .head = head, .limits = limits };
    for (;;) {
        bool resumed = cursor.at.pos > 0;
        enum http_error error = run_states(&cursor, is_response);
        if (error != HTTP_NO_ERROR) {
            *parser = cursor.at;
            return error;
        }
        if (!resumed)
            break;
        /* The input may have moved since earlier calls, so parse it once more for the views. */
        cursor.at = (struct http_head_parser){ 0 };
    }
    head->size = cursor.at.pos;
    head->field_count = cursor.at.field_count;
    return HTTP_NO_ERROR;
}

/* Each of these two gets its own copy of the states, so that neither pays for the other. */
__attribute__((flatten)) enum http_error fk__http_parse_head(struct http_head *head,
                                                             struct http_head_parser *parser,
                                                             fk_bytes in,
                                                             const struct http_limits *limits)
{
    return parse_head(head, parser, in, limits, false);
}

__attribute__((flatten)) enum http_error
fk__http_parse_response_head(struct http_head *head, struct http_head_parser *parser, fk_bytes in,
                             const struct http_limits *limits)
{
    return parse_head(head, parser, in, limits, true);
}

/* The meaning of a head: its target, Host, framing and persistence. */

/* The headers that the codec itself acts on. */
struct known_headers {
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

static enum http_error parse_host(struct known_headers *known, fk_bytes *value)
{
    if (known->host)
        return HTTP_REPEATED_HOST;
    known->host = value;
    return http_is_all_fast(HTTP_CLASS_HOST, *value) ? HTTP_NO_ERROR : HTTP_BAD_HOST;
}

static enum http_error parse_content_length(struct known_headers *known, fk_bytes value)
{
    if (known->has_length)
        return HTTP_REPEATED_LENGTH;
    known->has_length = true;
    for (size_t i = 0; i < value.len; i++) {
        unsigned digit = (unsigned)(value.ptr[i] - '0');
        if (digit > 9 || known->length > (UINT64_MAX - digit) / 10)
            return HTTP_BAD_LENGTH;
        known->length = known->length * 10 + digit;
    }
    return value.len > 0 ? HTTP_NO_ERROR : HTTP_BAD_LENGTH;
}

static enum http_error parse_transfer_encoding(struct known_headers *known, fk_bytes list)
{
    known->has_coding = true;
    for (bool more = true; more;) {
        fk_bytes coding;
        more = fk_split(&list, ',', &coding);
        coding = http_trim(coding);
        if (known->chunked || coding.len == 0)
            return HTTP_BAD_CODING;
        known->chunked = http_is_word(coding, "chunked");
        known->other_coding |= !known->chunked;
    }
    return HTTP_NO_ERROR;
}

static void parse_connection(struct known_headers *known, fk_bytes list)
{
    for (bool more = true; more;) {
        fk_bytes option;
        more = fk_split(&list, ',', &option);
        option = http_trim(option);
        known->close |= http_is_word(option, "close");
        known->keep_alive |= http_is_word(option, "keep-alive");
        known->upgrade |= http_is_word(option, "upgrade");
    }
}

static void parse_expect(struct known_headers *known, fk_bytes value)
{
    if (http_is_word(value, "100-continue"))
        known->expects_continue = true;
    else if (value.len > 0)
        known->expects_other = true;
}

/* The headers that requests and responses share. */
static inline enum http_error parse_framing_header(struct known_headers *known,
                                                   const fk_http_header *field)
{
    if (http_is_word(field->name, "content-length"))
        return parse_content_length(known, field->value);
    if (http_is_word(field->name, "transfer-encoding"))
        return parse_transfer_encoding(known, field->value);
    if (http_is_word(field->name, "connection"))
        parse_connection(known, field->value);
    return HTTP_NO_ERROR;
}

static enum http_error parse_known_header(struct known_headers *known, fk_http_header *field)
{
    if (http_is_word(field->name, "host"))
        return parse_host(known, &field->value);
    if (http_is_word(field->name, "expect"))
        parse_expect(known, field->value);
    return parse_framing_header(known, field);
}

static inline enum http_error check_coding(const struct known_headers *known, bool is_1_0)
{
    if (!known->has_coding)
        return HTTP_NO_ERROR;
    if (is_1_0)
        return HTTP_CODING_IN_1_0;
    if (known->has_length)
        return HTTP_LENGTH_WITH_CODING;
    if (!known->chunked)
        return HTTP_BAD_CODING;
    return known->other_coding ? HTTP_UNKNOWN_CODING : HTTP_NO_ERROR;
}

static enum http_error check_headers(const struct known_headers *known, bool is_1_0)
{
    if (!known->host && !is_1_0)
        return HTTP_NO_HOST;
    enum http_error error = check_coding(known, is_1_0);
    return !error && known->expects_other ? HTTP_UNKNOWN_EXPECTATION : error;
}

static inline bool is_persistent(const struct known_headers *known, bool is_1_0)
{
    return !known->close && (known->keep_alive || !is_1_0);
}

/* Reduces scheme://authority/path to its path. The authority overrides Host (RFC 9112, 3.2.2). */
static enum http_error strip_origin(fk_bytes *path, fk_bytes *host)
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
    return HTTP_NO_ERROR;
}

static enum http_error split_target(fk_http_request *request, fk_bytes target, fk_bytes *host)
{
    const char *mark = memchr(target.ptr, '?', target.len);
    request->path = fk_slice(target, 0, mark ? (size_t)(mark - target.ptr) : target.len);
    request->query = fk_skip(target, mark ? request->path.len + 1 : target.len);
    if (mark && request->query.len == 0)
        request->query = fk_view(fk__http_empty_query, 0);

    if (fk_equal(request->method, FK_LIT("CONNECT")))
        return HTTP_CONNECT_METHOD;
    if (target.ptr[0] == '/')
        return HTTP_NO_ERROR;
    if (fk_equal(target, FK_LIT("*")))
        return fk_equal(request->method, FK_LIT("OPTIONS")) ? HTTP_NO_ERROR : HTTP_BAD_TARGET;
    return strip_origin(&request->path, host);
}

/* The rule is for inline definitions, and the header makes the next function an external one. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wstatic-in-inline"
#endif

/* With a caller in each version of HTTP, a link inlines it only if it is told to. */
__attribute__((flatten, always_inline)) inline enum http_error
fk__http_make_request(struct http_head *head, fk_http_request *request,
                      struct http_framing *framing)
{
    struct known_headers known = { 0 };
    enum http_error error = HTTP_NO_ERROR;
    for (size_t i = 0; i < head->field_count && error == HTTP_NO_ERROR; i++)
        error = parse_known_header(&known, &head->fields[i]);
    if (error == HTTP_NO_ERROR)
        error = check_headers(&known, head->is_1_0);
    if (error != HTTP_NO_ERROR)
        return error;

    *framing = (struct http_framing){
        .length = known.length,
        .chunked = known.chunked,
        .expects_continue = known.expects_continue && !head->is_1_0,
        .keep_alive = is_persistent(&known, head->is_1_0),
    };
    request->method = head->method;
    request->headers = head->fields;
    request->header_count = head->field_count;
    request->body = FK_LIT("");
    request->body_follows = known.chunked || known.length > 0;
    request->version = head->is_1_0 ? 10 : 11;
    request->length = known.length;
    request->trailers = NULL;
    request->trailer_count = 0;
    request->may_switch = known.upgrade && !known.close && !head->is_1_0 &&
                          !request->body_follows && fk_http_find_header(request, FK_LIT("upgrade"));
    return split_target(request, head->target, known.host);
}

enum http_error fk__http_make_response(const struct http_head *head, fk_http_response *response,
                                       struct http_framing *framing)
{
    struct known_headers known = { 0 };
    enum http_error error = HTTP_NO_ERROR;
    for (size_t i = 0; i < head->field_count && error == HTTP_NO_ERROR; i++)
        error = parse_framing_header(&known, &head->fields[i]);
    if (error == HTTP_NO_ERROR)
        error = check_coding(&known, head->is_1_0);
    if (error != HTTP_NO_ERROR)
        return error == HTTP_UNKNOWN_CODING ? HTTP_BAD_CODING : error;

    *framing = (struct http_framing){
        .length = known.length,
        .chunked = known.chunked,
        .ends_with_input = !known.chunked && !known.has_length,
        .keep_alive = is_persistent(&known, head->is_1_0),
    };
    *response = (fk_http_response){
        .status = head->status,
        .headers = head->fields,
        .header_count = head->field_count,
        .body = FK_LIT(""),
        .length = known.length,
    };
    return HTTP_NO_ERROR;
}

/* Bodies (sections 6 and 7). Chunk extensions are checked, then ignored. */

struct http_body_parser fk__http_body_parser(const struct http_framing *framing,
                                             const struct http_limits *limits)
{
    return (struct http_body_parser){
        .state = framing->chunked ? HTTP_BODY_CHUNK_SIZE : HTTP_BODY_FIXED_LENGTH,
        .left = framing->length,
        .body_budget = limits->max_body,
        .trailer_budget = limits->max_head,
    };
}

/* Each take function consumes its item from `*text`, or returns false if that is not next. */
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

static enum http_error parse_chunk_line(fk_bytes line, uint64_t *size)
{
    size_t digits = 0;
    for (*size = 0; digits < line.len && hex_value(line.ptr[digits]) >= 0; digits++) {
        if (*size > UINT64_MAX / 16)
            return HTTP_BAD_CHUNK_SIZE;
        *size = *size * 16 + (uint64_t)hex_value(line.ptr[digits]);
    }
    fk_bytes rest = fk_skip(line, digits);
    if (digits > 0 && are_extensions(rest))
        return HTTP_NO_ERROR;
    return digits > 0 && take_byte(&rest, ';') ? HTTP_BAD_CHUNK_EXTENSION : HTTP_BAD_CHUNK_SIZE;
}

/* What a kind of line may hold, and the errors for a line that breaks the rules. */
struct line_rules {
    size_t max_len;
    enum http_error too_long;
    enum http_error control_character;
};

static enum http_error take_line(struct http_body_parser *body, fk_bytes *in, fk_bytes *line,
                                 struct line_rules rules)
{
    size_t end = body->scanned = http_skip_fast(HTTP_CLASS_VALUE, *in, body->scanned);
    if (end > rules.max_len)
        return rules.too_long;
    enum http_error error = expect_crlf(*in, end, rules.control_character);
    if (error != HTTP_NO_ERROR)
        return error;

    *line = fk_slice(*in, 0, end);
    *in = fk_skip(*in, end + 2);
    body->scanned = 0;
    return HTTP_NO_ERROR;
}

static enum http_error read_chunk_size(struct http_body_parser *body, fk_bytes *in)
{
    struct line_rules rules = { MAX_CHUNK_LINE, HTTP_CHUNK_LINE_TOO_LONG, HTTP_BAD_CHUNK_SIZE };
    fk_bytes line = { 0 };
    enum http_error error = take_line(body, in, &line, rules);
    if (error == HTTP_NO_ERROR)
        error = parse_chunk_line(line, &body->left);
    if (error != HTTP_NO_ERROR)
        return error;
    if (body->left > body->body_budget)
        return HTTP_BODY_TOO_LARGE;

    body->body_budget -= (size_t)body->left;
    body->state = body->left > 0 ? HTTP_BODY_CHUNK_DATA : HTTP_BODY_TRAILER;
    return HTTP_NO_ERROR;
}

static enum http_error read_chunk_end(struct http_body_parser *body, fk_bytes *in)
{
    enum http_error error = expect_crlf(*in, 0, HTTP_BAD_CHUNK_END);
    if (error == HTTP_NO_ERROR) {
        *in = fk_skip(*in, 2);
        body->state = HTTP_BODY_CHUNK_SIZE;
    }
    return error;
}

/* A framing field is not a valid trailer (RFC 9110, 6.5.1): some parsers would obey it. */
static bool is_trailer(fk_bytes line)
{
    fk_bytes name = fk_slice(line, 0, http_skip(HTTP_CLASS_TOKEN, line, 0));
    fk_bytes rest = fk_skip(line, name.len);

    return name.len > 0 && take_byte(&rest, ':') && !http_is_word(name, "content-length") &&
           !http_is_word(name, "transfer-encoding");
}

/* Like a head, the trailers stay in the input until they are whole, so nothing stores them. */
static enum http_error read_trailers(struct http_body_parser *body, fk_bytes *in)
{
    for (fk_bytes rest = fk_skip(*in, body->trailers_len);; body->trailer_count++) {
        size_t budget = body->trailer_budget - (body->trailers_len - 2 * body->trailer_count);
        struct line_rules rules = { budget, HTTP_TRAILERS_TOO_LARGE, HTTP_BAD_TRAILER };
        fk_bytes line = { 0 };
        enum http_error error = take_line(body, &rest, &line, rules);
        if (error != HTTP_NO_ERROR)
            return error;
        if (line.len == 0) {
            *in = rest;
            body->state = HTTP_BODY_DONE;
            return HTTP_NO_ERROR;
        }
        if (!is_trailer(line))
            return HTTP_BAD_TRAILER;
        body->trailers_len += line.len + 2;
    }
}

void fk__http_split_trailers(fk_bytes in, fk_http_header *fields, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        fk_split(&in, ':', &fields[i].name);
        fk_split(&in, '\r', &fields[i].value);
        fields[i].value = http_trim(fields[i].value);
        in = fk_skip(in, 1);
    }
}

static fk_bytes read_data(struct http_body_parser *body, fk_bytes *in)
{
    fk_bytes data = fk_slice(*in, 0, (size_t)MIN(body->left, in->len));
    *in = fk_skip(*in, data.len);
    body->left -= data.len;
    if (body->left == 0)
        body->state = body->state == HTTP_BODY_FIXED_LENGTH ? HTTP_BODY_DONE : HTTP_BODY_CHUNK_END;
    return data;
}

enum http_error fk__http_parse_body(struct http_body_parser *body, fk_bytes *in, fk_bytes *data)
{
    *data = FK_LIT("");
    switch (body->state) {
    case HTTP_BODY_CHUNK_SIZE:
        return read_chunk_size(body, in);
    case HTTP_BODY_CHUNK_END:
        return read_chunk_end(body, in);
    case HTTP_BODY_TRAILER:
        return read_trailers(body, in);
    default:
        *data = read_data(body, in);
        return HTTP_NO_ERROR;
    }
}
