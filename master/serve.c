/* fk_serve(): from the command line to bound addresses, and what the hooks may ask meanwhile. */
#include "master/help.h"
#include "master/master.h"
#include "master/region.h"
#include "master/title.h"

#include <fyke/log.h>

#include <bsd/libutil.h>
#include <bsd/stdlib.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_USAGE = 2 };

/* Of the master's: its loop, a worker being started, and a batch of connections. */
enum { DESCRIPTORS_PER_WORKER = 4, OTHER_DESCRIPTORS = 12 + FK__HANDOFF_BATCH };

const fk_address *fk_master_address(const fk_master *master, size_t index)
{
    return index < master->endpoints.count ? &master->endpoints.items[index].address : NULL;
}

int fk_master_worker_count(const fk_master *master)
{
    return master->settings.workers;
}

size_t fk_master_worker_memory(const fk_master *master)
{
    return fk__settings_worker_memory(&master->settings);
}

fk_time fk_master_drain_timeout(const fk_master *master)
{
    return master->settings.drain_timeout;
}

int fk_master_shared_region(fk_master *master, const char *name, size_t size, void **out)
{
    int err = master->loop ? -EINVAL : fk__region_map(&master->estate, name, size, out);
    if (err)
        fk_log(FK_LOG_ERROR, "cannot share %zu bytes for %s: %s", size, name, strerror(-err));
    return err;
}

int fk_master_add_companion(fk_master *master, const fk_companion *companion)
{
    if (!companion->argv || !companion->argv[0] || master->loop)
        return -EINVAL;
    if (master->companion.config.argv)
        return -EEXIST;
    master->companion.config = *companion;
    if (!companion->name)
        master->companion.config.name = companion->argv[0];
    return 0;
}

/* The lock says whether a server runs, so a file that a killed one left is no obstacle. */
static int write_pid_file(fk_master *master)
{
    const char *path = master->settings.pid_file;
    if (!path)
        return 0;

    pid_t other = -1;
    master->pid_file = pidfile_open(path, 0644, &other);
    if (master->pid_file && pidfile_write(master->pid_file) == 0)
        return 0;
    int err = -errno;
    if (err == -EEXIST)
        fk_log(FK_LOG_ERROR, "the pid file %s belongs to a running server, pid %d", path, other);
    else
        fk_log(FK_LOG_ERROR, "cannot write the pid file %s: %s", path, strerror(-err));
    return err;
}

static int check_descriptor_limit(const fk_master *master)
{
    size_t needed = master->blueprint.inherited.count + OTHER_DESCRIPTORS +
                    DESCRIPTORS_PER_WORKER * (size_t)master->settings.workers;
    if (needed <= (size_t)getdtablesize())
        return 0;
    fk_log(FK_LOG_ERROR, "%d workers need %zu descriptors: raise `ulimit -n` or lower --workers",
           master->settings.workers, needed);
    return -EMFILE;
}

/* All that is open by now is the application's, but for the listeners and the pid file. */
static int note_inherited_descriptors(fk_master *master)
{
    fk__fd_set *inherited = &master->blueprint.inherited;
    int err = fk__fd_set_add_open(inherited);
    if (err) {
        fk_log(FK_LOG_ERROR, "cannot read /proc/self/fd: %s", strerror(-err));
        return err;
    }
    err = check_descriptor_limit(master);
    for (size_t i = 0; i < master->endpoints.count; i++)
        fk__fd_set_remove(inherited, master->endpoints.items[i].fd);
    FK__EACH_RECORD (region, &master->estate, FK__RECORD_REGION)
        fk__fd_set_remove(inherited, region->fds.at[0]);
    if (master->pid_file)
        fk__fd_set_remove(inherited, pidfile_fileno(master->pid_file));
    return err;
}

/* Puts the main listener and the further ones in one table, for the workers and the endpoints. */
static int gather_listeners(fk_master *master, const fk_server *server)
{
    size_t count = 1;
    while (server->listeners && server->listeners[count - 1].address)
        count++;
    fk_listener *listeners = calloc(count, sizeof *listeners);
    if (!listeners) {
        fk_log(FK_LOG_ERROR, "cannot start the master: %s", strerror(ENOMEM));
        return -ENOMEM;
    }

    listeners[0] = (fk_listener){ .pipeline = server->pipeline,
                                  .filters = server->filters,
                                  .socket = server->socket,
                                  .backlog = server->backlog };
    for (size_t i = 1; i < count; i++)
        listeners[i] = server->listeners[i - 1];
    master->blueprint.worker =
        (fk__worker_config){ .listeners = listeners,
                             .listener_count = count,
                             .on_start = server->on_worker_start,
                             .on_stop = server->on_worker_stop,
                             .arg = server->arg,
                             .drain_timeout = master->settings.drain_timeout };
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): fk_serve() frees the table
    return fk__endpoints_resolve(&master->endpoints, listeners, count, master->settings.listen);
}

static int start(fk_master *master, const fk_server *server)
{
    char address[FK_ADDRESS_TEXT_SIZE];
    fk_log_set_level((fk_log_level)master->settings.log_level);
    fk__descriptors_prepare();
    if (gather_listeners(master, server) < 0)
        return EXIT_FAILURE;

    int err = server->on_configure ? server->on_configure(master, server->arg) : 0;
    if (err < 0)
        return err == -EINVAL ? EXIT_USAGE : EXIT_FAILURE;

    fk__master_hold_signals();
    if (write_pid_file(master) < 0 || fk__endpoints_bind(&master->endpoints) < 0 ||
        (server->on_bound && server->on_bound(master, server->arg) < 0) ||
        note_inherited_descriptors(master) < 0)
        return EXIT_FAILURE;

    fk__title_set(master->blueprint.name, "master",
                  fk_address_format(fk_master_address(master, 0), address));
    return fk__master_run(master);
}

static int obey(fk_master *master, const fk_server *server, int argc, char **argv)
{
    const char *name = master->blueprint.name;
    fk__settings *settings = &master->settings;
    int err = fk__settings_read(settings, server, argc, argv, NULL);
    if (err == -EINVAL) {
        fprintf(stderr, "%s: %s\nTry '%s%s%s --help'.\n", name, settings->options.error, name,
                server->command ? " " : "", server->command ? server->command : "");
        return EXIT_USAGE;
    }
    if (err) {
        fprintf(stderr, "%s: %s\n", name, strerror(-err));
        return EXIT_FAILURE;
    }

    if (settings->help)
        fk__help_print(name, server, &settings->options);
    else if (settings->version)
        printf("%s %s\n", name, server->version ? server->version : FK_VERSION);
    else
        return start(master, server);
    return EXIT_SUCCESS;
}

int fk_serve(int argc, char **argv, const fk_server *server)
{
    fk__title_init(argc, argv);
    const char *name = server->name ? server->name : getprogname();
    fk__title_set(name, "master", "starting"); /* at once, since an argument may be a secret */

    fk_master master = {
        .server = server,
        .blueprint = { .name = name, .settings = &master.settings },
    };
    TAILQ_INIT(&master.estate);
    int status = obey(&master, server, argc, argv);

    fk__endpoints_free(&master.endpoints);
    if (master.pid_file)
        pidfile_remove(master.pid_file);
    fk__estate_release(&master.estate, true);
    free(master.blueprint.worker.listeners);
    free(master.blueprint.inherited.fds);
    fk__settings_free(&master.settings);
    return status;
}
