/* Text and JSON. A line that is too long loses the end of a value, and never its punctuation. */
#include "lib/base/log_line.h"

#include <inttypes.h>
#include <locale.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

enum { ROOM = FK__LOG_LINE_SIZE - sizeof "\"}\n", PIECE_SIZE = 128 };

struct line {
    char *text;
    size_t len;
    bool is_json;
};

struct character {
    size_t len; /* 0 if the bytes are not UTF-8 */
    wchar_t code;
    bool is_printable;
};

static locale_t utf8;

static void load_utf8(void)
{
    utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
}

static struct character decode(const char *text)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    unsigned char first = (unsigned char)*text;
    wchar_t code = 0;

    if (first < 0x80)
        return (struct character){ 1, first, first >= ' ' && first != 0x7f };
    pthread_once(&once, load_utf8);
    locale_t former = uselocale(utf8);
    size_t len = mbrtowc(&code, text, strnlen(text, 4), &(mbstate_t){ 0 });
    bool is_valid = utf8 && len <= 4 && code <= 0x10ffff;
    struct character result = { is_valid ? len : 0, code, is_valid && iswprint((wint_t)code) };
    uselocale(former);
    return result;
}

static bool put(struct line *line, const char *bytes, size_t len)
{
    if (line->len + len > ROOM)
        return false;
    memcpy(line->text + line->len, bytes, len);
    line->len += len;
    return true;
}

static bool put_text(struct line *line, const char *text)
{
    return put(line, text, strlen(text));
}

/* Takes one character, or one byte of what is none. Returns how many bytes, or 0 without room. */
static size_t put_character(struct line *line, const char *text, bool quoted)
{
    static const char special[] = "\"\\\n\r\t", letters[] = "\"\\nrt";
    const char *found = strchr(special + !quoted, *text);
    struct character next = decode(text);
    char escape[16];

    if (found)
        return put(line, (char[]){ '\\', letters[found - special] }, 2);
    if (next.is_printable || (line->is_json && next.len == 4))
        return put(line, text, next.len) ? next.len : 0;
    if (line->is_json)
        snprintf(escape, sizeof escape, "\\u%04x", next.len ? (unsigned)next.code : 0xfffd);
    else
        snprintf(escape, sizeof escape, "\\%03o", (unsigned char)*text);
    size_t taken = line->is_json && next.len ? next.len : 1;
    return put_text(line, escape) ? taken : 0;
}

/* The opening quote is the caller's, and the closing one always has room. */
static void put_escaped(struct line *line, const char *text, bool quoted)
{
    for (size_t taken = 1; *text && taken; text += taken)
        taken = put_character(line, text, quoted);
    if (quoted)
        line->text[line->len++] = '"';
}

static void put_field(struct line *line, fk_log_field field)
{
    char piece[PIECE_SIZE];
    bool quoted = field.text && (line->is_json || !*field.text || strpbrk(field.text, " \"="));
    size_t len = (size_t)snprintf(piece, sizeof piece,
                                  line->is_json ? ",\"%.64s\":" : " %.64s=", field.name);

    if (field.text)
        snprintf(piece + len, sizeof piece - len, "%s", quoted ? "\"" : "");
    else
        snprintf(piece + len, sizeof piece - len, "%" PRIu64, field.number);
    if (put_text(line, piece) && field.text)
        put_escaped(line, field.text, quoted);
}

static void put_prefix(struct line *line, fk_log_level level)
{
    static const char *const names[] = { "error", "warn", "info", "debug" };
    char seconds[32];
    struct timespec now;
    struct tm utc;

    clock_gettime(CLOCK_REALTIME, &now);
    strftime(seconds, sizeof seconds, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    line->len = (size_t)snprintf(
        line->text, PIECE_SIZE,
        line->is_json ? "{\"time\":\"%s.%03ldZ\",\"level\":\"%s\",\"pid\":%d,\"message\":\""
                      : "%s.%03ldZ %-5s [%d] ",
        seconds, now.tv_nsec / 1000000, names[level], getpid());
}

size_t fk__log_line_format(char out[FK__LOG_LINE_SIZE], fk_log_format format, fk__log_event event)
{
    struct line line = { .text = out, .is_json = format == FK_LOG_JSON };

    put_prefix(&line, event.level);
    put_escaped(&line, event.message, line.is_json);
    for (size_t i = 0; i < event.field_count; i++)
        put_field(&line, event.fields[i]);
    if (line.is_json)
        out[line.len++] = '}';
    out[line.len++] = '\n';
    return line.len;
}
