/* fk_serve(): from the command line, or the estate of the master before it, to bound addresses. */
#include "master/control/commands.h"
#include "master/estate/pid_file.h"
#include "master/listeners/activation.h"
#include "master/listeners/socket_files.h"
#include "master/master.h"
#include "master/process/title.h"
#include "master/reload.h"
#include "master/scale.h"
#include "master/settings/help.h"
#include "master/state.h"
#include "master/workers/metrics_segment.h"
#include "worker/admin/admin.h"

#include <fyke/log.h>

#include <bsd/stdlib.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

static int complain(const char *action, int err)
{
    if (err)
        fk_log(FK_LOG_ERROR, "cannot %s: %s", action, strerror(-err));
    return err;
}

static const char *version_of(const fk_server *server)
{
    return server->version ? server->version : FK_VERSION;
}

/* All that is open by now is the application's, but for the listeners and the rest of the estate.
 */
static int note_inherited_descriptors(fk_master *master)
{
    fk__fd_set *inherited = &master->blueprint.inherited;
    int err = fk__fd_set_add_open(inherited);
    for (size_t i = 0; i < master->endpoints.count; i++)
        fk__fd_set_remove(inherited, master->endpoints.items[i].fd);

    const fk__record *record;
    TAILQ_FOREACH (record, &master->estate, link)
        if (record->kind != FK__RECORD_KEPT || !record->claimed)
            for (size_t i = 0; i < record->fds.count; i++)
                fk__fd_set_remove(inherited, record->fds.at[i]);
    return complain("read /proc/self/fd", err);
}

static int open_metrics_segment(fk_master *master, const fk_server *server)
{
    int fd = fk__metrics_segment_open(&master->estate, master->blueprint.name, version_of(server));
    if (fd < 0 && fd != -ECANCELED)
        fk_log(FK_LOG_ERROR, "cannot share the counters: %s", fk__spawn_failure(fd));
    master->blueprint.metrics_segment_fd = fd;
    return fd;
}

static int draw_blueprint(fk_master *master, const fk_server *server)
{
    uint32_t last_id = master->ledger.last_listener_id;
    master->blueprint.worker =
        (fk__worker_config){ .listeners = fk__endpoints_table(&master->endpoints, last_id),
                             .listener_count = last_id + 1,
                             .on_start = server->on_worker_start,
                             .on_stop = server->on_worker_stop,
                             .on_drain_timeout = server->on_drain_timeout,
                             .on_take_over = server->on_take_over,
                             .check_health = server->check_health,
                             .arg = server->arg,
                             .drain_timeout = master->settings.drain_timeout };
    if (!master->blueprint.worker.listeners)
        return complain("start the master", -ENOMEM);
    if (note_inherited_descriptors(master) < 0)
        return -EIO;

    char objection[FK__OBJECTION_SIZE];
    if (fk__scale_may_have(master, master->settings.workers, objection))
        return 0;
    fk_log(FK_LOG_ERROR, "%s", objection);
    return -EMFILE;
}

/* For --check, a server may be running on the same addresses. A reload's trial knows which it has.
 */
static int take_possession(fk_master *master)
{
    const char *pid_file = master->settings.pid_file;
    fk__endpoints_match(&master->endpoints, &master->estate, &master->ledger.last_listener_id);
    if (master->settings.check)
        return pid_file ? fk__pid_file_check(pid_file) : 0;
    if (pid_file && !fk__is_trial(master) && fk__pid_file_claim(&master->estate, pid_file) < 0)
        return -EIO;
    return fk__socket_files_bind(&master->endpoints, &master->estate, &master->settings);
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

static int resolve_endpoints(fk_master *master, fk_server server)
{
    void *keyring = NULL;
    hold_tls_files(master);
    if (fk_master_has_tls(master) &&
        (fk_master_shared_region(master, "TLS tickets", sizeof(fk_tls_keyring), &keyring) < 0 ||
         fk__server_tls_load(&master->settings.tls, keyring, &server) < 0))
        return -EIO;

    fk_option_list addresses;
    int err = complain(
        "list the addresses",
        fk__activation_main_addresses(&master->estate, &master->settings, &server, &addresses));
    if (!err)
        err = fk__endpoints_resolve(&master->endpoints, &server, addresses);
    free(addresses.items);
    return err;
}

static int resolve_with_admin(fk_master *master, fk_server server)
{
    fk_listener *further = fk__admin_join(server.listeners, master->settings.admin);
    server.listeners = further;
    int err = further ? resolve_endpoints(master, server) : complain("start the master", -ENOMEM);
    free(further);
    if (!err && master->settings.admin)
        fk__admin_note_address(fk_master_admin_address(master));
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

    fk__master_hold_signals();
    if (take_possession(master) < 0 ||
        (server->on_bound && server->on_bound(master, server->arg) < 0) ||
        open_metrics_segment(master, server) < 0 || draw_blueprint(master, server) < 0)
        return EXIT_FAILURE;

    if (fk__is_trial(master))
        master->companion.config = (fk_companion){ 0 };
    fk__title_set(master->blueprint.name, fk__is_trial(master) ? "trial" : "master",
                  fk_address_format(fk_master_address(master, 0), address));
    return fk__master_run(master);
}

/* A master reads its trial's first error, as text. */
static int start_logging(fk_master *master)
{
    fk__logging logging = master->settings.logging;
    if (fk__is_trial(master))
        logging.level = FK_LOG_ERROR;
    if (master->start == FK__TRIAL)
        logging.format = FK_LOG_TEXT;
    return complain("share memory for the log", fk__logging_start(&logging, &master->estate));
}

static int serve_or_try(fk_master *master, fk__arguments arguments)
{
    const fk__settings *settings = &master->settings;
    fk__descriptors_prepare();
    if (start_logging(master) < 0 ||
        (master->start == FK__FRESH && fk__activation_record(&master->estate) < 0))
        return EXIT_FAILURE;
    if (master->start == FK__FRESH &&
        complain("note how the program was started",
                 fk__origin_record(&master->estate, arguments, settings->options.secret_words)))
        return EXIT_FAILURE;

    int status = start(master, master->server);
    if (status != EXIT_SUCCESS || !fk__is_trial(master))
        return status;
    if (master->stop_requests)
        return EXIT_FAILURE;
    if (master->start == FK__TRIAL)
        return FK__TRIAL_PASSED;
    printf("%s: the configuration is good\n", master->blueprint.name);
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

static int obey(fk_master *master, const fk_server *server, fk__arguments arguments)
{
    const char *name = master->blueprint.name;
    fk__settings *settings = &master->settings;
    int err = fk__settings_read(settings, server, arguments.count, arguments.words,
                                fk__reload_open_ledger(master));
    /* A reload cannot change the variables, so it does not judge them. Other programs share FYKE_.
     */
    if (!err && master->start == FK__FRESH && !settings->help && !settings->version)
        err = fk__options_check_variables(&settings->options, strcmp(name, "fyke") == 0);
    if (err && master->start != FK__FRESH) {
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
    return complain("write the output", fflush(stdout) ? -errno : 0) ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int begin(fk_master *master, int argc, char **argv)
{
    fk__arguments first = { 0 };
    int err = fk__origin_receive(&master->estate, &master->start, &first);
    if (fk__is_heir(master))
        fk__master_hold_signals(); /* The former program may have held fewer. */
    if (!err && master->start == FK__FRESH) {
        int status = fk__commands_run(master->blueprint.name, master->server, argc, argv);
        if (status != FK__NOT_A_COMMAND)
            return status;
    }
    if (err == -EPROTO)
        fk_log(FK_LOG_ERROR, "this version cannot take over from the running one: restart it");
    else
        complain("take over from the running master", err);

    int status =
        err ? EXIT_FAILURE
            : obey(master, master->server, first.words ? first : (fk__arguments){ argc, argv });
    if (master->start == FK__RELOAD && master->phase != FK__FINISHED && err != -EPROTO)
        fk__reload_give_up(master);
    free(first.words);
    return status;
}

int fk_serve(int argc, char **argv, const fk_server *server)
{
    const char *name = server->name ? server->name : getprogname();
    fk__title_set(name, "master", "starting"); /* at once, since an argument may be a secret */

    fk__master_ignore_signals();
    if (getpid() == 1)
        fk__master_hold_signals(); /* The kernel discards those that init leaves to the default. */

    fk_master master = {
        .server = server,
        .blueprint = { .name = name, .settings = &master.settings },
    };
    TAILQ_INIT(&master.estate);
    int status = begin(&master, argc, argv);

    fk__logging_finish();
    fk__endpoints_free(&master.endpoints);
    fk__pid_file_remove(&master.estate, true);
    fk__estate_release(&master.estate, true);
    free(master.notes.items);
    free(master.companion.command);
    free(master.former_companion.command);
    free(master.blueprint.worker.listeners);
    free(master.blueprint.inherited.fds);
    fk__settings_free(&master.settings);
    return status;
}
