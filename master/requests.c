/* A request goes through stages, and its caller is answered only when the outcome is known. */
#include "master/requests.h"

#include "lib/metrics/status.h"
#include "lib/metrics/text.h"
#include "master/control/figures.h"
#include "master/scale.h"
#include "master/state.h"

#include <fyke/log.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

static void warn_if_unreachable(int err)
{
    if (err)
        fk_log(FK_LOG_WARN,
               "cannot make a control socket (%s), so only signals control this server; set "
               "XDG_RUNTIME_DIR to a folder of this user's",
               strerror(-err));
}

/* A command may run in another folder, so a path is made absolute. */
static void put_path(fk_buf *card, const char *start, const char *path)
{
    char folder[PATH_MAX];
    fk_buf_put(card, fk_text(start));
    if (*path != '/' && getcwd(folder, sizeof folder)) {
        fk__put_escaped(card, folder, "");
        fk_buf_put(card, FK_LIT("/"));
    }
    fk__put_escaped(card, path, "");
    fk_buf_put(card, FK_LIT("\n"));
}

static void publish_card(fk_master *master)
{
    fk_buf card = { 0 };
    char text[FK_ADDRESS_TEXT_SIZE];
    const fk_address *address;
    fk_buf_printf(&card, "Version\t%s\n", fk__metrics()->version);
    for (size_t i = 0; (address = fk_master_address(master, i)); i++) {
        fk_buf_printf(&card, "%s\t",
                      address == fk_master_admin_address(master) ? "Admin" : "Listen");
        if (address->any.sa_family == AF_UNIX)
            put_path(&card, "unix:", address->local.sun_path);
        else
            fk_buf_printf(&card, "%s\n", fk_address_format(address, text));
    }
    if (master->settings.config_path)
        put_path(&card, "Config\t", master->settings.config_path);
    for (size_t i = 0; i < master->notes.count; i++) {
        fk__put_escaped(&card, master->notes.items[i], "");
        fk_buf_put(&card, fk_text(i % 2 ? "\n" : "\t"));
    }
    warn_if_unreachable(
        card.failed ? -ENOMEM : fk__switchboard_publish(&master->switchboard, fk_buf_bytes(&card)));
    fk_buf_clear(&card);
    master->card_is_due = false;
}

void fk__requests_open(fk_master *master)
{
    if (fk__is_trial(master))
        return;
    warn_if_unreachable(fk__switchboard_open(&master->switchboard, master->loop, &master->estate,
                                             master->blueprint.name));
    master->card_is_due = true;
}

__attribute__((format(printf, 4, 5))) static void answer(fk_master *master, fk__line *line,
                                                         int status, const char *format, ...)
{
    char text[2 * sizeof fk__line_caller(line)->failure];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    fk__switchboard_answer(&master->switchboard, line, status, fk_text(text));
}

static const char *activity(const fk_master *master)
{
    if (master->phase != FK__RUNNING)
        return master->phase < FK__RUNNING ? "starting" : "stopping";
    return master->reload == FK__SETTLED ? "running" : "reloading";
}

static void report(fk_master *master, fk__line *line, bool as_json)
{
    fk_buf text = { 0 };
    fk__snapshot *snapshot = fk__snapshot_take();
    if (snapshot && as_json)
        fk__status_write(&text, snapshot);
    else if (snapshot)
        fk__figures_write(&text, snapshot, activity(master));

    if (!snapshot || text.failed)
        answer(master, line, EXIT_FAILURE, "the master has no memory for the answer");
    else
        fk__switchboard_answer(&master->switchboard, line, EXIT_SUCCESS, fk_buf_bytes(&text));
    fk_buf_clear(&text);
    free(snapshot);
}

/* Unlike a second signal, a second `stop` does not hurry the first. */
static void stop(fk_master *master, bool at_once)
{
    unsigned requests = at_once ? 2 : 1;
    if (master->stop_requests >= requests)
        return;
    master->stop_requests = requests;
    fk_log(FK_LOG_INFO, "stop command: %s", at_once ? "stopping at once" : "draining");
}

static void take_request(fk_master *master, fk__line *line)
{
    fk__caller *caller = fk__line_caller(line);
    const char *request = caller->request;
    if (strcmp(request, "status") == 0 || strcmp(request, "figures") == 0) {
        report(master, line, strcmp(request, "status") == 0);
    } else if (strcmp(request, "reload") == 0) {
        caller->stage = FK__CALLER_BEFORE_RELOAD;
        master->ledger.reload_wanted = true;
    } else if (strncmp(request, "scale ", strlen("scale ")) == 0) {
        caller->stage = FK__CALLER_BEFORE_SCALING;
        caller->workers = (int)strtol(request + strlen("scale "), NULL, 10);
    } else if (strcmp(request, "stop") == 0 || strcmp(request, "stop now") == 0) {
        caller->stage = FK__CALLER_IN_STOP;
        stop(master, strcmp(request, "stop now") == 0);
    } else {
        answer(master, line, EXIT_FAILURE, "the running version does not know this command");
    }
}

static bool is_scaling(const fk_master *master)
{
    for (int i = 0; i < FK__MAX_CALLERS; i++) {
        const fk__caller *caller = fk__line_caller(&master->switchboard.lines[i]);
        if (caller && caller->stage == FK__CALLER_IN_SCALING)
            return true;
    }
    return false;
}

static void begin_scaling(fk_master *master, fk__line *line)
{
    fk__caller *caller = fk__line_caller(line);
    char objection[FK__OBJECTION_SIZE];
    if (!fk__scale_may_have(master, caller->workers, objection)) {
        answer(master, line, EXIT_FAILURE, "not scaling: %s", objection);
        return;
    }
    caller->stage = FK__CALLER_IN_SCALING;
    caller->former_workers = master->settings.workers;
    master->crew.failed_starts = 0;
    fk__scale_to(master, caller->workers);
}

static void follow_scaling(fk_master *master, fk__line *line)
{
    const fk__caller *caller = fk__line_caller(line);
    int workers = master->settings.workers;
    if (workers != caller->workers) {
        answer(master, line, EXIT_FAILURE, "a signal or a reload has made it %d workers", workers);
    } else if (master->crew.failed_starts > 0 && workers > caller->former_workers) {
        fk__scale_to(master, caller->former_workers);
        answer(master, line, EXIT_FAILURE,
               "a new worker did not get ready (see the log), so the number stays %d",
               caller->former_workers);
    } else if (fk__crew_is_complete(&master->crew) && !fk__crew_has_extras(&master->crew)) {
        answer(master, line, EXIT_SUCCESS, "scaled to %d worker%s\n", workers,
               workers == 1 ? "" : "s");
    }
}

static void advance(fk_master *master, fk__line *line)
{
    const fk__caller *caller = fk__line_caller(line);
    bool is_settled = master->phase == FK__RUNNING && master->reload == FK__SETTLED;
    if (caller->stage == FK__CALLER_SILENT || caller->stage == FK__CALLER_IN_STOP)
        return;
    if (caller->stage == FK__CALLER_ASKING)
        take_request(master, line);
    else if (caller->stage == FK__CALLER_AFTER_RELOAD && *caller->failure)
        answer(master, line, EXIT_FAILURE, "reload failed: %s", caller->failure);
    else if (caller->stage == FK__CALLER_AFTER_RELOAD)
        answer(master, line, EXIT_SUCCESS, "reload finished\n");
    else if (master->phase > FK__RUNNING)
        answer(master, line, EXIT_FAILURE, "the server is stopping");
    else if (caller->stage == FK__CALLER_BEFORE_SCALING && is_settled && !is_scaling(master))
        begin_scaling(master, line);
    else if (caller->stage == FK__CALLER_IN_SCALING && is_settled)
        follow_scaling(master, line);
}

fk_time fk__requests_attend(fk_master *master, fk_time now)
{
    fk__switchboard *shared_header = &master->switchboard;
    if (master->card_is_due && master->ledger.in_force == master->blueprint.generation)
        publish_card(master);

    fk_time next = fk__switchboard_listen(shared_header, now);
    for (int i = 0; i < FK__MAX_CALLERS && shared_header->busy_lines > 0; i++) {
        fk__line *line = &shared_header->lines[i];
        if (!line->record)
            continue;
        unsigned stage = fk__line_caller(line)->stage;
        advance(master, line);
        if (!line->record || fk__line_caller(line)->stage != stage)
            next = now;
    }
    return next;
}

void fk__requests_close(fk_master *master)
{
    for (int i = 0; i < FK__MAX_CALLERS; i++) {
        fk__line *line = &master->switchboard.lines[i];
        if (line->record && fk__line_caller(line)->stage == FK__CALLER_IN_STOP)
            answer(master, line, EXIT_SUCCESS, "stopped\n");
    }
    fk__switchboard_close(&master->switchboard);
}
