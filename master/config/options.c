/*
 * Fills the option table from flags, variables, presets and the files of secrets, and explains what
 * is wrong with them. No error may show a secret, even one that was typed in the wrong place.
 */
#include "master/config/options.h"

#include "master/config/ini_file.h"
#include "master/config/option_value.h"

#include <fyke/spelling.h>

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What getopt_long() returns for an operand, and for the first option (above any short flag). */
enum { OPERAND = 1, FIRST_OPTION = 256 };

int fk__options_error(fk__options *options, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(options->error, sizeof options->error, format, args);
    va_end(args);
    return -EINVAL;
}

char *fk__options_format(fk__options *options, const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    int len = vasprintf(&text, format, args);
    va_end(args);
    if (len < 0)
        return NULL;
    if (fk__option_list_append(&options->texts, text) == 0)
        return text;
    free(text);
    return NULL;
}

static int append(fk__options *options, fk__option_entry entry)
{
    for (size_t i = 0; i < options->count; i++)
        if (strcmp(options->entries[i].option.name, entry.option.name) == 0)
            return fk__options_error(options, "the program defines --%s twice", entry.option.name);

    fk__option_entry *entries = reallocarray(options->entries, options->count + 1, sizeof *entries);
    if (!entries)
        return -ENOMEM;
    entries[options->count++] = entry;
    options->entries = entries;
    return 0;
}

static int append_secret_file(fk__options *options, const fk_option *secret)
{
    const char *name = fk__options_format(options, "%s-file", secret->name);
    const char *help = fk__options_format(options, "Read --%s from this file.", secret->name);
    if (!name || !help)
        return -ENOMEM;
    fk_option option = { name, secret->help ? help : NULL, "FILE",
                         .refuse_empty = secret->refuse_empty, .path = FK_FILE_PATH };
    return append(options, (fk__option_entry){ .option = option, .is_secret_file = true });
}

int fk__options_add(fk__options *options, const fk_option *rows)
{
    int err = 0;
    for (const fk_option *option = rows; option && option->name && !err; option++) {
        int places = !!option->text + !!option->list + !!option->integer + !!option->size +
                     !!option->time + !!option->choice + !!option->on;
        assert(places == 1 && "an option has exactly one place for its value");
        (void)places; /* with NDEBUG */
        assert(!option->choice == !option->choices && "`choice` and `choices` go together");
        err = append(options, (fk__option_entry){ .option = *option });
        if (!err && option->secret)
            err = append_secret_file(options, option);
    }
    return err;
}

/* A URL may have a password before its host or in its query, and a NAME=VALUE may be a token. */
fk__redacted fk__options_redact(const char *text)
{
    fk__redacted redacted;
    const char *scheme_end = strstr(text, "://");
    const char *host = scheme_end ? strrchr(scheme_end, '@') : NULL;
    size_t len = strcspn(text, "?=");
    if (host && !text[len])
        snprintf(redacted.text, sizeof redacted.text, "%s", host);
    else if (host && scheme_end < text + len)
        snprintf(redacted.text, sizeof redacted.text, "%.*s://...", (int)(scheme_end - text), text);
    else
        snprintf(redacted.text, sizeof redacted.text, "%.*s%s", (int)len + !!text[len], text,
                 text[len] ? "..." : "");
    return redacted;
}

static int set_value(fk__options *options, fk__option_entry *entry, const char *source,
                     const char *text)
{
    char expected[FK__MESSAGE_SIZE];
    fk_option option = entry->option;
    if (option.list)
        option.list = &entry->items;

    int err = fk__option_set(&option, text, expected);
    if (err == -EINVAL && option.secret)
        return fk__options_error(options, "%s: expected %s", source, expected);
    if (err == -EINVAL)
        return fk__options_error(options, "%s: expected %s, not '%s'", source, expected,
                                 fk__options_redact(text).text);
    if (entry->option.list)
        *entry->option.list = entry->items;
    return err;
}

/* A list has one value on each line of the file. */
static int set_from_file(fk__options *options, fk__option_entry *secret, const char *source,
                         const char *path)
{
    fk__ini_file file = { 0 };
    int err = fk__ini_file_load(&file, path, options->copies);
    char *rest = err ? NULL : fk__options_format(options, "%s", fk__ini_file_skip_bom(&file));
    fk__ini_file_free(&file);
    if (err == -EINVAL)
        return fk__options_error(options, "%s: %s: %s", source,
                                 strstr(path, ":/") ? fk__options_redact(path).text : path,
                                 file.problem);
    if (!rest)
        return -ENOMEM;
    if (!*fk__trim(rest))
        return fk__options_error(options, "%s: %s: the file is empty", source, path);

    while (rest && !err) {
        const char *value = fk__trim(strsep(&rest, secret->option.list ? "\r\n" : ""));
        err = *value ? set_value(options, secret, source, value) : 0;
    }
    return err;
}

/* A secret option --NAME is followed in the table by --NAME-file, called its twin here. */
static const fk__option_entry *twin_of(const fk__option_entry *entry)
{
    return entry->option.secret ? entry + 1 : entry->is_secret_file ? entry - 1 : NULL;
}

/* A secret and its file are one setting, so the first source to give either of them wins. */
int fk__options_set(fk__options *options, fk__option_entry *entry, const char *source,
                    const char *text)
{
    const fk__option_entry *twin = twin_of(entry);
    if (twin && twin->source == options->source)
        return fk__options_error(options, "%s: %s is set too; choose one", source,
                                 twin->option.name);
    if (twin && twin->source != FK__UNSET)
        return 0;

    entry->source = options->source;
    return entry->is_secret_file ? set_from_file(options, entry - 1, source, text)
                                 : set_value(options, entry, source, text);
}

/* What follows the name may be a secret. */
static int unknown_flag_error(fk__options *options, const char *word)
{
    char flag[FK__MESSAGE_SIZE];
    snprintf(flag, sizeof flag, "%.*s", (int)strcspn(word, "=: \t"), word);

    fk_spelling spelling = { .word = flag + strspn(flag, "-") };
    for (size_t i = 0; i < options->count; i++)
        if (options->entries[i].option.help)
            fk_spelling_offer(&spelling, options->entries[i].option.name);
    if (spelling.nearest && spelling.distance == 0 && isblank((unsigned char)word[strlen(flag)]))
        return fk__options_error(options, "%s and its value must be two arguments", flag);
    if (!fk_spelling_is_close(&spelling))
        return fk__options_error(options, "unknown option %s", flag);
    return fk__options_error(options, "unknown option %s; the nearest is --%s", flag,
                             spelling.nearest);
}

static bool is_flag(const fk__options *options, const char *word)
{
    if (strncmp(word, "--", 2) != 0)
        return false;
    size_t len = strcspn(word + 2, "=");
    for (size_t i = 0; i < options->count; i++) {
        const char *name = options->entries[i].option.name;
        if (strlen(name) == len && strncmp(name, word + 2, len) == 0)
            return true;
    }
    return false;
}

static int take_flag(fk__options *options, int code, const char *word)
{
    if (code == ':')
        return fk__options_error(options, "--%s needs a value",
                                 options->entries[optopt - FIRST_OPTION].option.name);
    if (code == '?' && optopt)
        return fk__options_error(options, "unknown option -%c", optopt);
    if (code == '?')
        return unknown_flag_error(options, word);

    fk__option_entry *entry = &options->entries[code - FIRST_OPTION];
    /* An unset shell variable leaves no word, so the next flag would be taken for the value. */
    if (optarg && optarg == word && is_flag(options, word))
        return fk__options_error(options, "--%s needs a value", entry->option.name);
    if (entry->option.secret && fk__option_list_append(&options->secret_words, word) < 0)
        return -ENOMEM;
    char flag[FK__MESSAGE_SIZE];
    snprintf(flag, sizeof flag, "--%s", entry->option.name);
    return fk__options_set(options, entry, flag, optarg ? optarg : "on");
}

/* getopt_long() takes a boolean's value only after "=". This also takes it from the next word. */
static void take_switch_value(const fk__options *options, int code, int argc, char **argv)
{
    if (code >= FIRST_OPTION && options->entries[code - FIRST_OPTION].option.on && !optarg &&
        optind < argc && *argv[optind] != '-')
        optarg = argv[optind++];
}

const fk_option *fk__first_positional(const fk_option *rows)
{
    while (rows && rows->name && !rows->positional)
        rows++;
    return rows && rows->name ? rows : NULL;
}

const char *fk__operand_name(const fk_option *option)
{
    return option->value ? option->value : option->name;
}

/* Where the arguments that are not flags go. */
struct operands {
    const char **first; /* for the first of them; may be NULL */
    size_t row;         /* the entry for the next, or the table's count if there is none */
};

static size_t positional_from(const fk__options *options, size_t row)
{
    while (row < options->count && !options->entries[row].option.positional)
        row++;
    return row;
}

static int take_positional(fk__options *options, struct operands *operands, const char *word)
{
    fk__option_entry *entry = &options->entries[operands->row];
    if (!entry->option.list)
        operands->row = positional_from(options, operands->row + 1);
    if (entry->option.secret && fk__option_list_append(&options->secret_words, word) < 0)
        return -ENOMEM;
    return fk__options_set(options, entry, fk__operand_name(&entry->option), word);
}

static int take_operand(fk__options *options, struct operands *operands, const char *word)
{
    if (operands->first && !*operands->first) {
        *operands->first = word;
        return 0;
    }
    if (operands->row < options->count)
        return take_positional(options, operands, word);
    if (options->secret_words.count > 0)
        return fk__options_error(options, "unexpected argument; if a secret has spaces, quote it");
    return fk__options_error(options, "unexpected argument '%s'", fk__options_redact(word).text);
}

int fk__options_read_flags(fk__options *options, int argc, char **argv, const char **operand)
{
    struct option *flags = calloc(options->count + 1, sizeof *flags);
    if (!flags)
        return -ENOMEM;
    for (size_t i = 0; i < options->count; i++) {
        const fk_option *option = &options->entries[i].option;
        flags[i] = (struct option){ .name = option->name,
                                    .has_arg = option->on ? optional_argument : required_argument,
                                    .val = FIRST_OPTION + (int)i };
    }

    struct operands operands = { operand, positional_from(options, 0) };
    bool takes_operands = operand || operands.row < options->count;
    int err = 0;
    options->source = FK__FROM_FLAG;
    optind = 0;
    for (int code; !err && (code = getopt_long(argc, argv, "-:", flags, NULL)) != -1;) {
        if (!takes_operands)
            take_switch_value(options, code, argc, argv);
        err = code == OPERAND ? take_operand(options, &operands, optarg)
                              : take_flag(options, code, argv[optind - 1]);
    }
    free(flags);
    while (!err && optind < argc)
        err = take_operand(options, &operands, argv[optind++]);
    return err;
}

/* Blanks around a value, such as the line end of an environment file, are not part of it. */
static int set_from_text(fk__options *options, fk__option_entry *entry, const char *source,
                         const char *line)
{
    if (entry->source != FK__UNSET || !line)
        return 0;
    char *rest = fk__options_format(options, "%s", line);
    if (!rest)
        return -ENOMEM;

    int err = 0;
    while (rest && !err) {
        const char *value = fk__trim(strsep(&rest, entry->option.list ? "," : ""));
        if (*value)
            err = fk__options_set(options, entry, source, value);
    }
    return err;
}

const char *fk__options_prefix(const fk__options *options)
{
    return options->prefix ? options->prefix : "FYKE_";
}

/* Without a prefix, a variable such as USER would be taken for an option. */
static int check_prefix(fk__options *options)
{
    const char *prefix = fk__options_prefix(options);
    size_t len = strspn(prefix, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    if (isupper((unsigned char)*prefix) && !prefix[len] && prefix[len - 1] == '_')
        return 0;
    return fk__options_error(
        options, "the program's variable_prefix is '%s', not capitals that end with _", prefix);
}

struct variable {
    char name[FK__MESSAGE_SIZE];
};

static struct variable variable_of(const fk__options *options, const char *option)
{
    struct variable variable;
    snprintf(variable.name, sizeof variable.name, "%s%s", fk__options_prefix(options), option);
    for (char *letter = variable.name; *letter; letter++)
        *letter = (char)(*letter == '-' ? '_' : toupper((unsigned char)*letter));
    return variable;
}

int fk__options_read_variables(fk__options *options)
{
    int err = check_prefix(options);
    options->source = FK__FROM_VARIABLE;
    for (size_t i = 0; i < options->count && !err; i++) {
        fk__option_entry *entry = &options->entries[i];
        struct variable variable = variable_of(options, entry->option.name);
        if (entry->scope != FK__FLAG_ONLY)
            err = set_from_text(options, entry, variable.name, getenv(variable.name));
    }
    return err;
}

/* Variables that are not options: fyke's internal ones, and those that a platform injects. */
static bool is_exempt(const char *name, const char *value)
{
    static const char *const patterns[][2] = {
        { "FYKE__*", "*" },
        { "FYKE_IO_URING", "[01]" },
        { "FYKE_TRACE_LEAKS", "*" },
        /* Kubernetes, for a service whose name starts as the prefix does */
        { "*_SERVICE_HOST", "*" },
        { "*_SERVICE_PORT", "*" },
        { "*_SERVICE_PORT_*", "*" },
        /* The same, and Docker for a linked container */
        { "*_PORT", "[stu]*p://*" },
        { "*_PORT_[0-9]*_[STU]*P*", "*" },
        /* Docker alone */
        { "*_NAME", "/*/*" },
        { "*_ENV_*", "*" },
    };
    for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++)
        if (fnmatch(patterns[i][0], name, 0) == 0 && fnmatch(patterns[i][1], value, 0) == 0)
            return true;
    return false;
}

/* The longest option whose name is part of the word, such as redis in redis-url; or NULL. */
static const char *option_within(const fk__options *options, const char *word)
{
    const char *longest = NULL;
    for (size_t i = 0; i < options->count; i++) {
        const char *name = options->entries[i].option.name;
        if (strstr(word, name) && (!longest || strlen(name) > strlen(longest)))
            longest = name;
    }
    return longest;
}

static int check_name(fk__options *options, const char *name, bool owns_prefix)
{
    char word[FK__MESSAGE_SIZE];
    snprintf(word, sizeof word, "%s", name + strlen(fk__options_prefix(options)));
    for (char *letter = word; *letter; letter++)
        *letter = (char)(*letter == '_' ? '-' : tolower((unsigned char)*letter));

    fk_spelling spelling = { .word = word };
    for (size_t i = 0; i < options->count; i++) {
        const fk__option_entry *entry = &options->entries[i];
        if (strcmp(name, variable_of(options, entry->option.name).name) == 0)
            return 0;
        if (entry->scope != FK__FLAG_ONLY)
            fk_spelling_offer(&spelling, entry->option.name);
    }
    bool is_typo = fk_spelling_is_close(&spelling);
    if (!is_typo && !owns_prefix)
        return 0;
    const char *within = is_typo ? NULL : option_within(options, word);
    return fk__options_error(options, "unknown variable %s; the nearest is %s", name,
                             variable_of(options, within ? within : spelling.nearest).name);
}

static bool is_set_by_user(const fk__option_entry *entry)
{
    return entry && entry->source != FK__UNSET && entry->source != FK__FROM_PRESET;
}

/* A variable that exists, but has set neither its option nor the twin, is empty. */
static int check_not_empty(fk__options *options, const fk__option_entry *entry)
{
    struct variable variable = variable_of(options, entry->option.name);
    if (!entry->option.refuse_empty || !getenv(variable.name) || is_set_by_user(entry) ||
        is_set_by_user(twin_of(entry)))
        return 0;
    return fk__options_error(options, "%s is empty: give it a value, or unset it for the default",
                             variable.name);
}

int fk__options_check_variables(fk__options *options, bool owns_prefix)
{
    const char *prefix = fk__options_prefix(options);
    int err = 0;
    for (char **variable = environ; variable && *variable && !err; variable++) {
        char name[FK__MESSAGE_SIZE];
        const char *equals = strchrnul(*variable, '=');
        snprintf(name, sizeof name, "%.*s", (int)(equals - *variable), *variable);
        if (*equals && strncasecmp(name, prefix, strlen(prefix)) == 0 &&
            !is_exempt(name, equals + 1))
            err = check_name(options, name, owns_prefix);
    }
    for (size_t i = 0; i < options->count && !err; i++)
        err = check_not_empty(options, &options->entries[i]);
    return err;
}

int fk__options_read_presets(fk__options *options)
{
    int err = 0;
    options->source = FK__FROM_PRESET;
    for (size_t i = 0; i < options->count && !err; i++) {
        fk__option_entry *entry = &options->entries[i];
        char source[FK__MESSAGE_SIZE];
        snprintf(source, sizeof source, "the default of --%s", entry->option.name);
        err = set_from_text(options, entry, source, entry->option.preset);
    }
    return err;
}

void fk__options_free(fk__options *options)
{
    for (size_t i = 0; i < options->count; i++)
        free(options->entries[i].items.items);
    for (size_t i = 0; i < options->texts.count; i++)
        free((char *)options->texts.items[i]);
    free(options->texts.items);
    free(options->secret_words.items);
    free(options->entries);
}
