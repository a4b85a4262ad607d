/* The socket's record is named for the stem of its files, and has the folder's descriptor too. */
#include "master/control/switchboard.h"

#include "master/control/folders.h"

#include <bsd/string.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* How long a caller may be silent while others wait for a line. */
#define PATIENCE FK_SECONDS(1)
#define RETRY_INTERVAL FK_MS(100)

static void ring(void *arg, unsigned events)
{
    fk__switchboard *shared_header = arg;
    (void)events;
    shared_header->is_ringing = true;
}

static int plug_in(fk__switchboard *shared_header, fk__line *line, fk__record *record)
{
    record->claimed = true;
    *line = (fk__line){ { .ready = ring, .arg = shared_header, .fd = record->fds.at[0] }, record };
    return fk_watch_set(shared_header->loop, &line->watch, FK_READABLE);
}

static void unplug(fk__switchboard *shared_header, fk__line *line)
{
    fk_watch_set(shared_header->loop, &line->watch, 0);
    fk__estate_remove(shared_header->estate, line->record);
    line->record = NULL;
}

static void hang_up(fk__switchboard *shared_header, fk__line *line)
{
    unplug(shared_header, line);
    shared_header->busy_lines--;
}

static void put_through(fk__switchboard *shared_header, fk__record *record)
{
    fk__line *line = shared_header->lines;
    while (line->record)
        line++;
    shared_header->busy_lines++;
    if (plug_in(shared_header, line, record) < 0)
        hang_up(shared_header, line);
}

static int folder_of(const fk__record *door)
{
    return door->fds.at[1];
}

/* The lock keeps systemd-tmpfiles from clearing the folder away. */
static int make_door(fk__estate *estate, const char *program, fk__record **out)
{
    char stem[FK__STEM_SIZE];
    snprintf(stem, sizeof stem, "%.41s%d-%08x", fk__wire_prefix(program).text, getpid(),
             arc4random());
    int folder = fk__folder_open_own();
    if (folder < 0)
        return folder;
    flock(folder, LOCK_SH | LOCK_NB);

    fk__file_name name = fk__wire_file(stem, FK__SOCKET_SUFFIX);
    fk_address address = fk__folder_address(folder, name.text);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, &address.any, address.len) == 0 &&
        fchmodat(folder, name.text, 0600, 0) == 0 && listen(fd, SOMAXCONN) == 0)
        *out = fk__estate_add(estate, FK__RECORD_CONTROL, stem,
                              (fk__record_fds){ 2, { fd, folder } }, NULL, 0);
    if (*out)
        return 0;

    int err = -errno;
    fk__wire_remove(folder, stem);
    close(folder);
    if (fd >= 0)
        close(fd);
    return err;
}

static bool is_in_place(const fk__record *door)
{
    return faccessat(folder_of(door), fk__wire_file(door->name, FK__SOCKET_SUFFIX).text, F_OK, 0) ==
           0;
}

int fk__switchboard_open(fk__switchboard *shared_header, fk_loop *loop, fk__estate *estate,
                         const char *program)
{
    *shared_header = (fk__switchboard){ .loop = loop, .estate = estate };
    fk__record *record, *next;
    TAILQ_FOREACH_SAFE (record, estate, link, next)
        if (record->kind == FK__RECORD_CALLER && shared_header->busy_lines < FK__MAX_CALLERS)
            put_through(shared_header, record);

    fk__record *door = fk__estate_first(estate, FK__RECORD_CONTROL);
    if (door && !is_in_place(door)) {
        fk__wire_remove(folder_of(door), door->name);
        fk__estate_remove(estate, door);
        door = NULL;
    }
    int err = door ? 0 : make_door(estate, program, &door);
    return door ? plug_in(shared_header, &shared_header->door, door) : err;
}

int fk__switchboard_publish(const fk__switchboard *shared_header, fk_bytes card)
{
    const fk__record *door = shared_header->door.record;
    if (!door)
        return 0;
    int folder = folder_of(door);
    fk__file_name draft = fk__wire_file(door->name, ".new");
    int fd = openat(folder, draft.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;

    int err = write(fd, card.ptr, card.len) == (ssize_t)card.len ? 0 : -ENOSPC;
    close(fd);
    if (!err &&
        renameat(folder, draft.text, folder, fk__wire_file(door->name, FK__CARD_SUFFIX).text) < 0)
        err = -errno;
    if (err)
        unlinkat(folder, draft.text, 0);
    return err;
}

/* Returns whether nobody is left waiting. */
static bool accept_callers(fk__switchboard *shared_header, fk_time now)
{
    while (shared_header->busy_lines < FK__MAX_CALLERS) {
        int fd = accept4(shared_header->door.watch.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0)
            return errno == EAGAIN;
        fk__record *record =
            fk__estate_add(shared_header->estate, FK__RECORD_CALLER, "", FK__ONE_FD(fd),
                           &(fk__caller){ .since = now }, sizeof(fk__caller));
        if (!record) {
            close(fd);
            return false;
        }
        put_through(shared_header, record);
    }
    return false;
}

/* After its request, a caller has nothing to say but that it is gone. */
static void hear(fk__switchboard *shared_header, fk__line *line, bool is_overdue)
{
    fk__caller *caller = fk__line_caller(line);
    char request[FK__REQUEST_SIZE] = "";
    ssize_t len = recv(line->watch.fd, request, sizeof request - 1, 0);
    bool is_silent = caller->stage == FK__CALLER_SILENT;
    if (len > 0 && is_silent) {
        memcpy(caller->request, request, sizeof request);
        caller->stage = FK__CALLER_ASKING;
    } else if (len >= 0 || errno != EAGAIN || (is_silent && is_overdue)) {
        hang_up(shared_header, line);
    }
}

fk_time fk__switchboard_listen(fk__switchboard *shared_header, fk_time now)
{
    if (!shared_header->is_ringing)
        return FK_NEVER;
    bool is_crowded = shared_header->door.record && !accept_callers(shared_header, now);
    for (fk__line *line = shared_header->lines; line < shared_header->lines + FK__MAX_CALLERS;
         line++)
        if (line->record)
            hear(shared_header, line, is_crowded && now - fk__line_caller(line)->since > PATIENCE);

    shared_header->is_ringing = is_crowded;
    if (shared_header->door.record)
        fk_watch_set(shared_header->loop, &shared_header->door.watch, is_crowded ? 0 : FK_READABLE);
    return is_crowded ? now + RETRY_INTERVAL : FK_NEVER;
}

void fk__switchboard_answer(fk__switchboard *shared_header, fk__line *line, int status,
                            fk_bytes text)
{
    fk__wire_answer(line->watch.fd, status, text);
    hang_up(shared_header, line);
}

void fk__switchboard_close(fk__switchboard *shared_header)
{
    for (fk__line *line = shared_header->lines; line < shared_header->lines + FK__MAX_CALLERS;
         line++)
        if (line->record)
            hang_up(shared_header, line);
    if (shared_header->door.record) {
        fk__wire_remove(folder_of(shared_header->door.record), shared_header->door.record->name);
        unplug(shared_header, &shared_header->door);
    }
}

void fk__callers_note_reload_start(fk__estate *estate)
{
    FK__EACH_RECORD (record, estate, FK__RECORD_CALLER) {
        fk__caller *caller = (void *)record->data;
        if (caller->stage == FK__CALLER_BEFORE_RELOAD)
            caller->stage = FK__CALLER_IN_RELOAD;
    }
}

void fk__callers_note_reload_end(fk__estate *estate, const char *failure)
{
    FK__EACH_RECORD (record, estate, FK__RECORD_CALLER) {
        fk__caller *caller = (void *)record->data;
        if (caller->stage == FK__CALLER_IN_RELOAD) {
            caller->stage = FK__CALLER_AFTER_RELOAD;
            strlcpy(caller->failure, failure ? failure : "", sizeof caller->failure);
        }
    }
}
