/* The standard options, the order of their sources, and the defaults that depend on the machine. */
#include "master/config/settings.h"

#include "lib/net/udp.h"
#include "master/process/machine.h"
#include "shm/arena.h"

#include <fyke/proxy.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { DEFAULT_SHARE_OF_MEMORY = 4 };

static const char *check_address(const char *text)
{
    fk_address address;
    int err = fk_address_parse(&address, text);
    if (err == -ENAMETOOLONG)
        return "a shorter address (a socket's path has at most 107 bytes)";
    return err == -EINVAL ? "HOST:PORT, [IPV6]:PORT, unix:PATH or a port up to 65535" : NULL;
}

static const char *check_listen(const char *text)
{
    const char *udp = fk__udp_address(text);
    if (udp && (check_address(udp) || strncmp(udp, "unix:", strlen("unix:")) == 0))
        return "udp:HOST:PORT, udp:[IPV6]:PORT or udp:PORT";
    return udp ? NULL : check_address(text);
}

static bool is_all_udp(fk_option_list addresses)
{
    for (size_t i = 0; i < addresses.count; i++)
        if (!fk__udp_address(addresses.items[i]))
            return false;
    return true;
}

static const char *check_mode(const char *text)
{
    size_t len = strlen(text);
    bool is_mode = (len == 3 || (len == 4 && *text == '0')) && strspn(text, "01234567") == len;
    return is_mode ? NULL : "three octal digits, such as 660";
}

static int add_standard_rows(fk__settings *settings, const fk_server *server)
{
    static const char *const levels[] = { "error", "warn", "info", "debug", NULL };
    static const char *const formats[] = { "text", "json", NULL };
    static const char *const policies[] = { "least-loaded", "round-robin", "source-hash", NULL };
    const char *listen_help =
        !server->udp_pipeline
            ? "Listen on HOST:PORT, [IPV6]:PORT, unix:PATH, or a port on loopback."
        : server->pipeline
            ? "Listen on HOST:PORT, [IPV6]:PORT, unix:PATH, udp:HOST:PORT, or a port on loopback."
            : "Listen on udp:HOST:PORT, udp:[IPV6]:PORT, or udp:PORT on loopback.";
    const fk_option rows[] = {
        { "listen", listen_help, "ADDR", server->listen, .list = &settings->listen,
          .refuse_empty = true, .check = check_listen, .path = FK_SOCKET_PATH },
        { "admin", "Serve a dashboard, /status, /metrics and /healthz here, with no password.",
          "ADDR", .text = &settings->admin, .check = check_address, .path = FK_SOCKET_PATH },
        { "socket-mode",
          "The permissions of the Unix sockets that it listens on. Default: 660 with --user, or "
          "else what the umask leaves.",
          "MODE", .text = &settings->socket_mode, .refuse_empty = true, .check = check_mode },
        { "proxy-protocol",
          "Each connection starts with a load balancer's PROXY header, version 1 or 2.",
          .on = &settings->proxy_protocol },
        { "trusted-proxy",
          "Believe X-Forwarded-For, and take PROXY headers, only from this address or network, "
          "such as 10.0.0.0/8; unix is any peer on a Unix socket.",
          "NET", .list = &settings->trusted_proxies, .check = fk_check_trusted_proxy },
        { "workers", "How many worker processes to run. Default: one for each usable CPU.",
          .integer = &settings->workers, .min = 1, .max = FK__MAX_WORKERS },
        { "dispatch", "How a connection's worker is chosen.", "POLICY", "least-loaded",
          .choice = &settings->dispatch, .choices = policies },
        { "memory",
          "The budget for the buffers and connections of all workers together. Default: a quarter "
          "of the RAM, or of the cgroup's limit.",
          .size = &settings->memory, .min = FK__MIN_BUDGET },
        { "drain-timeout", "How long connections get to finish at a stop.", .preset = "30s",
          .time = &settings->drain_timeout },
        { "watchdog-timeout", "Kill and replace a worker that is stuck for this long; 0 is never.",
          .preset = "30s", .time = &settings->watchdog_timeout },
        { "pid-file", "Keep the master's process id in this file.", "FILE",
          .text = &settings->pid_file, .path = FK_FILE_PATH },
        { "user", "Run the workers as this user; the master must be root.", "NAME",
          .text = &settings->user_name, .refuse_empty = true },
        { "pin-cpus", "Tie each worker to one CPU.", .on = &settings->pin_cpus },
        { "priority", "The workers' nice value, from -20 (first in line) to 19.",
          .integer = &settings->priority, .min = -20, .max = 19 },
        { "log-level", "The least that is logged.", "LEVEL", "info", .choice = &settings->log_level,
          .choices = levels },
        { "log-format", "The form of each line.", "FORMAT", "text", .choice = &settings->log_format,
          .choices = formats },
        { "access-log", "Log each HTTP request.", .on = &settings->access_log },
        { .name = NULL },
    };
    return fk__options_add(&settings->options, rows);
}

static int read_flags(fk__settings *settings, const fk_server *server, int argc, char **argv)
{
    const fk_option *commands = FK_OPTIONS(
        { "config", "Read settings from this INI file, and again at each reload.", "FILE",
          .text = &settings->config_path, .refuse_empty = true },
        { "check",
          "Try the settings, as far as starting a worker, and exit. Nothing is bound or written.",
          .on = &settings->check },
        { "help", "Show this text.", .on = &settings->help },
        { "version", "Show the version.", .on = &settings->version });
    fk__options *options = &settings->options;
    int err = add_standard_rows(settings, server);
    if (!err)
        err = fk__server_tls_add_options(&settings->tls, options);
    if (!err)
        err = fk__options_add(options, server->options);
    size_t first_command = options->count;
    if (!err)
        err = fk__options_add(options, commands);
    if (err)
        return err;

    /* Of these, only --config is also a variable: a FYKE_VERSION belongs to somebody else. */
    for (size_t i = first_command; i < options->count; i++)
        options->entries[i].scope = i == first_command ? FK__FLAG_OR_VARIABLE : FK__FLAG_ONLY;
    bool has_command = argc > 1 && server->command;
    settings->check = argc > 1 && strcmp(argv[1], "check") == 0;
    int skipped = settings->check || (has_command && strcmp(argv[1], server->command) == 0);
    settings->help = argc > skipped + 1 && strcmp(argv[skipped + 1], "-h") == 0;
    return settings->help ? 0
                          : fk__options_read_flags(options, argc - skipped, argv + skipped, NULL);
}

static int find_user(fk__settings *settings)
{
    const char *name = settings->user_name;
    int err = name ? fk__user_find(&settings->user, name) : 0;
    if (err == -ENOENT)
        return fk__options_error(&settings->options, "--user: there is no user '%s'", name);
    if (err == -EPERM)
        return fk__options_error(&settings->options, "--user: only root can run as '%s'", name);
    return err;
}

static int apply_defaults(fk__settings *settings)
{
    settings->workers_configured = settings->workers;
    fk__capacity machine = fk__machine_capacity();
    size_t affordable = settings->memory ? settings->memory / FK__MIN_BUDGET : FK__MAX_WORKERS;
    if (!settings->workers)
        settings->workers = (int)MIN((size_t)machine.cpus, affordable);

    size_t least = (size_t)settings->workers * FK__MIN_BUDGET;
    if (!settings->memory)
        settings->memory = MAX(machine.memory / DEFAULT_SHARE_OF_MEMORY, least);

    if (settings->memory < least)
        return fk__options_error(&settings->options, "--memory: %d workers need at least %zuM",
                                 settings->workers, least >> 20);
    if (settings->listen.count == 0)
        return fk__options_error(&settings->options, "--listen is required");
    const char *problem = fk__server_tls_check(&settings->tls, settings->listen);
    if (problem)
        return fk__options_error(&settings->options, "%s", problem);
    if ((settings->tls.certificates.count || settings->proxy_protocol) &&
        is_all_udp(settings->listen))
        return fk__options_error(&settings->options, "%s does not apply to UDP",
                                 settings->proxy_protocol ? "--proxy-protocol" : "--tls-cert");
    return find_user(settings);
}

int fk__settings_read(fk__settings *settings, const fk_server *server, int argc, char **argv,
                      fk_bytes copies)
{
    *settings = (fk__settings){ .priority = FK__INHERITED_PRIORITY,
                                .options.prefix = server->variable_prefix,
                                .options.copies = &settings->copies,
                                .config = { .kinds = server->sections,
                                            .open_sections = server->open_sections,
                                            .arg = server->arg } };
    int err = fk__file_copies_append(&settings->copies, copies);
    if (!err)
        err = read_flags(settings, server, argc, argv);
    if (err || settings->help || settings->version)
        return err;
    err = fk__options_read_variables(&settings->options);
    if (!err && settings->config_path)
        err = fk__config_file_read(&settings->config, &settings->options, settings->config_path,
                                   NULL);
    settings->listen_is_given = settings->listen.count > 0;
    if (!err)
        err = fk__options_read_presets(&settings->options);
    return err ? err : apply_defaults(settings);
}

void fk__settings_free(fk__settings *settings)
{
    free(settings->proxied_pipeline);
    fk__server_tls_free(&settings->tls);
    free(settings->user.groups);
    free(settings->copies.bytes);
    fk__config_file_free(&settings->config);
    fk__options_free(&settings->options);
}

static int add_proxy_stage(fk_ctx *ctx, void *options)
{
    return fk_pipeline_add_first(ctx, fk_proxy_protocol(options));
}

/* The initializer runs last, so that its stage comes before any that another adds, such as TLS. */
int fk__settings_apply_proxies(fk__settings *settings, fk_server *server)
{
    static fk_proxy_options options;
    static const fk_initializer initializer = { add_proxy_stage, &options };
    size_t count = 0;
    int err = 0;

    for (size_t i = 0; i < settings->trusted_proxies.count && !err; i++)
        err = fk_trust_proxy(settings->trusted_proxies.items[i]);
    if (err || !settings->proxy_protocol || !server->pipeline)
        return err;

    while (server->pipeline[count].handler)
        count++;
    fk_stage *stages = settings->proxied_pipeline = calloc(count + 2, sizeof *stages);
    if (!stages)
        return -ENOMEM;
    memcpy(stages, server->pipeline, count * sizeof *stages);
    stages[count] = (fk_stage){ &fk_initializer_handler, &initializer, "--proxy-protocol" };
    options.only_trusted = settings->trusted_proxies.count > 0;
    server->pipeline = stages;
    return 0;
}

bool fk__settings_memory_suffices(const fk__settings *settings, int workers)
{
    return workers > 0 && settings->memory >= (size_t)workers * FK__MIN_BUDGET;
}

size_t fk__settings_worker_memory(const fk__settings *settings)
{
    size_t share = settings->memory / (size_t)settings->workers;
    return share - share % FK__CHUNK_SIZE;
}
