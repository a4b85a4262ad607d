/* Parses the value of one option: a number with its unit, a choice, a switch, a text or a list. */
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

/* A kind of number. Its units are in ascending order; of two equal ones, messages use the last. */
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

static int expect(char *expected, const char *phrase)
{
    strlcpy(expected, phrase, FK__PHRASE_SIZE);
    return -EINVAL;
}

static void append_bound(char *phrase, const char *words, int64_t bound,
                         const struct number_kind *kind)
{
    const struct unit *best = kind->units;
    for (const struct unit *unit = best; unit->suffix; unit++)
        if (bound % unit->factor == 0 && (bound != 0 || !*unit->suffix))
            best = unit;
    size_t len = strlen(phrase);
    snprintf(phrase + len, FK__PHRASE_SIZE - len, " %s %" PRId64 "%s", words, bound / best->factor,
             best->suffix);
}

static int expect_number(char *expected, const fk_option *row, const struct number_kind *kind)
{
    expect(expected, kind->noun);
    if (row->max || row->min)
        append_bound(expected, row->max ? "from" : "of at least", row->min, kind);
    if (row->max)
        append_bound(expected, "to", row->max, kind);
    strlcat(expected, kind->example, FK__PHRASE_SIZE);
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

static int set_number(const fk_option *row, const char *text, char *expected)
{
    const struct number_kind *kind = row->size ? &sizes : row->time ? &times : &integers;
    int64_t number;
    if (!parse_number(text, kind->units, &number) || number < row->min ||
        number > (row->max ? row->max : kind->max))
        return expect_number(expected, row, kind);

    if (row->size)
        *row->size = (size_t)number;
    else if (row->time)
        *row->time = number;
    else
        *row->integer = (int)number;
    return 0;
}

static int find_word(const char *const *words, const char *text)
{
    for (int i = 0; words[i]; i++)
        if (strcasecmp(words[i], text) == 0)
            return i;
    return -1;
}

void fk__option_list_choices(const fk_option *row, char phrase[FK__PHRASE_SIZE])
{
    phrase[0] = '\0';
    for (const char *const *word = row->choices; *word; word++) {
        if (word != row->choices)
            strlcat(phrase, word[1] ? ", " : " or ", FK__PHRASE_SIZE);
        strlcat(phrase, *word, FK__PHRASE_SIZE);
    }
}

static int set_choice(const fk_option *row, const char *text, char *expected)
{
    int index = find_word(row->choices, text);
    if (index < 0) {
        fk__option_list_choices(row, expected);
        return -EINVAL;
    }
    *row->choice = index;
    return 0;
}

static int set_switch(const fk_option *row, const char *text, char *expected)
{
    static const char *const pairs[] = {
        "off", "on", "false", "true", "no", "yes", "0", "1", NULL
    };
    int index = find_word(pairs, text);
    if (index < 0)
        return expect(expected, "on or off");
    *row->on = index % 2;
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

int fk__option_set(const fk_option *row, const char *text, char expected[FK__PHRASE_SIZE])
{
    const char *problem = row->check ? row->check(text) : NULL;
    if (problem)
        return expect(expected, problem);
    if (row->choice)
        return set_choice(row, text, expected);
    if (row->on)
        return set_switch(row, text, expected);
    if (!row->text && !row->list)
        return set_number(row, text, expected);

    if (!*text)
        return expect(expected, "a value that is not empty");
    if (row->list)
        return fk__option_list_append(row->list, text);
    *row->text = text;
    return 0;
}
