/*
 * The list of records, its file format, and the exec that passes it on.
 *
 * The records cross the exec in a memfd, whose number is in an environment variable. Their
 * descriptors keep their numbers. The real arguments travel as records too, because the ones that
 * exec gets are visible in ps, and so have their secrets masked.
 */
#include "master/process/reload_state.h"

#include "lib/ipc/control.h"
#include "master/process/process.h"
#include "master/process/title.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

/* The new master takes over the old workers, so it must speak their IPC version too. */
static const struct {
    char magic[8];
    uint32_t version, ipc_version;
} file_header = { "fyke", FK__RELOAD_STATE_VERSION, FK__IPC_VERSION };

/* In the file, the name with its zero byte follows, and then the data. */
struct record_header {
    uint64_t kind, name_size, size;
    fk__record_fds fds;
};

int fk__record_add(fk__reload_state *reload_state, fk__record_kind kind, const char *name,
                   fk__record_fds fds, const void *data, size_t size)
{
    size_t name_size = strlen(name) + 1;
    fk__record *record = calloc(1, sizeof *record + size + 1 + name_size);
    if (!record)
        return -ENOMEM;
    *record = (fk__record){ .kind = kind, .claimed = true, .fds = fds, .size = size };
    record->name = memcpy(record->data + size + 1, name, name_size);
    if (size > 0)
        memcpy(record->data, data, size);
    TAILQ_INSERT_TAIL(reload_state, record, link);
    return 0;
}

int fk__record_add_fd(fk__reload_state *reload_state, fk__record_kind kind, const char *name,
                      int fd)
{
    int err = fk__record_add(reload_state, kind, name, FK__ONE_FD(fd), NULL, 0);
    if (err)
        close(fd);
    return err;
}

static fk__record *find_kind(fk__record *record, fk__record_kind kind)
{
    while (record && record->kind != kind)
        record = TAILQ_NEXT(record, link);
    return record;
}

fk__record *fk__record_first(const fk__reload_state *reload_state, fk__record_kind kind)
{
    return find_kind(TAILQ_FIRST(reload_state), kind);
}

fk__record *fk__record_next(const fk__record *record)
{
    return find_kind(TAILQ_NEXT(record, link), record->kind);
}

fk__record *fk__record_claim(fk__reload_state *reload_state, fk__record_kind kind, const char *name)
{
    FK__EACH_RECORD (record, reload_state, kind) {
        if (strcmp(record->name, name) == 0) {
            record->claimed = true;
            return record;
        }
    }
    return NULL;
}

void fk__reload_state_drop_transient(fk__reload_state *reload_state)
{
    fk__record *record, *next;
    TAILQ_FOREACH_SAFE (record, reload_state, link, next) {
        if (record->kind >= FK__FIRST_TRANSIENT) {
            TAILQ_REMOVE(reload_state, record, link);
            free(record);
        }
    }
}

void fk__record_remove(fk__reload_state *reload_state, fk__record *record)
{
    for (size_t i = 0; i < record->fds.count; i++)
        close(record->fds.at[i]);
    TAILQ_REMOVE(reload_state, record, link);
    free(record);
}

void fk__reload_state_release(fk__reload_state *reload_state, bool all)
{
    fk__record *record, *next;
    TAILQ_FOREACH_SAFE (record, reload_state, link, next)
        if (all || !record->claimed)
            fk__record_remove(reload_state, record);
}

static bool write_record(int fd, fk__record *record)
{
    struct record_header header = { record->kind, strlen(record->name) + 1, record->size,
                                    record->fds };
    const struct iovec parts[] = { { &header, sizeof header },
                                   { record->name, header.name_size },
                                   { record->data, header.size } };
    return writev(fd, parts, 3) == (ssize_t)(sizeof header + header.name_size + header.size);
}

/* Returns a new memfd that holds the records, or -errno. */
static int write_file(const fk__reload_state *reload_state)
{
    int fd = memfd_create("fyke-reload-state", MFD_CLOEXEC);
    if (fd < 0)
        return -errno;

    bool written = write(fd, &file_header, sizeof file_header) == sizeof file_header;
    fk__record *record;
    TAILQ_FOREACH (record, reload_state, link)
        written = written && write_record(fd, record);
    if (written)
        return fd;
    close(fd);
    return -ENOSPC;
}

static int parse(fk__reload_state *reload_state, const char *at, const char *end)
{
    if (memcmp(at, &file_header, sizeof file_header) != 0)
        return -EPROTO;
    for (at += sizeof file_header; at < end;) {
        struct record_header header;
        if ((size_t)(end - at) < sizeof header)
            return -EPROTO;
        memcpy(&header, at, sizeof header);
        const char *name = at + sizeof header;
        size_t left = (size_t)(end - name);
        if (header.name_size > left || header.size > left - header.name_size ||
            !memchr(name, '\0', header.name_size) || header.fds.count > FK__RECORD_FDS)
            return -EPROTO;

        if (fk__record_add(reload_state, (fk__record_kind)header.kind, name, header.fds,
                           name + header.name_size, header.size) < 0)
            return -ENOMEM;
        TAILQ_LAST(reload_state, fk__reload_state)->claimed = false;
        at = name + header.name_size + header.size;
    }
    return 0;
}

/* Appends the file's records, unclaimed. */
static int read_file(fk__reload_state *reload_state, int fd)
{
    struct stat file;
    if (fstat(fd, &file) < 0)
        return -errno;
    size_t size = (size_t)file.st_size;
    if (size < sizeof file_header)
        return -EPROTO;
    char *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED)
        return -errno;
    int err = parse(reload_state, bytes, bytes + size);
    munmap(bytes, size);
    return err;
}

/* The memory is allocated at once, so that touching it cannot raise SIGBUS. */
static int create_region(fk__reload_state *reload_state, const char *key, size_t size)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
        return -EFBIG;
    int fd = memfd_create("fyke-region", MFD_CLOEXEC);
    if (fd < 0)
        return -errno;

    int err = posix_fallocate(fd, 0, (off_t)size);
    if (!err)
        return fk__record_add_fd(reload_state, FK__RECORD_REGION, key, fd) < 0 ? -ENOMEM : fd;
    close(fd);
    return -err;
}

int fk__region_map(fk__reload_state *reload_state, const char *name, size_t size, void **out)
{
    char *key;
    if (size == 0 || size > PTRDIFF_MAX)
        return -EINVAL;
    if (asprintf(&key, "%zu %s", size, name) < 0)
        return -ENOMEM;
    const fk__record *record = fk__record_claim(reload_state, FK__RECORD_REGION, key);
    int fd = record ? record->fds.at[0] : create_region(reload_state, key, size);
    free(key);
    if (fd < 0)
        return fd;

    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return -errno;
    *out = memory;
    return 0;
}

/*
 * Its value is the start mode, a colon and the memfd. The name is fixed, since old and new binaries
 * must agree on it, and its two underscores keep it apart from every option's variable.
 */
#define STATE_VARIABLE "FYKE__ESTATE"

static void set_descriptor_flags(const fk__reload_state *reload_state, int flags)
{
    const fk__record *record;
    TAILQ_FOREACH (record, reload_state, link)
        for (size_t i = 0; i < record->fds.count; i++)
            fcntl(record->fds.at[i], F_SETFD, flags);
}

static int list_arguments(const fk__reload_state *reload_state, bool masked, fk__arguments *out)
{
    size_t count = 0;
    FK__EACH_RECORD (record, reload_state, FK__RECORD_ARGUMENT)
        count++;
    char **words = calloc(count + 1, sizeof *words);
    if (!words)
        return -ENOMEM;

    *out = (fk__arguments){ .words = words };
    FK__EACH_RECORD (record, reload_state, FK__RECORD_ARGUMENT) {
        record->claimed = true;
        words[out->count++] = masked ? record->name : record->data;
    }
    return 0;
}

/* The process name is reset too: after fexecve() it may be the descriptor's number. */
static int restore_start_path(fk__reload_state *reload_state)
{
    const fk__record *record = fk__record_claim(reload_state, FK__RECORD_START_PATH, "");
    if (!record)
        return -EPROTO;
    prctl(PR_SET_NAME, basename(record->data));
    return record->fds.count > 0 && fchdir(record->fds.at[0]) < 0 ? -errno : 0;
}

int fk__reload_state_receive(fk__reload_state *reload_state, fk__start_mode *start,
                             fk__arguments *arguments)
{
    const char *value = getenv(STATE_VARIABLE);
    if (!value)
        return 0;
    if (value[0] < '0' + FK__START_TRIAL || value[0] > '0' + FK__START_UNDO || value[1] != ':')
        return -EPROTO;
    *start = (fk__start_mode)(value[0] - '0');
    int fd = (int)strtol(value + 2, NULL, 10);
    unsetenv(STATE_VARIABLE);

    int err = read_file(reload_state, fd);
    close(fd);
    set_descriptor_flags(reload_state, FD_CLOEXEC);
    if (!err)
        err = restore_start_path(reload_state);
    return err ? err : list_arguments(reload_state, false, arguments);
}

/* If this user cannot open the working folder, the record goes without a descriptor. */
static int record_start_path(fk__reload_state *reload_state)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the kernel gives it
    const char *path = (const char *)getauxval(AT_EXECFN);
    char folder[PATH_MAX] = "";
    char whole[2 * PATH_MAX];
    if (path[0] != '/' && !getcwd(folder, sizeof folder))
        return -errno;
    snprintf(whole, sizeof whole, "%s%s%s", folder, *folder ? "/" : "", path);

    int fd = open(".", O_PATH | O_CLOEXEC);
    int err = fk__record_add(reload_state, FK__RECORD_START_PATH, "",
                             fd < 0 ? FK__NO_FDS : FK__ONE_FD(fd), whole, strlen(whole));
    if (err)
        close(fd);
    return err;
}

static const char *mask(const char *word, fk_option_list secret_words)
{
    for (size_t i = 0; i < secret_words.count; i++)
        if (secret_words.items[i] == word)
            return "***";
    return word;
}

int fk__reload_state_record_start(fk__reload_state *reload_state, fk__arguments arguments,
                                  fk_option_list secret_words)
{
    for (int i = 0; i < arguments.count; i++) {
        const char *word = i == 0 ? fk__title_program() : arguments.words[i];
        if (fk__record_add(reload_state, FK__RECORD_ARGUMENT, mask(word, secret_words), FK__NO_FDS,
                           word, strlen(word)))
            return -ENOMEM;
    }
    return record_start_path(reload_state);
}

const char *fk__reload_state_binary_path(const fk__reload_state *reload_state)
{
    return fk__record_first(reload_state, FK__RECORD_START_PATH)->data;
}

/* The hooks run again after the exec, so descriptors that they opened would pile up. */
static int close_all_on_exec(void)
{
    fk__fd_set open = { 0 };
    int err = fk__fd_set_add_open(&open);
    for (size_t i = 0; i < open.count; i++)
        if (open.fds[i] > STDERR_FILENO)
            fcntl(open.fds[i], F_SETFD, FD_CLOEXEC);
    free(open.fds);
    return err;
}

static int exec_with(const fk__reload_state *reload_state, fk__start_mode start, int binary,
                     char **words, int file)
{
    char value[32];
    snprintf(value, sizeof value, "%d:%d", (int)start, file);
    if (setenv(STATE_VARIABLE, value, true) < 0)
        return -errno;

    fflush(NULL);
    fcntl(file, F_SETFD, 0);
    set_descriptor_flags(reload_state, 0);
    if (binary < 0)
        execv(fk__reload_state_binary_path(reload_state), words);
    else
        fexecve(binary, words, environ);
    int err = -errno;
    set_descriptor_flags(reload_state, FD_CLOEXEC);
    unsetenv(STATE_VARIABLE);
    return err;
}

int fk__reload_state_exec(const fk__reload_state *reload_state, fk__start_mode start, int binary)
{
    fk__arguments arguments;
    int err = close_all_on_exec();
    if (!err)
        err = list_arguments(reload_state, true, &arguments);
    if (err)
        return err;

    int file = write_file(reload_state);
    err = file < 0 ? file : exec_with(reload_state, start, binary, arguments.words, file);
    if (file >= 0)
        close(file);
    free(arguments.words);
    return err;
}
