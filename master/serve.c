/*
 * fk_serve(): everything from the command line to the master's main loop.
 *
 * The same path serves all four start modes (fk__start_mode). It receives the reload state if a
 * master exec'd this program, reads the settings, resolves the addresses, calls on_configure,
 * binds, calls on_bound, and runs the master. A command such as `status` branches off at the
 * beginning.
 */
#include "lib/net/udp.h"
#include "master/config/help.h"
#include "master/control/commands.h"
#include "master/endpoints.h"
#include "master/master.h"
#include "master/process/crash.h"
#include "master/process/logging.h"
#include "master/process/pid_file.h"
#include "master/process/signals.h"
#include "master/process/systemd.h"
#include "master/process/title.h"
#include "master/reload.h"
#include "master/workers/spawn.h"
#include "worker/admin/admin.h"

#include <fyke/log.h>

#include <bsd/stdlib.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int log_failure(const char *action, int err)
{
    if (err)
        fk_log(FK_LOG_ERROR, "cannot %s: %s", action, strerror(-err));
    return err;
}

static const char *version_of(const fk_server *server)
{
    return server->version ? server->version : FK_VERSION;
}

/*
 * Workers inherit every descriptor that is open by now, which the application or its hooks opened.
 * The exceptions are the listeners and the reload state's own.
 */
static int list_inherited_descriptors(fk_master *master)
{
    fk__fd_set *inherited = &master->spawn.inherited;
    int err = fk__fd_set_add_open(inherited);
    for (size_t i = 0; i < master->endpoints.count; i++)
        fk__fd_set_remove(inherited, master->endpoints.items[i].fd);

    const fk__record *record;
    TAILQ_FOREACH (record, &master->reload_state, link)
        if (record->kind != FK__RECORD_KEPT || !record->claimed)
            for (size_t i = 0; i < record->fds.count; i++)
                fk__fd_set_remove(inherited, record->fds.at[i]);
    return log_failure("read /proc/self/fd", err);
}

static int open_metrics_segment(fk_master *master, const fk_server *server)
{
    if (master->endpoints.udp.count > 0 &&
        fk_metrics_register(fk__udp_metrics, FK__UDP_METRICS) < 0)
        return -ECANCELED;

    int fd = fk__spawn_open_metrics(&master->reload_state, master->spawn.name, version_of(server));
    if (fd < 0 && fd != -ECANCELED)
        fk_log(FK_LOG_ERROR, "cannot share the counters: %s", fk__spawn_strerror(fd));
    master->spawn.metrics_segment_fd = fd;
    return fd;
}

static int open_shards(fk_master *master, const fk_server *server)
{
    int err = fk__placement_open(&master->shards, &master->spawn.worker.shards, server->shards,
                                 &master->reload_state, master->spawn.generation,
                                 master->settings.workers, master->start == FK__START_UNDO);

    return err || !server->shards ? err : fk__shards_register_metrics();
}

static int init_spawn_config(fk_master *master, const fk_server *server)
{
    uint32_t last_id = master->persistent.last_listener_id;
    master->spawn.worker =
        (fk__worker_config){ .listeners = fk__endpoints_table(&master->endpoints, last_id),
                             .listener_count = last_id + 1,
                             .on_start = server->on_worker_start,
                             .on_stop = server->on_worker_stop,
                             .shards = master->spawn.worker.shards,
                             .on_drain = server->on_worker_drain,
                             .on_drain_timeout = server->on_drain_timeout,
                             .on_take_over = server->on_take_over,
                             .check_health = server->check_health,
                             .arg = server->arg,
                             .drain_timeout = master->settings.drain_timeout };
    if (!master->spawn.worker.listeners)
        return log_failure("start the master", -ENOMEM);
    if (list_inherited_descriptors(master) < 0)
        return -EIO;

    char problem[FK__MESSAGE_SIZE];
    master->spawn.listener_fds = master->endpoints.count;
    if (fk__spawn_can_run(&master->spawn, master->settings.workers, problem))
        return 0;
    fk_log(FK_LOG_ERROR, "%s", problem);
    return -EMFILE;
}

/*
 * --check binds and locks nothing, since a server may be running on the same addresses. A reload's
 * trial knows which addresses that server has, and binds only the new ones.
 */
static int bind_and_lock(fk_master *master)
{
    const char *pid_file = master->settings.pid_file;
    fk__endpoints_match(&master->endpoints, &master->reload_state,
                        &master->persistent.last_listener_id);
    if (master->settings.check)
        return pid_file ? fk__pid_file_check(pid_file) : 0;
    if (pid_file && !fk__is_trial(master) &&
        fk__pid_file_claim(&master->reload_state, pid_file) < 0)
        return -EIO;
    return fk__endpoints_bind(&master->endpoints, &master->reload_state, &master->settings);
}

static void hold_tls_files(fk_master *master)
{
    fk__server_tls *tls = &master->settings.tls;
    for (size_t i = 0; i < tls->certificates.count; i++)
        fk_master_hold_file(master, &tls->certificates.items[i]);
    for (size_t i = 0; i < tls->keys.count; i++)
        fk_master_hold_file(master, &tls->keys.items[i]);
    fk_master_hold_file(master, &tls->client_ca);
}

/* The ticket keys stay out of core dumps, since they open the sessions of every worker. */
static int load_tls(fk_master *master, fk_server *server)
{
    void *keyring;
    if (fk_master_shared_region(master, "TLS tickets", sizeof(fk_tls_keyring), &keyring) < 0)
        return -EIO;
    madvise(keyring, sizeof(fk_tls_keyring), MADV_DONTDUMP);
    return fk__server_tls_load(&master->settings.tls, keyring, server);
}

static int resolve_endpoints(fk_master *master, fk_server server)
{
    if (log_failure("start the master", fk__settings_apply_proxies(&master->settings, &server)))
        return -ENOMEM;
    hold_tls_files(master);
    if (fk_master_has_tls(master) && load_tls(master, &server) < 0)
        return -EIO;

    return fk__endpoints_resolve(&master->endpoints, &server, &master->settings,
                                 &master->reload_state);
}

static int resolve_with_admin(fk_master *master, fk_server server)
{
    fk_listener *further = fk__admin_append_listener(server.listeners, master->settings.admin);
    server.listeners = further;
    int err =
        further ? resolve_endpoints(master, server) : log_failure("start the master", -ENOMEM);
    free(further);
    if (!err && master->settings.admin)
        fk__admin_set_address(fk_master_admin_address(master));
    return err;
}

static int start(fk_master *master, const fk_server *server)
{
    char address[FK_ADDRESS_TEXT_SIZE];
    if (fk__reload_enter_generation(master) < 0 || resolve_with_admin(master, *server) < 0)
        return EXIT_FAILURE;

    int err = server->on_configure ? server->on_configure(master, server->arg) : 0;
    if (err < 0)
        return err == -EINVAL ? FK__EXIT_USAGE : EXIT_FAILURE;

    fk__signals_block();
    if (bind_and_lock(master) < 0 ||
        (server->on_bound && server->on_bound(master, server->arg) < 0) ||
        open_shards(master, server) < 0 || open_metrics_segment(master, server) < 0 ||
        init_spawn_config(master, server) < 0)
        return EXIT_FAILURE;

    if (fk__is_trial(master)) {
        master->companion.config = (fk_companion){ 0 };
        master->endpoints.udp.count = 0; /* so that its worker reads no datagram */
    }
    fk__title_set(master->spawn.name, fk__is_trial(master) ? "trial" : "master",
                  fk__endpoint_format(master->endpoints.items, address));
    return fk__master_run(master);
}

/* A trial logs only errors. A reload's trial logs them as text, which the master reads. */
static int start_logging(fk_master *master)
{
    const fk__settings *settings = &master->settings;
    fk_log_options options = {
        fk__is_trial(master) ? FK_LOG_ERROR : (fk_log_level)settings->log_level,
        master->start == FK__START_TRIAL ? FK_LOG_TEXT : (fk_log_format)settings->log_format,
        settings->access_log,
    };
    return log_failure("share memory for the log",
                       fk__logging_start(options, &master->reload_state));
}

static int serve_or_try(fk_master *master, fk__arguments arguments)
{
    const fk__settings *settings = &master->settings;
    fk__crash_report_install();
    fk__descriptors_prepare();
    if (start_logging(master) < 0 ||
        (master->start == FK__START_FRESH && fk__activation_record(&master->reload_state) < 0))
        return EXIT_FAILURE;
    if (master->start == FK__START_FRESH &&
        log_failure("note how the program was started",
                    fk__reload_state_record_start(&master->reload_state, arguments,
                                                  settings->options.secret_words)))
        return EXIT_FAILURE;

    int status = start(master, master->server);
    if (status != EXIT_SUCCESS || !fk__is_trial(master))
        return status;
    if (master->stop)
        return EXIT_FAILURE;
    if (master->start == FK__START_TRIAL)
        return FK__TRIAL_PASSED;
    printf("%s: the configuration is good\n", master->spawn.name);
    return EXIT_SUCCESS;
}

/* A program with a command word of its own lists the commands under a bare --help. */
static void print_help(const char *name, const fk_server *server, const fk__settings *settings)
{
    if (settings->check) {
        fk__help_print_check(name, server);
        return;
    }
    fk__help_print(name, server, &settings->options);
    if (!server->command)
        fk__commands_print(server);
}

static int run_arguments(fk_master *master, const fk_server *server, fk__arguments arguments)
{
    const char *name = master->spawn.name;
    fk__settings *settings = &master->settings;
    int err = fk__settings_read(settings, server, arguments.count, arguments.words,
                                fk__reload_load_persistent(master));
    /*
     * A reload cannot change the variables, so only a fresh start checks them. The `fyke` command
     * owns the FYKE_ prefix; other programs share it.
     */
    if (!err && master->start == FK__START_FRESH && !settings->help && !settings->version)
        err = fk__options_check_variables(&settings->options, strcmp(name, "fyke") == 0);
    if (err && master->start != FK__START_FRESH) {
        fk_log(FK_LOG_ERROR, "%s", err == -EINVAL ? settings->options.error : strerror(-err));
        return EXIT_FAILURE;
    }
    if (err == -EINVAL) {
        fprintf(stderr, "%s: %s\nTry '%s%s%s --help'.\n", name, settings->options.error, name,
                server->command ? " " : "", server->command ? server->command : "");
        return FK__EXIT_USAGE;
    }
    if (err) {
        fprintf(stderr, "%s: %s\n", name, strerror(-err));
        return EXIT_FAILURE;
    }

    if (settings->help)
        print_help(name, server, settings);
    else if (settings->version)
        printf("%s %s\n", name, version_of(server));
    else
        return serve_or_try(master, arguments);
    return log_failure("write the output", fflush(stdout) ? -errno : 0) ? EXIT_FAILURE
                                                                        : EXIT_SUCCESS;
}

static int run_program(fk_master *master, int argc, char **argv)
{
    fk__arguments first = { 0 };
    int err = fk__reload_state_receive(&master->reload_state, &master->start, &first);
    if (fk__is_new_master(master))
        fk__signals_block(); /* The old program may have blocked fewer signals. */
    if (!err && master->start == FK__START_FRESH) {
        int status = fk__commands_run(master->spawn.name, master->server, argc, argv);
        if (status != FK__NOT_A_COMMAND)
            return status;
    }
    if (err == -EPROTO)
        fk_log(FK_LOG_ERROR, "this version cannot take over from the running one: restart it");
    else
        log_failure("take over from the running master", err);

    int status = err ? EXIT_FAILURE
                     : run_arguments(master, master->server,
                                     first.words ? first : (fk__arguments){ argc, argv });
    /* A new master that never reached its main loop hands the server back to the old program. */
    if (master->start == FK__START_RELOAD && master->phase != FK__FINISHED && err != -EPROTO)
        fk__reload_abort(master);
    free(first.words);
    return status;
}

int fk_serve(int argc, char **argv, const fk_server *server)
{
    const char *name = server->name ? server->name : getprogname();
    fk__title_set(name, "master", "starting"); /* at once, since an argument may be a secret */

    fk__signals_ignore_fatal();
    if (getpid() == 1)
        fk__signals_block(); /* Process 1 loses signals that are not blocked. */

    fk_master master = {
        .server = server,
        .spawn = { .name = name, .settings = &master.settings, .udp = &master.endpoints.udp },
    };
    TAILQ_INIT(&master.reload_state);
    int status = run_program(&master, argc, argv);

    fk__logging_finish();
    fk__endpoints_free(&master.endpoints);
    fk__pid_file_remove(&master.reload_state, true);
    fk__reload_state_release(&master.reload_state, true);
    free(master.notes.items);
    free(master.companion.identity);
    free(master.old_companion.identity);
    free(master.spawn.worker.listeners);
    free(master.spawn.inherited.fds);
    fk__settings_free(&master.settings);
    return status;
}
