/*
 * nghttp2 decodes field blocks. This file checks the fields as RFC 9113 (section 8) demands, and
 * gives them the form that they have in HTTP/1.1. A request that is malformed or too large is still
 * decoded to its end, because its block may change the table that later requests refer to.
 *
 * Responses are encoded with the static table alone. That takes no search, and leaves no state to
 * keep for an idle connection or to move.
 */
#include "lib/http2/hpack.h"

#include "lib/http/connection.h"
#include "lib/http/encoder.h"
#include "lib/http/syntax.h"

#include <nghttp2/nghttp2.h>

enum {
    MAX_LIMIT = 1 << 20, /* for `max_target` and `max_head`, which decide an allocation's size */
    BLOCK_FACTOR = 2,    /* a block this many times the limits still gets a 414 or 431 */
    LINE_OVERHEAD = sizeof ": \r\n" - 1,
    MAX_CAPTURED = 1024,
    WORD = sizeof(uint64_t),
};

enum pseudo_field { METHOD = 1, SCHEME = 2, PATH = 4, AUTHORITY = 8, REGULAR_FIELD = 16 };

/* The first bits of each representation, and entries of the static table. */
enum { INDEXED = 0x80, ADDED_TO_TABLE = 0x40, TABLE_SIZE = 0x20 };
enum { METHOD_GET = 2, METHOD_POST, PATH_ROOT, SCHEME_HTTP = 6, SCHEME_HTTPS };
enum { STATUS_200 = 8, CONTENT_LENGTH = 28, CONTENT_TYPE = 31, DATE = 33, STATIC_ENTRIES = 61 };

enum { MAX_INTEGER_SIZE = 11, OWN_FIELDS_SIZE = 96 };

#define IS(text, literal) ((text).len == sizeof(literal) - 1 && fk_equal(text, FK_LIT(literal)))

/* These have no meaning in HTTP/2 (section 8.2.2), except for a request's "TE: trailers". */
static inline bool is_connection_specific(fk_bytes name)
{
    return IS(name, "connection") || IS(name, "keep-alive") || IS(name, "proxy-connection") ||
           IS(name, "te") || IS(name, "transfer-encoding") || IS(name, "upgrade");
}

/* Decoding. */

static struct http_limits limits_of(const fk_ctx *ctx)
{
    fk_http_options options = http_options(ctx);

    return (struct http_limits){ .max_target = MIN(options.max_target, MAX_LIMIT),
                                 .max_head = MIN(options.max_head, MAX_LIMIT) };
}

static size_t max_block(struct http_limits limits)
{
    return BLOCK_FACTOR * MAX(limits.max_target + limits.max_head, HTTP2_MAX_PAYLOAD);
}

size_t fk__http2_max_block(const fk_ctx *ctx)
{
    return max_block(limits_of(ctx));
}

/* An initializer would zero the arrays too. */
void fk__http2_fields_init(struct http2_fields *fields, const fk_ctx *ctx, bool are_trailers)
{
    fields->head.is_1_0 = false;
    fields->head.field_count = 0;
    fields->head.method = fields->head.target = FK_LIT("");
    fields->malformed = NULL;
    fields->error = HTTP_NO_ERROR;
    fields->has_length = fields->changes_table = false;
    fields->aggregator = NULL;
    fields->ctx = ctx;
    fields->limits = limits_of(ctx);
    fields->position = HPACK_AT_START;
    fields->size = 0;
    fields->pseudo_seen = are_trailers ? REGULAR_FIELD : 0;
    fields->are_trailers = are_trailers;
    fields->cookies = (fk_buf){ 0 };
    fields->free = fields->text;
    fields->end = fields->text + sizeof fields->text;
    fields->more_text = NULL;
}

void fk__http2_fields_free(struct http2_fields *fields)
{
    if (!fields->aggregator && !fields->cookies.block && !fields->more_text)
        return;
    fk__http_aggregator_free(&fields->aggregator);
    fk_buf_clear(&fields->cookies);
    fk_free(fields->more_text);
}

static void capture(struct http2_fields *fields, const fk_http_header *headers, size_t count)
{
    if (fk__http_aggregator_get_or_create(&fields->aggregator))
        fk__http_capture_parsed(fields->ctx, &fields->aggregator->capture,
                                &(fk_http_request){ .headers = headers, .header_count = count });
}

__attribute__((cold)) void fk__http2_fields_fail(struct http2_fields *fields, enum http_error error)
{
    if (fields->error)
        return;
    fields->error = error;
    capture(fields, fields->head.fields, fields->head.field_count);
}

/* The limits have been checked, so one allocation of their size is enough for all the rest. */
__attribute__((noinline)) static bool add_room(struct http2_fields *fields)
{
    size_t size = fields->limits.max_target + fields->limits.max_head + HTTP_MAX_METHOD + 2 * WORD;

    if (!fields->more_text && (fields->more_text = fk_alloc(size))) {
        fields->free = fields->more_text;
        fields->end = fields->more_text + size;
        return true;
    }
    fk__http2_fields_fail(fields, HTTP_NO_MEMORY);
    return false;
}

/* The decoder's text lasts only until its next field. The copy is followed by a word of zeros. */
static inline fk_bytes store(struct http2_fields *fields, fk_bytes text)
{
    if (text.len + WORD > (size_t)(fields->end - fields->free) && !add_room(fields))
        return FK_LIT("");

    char *copy = fields->free;
    fields->free += text.len;
    memset(fields->free, 0, WORD);
    if (text.len >= WORD && text.len <= 2 * WORD) {
        memcpy(copy, text.ptr, WORD);
        memcpy(copy + text.len - WORD, text.ptr + text.len - WORD, WORD);
    } else {
        memcpy(copy, text.ptr, text.len);
    }
    return fk_view(copy, text.len);
}

/* For a token that has just been stored. Only capitals, '^' and '_' have the bits 010 on top. */
static bool has_capital(fk_bytes token)
{
    uint64_t suspects = 0;

    for (size_t i = 0; i < token.len; i += WORD) {
        uint64_t word = fk_load_le(token.ptr + i, WORD);
        suspects |= word & ~(word << 1) & UINT64_C(0x4040404040404040);
    }
    for (size_t i = 0; suspects && i < token.len; i++)
        if (HTTP_IN(token.ptr[i], 'A', 'Z'))
            return true;
    return false;
}

static inline bool is_value(fk_bytes value)
{
    return value.len == 0 ||
           (http_is_all_fast(HTTP_CLASS_VALUE, value) && !http_is(HTTP_CLASS_BLANK, value.ptr[0]) &&
            !http_is(HTTP_CLASS_BLANK, value.ptr[value.len - 1]));
}

static inline void append(struct http2_fields *fields, fk_bytes name, fk_bytes value)
{
    if (fields->head.field_count < HTTP_MAX_FIELDS)
        fields->head.fields[fields->head.field_count++] = (fk_http_header){ name, value };
    else
        fk__http2_fields_fail(fields, fields->are_trailers ? HTTP_TRAILERS_TOO_LARGE
                                                           : HTTP_TOO_MANY_FIELDS);
}

/* Returns whether the fields are still within their limit. */
static inline bool count_field(struct http2_fields *fields, size_t size)
{
    fields->size += size + LINE_OVERHEAD;
    if (fields->size > fields->limits.max_head)
        fk__http2_fields_fail(fields, fields->are_trailers ? HTTP_TRAILERS_TOO_LARGE
                                                           : HTTP_FIELDS_TOO_LARGE);
    return !fields->error;
}

/* These return why the request is malformed, or NULL. */

static const char *read_path(struct http2_fields *fields, fk_bytes path)
{
    if (path.len == 0 || (path.ptr[0] != '/' && !IS(path, "*")) ||
        !http_is_all_fast(HTTP_CLASS_TARGET, path))
        return ":path is malformed";
    if (path.len > fields->limits.max_target)
        fk__http2_fields_fail(fields, HTTP_TARGET_TOO_LONG);
    else
        fields->head.target = store(fields, path);
    return NULL;
}

static const char *read_pseudo_field(struct http2_fields *fields, fk_bytes name, fk_bytes value)
{
    unsigned field = IS(name, ":method")      ? METHOD
                     : IS(name, ":path")      ? PATH
                     : IS(name, ":scheme")    ? SCHEME
                     : IS(name, ":authority") ? AUTHORITY
                                              : 0;
    if (!field || fields->pseudo_seen & (field | REGULAR_FIELD))
        return "a pseudo-header is unknown, repeated or out of place";

    fields->pseudo_seen |= field;
    if (field == PATH)
        return read_path(fields, value);
    if (field == AUTHORITY) { /* it is checked as Host, and is the first field */
        if (count_field(fields, sizeof "host" - 1 + value.len))
            append(fields, FK_LIT("host"), store(fields, value));
        return NULL;
    }
    if (value.len == 0 || value.len > HTTP_MAX_METHOD || !http_is_all(HTTP_CLASS_TOKEN, value))
        return ":method or :scheme is not a token";
    if (field == METHOD)
        fields->head.method = store(fields, value);
    return NULL;
}

static const char *check_field(fk_bytes name, fk_bytes value)
{
    if (!is_value(value))
        return "a field's value has a control character, or white space at an end";
    if (name.len == 0 || !http_is_all_fast(HTTP_CLASS_TOKEN, name))
        return "a field's name is not a token";
    if (is_connection_specific(name) && !(IS(name, "te") && http_is_word(value, "trailers")))
        return "a field is specific to HTTP/1";
    return NULL;
}

static const char *read_field(struct http2_fields *fields, fk_bytes name, fk_bytes value,
                              bool is_checked)
{
    const char *malformed = is_checked ? NULL : check_field(name, value);

    fields->pseudo_seen |= REGULAR_FIELD;
    if (malformed)
        return malformed;
    if (IS(name, "content-length") && fields->are_trailers)
        return "a trailer states a length";
    if (!count_field(fields, name.len + value.len))
        return NULL;

    fields->has_length |= IS(name, "content-length");
    if (IS(name, "cookie")) {
        if (fk_buf_len(&fields->cookies) > 0)
            fk_buf_put(&fields->cookies, FK_LIT("; "));
        fk_buf_put(&fields->cookies, value);
    } else if (IS(name, "host") && fields->pseudo_seen & AUTHORITY) {
        if (!fk_equal_nocase(value, fields->head.fields[0].value))
            return "Host differs from :authority";
    } else {
        name = store(fields, name);
        if (!is_checked && has_capital(name))
            return "a field's name has a capital letter";
        append(fields, name, store(fields, value));
    }
    return NULL;
}

static const char *end_block(struct http2_fields *fields)
{
    unsigned seen = fields->pseudo_seen & ~(unsigned)REGULAR_FIELD;

    if (fields->cookies.failed)
        fk__http2_fields_fail(fields, HTTP_NO_MEMORY);
    else if (fields->cookies.block)
        append(fields, FK_LIT("cookie"), fk_buf_bytes(&fields->cookies));
    if (fields->are_trailers)
        return NULL;
    if (!IS(fields->head.method, "CONNECT"))
        return (seen | AUTHORITY) == (METHOD | SCHEME | PATH | AUTHORITY)
                   ? NULL
                   : ":method, :scheme or :path is missing";
    fk__http2_fields_fail(fields, HTTP_CONNECT_METHOD);
    return seen == (METHOD | AUTHORITY) ? NULL : "CONNECT takes :authority alone";
}

static inline void take_field(struct http2_fields *fields, const nghttp2_nv *field, bool is_checked)
{
    fk_http_header header = { fk_view(field->name, field->namelen),
                              fk_view(field->value, field->valuelen) };

    if (fields->malformed) {
        fields->size += header.name.len + header.value.len + LINE_OVERHEAD;
    } else if (header.name.len > 0 && header.name.ptr[0] == ':') {
        fields->malformed = read_pseudo_field(fields, header.name, header.value);
    } else {
        fields->malformed = read_field(fields, header.name, header.value, is_checked);
        if (fields->error && !fields->malformed && header.value.len <= MAX_CAPTURED)
            capture(fields, &header, 1);
    }
}

/*
 * The field that this byte stands for, or NULL. Most fields of a connection's later requests are
 * such a byte. It changes nothing in the decoder, and a look-up costs a tenth of decoding it.
 */
static inline const nghttp2_nv *look_up(hpack_decoder *decoder, uint8_t byte)
{
    return byte > INDEXED && byte < UINT8_MAX
               ? nghttp2_hd_inflate_get_table_entry(decoder, byte - (size_t)INDEXED)
               : NULL;
}

/* For a byte that stands for a field: its bit in `checked`, or 0 if it has none. */
static inline uint64_t bit_of_entry(uint8_t byte)
{
    unsigned age = byte - (unsigned)(INDEXED + STATIC_ENTRIES + 1);

    return age < 64 ? UINT64_C(1) << age : 0;
}

/* Takes a pseudo-header of the static table, whose value needs no check, if it is in its place. */
static inline bool take_static(struct http2_fields *fields, uint8_t byte)
{
    static const uint8_t kinds[] = { [METHOD_GET] = METHOD,
                                     [METHOD_POST] = METHOD,
                                     [PATH_ROOT] = PATH,
                                     [SCHEME_HTTP] = SCHEME,
                                     [SCHEME_HTTPS] = SCHEME };
    unsigned index = byte ^ INDEXED, kind = index < sizeof kinds ? kinds[index] : 0;

    if (!kind || fields->pseudo_seen & (kind | REGULAR_FIELD))
        return false;
    fields->pseudo_seen |= kind;
    if (kind == METHOD)
        fields->head.method = index == METHOD_GET ? FK_LIT("GET") : FK_LIT("POST");
    else if (kind == PATH)
        fields->head.target = FK_LIT("/");
    return true;
}

static bool is_size_update(uint8_t byte)
{
    return byte >= TABLE_SIZE && byte < ADDED_TO_TABLE;
}

/* Consumes up to the end of a field. `*field` is then filled in, and `fields->position` says so. */
static enum http2_code decode_field(hpack_decoder *decoder, uint64_t *checked,
                                    struct http2_fields *fields, nghttp2_nv *field,
                                    const uint8_t **next, const uint8_t *end)
{
    int flags = 0;

    if (fields->position == HPACK_AFTER_FIELD && is_size_update(**next))
        return HTTP2_COMPRESSION_ERROR; /* the decoder may not have seen the earlier fields */

    if (fields->position != HPACK_UNFINISHED && **next >= TABLE_SIZE && **next < INDEXED) {
        fields->changes_table = true;
        /* After an update, the same call goes on to a field, which may be added too. */
        *checked = is_size_update(**next) ? 0 : *checked << 1;
    }

    ssize_t used =
        nghttp2_hd_inflate_hd2(decoder, field, &flags, *next, (size_t)(end - *next), false);
    if (used < 0)
        return used == NGHTTP2_ERR_NOMEM ? HTTP2_INTERNAL_ERROR : HTTP2_COMPRESSION_ERROR;
    *next += used;
    fields->position = flags & NGHTTP2_HD_INFLATE_EMIT ? HPACK_AFTER_FIELD : HPACK_UNFINISHED;
    return HTTP2_NO_ERROR;
}

/* A block may also end after an update of the table's size. */
static bool ends_well(hpack_decoder *decoder, const struct http2_fields *fields)
{
    nghttp2_nv none;
    int flags;

    return fields->position != HPACK_UNFINISHED ||
           nghttp2_hd_inflate_hd2(decoder, &none, &flags, (const uint8_t *)"", 0, true) == 0;
}

enum http2_code fk__hpack_decode(hpack_decoder **decoder, uint64_t *checked,
                                 struct http2_fields *fields, fk_bytes fragment, bool is_last)
{
    if (!*decoder && nghttp2_hd_inflate_new(decoder) != 0)
        return HTTP2_INTERNAL_ERROR;
    for (const uint8_t *next = (const uint8_t *)fragment.ptr, *end = next + fragment.len;
         next < end;) {
        const nghttp2_nv *field = NULL;
        nghttp2_nv decoded;
        uint64_t entry = 0;

        if (fields->position != HPACK_UNFINISHED &&
            (take_static(fields, *next) || (field = look_up(*decoder, *next)))) {
            entry = bit_of_entry(*next++);
            fields->position = HPACK_AFTER_FIELD;
        } else {
            enum http2_code code = decode_field(*decoder, checked, fields, &decoded, &next, end);
            if (code)
                return code;
            field = fields->position == HPACK_AFTER_FIELD ? &decoded : NULL;
        }
        if (!field)
            continue;
        take_field(fields, field, *checked & entry);
        if (!fields->malformed && !fields->error)
            *checked |= entry;
        if (fields->size > fields->limits.max_head && fields->size > max_block(fields->limits))
            return HTTP2_ENHANCE_YOUR_CALM;
    }
    if (!is_last)
        return HTTP2_NO_ERROR;
    if (!ends_well(*decoder, fields))
        return HTTP2_COMPRESSION_ERROR;
    nghttp2_hd_inflate_end_headers(*decoder);
    if (!fields->malformed)
        fields->malformed = end_block(fields);
    return HTTP2_NO_ERROR;
}

void fk__hpack_decoder_free(hpack_decoder *decoder)
{
    if (decoder)
        nghttp2_hd_inflate_del(decoder);
}

size_t fk__hpack_decoder_size(hpack_decoder *decoder)
{
    enum { EMPTY_SIZE = 1300, ENTRY_OVERHEAD = 192 };

    return EMPTY_SIZE + nghttp2_hd_inflate_get_dynamic_table_size(decoder) +
           (nghttp2_hd_inflate_get_num_table_entries(decoder) - STATIC_ENTRIES) * ENTRY_OVERHEAD;
}

/* Encoding. */

/* The number begins in the bits of `mask`, and `first` has the others of that byte. */
static inline char *put_integer(char *out, unsigned first, unsigned mask, size_t number)
{
    *out++ = (char)(first | MIN(number, mask));
    if (number < mask)
        return out;
    for (number -= mask; number >= 0x80; number >>= 7)
        *out++ = (char)(0x80 | (number & 0x7f));
    *out++ = (char)number;
    return out;
}

static inline char *put_string(char *out, fk_bytes text)
{
    out = put_integer(out, 0, 0x7f, text.len);
    return text.len ? mempcpy(out, text.ptr, text.len) : out;
}

/* A field whose name is in the static table. */
static inline char *put_known(char *out, unsigned index, fk_bytes value)
{
    return put_string(put_integer(out, 0, 0x0f, index), value);
}

static inline char *put_decimal(char *out, unsigned index, uint64_t number)
{
    char *start = out = put_integer(out, 0, 0x0f, index) + 1;

    for (uint64_t rest = number; rest >= 10; rest /= 10)
        out++;
    for (char *digit = out++; digit >= start; number /= 10)
        *digit-- = (char)('0' + number % 10);
    start[-1] = (char)(out - start);
    return out;
}

size_t fk__hpack_bound(const fk_http_header *fields, size_t count, const char *content_type)
{
    size_t size = OWN_FIELDS_SIZE + (content_type ? strlen(content_type) : 0);

    for (size_t i = 0; i < count; i++)
        size += 1 + 2 * MAX_INTEGER_SIZE + fields[i].name.len + fields[i].value.len;
    return size;
}

char *fk__hpack_put_fields(char *out, const fk_http_header *fields, size_t count)
{
    for (const fk_http_header *field = fields; count > 0; field++, count--) {
        char *name = put_integer(out + 1, 0, 0x7f, field->name.len);

        for (size_t i = 0; i < field->name.len; i++) {
            char byte = field->name.ptr[i];
            name[i] = (char)(HTTP_IN(byte, 'A', 'Z') ? byte + ('a' - 'A') : byte);
        }
        if (is_connection_specific(fk_view(name, field->name.len)))
            continue;
        *out = 0;
        out = put_string(name + field->name.len, http_trim(field->value));
    }
    return out;
}

/* Shrinking the table to nothing at the start fits any size that the client may later allow. */
char *fk__hpack_put_response(char *out, const fk_http_response *response, fk_bytes date,
                             bool is_first)
{
    int status = http_status_of(response);
    uint64_t length;

    if (is_first)
        *out++ = TABLE_SIZE;
    if (status == 200)
        *out++ = (char)(INDEXED | STATUS_200);
    else
        out = put_decimal(out, STATUS_200, (uint64_t)status);
    if (response->content_type)
        out = put_known(out, CONTENT_TYPE, http_trim(fk_text(response->content_type)));
    if (response->header_count > 0)
        out = fk__hpack_put_fields(out, response->headers, response->header_count);
    if (status < 200)
        return out;
    out = put_known(out, DATE, fk_slice(date, 0, HTTP_DATE_LEN));
    return http_states_length(response, &length) ? put_decimal(out, CONTENT_LENGTH, length) : out;
}

/* Moving. The block sets the table's size, and adds its entries from the oldest on. */

void fk__hpack_save(hpack_decoder *decoder, fk_buf *block)
{
    size_t count = nghttp2_hd_inflate_get_num_table_entries(decoder);
    size_t bound = MAX_INTEGER_SIZE + nghttp2_hd_inflate_get_dynamic_table_size(decoder);
    char *start = fk_buf_reserve(block, bound); /* an entry's size counts 32 besides its text */
    if (!start)
        return;

    char *out = put_integer(start, TABLE_SIZE, 0x1f,
                            nghttp2_hd_inflate_get_max_dynamic_table_size(decoder));
    for (size_t index = count; index > STATIC_ENTRIES; index--) {
        const nghttp2_nv *entry = nghttp2_hd_inflate_get_table_entry(decoder, index);
        *out++ = ADDED_TO_TABLE;
        out = put_string(out, fk_view(entry->name, entry->namelen));
        out = put_string(out, fk_view(entry->value, entry->valuelen));
    }
    fk_buf_commit(block, (size_t)(out - start));
}

hpack_decoder *fk__hpack_restore(fk_bytes block)
{
    hpack_decoder *decoder;
    if (nghttp2_hd_inflate_new(&decoder) != 0)
        return NULL;

    for (int flags = 0; !(flags & NGHTTP2_HD_INFLATE_FINAL);) {
        nghttp2_nv field;
        ssize_t used = nghttp2_hd_inflate_hd2(decoder, &field, &flags, (const uint8_t *)block.ptr,
                                              block.len, true);
        if (used < 0) {
            fk__hpack_decoder_free(decoder);
            return NULL;
        }
        block = fk_skip(block, (size_t)used);
    }
    nghttp2_hd_inflate_end_headers(decoder);
    return decoder;
}
