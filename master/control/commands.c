/* Each command's options, help and output. */
#include "master/control/commands.h"

#include "master/control/search.h"
#include "master/control/top.h"
#include "master/control/view.h"
#include "master/process/title.h"
#include "master/settings/help.h"
#include "master/settings/settings.h"

#include <fyke/spelling.h>

#include <errno.h>
#include <stdlib.h>

struct call {
    const char *name;
    fk__wish wish;
    fk_time timeout, interval;
    int workers;
    bool json, now, help;
    fk__remote remote;
};

/* `run` returns an exit status, or -errno as fk__remote_ask() does. */
struct command {
    const char *word, *operand, *summary, *details;
    const char *timeout; /* the default, or NULL for none */
    const char *example;
    int (*run)(const struct call *call);
};

static fk_time deadline_of(const struct call *call)
{
    return fk_time_after(fk_clock_now(), call->timeout);
}

static int relay(const struct call *call, const char *request)
{
    char *text = NULL;
    int status = fk__remote_ask(&call->remote, request, deadline_of(call), &text);
    if (status == 0)
        fputs(text, stdout);
    else if (status > 0)
        fprintf(stderr, "%s: %s\n", call->name, text);
    free(text);
    return status;
}

static int run_status(const struct call *call)
{
    if (call->json)
        return relay(call, "status");
    fk__figures *figures;
    int err = fk__remote_figures(&call->remote, deadline_of(call), &figures);
    if (err)
        return err;

    fk__view_summary(stdout, call->name, figures);
    putchar('\n');
    fk_bytes label, text;
    for (const char *card = call->remote.card; fk__card_next(&card, &label, &text);)
        printf("  %-8.*s %.*s\n", (int)label.len, label.ptr, (int)text.len, text.ptr);
    putchar('\n');
    fk__view_table(stdout, figures, NULL, INT_MAX);
    free(figures);
    return EXIT_SUCCESS;
}

static int run_top(const struct call *call)
{
    return fk__top(&call->remote, call->name, call->interval, call->timeout);
}

static int run_reload(const struct call *call)
{
    return relay(call, "reload");
}

static int run_scale(const struct call *call)
{
    char request[FK__REQUEST_SIZE];
    snprintf(request, sizeof request, "scale %d", call->workers);
    return relay(call, request);
}

/* A server that was about to end anyway may do so without an answer. */
static int run_stop(const struct call *call)
{
    char *text = NULL;
    fk_time deadline = deadline_of(call);
    int status = fk__remote_ask(&call->remote, call->now ? "stop now" : "stop", deadline, &text);
    free(text);
    if (status == -ECONNRESET)
        deadline = fk_clock_now() + FK_SECONDS(5);
    if (status == 0 || status == -ESRCH || status == -ECONNRESET)
        status = fk__remote_await_end(&call->remote, deadline);
    if (status == 0)
        puts("stopped");
    return status;
}

static const struct command commands[] = {
    { "status", "", "Show a running server and its workers.",
      "It exits with 0 if the server answers, healthy or not.", "10s", "--json", run_status },
    { "top", "", "Watch the workers, live.",
      "Press q to quit. Without a terminal, it prints the view once.", "10s", "--interval 250ms",
      run_top },
    { "reload", "", "Apply a changed configuration or binary, with no downtime.",
      "It waits for the outcome. After a failure the server runs on as before.", NULL,
      "--config server.conf", run_reload },
    { "scale", " N", "Change the number of workers.",
      "It waits until the new workers serve, or the extra ones have gone.", NULL, "8", run_scale },
    { "stop", "", "Let connections finish, then end the server.",
      "It returns when the master's process is gone.", NULL, "--now", run_stop },
    { .word = NULL },
};

static int add_options(fk__options *options, const struct command *command, struct call *call)
{
    const struct {
        int (*only_for)(const struct call *);
        fk_option row;
    } rows[] = {
        { NULL,
          { "listen", "Choose the server by an address, or by a bare port.", "ADDR",
            .list = &call->wish.listen } },
        { NULL,
          { "config", "Choose the server by its configuration file.", "FILE",
            .text = &call->wish.config } },
        { NULL,
          { "pid", "Choose the server by its master's process id.", .integer = &call->wish.pid,
            .min = 1 } },
        { run_status, { "json", "Print the JSON of /status.", .on = &call->json } },
        { run_top,
          { "interval", "The time between updates.", .preset = "1s", .time = &call->interval,
            .min = FK_MS(100) } },
        { run_stop, { "now", "Kill the workers, with their connections.", .on = &call->now } },
        { NULL,
          { "timeout", "Wait no longer than this for the server.", .preset = command->timeout,
            .time = &call->timeout, .min = FK_MS(1) } },
        { NULL, { "help", "Show this text.", .on = &call->help } },
    };
    int err = 0;
    for (size_t i = 0; i < sizeof rows / sizeof *rows && !err; i++)
        if (!rows[i].only_for || rows[i].only_for == command->run)
            err = fk__options_add(options, FK_OPTIONS(rows[i].row));
    return err;
}

/* The variables that placed a server also find it, unless a flag chooses. No other one counts. */
static int read_variables(fk__options *options, const fk__wish *wish)
{
    bool is_chosen = wish->listen.count || wish->config || wish->pid;
    for (size_t i = 0; i < options->count; i++) {
        const fk_option *row = &options->entries[i].row;
        options->entries[i].given |= is_chosen || !(row->list || row->text);
    }
    return fk__options_read_variables(options);
}

static int read_workers(fk__options *options, struct call *call, const char *operand)
{
    fk__option_entry entry = { .row = {
                                   .integer = &call->workers, .min = 1, .max = FK__MAX_WORKERS } };
    return operand ? fk__options_give(options, &entry, "scale", operand)
                   : fk__options_refuse(options, "scale needs the number of workers");
}

static int read_call(fk__options *options, const struct command *command, struct call *call,
                     int argc, char **argv)
{
    const char *operand = NULL;
    call->help = argc > 1 && strcmp(argv[1], "-h") == 0;
    int err = add_options(options, command, call);
    if (!err && !call->help)
        err = fk__options_read_flags(options, argc, argv, *command->operand ? &operand : NULL);
    if (err || call->help)
        return err;

    err = fk__options_read_presets(options);
    if (!err)
        err = read_variables(options, &call->wish);
    return err || !*command->operand ? err : read_workers(options, call, operand);
}

static void print_help(const char *name, const struct command *command, const fk__options *options)
{
    printf("Usage: %s %s%s [OPTION]...\n\n%s\n%s\n", name, command->word, command->operand,
           command->summary, command->details);
    fk__help_print_options(options);
    printf("\nIf you run only one server, it need not be chosen.\n\nExamples:\n"
           "  %s %s %s\n  %s %s%s --listen 8080\n",
           name, command->word, command->example, name, command->word,
           *command->operand ? " 2" : "");
}

static const char *describe(int err)
{
    if (err == -ESRCH)
        return "the server has stopped";
    if (err == -ECONNRESET)
        return "the server hung up without an answer";
    return err == -ETIMEDOUT ? "no answer in time; the server may yet carry the command out"
                             : strerror(-err);
}

static int carry_out(const struct command *command, struct call *call)
{
    if (!fk__search(&call->remote, call->name, &call->wish))
        return EXIT_FAILURE;
    int status = command->run(call);
    fk__remote_close(&call->remote);
    return status == 0 && fflush(stdout) != 0 ? -errno : status;
}

static int run(const char *name, const struct command *command, int argc, char **argv)
{
    struct call call = { .name = name, .timeout = FK_NEVER };
    fk__options options = { 0 };
    fk__title_set(name, command->word, "command");
    int status = read_call(&options, command, &call, argc, argv);
    if (status == -EINVAL) {
        fprintf(stderr, "%s: %s\nTry '%s %s --help'.\n", name, options.error, name, command->word);
        status = FK__EXIT_USAGE;
    } else if (status == 0 && call.help) {
        print_help(name, command, &options);
    } else if (status == 0) {
        status = carry_out(command, &call);
    }
    if (status < 0)
        fprintf(stderr, "%s: %s\n", name, describe(status));
    fk__options_free(&options);
    return status < 0 ? EXIT_FAILURE : status;
}

void fk__commands_print(const fk_server *server)
{
    puts("\nCommands:");
    if (server->command)
        printf("  %-8s  Run the server.\n", server->command);
    puts("  check     Try the settings, and exit.");
    for (const struct command *command = commands; command->word; command++)
        printf("  %s%-*s  %s\n", command->word, 8 - (int)strlen(command->word), command->operand,
               command->summary);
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
    for (const struct command *command = commands; command->word; command++)
        if (fk_spelling_offer(&spelling, command->word))
            return run(name, command, argc - 1, argv + 1);

    /* A whole command line may have been given as one argument, with its secrets. */
    fk__excerpt shown = fk__options_excerpt(word);
    char *blank = strchr(shown.text, ' ');
    fprintf(stderr, "%s: unknown command '%.*s%s'; the nearest is '%s'\nTry '%s --help'.\n", name,
            (int)strcspn(shown.text, " "), shown.text, blank ? " ..." : "", spelling.nearest, name);
    return FK__EXIT_USAGE;
}
