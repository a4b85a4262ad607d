/* Content negotiation: reads Accept-Encoding (RFC 9110, 12.5.3), and knows the media types. */
#include "lib/web/negotiation.h"

#include "lib/web/field.h"

enum { FULL_WEIGHT = 1000, UNLISTED = -1 };

#define TEXT(subtype) "text/" subtype "; charset=utf-8"

static const struct {
    const char *extension, *type;
} types[] = {
    { "aac", "audio/aac" },
    { "atom", "application/atom+xml" },
    { "avif", "image/avif" },
    { "bmp", "image/bmp" },
    { "css", TEXT("css") },
    { "csv", TEXT("csv") },
    { "flac", "audio/flac" },
    { "gif", "image/gif" },
    { "gz", "application/gzip" },
    { "htm", TEXT("html") },
    { "html", TEXT("html") },
    { "ico", "image/x-icon" },
    { "ics", TEXT("calendar") },
    { "jpeg", "image/jpeg" },
    { "jpg", "image/jpeg" },
    { "js", TEXT("javascript") },
    { "json", "application/json" },
    { "m3u8", "application/vnd.apple.mpegurl" },
    { "m4a", "audio/mp4" },
    { "map", "application/json" },
    { "md", TEXT("markdown") },
    { "mjs", TEXT("javascript") },
    { "mov", "video/quicktime" },
    { "mp3", "audio/mpeg" },
    { "mp4", "video/mp4" },
    { "ogg", "audio/ogg" },
    { "otf", "font/otf" },
    { "pdf", "application/pdf" },
    { "png", "image/png" },
    { "rss", "application/rss+xml" },
    { "svg", "image/svg+xml" },
    { "tar", "application/x-tar" },
    { "ttf", "font/ttf" },
    { "txt", TEXT("plain") },
    { "vtt", TEXT("vtt") },
    { "wasm", "application/wasm" },
    { "wav", "audio/wav" },
    { "webm", "video/webm" },
    { "webmanifest", "application/manifest+json" },
    { "webp", "image/webp" },
    { "woff", "font/woff" },
    { "woff2", "font/woff2" },
    { "xhtml", "application/xhtml+xml" },
    { "xml", "application/xml" },
    { "yaml", "application/yaml" },
    { "yml", "application/yaml" },
    { "zip", "application/zip" },
};

/* How the compressible types end, besides those of text. */
static const char *const compressible[] = {
    "/json",       "+json", "/x-ndjson", "/xml", "+xml",    "/yaml",
    "/javascript", "/wasm", "/otf",      "/ttf", "/x-icon", "/bmp",
};

bool fk__web_list_next(struct web_list *list, fk_bytes *element)
{
    do {
        for (; list->rest.len == 0 && list->count > 0; list->fields++, list->count--) {
            fk_bytes name = list->fields->name;
            if (name.len == list->name.len && fk_equal_nocase(name, list->name))
                list->rest = list->fields->value;
        }
        if (list->rest.len == 0)
            return false;
        fk_split(&list->rest, ',', element);
        *element = web_trim(*element);
    } while (element->len == 0);
    return true;
}

bool fk__web_list_has(struct web_list list, const char *word)
{
    for (fk_bytes element; fk__web_list_next(&list, &element);) {
        if (fk_equal_nocase(element, fk_text(word)))
            return true;
    }
    return false;
}

/* Reads "q=0.5" in thousandths. A malformed weight is 0: any client can do without a coding. */
static int parse_weight(fk_bytes text)
{
    if (text.len == 0)
        return FULL_WEIGHT;
    if (text.len < 3 || text.len > strlen("q=0.000") ||
        !fk_equal_nocase(fk_slice(text, 0, 2), FK_LIT("q=")) ||
        (text.len > 3 && text.ptr[3] != '.'))
        return 0;

    int weight = 0;
    for (size_t i = 2, unit = FULL_WEIGHT; i < text.len; i += i == 2 ? 2 : 1, unit /= 10) {
        if (text.ptr[i] < '0' || text.ptr[i] > '9')
            return 0;
        weight += (text.ptr[i] - '0') * (int)unit;
    }
    return weight <= FULL_WEIGHT ? weight : 0;
}

unsigned fk__web_coding_weight(const fk_http_request *request, const char *coding)
{
    struct web_list list = web_request_list(request, "accept-encoding");
    int own = UNLISTED;
    int any = 0;
    int identity = 0;

    for (fk_bytes element; fk__web_list_next(&list, &element);) {
        fk_bytes name = web_plain_coding(web_take_type(&element));
        int weight = parse_weight(web_trim(element));
        if (fk_equal_nocase(name, fk_text(coding)))
            own = weight;
        else if (fk_equal_nocase(name, FK_LIT("identity")))
            identity = weight;
        else if (fk_equal(name, FK_LIT("*")))
            any = weight;
    }
    if (own == UNLISTED)
        own = any;
    return own >= identity ? (unsigned)own : 0;
}

const char *fk__web_type_of_path(fk_bytes path)
{
    const char *dot = memrchr(path.ptr, '.', path.len);
    fk_bytes extension = fk_skip(path, dot ? (size_t)(dot + 1 - path.ptr) : path.len);

    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        if (fk_equal_nocase(extension, fk_text(types[i].extension)))
            return types[i].type;
    }
    return "application/octet-stream";
}

bool fk__web_is_compressible(fk_bytes type)
{
    fk_bytes text = FK_LIT("text/");

    if (type.len > text.len && fk_equal_nocase(fk_slice(type, 0, text.len), text))
        return true;
    for (size_t i = 0; i < sizeof compressible / sizeof *compressible; i++) {
        fk_bytes end = fk_text(compressible[i]);
        if (type.len > end.len && fk_equal_nocase(fk_skip(type, type.len - end.len), end))
            return true;
    }
    return false;
}
