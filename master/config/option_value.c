/*
 * Parses the value of one option: a number with its unit, a choice, a boolean, a string or a list.
 */
#include "master/config/option_value.h"

#include <bsd/string.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

struct unit {
    const char *suffix;
    int64_t factor;
};

/*
 * A kind of number. Its units are in ascending order. Where several suffixes mean the same ("KiB",
 * "KB", "K"), error messages print the last.
 */
struct number_kind {
    const char *noun, *example;
    int64_t max;
    const struct unit *units;
};

#define UNITS(...) ((const struct unit[]){ __VA_ARGS__, { NULL, 0 } })
#define BINARY(letter, shift)                                                                      \
    { letter "iB", 1LL << (shift) }, { letter "B", 1LL << (shift) },                               \
    {                                                                                              \
        letter, 1LL << (shift)                                                                     \
    }

static const struct number_kind integers = { "a whole number", "", INT_MAX, UNITS({ "", 1 }) };
static const struct number_kind sizes = {
    "a size", ", such as 64M", PTRDIFF_MAX,
    UNITS({ "B", 1 }, { "", 1 }, BINARY("K", 10), BINARY("M", 20), BINARY("G", 30), BINARY("T", 40))
};
static const struct number_kind times = {
    "a time", ", such as 500ms or 30s", FK_NEVER,
    UNITS({ "ns", 1 }, { "us", 1000 }, { "ms", FK_MS(1) }, { "", FK_SECONDS(1) },
          { "s", FK_SECONDS(1) }, { "min", FK_SECONDS(60) }, { "m", FK_SECONDS(60) },
          { "h", FK_SECONDS(3600) }, { "d", FK_SECONDS(86400) })
};

static int fail_expected(char *expected, const char *message)
{
    strlcpy(expected, message, FK__MESSAGE_SIZE);
    return -EINVAL;
}

static void append_bound(char *message, const char *words, int64_t bound,
                         const struct number_kind *kind)
{
    const struct unit *best = kind->units;
    for (const struct unit *unit = best; unit->suffix; unit++)
        if (bound % unit->factor == 0 && (bound != 0 || !*unit->suffix))
            best = unit;
    size_t len = strlen(message);
    snprintf(message + len, FK__MESSAGE_SIZE - len, " %s %" PRId64 "%s", words,
             bound / best->factor, best->suffix);
}

static int expect_number(char *expected, const fk_option *option, const struct number_kind *kind)
{
    fail_expected(expected, kind->noun);
    if (option->max || option->min)
        append_bound(expected, option->max ? "from" : "of at least", option->min, kind);
    if (option->max)
        append_bound(expected, "to", option->max, kind);
    strlcat(expected, kind->example, FK__MESSAGE_SIZE);
    return -EINVAL;
}

/* A fraction, as in 1.5G, is allowed only with a unit above the smallest. */
static bool parse_number(const char *text, const struct unit *unit, int64_t *out)
{
    char *rest;
    errno = 0;
    int64_t whole = strtoll(text, &rest, 10);
    if (errno || rest == text)
        return false;

    int64_t billionths = 0;
    if (rest[0] == '.' && isdigit((unsigned char)rest[1]) && !strchr(text, '-'))
        for (int64_t place = 100000000; isdigit((unsigned char)*++rest); place /= 10)
            billionths += (*rest - '0') * place;
    rest += strspn(rest, " ");
    while (unit->suffix && strcasecmp(rest, unit->suffix) != 0)
        unit++;
    if (!unit->suffix || (billionths && unit->factor == 1))
        return false;

    int64_t part = unit->factor / 1000000000 * billionths +
                   unit->factor % 1000000000 * billionths / 1000000000;
    return !__builtin_mul_overflow(whole, unit->factor, out) &&
           !__builtin_add_overflow(*out, part, out);
}

static int set_number(const fk_option *option, const char *text, char *expected)
{
    const struct number_kind *kind = option->size ? &sizes : option->time ? &times : &integers;
    int64_t number;
    if (!parse_number(text, kind->units, &number) || number < option->min ||
        number > (option->max ? option->max : kind->max))
        return expect_number(expected, option, kind);

    if (option->size)
        *option->size = (size_t)number;
    else if (option->time)
        *option->time = number;
    else
        *option->integer = (int)number;
    return 0;
}

static int find_word(const char *const *words, const char *text)
{
    for (int i = 0; words[i]; i++)
        if (strcasecmp(words[i], text) == 0)
            return i;
    return -1;
}

void fk__option_list_choices(const fk_option *option, char message[FK__MESSAGE_SIZE])
{
    message[0] = '\0';
    for (const char *const *word = option->choices; *word; word++) {
        if (word != option->choices)
            strlcat(message, word[1] ? ", " : " or ", FK__MESSAGE_SIZE);
        strlcat(message, *word, FK__MESSAGE_SIZE);
    }
}

static int set_choice(const fk_option *option, const char *text, char *expected)
{
    int index = find_word(option->choices, text);
    if (index < 0) {
        fk__option_list_choices(option, expected);
        return -EINVAL;
    }
    *option->choice = index;
    return 0;
}

static int set_bool(const fk_option *option, const char *text, char *expected)
{
    static const char *const pairs[] = {
        "off", "on", "false", "true", "no", "yes", "0", "1", NULL
    };
    int index = find_word(pairs, text);
    if (index < 0)
        return fail_expected(expected, "on or off");
    *option->on = index % 2;
    return 0;
}

int fk__option_list_append(fk_option_list *list, const char *text)
{
    const char **items = reallocarray(list->items, list->count + 1, sizeof *items);
    if (!items)
        return -ENOMEM;
    items[list->count++] = text;
    list->items = items;
    return 0;
}

int fk__option_set(const fk_option *option, const char *text, char expected[FK__MESSAGE_SIZE])
{
    const char *requirement = option->check ? option->check(text) : NULL;
    if (requirement)
        return fail_expected(expected, requirement);
    if (option->choice)
        return set_choice(option, text, expected);
    if (option->on)
        return set_bool(option, text, expected);
    if (!option->text && !option->list)
        return set_number(option, text, expected);

    if (!*text)
        return fail_expected(expected, "a value that is not empty");
    if (option->list)
        return fk__option_list_append(option->list, text);
    *option->text = text;
    return 0;
}
