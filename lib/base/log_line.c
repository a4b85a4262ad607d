/*
 * Formats a log line as text or as JSON, escaping whatever could forge a line or a field. A line
 * that is too long loses the end of a value, but never its closing quote or brace.
 */
#include "lib/base/log_line.h"

#include "lib/base/json.h"
#include "lib/base/utf8.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { ROOM = FK__LOG_LINE_SIZE - sizeof "\"}\n", PIECE_SIZE = 128 };

struct line {
    char *text;
    size_t len;
    bool is_json;
};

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

/* Control characters could steer a terminal, and U+2028 and U+2029 end a line for some readers. */
static bool is_printable(uint32_t code)
{
    return code >= ' ' && (code < 0x7f || code > 0x9f) && code != 0x2028 && code != 0x2029;
}

/* Writes one character or invalid byte. Returns the bytes consumed, or 0 if the line is full. */
static size_t put_character(struct line *line, const char *text, bool quoted)
{
    char escape[FK__JSON_ESCAPE_SIZE];
    uint32_t code;
    int decoded = fk__utf8_decode(text, 4, &code);
    size_t len = decoded > 0 ? (size_t)decoded : 1;

    if (decoded > 0 && is_printable(code) && code != '\\' && !(quoted && code == '"'))
        return put(line, text, len) ? len : 0;
    if (line->is_json || strchr("\"\\\n\r\t", *text))
        return put(line, escape, fk__json_escape(escape, decoded > 0 ? code : 0xfffd)) ? len : 0;
    snprintf(escape, sizeof escape, "\\%03o", (unsigned char)*text);
    return put_text(line, escape) ? 1 : 0;
}

/* The caller writes the opening quote. Room is always left for the closing quote. */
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

/* Unlike gmtime_r(), this takes no lock, so a signal handler can log. Years start in March here. */
static void format_utc(char *out, size_t size, time_t time)
{
    long days = (long)(time / 86400) + 719468; /* since 1 March of the year 0 */
    long second = (long)(time % 86400), of_era = days % 146097;
    long year = (of_era - of_era / 1460 + of_era / 36524 - of_era / 146096) / 365;
    long day = of_era - (365 * year + year / 4 - year / 100);
    long month = (5 * day + 2) / 153;

    snprintf(out, size, "%04d-%02d-%02dT%02d:%02d:%02d",
             (int)(days / 146097 * 400 + year + month / 10), (int)((month + 2) % 12 + 1),
             (int)(day - (153 * month + 2) / 5 + 1), (int)(second / 3600), (int)(second / 60 % 60),
             (int)(second % 60));
}

static void put_prefix(struct line *line, fk_log_level level)
{
    static const char *const names[] = { "error", "warn", "info", "debug" };
    char seconds[40];
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    format_utc(seconds, sizeof seconds, now.tv_sec);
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
