/* Prints --help: the usage line, and the option table in two columns that wrap at 80 characters. */
#include "master/config/help.h"

#include "master/config/option_value.h"

#include <stdio.h>
#include <string.h>

enum { INDENT = 28, WIDTH = 80 };

static const char *value_name(const fk_option *option)
{
    if (option->value)
        return option->value;
    if (option->integer)
        return "N";
    if (option->size)
        return "SIZE";
    if (option->time)
        return "TIME";
    return option->choice ? "WORD" : "TEXT";
}

/* Prints words in the second column, from `column` on. Returns where they end. */
static int print_words(int column, const char *text)
{
    while (*(text += strspn(text, " "))) {
        int len = (int)strcspn(text, " ");
        if (column > INDENT && column + 1 + len > WIDTH) {
            putchar('\n');
            column = 0;
        }
        column += printf("%*s%.*s", column < INDENT ? INDENT - column : 1, "", len, text);
        text += len;
    }
    return column;
}

static void print_option(const fk_option *option)
{
    char choices[FK__MESSAGE_SIZE];
    char note[2 * FK__MESSAGE_SIZE];
    int column = printf("  --%s", option->name);
    if (!option->on)
        column += printf(" %s", value_name(option));
    if (column > INDENT - 2) {
        putchar('\n');
        column = 0;
    }

    column = print_words(column, option->help);
    if (option->choice) {
        fk__option_list_choices(option, choices);
        snprintf(note, sizeof note, "One of %s.", choices);
        column = print_words(column, note);
    }
    if (option->list)
        column = print_words(column, "May be repeated.");
    if (option->preset && !option->secret) {
        snprintf(note, sizeof note, "Default: %s.", option->preset);
        print_words(column, note);
    }
    putchar('\n');
}

void fk__help_print_operands(const fk_option *rows)
{
    for (const fk_option *row = fk__first_positional(rows); row;
         row = fk__first_positional(row + 1))
        printf(" [%s]%s", fk__operand_name(row), row->list ? "..." : "");
    putchar('\n');
}

void fk__help_print_options(const fk__options *options)
{
    puts("\nOptions:");
    for (size_t i = 0; i < options->count; i++)
        if (options->entries[i].option.help)
            print_option(&options->entries[i].option);
}

void fk__help_print_check(const char *name, const fk_server *server)
{
    printf("Usage: %s check [OPTION]...\n\n"
           "Try the settings, as far as starting a worker, and exit. Nothing is bound or\n"
           "written, so it is safe beside a running server. It exits with 0 if all is well,\n"
           "2 if a setting is wrong, and 1 for any other failure.\n\n"
           "It takes the options that '%s%s%s --help' lists.\n\n"
           "Examples:\n  %s check --config server.conf && %s reload\n",
           name, name, server->command ? " " : "", server->command ? server->command : "", name,
           name);
}

void fk__help_print(const char *name, const fk_server *server, const fk__options *options)
{
    printf("Usage: %s%s%s [OPTION]...", name, server->command ? " " : "",
           server->command ? server->command : "");
    fk__help_print_operands(server->options);
    if (server->summary)
        printf("\n%s\n", server->summary);
    fk__help_print_options(options);
    printf("\nEach setting is also a variable: --drain-timeout is %sDRAIN_TIMEOUT.\n",
           fk__options_prefix(options));
    puts("In the file it is a line: drain-timeout = 30s.\n"
         "HUP reloads the file and the program; TTIN adds a worker and TTOU removes one.\n"
         "TERM or INT lets connections finish, then exits; a second one stops at once.");
    if (server->examples)
        printf("\nExamples:\n%s", server->examples);
}
