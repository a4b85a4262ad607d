/*
 * The command-line side of `status`, `reload` and the other commands: their options, help and
 * output. Each finds a running server, sends it a request, and prints the reply. A program's own
 * commands (fk_command) are turned into the same form.
 */
#include "master/control/commands.h"

#include "master/config/help.h"
#include "master/config/settings.h"
#include "master/control/control_client.h"
#include "master/control/stats.h"
#include "master/control/top.h"
#include "master/process/title.h"

#include <fyke/spelling.h>

#include <errno.h>
#include <stdlib.h>

struct invocation {
    const char *name;
    const char *operand;
    const char *variable_prefix;
    const fk_command *own; /* NULL for a standard command */
    void *arg;             /* the server's, for that command */
    fk__server_selector selector;
    fk_time timeout, interval;
    int workers;
    bool json, now, help;
    fk__control_client client;
};

/* `run` returns an exit status, or -errno as fk__control_client_request() does. */
struct subcommand {
    const char *word, *operand, *summary, *details;
    const char *timeout; /* the default, or NULL for none */
    const char *example;
    int (*run)(const struct invocation *invocation);
};

static fk_time deadline_of(const struct invocation *invocation)
{
    return fk_time_after(fk_clock_now(), invocation->timeout);
}

/* Prints the cause if the server refuses. */
static int ask(const struct invocation *invocation, const char *request, char **text)
{
    int status =
        fk__control_client_request(&invocation->client, request, deadline_of(invocation), text);
    if (status > 0)
        fprintf(stderr, "%s: %s\n", invocation->name, *text);
    return status;
}

static int print_reply(const struct invocation *invocation, const char *request)
{
    char *text = NULL;
    int status = ask(invocation, request, &text);
    if (status == 0)
        fputs(text, stdout);
    free(text);
    return status;
}

static int run_status(const struct invocation *invocation)
{
    if (invocation->json)
        return print_reply(invocation, "status");
    fk__stats *stats;
    int err = fk__control_client_stats(&invocation->client, deadline_of(invocation), &stats);
    if (err)
        return err;

    fk__stats_print_summary(stdout, invocation->name, stats);
    putchar('\n');
    fk_bytes label, text;
    for (const char *info = invocation->client.info; fk__info_next_line(&info, &label, &text);)
        printf("  %-8.*s %.*s\n", (int)label.len, label.ptr, (int)text.len, text.ptr);
    putchar('\n');
    fk__stats_print_table(stdout, stats, NULL, INT_MAX);
    free(stats);
    return EXIT_SUCCESS;
}

/* It asks the master, so it works whatever the listeners speak, and needs no token. */
static int run_health(const struct invocation *invocation)
{
    fk__stats *stats;
    int err = fk__control_client_stats(&invocation->client, deadline_of(invocation), &stats);
    if (err)
        return err;

    const char *problem = strstr(stats->condition, "unhealthy");
    int status = problem ? EXIT_FAILURE : EXIT_SUCCESS;
    puts(problem ? problem : "healthy");
    free(stats);
    return status;
}

static int run_top(const struct invocation *invocation)
{
    return fk__top(&invocation->client, invocation->name, invocation->interval,
                   invocation->timeout);
}

static int run_reload(const struct invocation *invocation)
{
    return print_reply(invocation, "reload");
}

static int run_scale(const struct invocation *invocation)
{
    char request[FK__REQUEST_SIZE];
    snprintf(request, sizeof request, "scale %d", invocation->workers);
    return print_reply(invocation, request);
}

/* A server that was about to exit anyway may do so without a reply. */
static int run_stop(const struct invocation *invocation)
{
    char *text = NULL;
    fk_time deadline = deadline_of(invocation);
    int status = fk__control_client_request(&invocation->client,
                                            invocation->now ? "stop now" : "stop", deadline, &text);
    free(text);
    if (status == -ECONNRESET)
        deadline = fk_clock_now() + FK_SECONDS(5);
    if (status == 0 || status == -ESRCH || status == -ECONNRESET)
        status = fk__control_client_await_exit(&invocation->client, deadline);
    if (status == 0)
        puts("stopped");
    return status;
}

static int run_own(const struct invocation *invocation)
{
    const fk_command *own = invocation->own;
    if (!own->run)
        return print_reply(invocation, own->name);

    char *answer = NULL;
    int status = own->answer ? ask(invocation, own->name, &answer) : 0;
    if (status == 0)
        status = own->run(invocation->operand, answer, invocation->arg);
    free(answer);
    return status;
}

static struct subcommand subcommand_of(const fk_command *own)
{
    return (struct subcommand){ .word = own->name,
                                .operand = own->operand,
                                .summary = own->summary,
                                .details = own->details,
                                .timeout = "10s",
                                .example = own->example,
                                .run = run_own };
}

static bool needs_server(const struct invocation *invocation)
{
    return !invocation->own || invocation->own->answer;
}

static const struct subcommand commands[] = {
    { "status", NULL, "Show a running server and its workers.",
      "It exits with 0 if the server answers, healthy or not.", "10s", "--json", run_status },
    { "health", NULL, "Say whether a running server can serve requests.",
      "It exits with 0 if so, and with 1 if not or if no server answers.", "3s", "--timeout 1s",
      run_health },
    { "top", NULL, "Watch the workers, live.",
      "Press q to quit. Without a terminal, it prints the view once.", "10s", "--interval 250ms",
      run_top },
    { "reload", NULL, "Apply a changed configuration or binary, with no downtime.",
      "It waits for the outcome. After a failure the server runs on as before.", NULL,
      "--config server.conf", run_reload },
    { "scale", "N", "Change the number of workers.",
      "It waits until the new workers serve, or the extra ones have gone.", NULL, "8", run_scale },
    { "stop", NULL, "Let connections finish, then end the server.",
      "It returns when the master's process is gone.", NULL, "--now", run_stop },
    { .word = NULL },
};

static int add_options(fk__options *options, const struct subcommand *command,
                       struct invocation *invocation)
{
    const struct {
        int (*only_for)(const struct invocation *);
        fk_option option;
    } flags[] = {
        { NULL,
          { "listen", "Choose the server by an address, or by a bare port.", "ADDR",
            .list = &invocation->selector.listen } },
        { NULL,
          { "config", "Choose the server by its configuration file.", "FILE",
            .text = &invocation->selector.config } },
        { NULL,
          { "pid", "Choose the server by its master's process id.",
            .integer = &invocation->selector.pid, .min = 1 } },
        { run_status, { "json", "Print the JSON of /status.", .on = &invocation->json } },
        { run_top,
          { "interval", "The time between updates.", .preset = "1s", .time = &invocation->interval,
            .min = FK_MS(100) } },
        { run_stop,
          { "now", "Kill the workers, with their connections.", .on = &invocation->now } },
        { NULL,
          { "timeout", "Wait no longer than this for the server.", .preset = command->timeout,
            .time = &invocation->timeout, .min = FK_MS(1) } },
    };
    int err = invocation->own ? fk__options_add(options, invocation->own->options) : 0;
    for (size_t i = 0; i < sizeof flags / sizeof *flags && needs_server(invocation) && !err; i++)
        if (!flags[i].only_for || flags[i].only_for == command->run)
            err = fk__options_add(options, FK_OPTIONS(flags[i].option));
    return err ? err
               : fk__options_add(
                     options, FK_OPTIONS({ "help", "Show this text.", .on = &invocation->help }));
}

/* Only texts and lists are variables too. FYKE_LISTEN and FYKE_CONFIG yield to any selector. */
static int read_variables(fk__options *options, const fk__server_selector *selector)
{
    bool is_chosen = selector->listen.count || selector->config || selector->pid;
    for (size_t i = 0; i < options->count; i++) {
        const fk_option *option = &options->entries[i].option;
        bool is_selector = option->list == &selector->listen || option->text == &selector->config;
        if ((is_chosen && is_selector) || !(option->list || option->text))
            options->entries[i].scope = FK__FLAG_ONLY;
    }
    return fk__options_read_variables(options);
}

static int read_operand(fk__options *options, const struct subcommand *command,
                        struct invocation *invocation)
{
    const char *operand = invocation->operand;
    if (command->run != run_scale)
        return operand ? 0
                       : fk__options_error(options, "%s needs %s", command->word, command->operand);

    fk__option_entry entry = {
        .option = { .integer = &invocation->workers, .min = 1, .max = FK__MAX_WORKERS }
    };
    return operand ? fk__options_set(options, &entry, "scale", operand)
                   : fk__options_error(options, "scale needs the number of workers");
}

static int read_arguments(fk__options *options, const struct subcommand *command,
                          struct invocation *invocation, int argc, char **argv)
{
    const char **operand = command->operand ? &invocation->operand : NULL;
    invocation->help = argc > 1 && strcmp(argv[1], "-h") == 0;
    int err = add_options(options, command, invocation);
    if (!err && !invocation->help)
        err = fk__options_read_flags(options, argc, argv, operand);
    if (err || invocation->help)
        return err;

    err = read_variables(options, &invocation->selector);
    if (!err)
        err = fk__options_read_presets(options);
    return err || !operand ? err : read_operand(options, command, invocation);
}

struct usage {
    char text[64];
};

/* The command's word, with its operand. */
static struct usage usage_of(const char *word, const char *operand)
{
    struct usage usage;
    snprintf(usage.text, sizeof usage.text, "%s%s%s", word, operand ? " " : "",
             operand ? operand : "");
    return usage;
}

static void print_help(const struct invocation *invocation, const struct subcommand *command,
                       const fk__options *options)
{
    const char *name = invocation->name;
    printf("Usage: %s %s [OPTION]...", name, usage_of(command->word, command->operand).text);
    fk__help_print_operands(invocation->own ? invocation->own->options : NULL);
    printf("\n%s\n", command->summary);
    if (command->details)
        puts(command->details);
    fk__help_print_options(options);
    if (needs_server(invocation))
        puts("\nIf you run only one server, it need not be chosen.");
    if (command->example || needs_server(invocation))
        puts("\nExamples:");
    if (command->example)
        printf("  %s %s %s\n", name, command->word, command->example);
    if (needs_server(invocation))
        printf("  %s %s --listen 8080\n", name,
               usage_of(command->word, command->run == run_scale ? "2" : command->operand).text);
}

static const char *describe_error(int err)
{
    if (err == -ESRCH)
        return "the server has stopped";
    if (err == -ECONNRESET)
        return "the server hung up without an answer";
    return err == -ETIMEDOUT ? "no answer in time; the server may yet carry the command out"
                             : strerror(-err);
}

static int run_on_server(const struct subcommand *command, struct invocation *invocation)
{
    if (!fk__control_client_find(&invocation->client, invocation->name, &invocation->selector))
        return EXIT_FAILURE;
    int status = command->run(invocation);
    fk__control_client_close(&invocation->client);
    return status;
}

static int run(struct invocation invocation, const struct subcommand *command, int argc,
               char **argv)
{
    const char *name = invocation.name;
    fk__options options = { .prefix = invocation.variable_prefix };
    fk__title_set(name, command->word, "command");
    int status = read_arguments(&options, command, &invocation, argc, argv);
    if (status == -EINVAL) {
        fprintf(stderr, "%s: %s\nTry '%s %s --help'.\n", name, options.error, name, command->word);
        status = FK__EXIT_USAGE;
    } else if (status == 0 && invocation.help) {
        print_help(&invocation, command, &options);
    } else if (status == 0) {
        status = needs_server(&invocation) ? run_on_server(command, &invocation)
                                           : command->run(&invocation);
    }
    if (status == 0 && fflush(stdout) != 0)
        status = -errno;
    if (status < 0)
        fprintf(stderr, "%s: %s\n", name, describe_error(status));
    fk__options_free(&options);
    return status < 0 ? EXIT_FAILURE : status;
}

static void print_summary(const char *word, const char *operand, const char *summary)
{
    printf("  %-12s  %s\n", usage_of(word, operand).text, summary);
}

void fk__commands_print(const fk_server *server)
{
    puts("\nCommands:");
    if (server->command)
        print_summary(server->command, NULL, "Run the server.");
    print_summary("check", NULL, "Try the settings, and exit.");
    for (const struct subcommand *command = commands; command->word; command++)
        print_summary(command->word, command->operand, command->summary);
    for (const fk_command *own = server->commands; own && own->name; own++)
        print_summary(own->name, own->operand, own->summary);
}

static void print_overview(const char *name, const fk_server *server)
{
    printf("Usage: %s COMMAND [OPTION]...\n", name);
    if (server->summary)
        printf("\n%s\n", server->summary);
    fk__commands_print(server);
    printf("\n'%s COMMAND --help' lists its options. '%s --version' shows the version.\n"
           "\nExamples:\n%s  %s status\n  %s scale 8\n",
           name, name, server->examples ? server->examples : "", name, name);
}

int fk__commands_run(const char *name, const fk_server *server, int argc, char **argv)
{
    const char *word = argc > 1 ? argv[1] : "--help";
    bool wants_help = !strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help");
    if (wants_help && server->command) {
        print_overview(name, server);
        return argc > 1 ? EXIT_SUCCESS : FK__EXIT_USAGE;
    }

    fk_spelling spelling = { .word = word };
    if (*word == '-' || (server->command && fk_spelling_offer(&spelling, server->command)) ||
        fk_spelling_offer(&spelling, "check"))
        return FK__NOT_A_COMMAND;

    struct invocation invocation = { .name = name,
                                     .variable_prefix = server->variable_prefix,
                                     .arg = server->arg,
                                     .timeout = FK_NEVER };
    for (const struct subcommand *command = commands; command->word; command++)
        if (fk_spelling_offer(&spelling, command->word))
            return run(invocation, command, argc - 1, argv + 1);
    for (const fk_command *own = server->commands; own && own->name; own++) {
        if (fk_spelling_offer(&spelling, own->name)) {
            struct subcommand command = subcommand_of(own);
            invocation.own = own;
            return run(invocation, &command, argc - 1, argv + 1);
        }
    }
    if (!server->command && fk__first_positional(server->options))
        return FK__NOT_A_COMMAND;

    /* A whole command line may have been given as one argument, with its secrets. */
    fk__redacted shown = fk__options_redact(word);
    char *blank = strchr(shown.text, ' ');
    fprintf(stderr, "%s: unknown command '%.*s%s'; the nearest is '%s'\nTry '%s --help'.\n", name,
            (int)strcspn(shown.text, " "), shown.text, blank ? " ..." : "", spelling.nearest, name);
    return FK__EXIT_USAGE;
}
