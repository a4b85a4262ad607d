/* inih cuts the lines up. Quotes, and the comments that they may hide, are dealt with here. */
#include "master/config/ini_file.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

const char *find_copy(const fk__file_copies *copies, const char *path)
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

int add_copy(fk__file_copies *copies, const char *path, const char *text)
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

/* inih silently cuts a heading that is longer than 49 bytes. */
enum { LARGEST_FILE = 1 << 20, LONGEST_HEADING = 48 };

struct reading {
    fk__ini_file *file;
    const char *rest;
    int number;
    bool heading_is_due; /* the next line is a made-up one */
    bool in_heading;
    int err;
};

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

/* Text that is copied from a web page has no-break spaces. Within quotes they are meant. */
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

/* inih reports settings alone, so each heading is followed by an empty one. */
static char *read_line(char *line, int room, void *arg)
{
    struct reading *reading = arg;
    reading->in_heading = reading->heading_is_due;
    reading->heading_is_due = false;
    if (reading->in_heading)
        return memcpy(line, "=", sizeof "=");
    if (!*reading->rest)
        return NULL;

    size_t len = strcspn(reading->rest, "\r\n");
    snprintf(line, (size_t)room, "%.*s", (int)len, reading->rest);
    replace_nbsp(line);
    reading->rest += len;
    reading->rest += *reading->rest == '\r';
    reading->rest += *reading->rest == '\n';
    reading->number++;
    reading->heading_is_due = line[strspn(line, BLANKS)] == '[';
    return line;
}

static void trim_end(const char *text, char *end)
{
    while (end > text && isblank((unsigned char)end[-1]))
        end--;
    *end = '\0';
}

/* A quote counts only where a value may start, so that an apostrophe needs no care. */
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

static int append_heading(fk__ini_file *file, int number, const char *heading)
{
    if (strlen(heading) > LONGEST_HEADING)
        return set_problem(file, number, "a heading has at most 48 bytes");
    heading += strspn(heading, BLANKS);
    size_t len = strcspn(heading, BLANKS);
    const char *label = heading + len + strspn(heading + len, BLANKS);
    return append(file,
                  (fk__ini_line){ number, strndup(heading, len), strdup(label), FK__INI_HEADING });
}

static int take_line(void *arg, const char *heading, const char *key, const char *value)
{
    struct reading *reading = arg;
    /* inih takes the comment of "key = # text" for the value. "key = #text" does have one. */
    if (*value && strchr(";#", *value) && (!value[1] || isblank((unsigned char)value[1])))
        value = "";
    reading->err = reading->in_heading
                       ? append_heading(reading->file, reading->number, heading)
                       : append(reading->file, (fk__ini_line){ reading->number, strdup(key),
                                                               strdup(value), FK__INI_SETTING });
    return reading->err == 0;
}

struct dialect {
    bool multiline, inline_comments, no_value, stack, stop_on_error;
    int initial_alloc, max_line;
};

/* inih's settings are global, and the application may use it too. Returns the earlier ones. */
static struct dialect swap_dialect(struct dialect dialect)
{
    struct dialect earlier = { ini_allow_multiline, ini_allow_inline_comments, ini_allow_no_value,
                               ini_use_stack,       ini_stop_on_first_error,   ini_initial_alloc,
                               ini_max_line };
    ini_allow_multiline = dialect.multiline;
    ini_allow_inline_comments = dialect.inline_comments;
    ini_allow_no_value = dialect.no_value;
    ini_use_stack = dialect.stack;
    ini_stop_on_first_error = dialect.stop_on_error;
    ini_initial_alloc = dialect.initial_alloc;
    ini_max_line = dialect.max_line;
    return earlier;
}

int fk__ini_file_parse(fk__ini_file *file)
{
    struct reading reading = { .file = file, .rest = fk__ini_file_skip_bom(file) };

    int room = (int)strlen(file->text) + 4;
    struct dialect earlier = swap_dialect(
        (struct dialect){ .stop_on_error = true, .initial_alloc = room, .max_line = room });
    int outcome = ini_parse_stream(read_line, &reading, take_line, &reading);
    swap_dialect(earlier);

    if (reading.err || outcome == 0)
        return reading.err;
    return outcome < 0 ? -ENOMEM
                       : set_problem(file, reading.number, "expected KEY = VALUE or a [heading]");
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
