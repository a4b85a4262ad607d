/* A file is read into a row of each kind, and into sections. */
#include "master/config/config_file.h"

#include "tests/fuzz/server/parts.h"

#include <errno.h>
#include <stdlib.h>

static const char path[] = "folder/file";

static const char *on_section(fk_section *section, const char *label, void *transcript)
{
    const char *secret = "";

    if (fk_section_read(section, FK_OPTIONS({ "secret", .text = &secret, .secret = true })) == 0) {
        note(transcript, "section", fk_text(label));
        note(transcript, "secret", fk_text(secret));
    }
    return NULL;
}

static size_t count_lines(const char *text)
{
    size_t count = 1;

    for (; *text; text++)
        count += *text == '\n' || (*text == '\r' && text[1] != '\n');
    return count;
}

static void check_refusal(const char *error, const char *text)
{
    CHECK(starts_with(fk_text(error), path) && error[strlen(path)] == ':');

    size_t line = strtoul(error + sizeof path, NULL, 10);
    CHECK(line >= 1 && line <= count_lines(text));
}

struct values {
    const char *text, *socket;
    fk_option_list list;
    int integer, choice;
    size_t size;
    fk_time time;
    bool on;
};

static void note_values(fk_buf *transcript, const struct values *values)
{
    CHECK(values->integer >= -5 && values->integer <= 500 && values->time >= 0);
    CHECK(values->size <= PTRDIFF_MAX && (values->choice == 0 || values->choice == 1));
    fk_buf_printf(transcript, "%d %d %zu %lld %d ", values->integer, values->choice, values->size,
                  (long long)values->time, values->on);
    note(transcript, "text", fk_text(values->text));
    note(transcript, "socket", fk_text(values->socket));
    for (size_t i = 0; i < values->list.count; i++) {
        CHECK(*values->list.items[i]);
        note(transcript, "item", fk_text(values->list.items[i]));
    }
}

static void read_file(const char *text, fk_buf *transcript)
{
    static const fk_section_kind kinds[] = { { "token", on_section }, { NULL, NULL } };
    static const char *const choices[] = { "red", "green", NULL };
    struct values values = { .text = "", .socket = "" };
    const fk_option *rows =
        FK_OPTIONS({ "text", .text = &values.text },
                   { "socket", .text = &values.socket, .path = FK_SOCKET_PATH },
                   { "list", .list = &values.list, .path = FK_FILE_PATH },
                   { "integer", .integer = &values.integer, .min = -5, .max = 500 },
                   { "choice", .choice = &values.choice, .choices = choices },
                   { "size", .size = &values.size }, { "time", .time = &values.time },
                   { "turned-on", .on = &values.on });
    fk__config_file config = { .kinds = kinds, .arg = transcript };
    fk__options options = { 0 };

    CHECK(fk__options_add(&options, rows) == 0);
    int err = fk__config_file_read(&config, &options, path, text);
    CHECK(err == 0 || err == -EINVAL);
    if (err) {
        check_refusal(options.error, text);
        note(transcript, "error", fk_text(options.error));
    } else {
        note_values(transcript, &values);
    }
    fk__config_file_free(&config);
    fk__options_free(&options);
}

/* With a byte order mark, an indent, and CR LF after every line. */
static void save_differently(fk_buf *out, const char *text)
{
    fk_buf_put(out, FK_LIT("\xef\xbb\xbf"));
    while (*text) {
        size_t len = strcspn(text, "\r\n");
        fk_buf_printf(out, "\t %.*s \r\n", (int)len, text);
        text += len;
        text += *text == '\r';
        text += *text == '\n';
    }
    fk_buf_put(out, fk_view("", 1));
}

void fuzz_config(fk_bytes input)
{
    char *text = to_string(input);
    fk_buf other = { 0 }, first = { 0 }, second = { 0 };

    read_file(text, &first);
    if (!starts_with(input, "\xef\xbb\xbf")) {
        save_differently(&other, text);
        read_file(other.start, &second);
        CHECK_SAME(fk_buf_bytes(&first), fk_buf_bytes(&second));
    }
    fk_buf_clear(&other);
    fk_buf_clear(&first);
    fk_buf_clear(&second);
    free(text);
}
