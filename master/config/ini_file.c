/*
 * Reads a configuration file and cuts it into headings and settings.
 *
 * inih parses each line, but its defaults do not suit tokens and URLs, and upstream they can be
 * changed only when inih is compiled. It cuts a line at 200 bytes, ends a value at " ;" even within
 * quotes, and joins an indented line to the one before. So inih gets one line at a time, with no
 * indentation, and the texts are copied from the whole line. Quotes and comments are handled here.
 */
#include "master/config/ini_file.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const char *find_copy(const fk__file_copies *copies, const char *path)
{
    for (size_t at = 0; at < copies->size;) {
        const char *name = copies->bytes + at;
        const char *text = name + strlen(name) + 1;
        if (strcmp(name, path) == 0)
            return text;
        at += strlen(name) + 1 + strlen(text) + 1;
    }
    return NULL;
}

int fk__file_copies_append(fk__file_copies *copies, fk_bytes others)
{
    if (others.len == 0)
        return 0;
    char *bytes = realloc(copies->bytes, copies->size + others.len);
    if (!bytes)
        return -ENOMEM;
    memcpy(bytes + copies->size, others.ptr, others.len);
    *copies = (fk__file_copies){ bytes, copies->size + others.len };
    return 0;
}

static int add_copy(fk__file_copies *copies, const char *path, const char *text)
{
    size_t size = copies->size;
    int err = fk__file_copies_append(copies, fk_view(path, strlen(path) + 1));
    if (!err)
        err = fk__file_copies_append(copies, fk_view(text, strlen(text) + 1));
    if (err)
        copies->size = size;
    return err;
}

#define BLANKS " \t"
#define SPACES BLANKS "\r\n\v\f"

/* inih silently cuts a heading that is longer than 49 bytes. */
enum { LONGEST_HEADING = 48 };

enum { LARGEST_FILE = 1 << 20, INIH_LINE_LENGTH = 190 };

static int set_problem(fk__ini_file *file, int line, const char *problem)
{
    file->problem = problem;
    file->problem_line = line;
    return -EINVAL;
}

static int read_file(fk__ini_file *file, const char *path)
{
    struct stat status;
    if (stat(path, &status) == 0 && S_ISFIFO(status.st_mode))
        return set_problem(file, 0, "this is a pipe, which a reload could not read again");
    file->text = malloc(LARGEST_FILE + 1);
    if (!file->text)
        return -ENOMEM;
    FILE *stream = fopen(path, "re");
    if (!stream)
        return set_problem(file, 0, strerror(errno));
    size_t size = fread(file->text, 1, LARGEST_FILE + 1, stream);
    int error = ferror(stream) ? errno : 0;
    fclose(stream);

    if (error)
        return set_problem(file, 0, strerror(error));
    if (size > LARGEST_FILE)
        return set_problem(file, 0, "the file is larger than 1M");
    if (memchr(file->text, '\0', size))
        return set_problem(file, 0, "the file is UTF-16, or not text: save it as UTF-8");
    file->text[size] = '\0';
    return 0;
}

int fk__ini_file_load(fk__ini_file *file, const char *path, fk__file_copies *copies)
{
    const char *copy = copies ? find_copy(copies, path) : NULL;
    if (copy) {
        file->text = strdup(copy);
        return file->text ? 0 : -ENOMEM;
    }
    int err = read_file(file, path);
    return err || !copies ? err : add_copy(copies, path, file->text);
}

const char *fk__ini_file_skip_bom(const fk__ini_file *file)
{
    static const char order_mark[] = "\xef\xbb\xbf";
    size_t len = strlen(order_mark);
    return file->text + (strncmp(file->text, order_mark, len) == 0 ? len : 0);
}

static bool is_quote(char letter)
{
    return letter == '"' || letter == '\'';
}

/* Text copied from a web page may have no-break spaces. Outside quotes they become spaces. */
static void replace_nbsp(char *line)
{
    char quote = '\0';
    for (const char *from = line; *from; from++) {
        bool is_space = !quote && from[0] == '\xc2' && from[1] == '\xa0';
        if (quote ? *from == quote : is_quote(*from))
            quote = (char)(quote ? '\0' : *from);
        from += is_space;
        *line++ = (char)(is_space ? ' ' : *from);
    }
    *line = '\0';
}

static void trim_end(const char *text, char *end)
{
    while (end > text && isblank((unsigned char)end[-1]))
        end--;
    *end = '\0';
}

/* A quote counts only where a value may start, so an apostrophe within a value is plain text. */
static void cut_comment(char *text)
{
    bool at_start = true;
    char *at = text;
    for (; *at && !(strchr(";#", *at) && at > text && isblank((unsigned char)at[-1])); at++) {
        char *closing = at_start && is_quote(*at) ? strchr(at + 1, *at) : NULL;
        at = closing ? closing : at;
        at_start = *at == ',' || (at_start && isblank((unsigned char)*at));
    }
    trim_end(text, at);
}

static int append(fk__ini_file *file, fk__ini_line line)
{
    bool is_full = (file->count & (file->count - 1)) == 0;
    fk__ini_line *lines =
        is_full ? reallocarray(file->lines, 2 * file->count + 1, sizeof *lines) : file->lines;
    if (lines)
        file->lines = lines;
    if (!lines || !line.key || !line.value) {
        free(line.key);
        free(line.value);
        return -ENOMEM;
    }

    for (char *letter = line.key; *letter; letter++)
        *letter = (char)(*letter == '_' ? '-' : tolower((unsigned char)*letter));
    cut_comment(line.value);
    lines[file->count++] = line;
    return 0;
}

struct parser {
    fk__ini_file *file;
    char *line; /* without white space at its ends */
    int number;
    int err;
};

static int append_heading(const struct parser *parser, size_t len)
{
    if (len > LONGEST_HEADING)
        return set_problem(parser->file, parser->number, "a heading has at most 48 bytes");
    char *heading = parser->line + 1;
    heading[len] = '\0';
    heading += strspn(heading, BLANKS);
    len = strcspn(heading, BLANKS);
    const char *label = heading + len + strspn(heading + len, BLANKS);
    return append(parser->file, (fk__ini_line){ parser->number, strndup(heading, len),
                                                strdup(label), FK__INI_HEADING });
}

static int append_setting(const struct parser *parser, size_t key_len)
{
    const char *value = strpbrk(parser->line, "=:") + 1;
    value += strspn(value, SPACES);

    /* "key = # text" has only a comment. "key = #text" and "key=#" have values. */
    if (*value && strchr(";#", *value) && isblank((unsigned char)value[-1]) &&
        (!value[1] || isblank((unsigned char)value[1])))
        value = "";
    return append(parser->file, (fk__ini_line){ parser->number, strndup(parser->line, key_len),
                                                strdup(value), FK__INI_SETTING });
}

static int on_setting(void *arg, const char *heading, const char *key, const char *cut_value)
{
    struct parser *parser = arg;
    if (!cut_value)
        return false;
    parser->err = *parser->line == '[' ? append_heading(parser, strlen(heading))
                                       : append_setting(parser, strlen(key));
    return true;
}

/*
 * Pads the line for inih. A blank line goes first, or inih would skip a byte order mark. The "=" or
 * "]" is repeated at the end, in case truncation removed it. inih reports only settings, so a dummy
 * setting follows a heading.
 */
static int parse_line(struct parser *parser)
{
    const char *line = parser->line;
    const char *end =
        *line == '[' ? (strchr(line, ']') ? "]\n=" : "") : (strpbrk(line, "=:") ? "=" : "");
    char text[INIH_LINE_LENGTH + 8];
    snprintf(text, sizeof text, "\n%.*s%s", INIH_LINE_LENGTH, line, end);
    for (char *semicolon = text; (semicolon = strchr(semicolon, ';'));)
        *semicolon = '#'; /* to inih, that is a comment only at the start of a line */

    int result = ini_parse_string(text, on_setting, parser);
    if (result > 0)
        return set_problem(parser->file, parser->number, "expected KEY = VALUE or a [heading]");
    return result < 0 ? -ENOMEM : parser->err;
}

int fk__ini_file_parse(fk__ini_file *file)
{
    struct parser parser = { .file = file };
    int err = 0;
    for (const char *rest = fk__ini_file_skip_bom(file); *rest && !err;) {
        size_t len = strcspn(rest, "\r\n");
        char *line = strndup(rest, len);
        if (!line)
            return -ENOMEM;
        replace_nbsp(line);
        parser.line = fk__trim(line);
        parser.number++;
        err = parse_line(&parser);
        free(line);
        rest += len + (rest[len] == '\r');
        rest += *rest == '\n';
    }
    return err;
}

char *fk__trim(char *text)
{
    text += strspn(text, SPACES);
    for (size_t len = strlen(text); len > 0 && strchr(SPACES, text[len - 1]); len--)
        text[len - 1] = '\0';
    return text;
}

char *fk__ini_file_next_value(char **rest, const char *separators)
{
    char *value = *rest + strspn(*rest, BLANKS);
    if (is_quote(*value)) {
        char *closing = strchr(value + 1, *value);
        if (!closing || !strchr(separators, closing[1 + strspn(closing + 1, BLANKS)]))
            return NULL;
        *closing = *separators ? ' ' : '\0';
        value++;
        *rest = NULL;
        if (!*separators)
            return value;
    }
    *rest = value;
    strsep(rest, separators);
    trim_end(value, value + strlen(value));
    return value;
}

void fk__ini_file_free(fk__ini_file *file)
{
    for (size_t i = 0; i < file->count; i++) {
        free(file->lines[i].key);
        free(file->lines[i].value);
    }
    free(file->lines);
    free(file->text);
}
