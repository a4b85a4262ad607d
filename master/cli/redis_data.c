#include "master/cli/redis_data.h"

#include <fyke/log.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define DUMP "dump.rdb"
#define SINGLE_AOF "appendonly.aof" /* Redis 6.2's; later versions move it into the folder */
#define AOF_FOLDER "appendonlydir"
#define MANIFEST AOF_FOLDER "/appendonly.aof.manifest"
#define PARTIAL_COPY "temp-import"

#define REDIS_MAGIC "REDIS0"
#define VALKEY_MAGIC "VALKEY"

enum { MAGIC_LEN = 6 };

struct version {
    long major;
    bool is_redis; /* and not Valkey under its name */
};

/* The size of a dump and its last eight bytes, which are its checksum. */
struct fingerprint {
    char text[64];
};

static bool has_content(const struct folder *folder, const char *name)
{
    struct stat status;

    return fstatat(folder->fd, name, &status, 0) == 0 && status.st_size > 0;
}

static bool has_dump(const struct folder *folder)
{
    return faccessat(folder->fd, DUMP, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

/* A link is not followed: the master may be root, and the folder somebody else's. */
static int open_file(const struct folder *folder, const char *name)
{
    return openat(folder->fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
}

static struct fingerprint take_fingerprint(const struct folder *folder)
{
    struct fingerprint print = { "no " DUMP "\n" };
    uint64_t checksum;
    int fd = open_file(folder, DUMP);
    if (fd < 0)
        return print;

    off_t size = lseek(fd, 0, SEEK_END);
    if (pread(fd, &checksum, sizeof checksum, size - (off_t)sizeof checksum) != sizeof checksum)
        checksum = 0;
    snprintf(print.text, sizeof print.text, DUMP " %jd %016" PRIx64 "\n", (intmax_t)size, checksum);
    close(fd);
    return print;
}

void redis_data_note_stop(const struct folder *folder, int note)
{
    struct fingerprint print = take_fingerprint(folder);

    if (ftruncate(note, 0) < 0 || pwrite(note, print.text, strlen(print.text), 0) < 0)
        fk_log(FK_LOG_WARN, "cannot write in %s: %s", folder->path, strerror(errno));
}

/* SAVE replaces the dump by a rename, so a second name keeps it, and takes no space until then. */
static int keep_unloaded_dump(const struct folder *folder, const char *aof)
{
    struct stat status = { 0 };
    char kept[64];

    fstatat(folder->fd, DUMP, &status, 0);
    snprintf(kept, sizeof kept, "unloaded-%jd.%09ld.rdb.old", (intmax_t)status.st_mtime,
             status.st_mtim.tv_nsec);
    if (linkat(folder->fd, DUMP, folder->fd, kept, 0) < 0 && errno != EEXIST &&
        renameat(folder->fd, DUMP, folder->fd, kept) < 0) {
        int err = -errno;
        fk_log(FK_LOG_ERROR, "cannot write in %s: %s", folder->path, strerror(-err));
        return err;
    }
    fk_log(FK_LOG_WARN, "%s/" DUMP " is not loaded, since the data is in %s; it is kept as %s",
           folder->path, aof, kept);
    return 0;
}

/* A dump beside an AOF may be Redis's own, from SAVE. After a crash there is no note to tell. */
static int check_unloaded_dump(const struct folder *folder, int note, const char *aof)
{
    struct fingerprint left = { "" };

    if (pread(note, left.text, sizeof left.text - 1, 0) <= 0)
        return keep_unloaded_dump(folder, aof);
    if (strcmp(left.text, take_fingerprint(folder).text) == 0)
        return 0;
    fk_log(FK_LOG_ERROR,
           "%s has a new " DUMP ", and earlier data in %s: to load the dump, run "
           "'mv %s %s.old' there; to keep the earlier data, move " DUMP " away",
           folder->path, aof, aof, aof);
    return -EEXIST;
}

/* Runs `program`, which prints "Redis server v=6.2.6 ...". The major version is 0 if it does not.
 */
static struct version ask_version(const char *program)
{
    char command[64], line[256] = "";

    snprintf(command, sizeof command, "%s --version 2>/dev/null", program);
    FILE *output = popen(command, "re"); // NOLINT(cert-env33-c): no user's text is in the command
    if (!output)
        return (struct version){ 0 };
    const char *mark = fgets(line, sizeof line, output) ? strstr(line, " v=") : NULL;
    pclose(output);
    return (struct version){ .major = mark ? strtol(mark + strlen(" v="), NULL, 10) : 0,
                             .is_redis = strncmp(line, "Redis ", strlen("Redis ")) == 0 };
}

static bool starts_with(int fd, const char magic[MAGIC_LEN])
{
    char start[MAGIC_LEN];

    return pread(fd, start, MAGIC_LEN, 0) == MAGIC_LEN && memcmp(start, magic, MAGIC_LEN) == 0;
}

/* Redis takes Valkey 9's format for a damaged AOF, and advises a repair that would destroy it. */
static int check_format(const struct folder *folder, const char *name, struct version version)
{
    int fd = open_file(folder, name);
    bool is_foreign = fd >= 0 && version.is_redis && starts_with(fd, VALKEY_MAGIC);

    if (fd >= 0)
        close(fd);
    if (is_foreign)
        fk_log(FK_LOG_ERROR, "%s/%s needs Valkey 9 or later, but PATH leads to Redis %ld",
               folder->path, name, version.major);
    return is_foreign ? -ENOTSUP : 0;
}

/* The manifest starts with "file NAME", which is the snapshot if the AOF has one. */
static int check_first_part(const struct folder *folder, struct version version)
{
    char line[NAME_MAX] = "", name[sizeof AOF_FOLDER "/" + sizeof line];
    int fd = open_file(folder, MANIFEST);
    if (fd < 0)
        return 0;
    ssize_t len = pread(fd, line, sizeof line - 1, strlen("file "));
    close(fd);

    snprintf(name, sizeof name, AOF_FOLDER "/%.*s", (int)strcspn(line, " /"), line);
    return len > 0 ? check_format(folder, name, version) : 0;
}

static int check_aof_folder(const struct folder *folder, const char *program)
{
    if (has_content(folder, SINGLE_AOF)) {
        fk_log(FK_LOG_ERROR,
               "%s has data in both " SINGLE_AOF " and " AOF_FOLDER
               ", and Redis loads only one: move the other away",
               folder->path);
        return -EEXIST;
    }
    struct version version = ask_version(program);
    if (version.major == 0 || version.major >= 7)
        return check_first_part(folder, version);
    fk_log(FK_LOG_ERROR,
           "%s/" AOF_FOLDER " needs Redis 7.0 or later, but the %s in PATH is version %ld",
           folder->path, program, version.major);
    return -ENOTSUP;
}

static int is_data_file(const struct dirent *entry)
{
    const char *name = entry->d_name;

    return (fnmatch("*.rdb*", name, 0) == 0 || fnmatch("*.aof*", name, 0) == 0) &&
           fnmatch("temp-*", name, 0) != 0 && fnmatch("imported-*", name, 0) != 0 &&
           fnmatch("*.old", name, 0) != 0 && strcmp(name, SINGLE_AOF) != 0;
}

/* Refuses the first file in `place` that is named like Redis's data. */
static int refuse_stray_file(const struct folder *folder, const char *place, const char *advice)
{
    struct dirent **entries = NULL;
    int count = scandirat(folder->fd, place, &entries, is_data_file, alphasort);

    if (count > 0)
        fk_log(FK_LOG_ERROR, "Redis would start empty in %s, and not load %s: %s", folder->path,
               entries[0]->d_name, advice);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return count > 0 ? -EEXIST : 0;
}

static int copy_bytes(int to, int from)
{
    off_t offset = 0;
    ssize_t sent;

    while ((sent = sendfile(to, from, &offset, INT_MAX / 2)) > 0)
        continue;
    return sent < 0 || fsync(to) < 0 ? -errno : 0;
}

/* The copy gets its name only once it is whole. */
static int copy_as(const struct folder *folder, int from, const char *name, struct owner owner)
{
    unlinkat(folder->fd, PARTIAL_COPY, 0);
    int to = openat(folder->fd, PARTIAL_COPY, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (to < 0)
        return -errno;

    int err = fchown(to, owner.uid, owner.gid) < 0 ? -errno : copy_bytes(to, from);
    close(to);
    if (!err && (renameat(folder->fd, PARTIAL_COPY, folder->fd, name) < 0 || fsync(folder->fd) < 0))
        err = -errno;
    if (err)
        unlinkat(folder->fd, PARTIAL_COPY, 0);
    return err;
}

static bool is_rdb(int fd)
{
    return starts_with(fd, REDIS_MAGIC) || starts_with(fd, VALKEY_MAGIC);
}

/* An AOF may begin with a dump. A second copy is kept, since SAVE replaces the original. */
static int import_dump(const struct folder *folder, struct owner owner)
{
    char kept[64];
    int fd = open_file(folder, DUMP);
    int err = fd < 0 ? -errno : is_rdb(fd) ? 0 : -EILSEQ;

    snprintf(kept, sizeof kept, "imported-%jd.rdb", (intmax_t)time(NULL));
    if (!err)
        err = copy_as(folder, fd, kept, owner);
    if (!err && (err = copy_as(folder, fd, SINGLE_AOF, owner)))
        unlinkat(folder->fd, kept, 0);
    if (fd >= 0)
        close(fd);

    if (err)
        fk_log(FK_LOG_ERROR, "cannot load %s/" DUMP ": %s", folder->path,
               err == -EILSEQ  ? "it is not an RDB file"
               : err == -ELOOP ? "it is a symbolic link; copy the file there"
                               : strerror(-err));
    else
        fk_log(FK_LOG_INFO, "loading %s/" DUMP "; a copy stays in %s", folder->path, kept);
    return err;
}

static int prepare_without_aof(const struct folder *folder, const char *program, struct owner owner)
{
    if (has_dump(folder)) {
        int err = check_format(folder, DUMP, ask_version(program));
        return err ? err : import_dump(folder, owner);
    }
    return refuse_stray_file(folder, ".",
                             "name it " DUMP " or " SINGLE_AOF
                             ", put the parts of an AOF in " AOF_FOLDER ", or move it away");
}

int redis_data_prepare(const struct folder *folder, int note, const char *program,
                       struct owner owner)
{
    bool has_manifest = has_content(folder, MANIFEST);
    int err = has_manifest ? check_aof_folder(folder, program)
                           : refuse_stray_file(folder, AOF_FOLDER,
                                               "restore " MANIFEST ", or move " AOF_FOLDER " away");
    if (err)
        return err;

    if (!has_manifest && !has_content(folder, SINGLE_AOF))
        err = prepare_without_aof(folder, program, owner);
    else if (has_dump(folder))
        err = check_unloaded_dump(folder, note, has_manifest ? AOF_FOLDER : SINGLE_AOF);
    if (!err && ftruncate(note, 0) < 0) {
        err = -errno;
        fk_log(FK_LOG_ERROR, "cannot write in %s: %s", folder->path, strerror(-err));
    }
    return err;
}
