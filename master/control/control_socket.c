/*
 * Finds the folders of control sockets, names their files, and sends and receives replies.
 *
 * A server and a command may have different environments, as under sudo or cron, so a command looks
 * in every folder that a server may have chosen. A folder counts only if it belongs to the expected
 * user and is closed to all others.
 */
#include "master/control/control_socket.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* The packaged unit has XDG_RUNTIME_DIR=/run/fyke. Only root can make that. */
#define SERVICE_FOLDER "/run/fyke/fyke"

static const char *const temp_folders[] = { "/tmp", "/dev/shm" };
enum { TEMP_FOLDERS = sizeof temp_folders / sizeof *temp_folders };

static int open_private(const char *path, uid_t owner)
{
    struct stat status;
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    if (fstat(fd, &status) == 0 && status.st_uid == owner && !(status.st_mode & 077))
        return fd;
    close(fd);
    return -EACCES;
}

static int make_private(const char *path)
{
    return mkdir(path, 0700) < 0 && errno != EEXIST ? -errno : open_private(path, geteuid());
}

/* After su, the variable is still the former user's. */
static int open_runtime_folder(void)
{
    char path[PATH_MAX];
    struct stat status;
    const char *base = getenv("XDG_RUNTIME_DIR");
    if (!base || *base != '/' || stat(base, &status) < 0 || status.st_uid != geteuid() ||
        snprintf(path, sizeof path, "%s/fyke", base) >= PATH_MAX)
        return -EINVAL;
    return make_private(path);
}

/* If somebody else has taken the usual name, a random one is used. */
static int open_in_temp_folder(const char *place)
{
    char path[64];
    snprintf(path, sizeof path, "%s/fyke-%u", place, geteuid());
    int fd = make_private(path);
    if (fd >= 0)
        return fd;
    snprintf(path, sizeof path, "%s/fyke-%u-XXXXXX", place, geteuid());
    return mkdtemp(path) ? open_private(path, geteuid()) : -errno;
}

int fk__control_folder_open(void)
{
    int fd = open_runtime_folder();
    for (int i = 0; i < TEMP_FOLDERS && fd < 0; i++)
        fd = open_in_temp_folder(temp_folders[i]);
    return fd;
}

struct visitor {
    void (*visit)(int folder, void *arg);
    void *arg;
};

static void visit_and_close(struct visitor visitor, int fd)
{
    if (fd < 0)
        return;
    visitor.visit(fd, visitor.arg);
    close(fd);
}

static void visit_user_folders(struct visitor visitor, uid_t user)
{
    char path[64];
    snprintf(path, sizeof path, "/run/user/%u/fyke", user);
    visit_and_close(visitor, open_private(path, user));

    for (int i = 0; i < TEMP_FOLDERS; i++) {
        glob_t found = { 0 };
        snprintf(path, sizeof path, "%s/fyke-%u{,-*}", temp_folders[i], user);
        glob(path, GLOB_BRACE, NULL, &found);
        for (size_t j = 0; j < found.gl_pathc; j++)
            visit_and_close(visitor, open_private(found.gl_pathv[j], user));
        globfree(&found);
    }
}

static bool has_login_runtime_folder(void)
{
    char usual[32];
    struct stat given, login;
    const char *base = getenv("XDG_RUNTIME_DIR");
    snprintf(usual, sizeof usual, "/run/user/%u", geteuid());
    return base && stat(base, &given) == 0 && stat(usual, &login) == 0 &&
           given.st_dev == login.st_dev && given.st_ino == login.st_ino;
}

/* A non-default XDG_RUNTIME_DIR was set on purpose, so search only that folder. */
void fk__control_folders_visit(void (*visit)(int folder, void *arg), void *arg)
{
    struct visitor visitor = { visit, arg };
    int chosen = has_login_runtime_folder() ? -ENOENT : open_runtime_folder();
    visit_and_close(visitor, chosen);
    if (chosen >= 0)
        return;

    visit_user_folders(visitor, geteuid());
    const char *variable = geteuid() == 0 ? getenv("SUDO_UID") : NULL;
    uid_t sudoer = variable ? (uid_t)strtoul(variable, NULL, 10) : 0;
    if (sudoer != 0)
        visit_user_folders(visitor, sudoer);

    struct stat service;
    if (stat(SERVICE_FOLDER, &service) == 0)
        visit_and_close(visitor, open_private(SERVICE_FOLDER, service.st_uid));
}

fk_address fk__control_socket_address(int folder, const char *name)
{
    fk_address address = { .local = { .sun_family = AF_UNIX }, .len = sizeof address.local };
    snprintf(address.local.sun_path, sizeof address.local.sun_path, "/proc/self/fd/%d/%.80s",
             folder, name);
    return address;
}

struct reply_message {
    unsigned char status;
    struct iovec part;
    struct msghdr message;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

fk__file_name fk__control_file_prefix(const char *program)
{
    fk__file_name name;
    snprintf(name.text, sizeof name.text, "%.40s@", basename(program));
    return name;
}

fk__file_name fk__control_file_name(const char *base_name, const char *suffix)
{
    fk__file_name name;
    snprintf(name.text, sizeof name.text, "%.*s%s", FK__BASE_NAME_SIZE - 1, base_name, suffix);
    return name;
}

void fk__control_files_remove(int folder, const char *base_name)
{
    unlinkat(folder, fk__control_file_name(base_name, FK__SOCKET_SUFFIX).text, 0);
    unlinkat(folder, fk__control_file_name(base_name, FK__INFO_SUFFIX).text, 0);
}

static struct msghdr *init_message(struct reply_message *reply)
{
    reply->part = (struct iovec){ &reply->status, 1 };
    reply->message = (struct msghdr){ .msg_iov = &reply->part,
                                      .msg_iovlen = 1,
                                      .msg_control = reply->control,
                                      .msg_controllen = sizeof reply->control };
    return &reply->message;
}

void fk__control_reply_send(int fd, int status, fk_bytes text)
{
    int file = memfd_create("fyke-answer", MFD_CLOEXEC);
    if (file < 0)
        return;
    struct reply_message reply = { .status = (unsigned char)status };
    struct cmsghdr *rights = CMSG_FIRSTHDR(init_message(&reply));
    rights->cmsg_len = CMSG_LEN(sizeof file);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(rights), &file, sizeof file);
    if (write(file, text.ptr, text.len) == (ssize_t)text.len)
        sendmsg(fd, &reply.message, MSG_DONTWAIT | MSG_NOSIGNAL);
    close(file);
}

int fk__control_reply_receive(int fd, char **text)
{
    struct reply_message reply = { 0 };
    ssize_t len = recvmsg(fd, init_message(&reply), MSG_CMSG_CLOEXEC);
    if (len <= 0)
        return len < 0 ? -errno : -ECONNRESET;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&reply.message);
    if (!rights || rights->cmsg_type != SCM_RIGHTS)
        return -EPROTO;

    int file;
    memcpy(&file, CMSG_DATA(rights), sizeof file);
    *text = fk__control_file_read(file);
    close(file);
    return *text ? reply.status : -EIO;
}

/* Root may be reading what another user's server wrote, so the text is not trusted. */
char *fk__control_file_read(int file)
{
    struct stat status;
    char *text = fstat(file, &status) == 0 ? calloc(1, (size_t)status.st_size + 1) : NULL;
    if (!text || pread(file, text, (size_t)status.st_size, 0) < 0) {
        free(text);
        return NULL;
    }
    for (char *byte = text; *byte; byte++)
        if (iscntrl((unsigned char)*byte) && *byte != '\n' && *byte != '\t')
            *byte = '?';
    return text;
}
