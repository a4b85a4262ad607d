/*
 * A backup is the RDB snapshot that Redis sends to a new replica. Redis forks for it, so it shows
 * one moment, and Redis serves meanwhile. A restore makes an RDB file the folder's AOF, which may
 * begin with a snapshot.
 *
 * Both write a temporary file, have the installed Redis read all of it, and only then rename it.
 */
#include "master/cli/backup.h"

#include "master/cli/redis_data.h"

#include <bsd/string.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

enum { EXIT_USAGE = 2, CHUNK_SIZE = 64 * 1024 };

/* While Redis prepares a snapshot it sends a newline every second. */
enum { SILENCE_SECONDS = 60 };

/* A snapshot of unknown length ends with a mark that its header announces. */
enum { MARK_LEN = 40 };

static bool is_standard_stream(const char *file)
{
    return strcmp(file, "-") == 0;
}

/* The temporary file. */

static struct {
    int folder, fd;
    char name[32];
} temp = { -1, -1, "" };

static void remove_temp(void)
{
    if (temp.name[0])
        unlinkat(temp.folder, temp.name, 0);
    temp.name[0] = '\0';
}

static void on_signal(int number)
{
    remove_temp();
    signal(number, SIG_DFL);
    raise(number);
}

/* Its name must not end in .rdb, or a job that collects backups could take it for one. */
static bool create_temp(int folder, const char *name, const char *shown_folder)
{
    static const int endings[] = { SIGHUP, SIGINT, SIGTERM };
    sigset_t caught;

    temp.folder = folder;
    temp.fd = openat(folder, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (temp.fd < 0) {
        warn("cannot write in %s", shown_folder);
        return false;
    }
    strlcpy(temp.name, name, sizeof temp.name);

    sigemptyset(&caught);
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++)
        if (signal(endings[i], SIG_IGN) != SIG_IGN && signal(endings[i], on_signal) != SIG_ERR)
            sigaddset(&caught, endings[i]);
    sigprocmask(SIG_UNBLOCK, &caught, NULL); /* as process 1, they start blocked */
    return true;
}

static bool write_all(int fd, const char *bytes, size_t len, const char *shown)
{
    for (ssize_t written; len > 0; bytes += written, len -= (size_t)written) {
        if ((written = write(fd, bytes, len)) < 0) {
            warn("cannot write %s", shown);
            return false;
        }
    }
    return true;
}

static bool copy(int from, const char *shown_from, int to, const char *shown_to)
{
    static char chunk[CHUNK_SIZE];
    ssize_t len;

    while ((len = read(from, chunk, sizeof chunk)) > 0)
        if (!write_all(to, chunk, (size_t)len, shown_to))
            return false;
    if (len < 0)
        warn("cannot read %s", shown_from);
    return len == 0;
}

/* Checking an RDB file. Redis does that if it is run by the name of its checker. */

static const char *line_start(const char *text, const char *at)
{
    while (at > text && at[-1] != '\n')
        at--;
    return at;
}

/* The number that starts the last line which has `words`, after `prefix`; or -1. */
static long long reported_number(const char *report, const char *prefix, const char *words)
{
    long long number = -1;

    for (const char *at = report; (at = strstr(at, words)); at++)
        if (strncmp(line_start(report, at), prefix, strlen(prefix)) == 0)
            number = strtoll(line_start(report, at) + strlen(prefix), NULL, 10);
    return number;
}

static void explain_rejection(const char *shown, const char *program, const char *report)
{
    static const char heading[] = "--- RDB ERROR DETECTED ---\n";
    const char *reason = strstr(report, heading);
    char magic[sizeof "REDIS0009"] = "";

    reason = reason ? reason + strlen(heading) : NULL;
    if (pread(temp.fd, magic, sizeof magic - 1, 0) > 0 &&
        (strstr(report, "Can't handle RDB format") || strstr(report, "Wrong signature") ||
         strstr(report, "RDB version")))
        warnx("%s is too new: the %s in PATH does not read the format %s", shown, program, magic);
    else if (reason)
        warnx("%s is damaged: %.*s", shown, (int)strcspn(reason, "\n"), reason);
    else
        warnx("cannot check %s: %s did not read it to the end", shown, program);
}

/*
 * Redis ignores what follows the end of an RDB file, such as the mark that `redis-cli --rdb -`
 * leaves. In an AOF it would count as commands. If it is commands, cutting it would lose them.
 */
static bool cut_at_end(const char *shown, off_t end)
{
    char next = '\0';

    if (pread(temp.fd, &next, 1, end) == 1 && (next == '*' || next == '#')) {
        warnx("%s is an AOF, not an RDB file: copy it to " SINGLE_AOF " in a new folder", shown);
        return false;
    }
    if (ftruncate(temp.fd, end) == 0 && fsync(temp.fd) == 0)
        return true;
    warn("cannot write a copy of %s", shown);
    return false;
}

/* Returns the number of keys once the temporary file is sound and on disk, or else -1. */
static long long check_temp(const char *shown)
{
    bool is_valkey;
    int status;

    if (!redis_data_is_rdb(temp.fd)) {
        warnx("%s is not an RDB file; if it is compressed, unpack it first", shown);
        return -1;
    }
    if (!redis_program_find(&is_valkey)) {
        warnx("cannot check %s: " NO_REDIS_PROGRAM, shown);
        return -1;
    }
    const char *argv[] = { is_valkey ? "valkey-check-rdb" : "redis-check-rdb", "/proc/self/fd/0",
                           NULL };
    struct redis_run run = { .program = redis_program_name(is_valkey),
                             .argv = argv,
                             .input = temp.fd,
                             .owner = CURRENT_USER };
    char *report = redis_run_start(&run) == 0 ? redis_run_finish(&run, &status) : NULL;
    if (!report) {
        warn("cannot check %s", shown);
        return -1;
    }

    /* Valkey's checker reads some formats that its server then refuses. */
    long long end = reported_number(report, "[offset ", "RDB looks OK");
    bool is_sound = status == 0 && end > 0 && !strstr(report, " RDB version ");
    long long keys = MAX(reported_number(report, "[info] ", " keys read"), 0);
    if (!is_sound)
        explain_rejection(shown, run.program, report);
    free(report);
    return is_sound && cut_at_end(shown, end) ? keys : -1;
}

/* Backing up. */

static bool report_loss(FILE *redis)
{
    warnx("%s; no backup was made",
          feof(redis) || errno != EAGAIN ? "Redis closed the connection" : "Redis does not answer");
    return false;
}

/* A read with a timeout fails with EINTR once the process has been stopped, as by Ctrl-Z. */
static bool read_line(FILE *redis, char *line, int size)
{
    while (!fgets(line, size, redis)) {
        if (feof(redis) || errno != EINTR)
            return false;
        clearerr(redis);
    }
    return true;
}

/* Reads up to the snapshot's header: "$LENGTH" or "$EOF:MARK". */
static bool read_header(FILE *redis, char *line, int size)
{
    do {
        if (!read_line(redis, line, size))
            return report_loss(redis);
        if (*line == '-') {
            warnx("Redis gives no snapshot: %.*s", (int)strcspn(line + 1, "\r\n"), line + 1);
            return false;
        }
    } while (*line != '$');
    return true;
}

/* The mark is copied too, and is cut off by the check. */
static bool receive_snapshot(FILE *redis, const char *shown)
{
    static char chunk[CHUNK_SIZE];
    char header[256], tail[MARK_LEN];

    if (!read_header(redis, header, sizeof header))
        return false;
    bool has_mark = strncmp(header, "$EOF:", strlen("$EOF:")) == 0;
    off_t size = has_mark ? INT64_MAX : strtoll(header + 1, NULL, 10);

    for (off_t done = 0; done < size;) {
        ssize_t len =
            TEMP_FAILURE_RETRY(read(fileno(redis), chunk, (size_t)MIN(size - done, CHUNK_SIZE)));
        if (len <= 0) {
            errno = len < 0 ? errno : 0;
            return report_loss(redis);
        }
        if (!write_all(temp.fd, chunk, (size_t)len, shown))
            return false;
        done += len;
        if (has_mark && pread(temp.fd, tail, MARK_LEN, done - MARK_LEN) == MARK_LEN &&
            memcmp(tail, header + strlen("$EOF:"), MARK_LEN) == 0)
            break;
    }
    return true;
}

/* SYNC is refused while a reply is pending, so each command waits for the one before. */
static bool request_snapshot(FILE *redis)
{
    char reply[256];

    if (dprintf(fileno(redis), "REPLCONF capa eof rdb-only 1\r\n") < 0 ||
        !read_line(redis, reply, sizeof reply) || dprintf(fileno(redis), "SYNC\r\n") < 0)
        return report_loss(redis);
    return true;
}

static bool fetch_snapshot(const struct data_dir *dir, const char *shown)
{
    struct timeval timeout = { .tv_sec = SILENCE_SECONDS };
    int fd = redis_connect(dir->fd, 0);
    FILE *redis = fd < 0 ? NULL : fdopen(fd, "r");
    if (!redis) {
        warnx("cannot reach Redis in %s: %s", dir->path, strerror(fd < 0 ? -fd : errno));
        return false;
    }

    setvbuf(redis, NULL, _IONBF, 0); /* the snapshot itself is read from the descriptor */
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    bool is_whole = request_snapshot(redis) && receive_snapshot(redis, shown);
    fclose(redis);
    return is_whole;
}

static bool is_folder(int fd, const struct data_dir *dir, const char *name)
{
    struct stat one, other;

    return fstat(fd, &one) == 0 && fstatat(dir->fd, name, &other, 0) == 0 &&
           one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

/* Only an earlier backup, or an empty file as from mktemp, may be replaced. */
static const char *why_not_replace(int folder, const char *name, const struct data_dir *dir)
{
    struct stat status;

    if (is_folder(folder, dir, AOF_FOLDER) ||
        (is_folder(folder, dir, ".") && redis_data_is_own_file(name)))
        return "Redis keeps its own data there";
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? NULL : strerror(errno);
    if (!S_ISREG(status.st_mode))
        return "it is not a regular file; - stands for standard output";

    int fd = openat(folder, name, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return strerror(errno);
    bool is_backup = status.st_size == 0 || redis_data_is_rdb(fd);
    close(fd);
    return is_backup ? NULL : "it exists, and is not an RDB file";
}

static int open_folder(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0)
        warn("cannot use the folder %s", path);
    return fd;
}

static bool create_backup_temp(const char *path)
{
    char name[sizeof temp.name];
    int folder = open_folder(path);

    snprintf(name, sizeof name, BACKUP_TEMP_PREFIX "%08x", arc4random());
    return folder >= 0 && create_temp(folder, name, path);
}

static bool save_to_file(const struct data_dir *dir, const char *file)
{
    char path[PATH_MAX];
    const char *slash = strrchr(file, '/'), *name = slash ? slash + 1 : file;

    snprintf(path, sizeof path, "%.*s.", (int)(name - file), file);
    if (!create_backup_temp(dirname(path)))
        return false;
    const char *problem = *name ? why_not_replace(temp.folder, name, dir) : strerror(EISDIR);
    if (problem) {
        warnx("cannot write %s: %s", file, problem);
        return false;
    }

    long long keys = fetch_snapshot(dir, file) ? check_temp("the snapshot") : -1;
    if (keys < 0)
        return false;
    if (renameat(temp.folder, temp.name, temp.folder, name) < 0 || fsync(temp.folder) < 0) {
        warn("cannot write %s", file);
        return false;
    }
    printf("saved %lld %s in %s\n", keys, keys == 1 ? "key" : "keys", file);
    return true;
}

/* Nothing is sent before the check. In a container, only the data folder may be writable. */
static bool save_to_output(const struct data_dir *dir)
{
    const char *variable = getenv("TMPDIR");
    const char *folder = variable && *variable ? variable : "/tmp";

    if (isatty(STDOUT_FILENO)) {
        warnx("standard output is a terminal, which would damage the backup; redirect it");
        return false;
    }
    if (!create_backup_temp(access(folder, W_OK) == 0 ? folder : dir->path))
        return false;
    remove_temp();
    return fetch_snapshot(dir, "a temporary file") && check_temp("the snapshot") >= 0 &&
           lseek(temp.fd, 0, SEEK_SET) == 0 &&
           copy(temp.fd, "a temporary file", STDOUT_FILENO, "to standard output");
}

int backup_save(const char *file, const char *folder, void *arg)
{
    struct data_dir dir;

    (void)arg;
    strlcpy(dir.path, folder, sizeof dir.path);
    dir.fd = open_folder(dir.path);
    bool is_saved =
        dir.fd >= 0 && (is_standard_stream(file) ? save_to_output(&dir) : save_to_file(&dir, file));
    remove_temp();
    return is_saved ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Restoring. The locks last until the command exits. */

static const char *restore_dir;
static bool should_replace;

const fk_option backup_restore_options[] = {
    { .name = "data-dir",
      .value = "DIR",
      .help = "The folder to restore to, which is created if need be. Required.",
      .text = &restore_dir },
    { .name = "replace",
      .help = "Restore even if the folder has data. That is kept there, under another name.",
      .on = &should_replace },
    { .name = NULL },
};

/* What root creates in a service's folder must be the service's. */
static bool give_to_owner_of(const struct data_dir *dir, int fd)
{
    struct stat status;

    return geteuid() != 0 ||
           (fstat(dir->fd, &status) == 0 && fchown(fd, status.st_uid, status.st_gid) == 0);
}

static int open_lock(const struct data_dir *dir, const char *name)
{
    int flags = O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    int fd = openat(dir->fd, name, flags | O_CREAT | O_EXCL, 0600);

    if (fd < 0 && errno == EEXIST)
        fd = openat(dir->fd, name, flags);
    else if (fd >= 0 && !give_to_owner_of(dir, fd))
        fd = -1;
    if (fd < 0)
        warn("cannot write %s/%s", dir->path, name);
    return fd;
}

/* The Redis of a killed master may still be running, so both locks are needed. */
static bool lock_folder(const struct data_dir *dir)
{
    int master = open_lock(dir, MASTER_LOCK);
    int redis = master < 0 ? -1 : open_lock(dir, REDIS_LOCK);
    if (redis < 0)
        return false;
    if (lockf(master, F_TLOCK, 0) == 0 && flock(redis, LOCK_EX | LOCK_NB) == 0)
        return true;
    warnx("%s is in use: stop its server first, or restore to another folder", dir->path);
    return false;
}

static bool open_and_lock(struct data_dir *dir)
{
    int err = strlcpy(dir->path, restore_dir, sizeof dir->path) < sizeof dir->path
                  ? data_dir_make(dir->path)
                  : -ENAMETOOLONG;

    if (err)
        warnx("cannot use the folder %s: %s", restore_dir, strerror(-err));
    return !err && (dir->fd = open_folder(dir->path)) >= 0 && lock_folder(dir);
}

static bool restore_from(int input, const char *shown)
{
    struct data_dir dir;
    if (!open_and_lock(&dir))
        return false;

    const char *data = redis_data_find(&dir);
    if (data && !should_replace) {
        warnx("%s has data, in %s: restore to another folder, or give --replace", dir.path, data);
        return false;
    }
    unlinkat(dir.fd, PARTIAL_COPY, 0);
    if (!create_temp(dir.fd, PARTIAL_COPY, dir.path) || !copy(input, shown, temp.fd, dir.path))
        return false;
    long long keys = check_temp(shown);
    if (keys < 0)
        return false;

    /* Once the files begin to change places, an interruption would only leave work to do. */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    int err =
        give_to_owner_of(&dir, temp.fd) ? redis_data_replace(&dir, temp.name, stdout) : -errno;
    if (err)
        warnx("cannot write in %s: %s", dir.path, strerror(-err));
    else
        printf("restored %lld %s to %s\n", keys, keys == 1 ? "key" : "keys", dir.path);
    return !err;
}

int backup_restore(const char *file, const char *answer, void *arg)
{
    (void)answer;
    (void)arg;
    if (!restore_dir) {
        warnx("restore needs --data-dir");
        return EXIT_USAGE;
    }
    if (data_dir_is_unexpanded(restore_dir)) {
        warnx(UNEXPANDED_DATA_DIR, restore_dir);
        return EXIT_USAGE;
    }
    int input = is_standard_stream(file) ? STDIN_FILENO : open(file, O_RDONLY | O_CLOEXEC);
    if (input < 0) {
        warn("cannot read %s", file);
        return EXIT_FAILURE;
    }

    bool is_restored = restore_from(input, is_standard_stream(file) ? "standard input" : file);
    remove_temp();
    return is_restored ? EXIT_SUCCESS : EXIT_FAILURE;
}
