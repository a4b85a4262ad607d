/* The names of a master's files, and an answer on its way. */
#include "master/control/wire.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

struct envelope {
    unsigned char status;
    struct iovec part;
    struct msghdr message;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

fk__file_name fk__wire_prefix(const char *program)
{
    fk__file_name name;
    snprintf(name.text, sizeof name.text, "%.40s@", basename(program));
    return name;
}

fk__file_name fk__wire_file(const char *stem, const char *suffix)
{
    fk__file_name name;
    snprintf(name.text, sizeof name.text, "%.*s%s", FK__STEM_SIZE - 1, stem, suffix);
    return name;
}

void fk__wire_remove(int folder, const char *stem)
{
    unlinkat(folder, fk__wire_file(stem, FK__SOCKET_SUFFIX).text, 0);
    unlinkat(folder, fk__wire_file(stem, FK__CARD_SUFFIX).text, 0);
}

static struct msghdr *prepare(struct envelope *envelope)
{
    envelope->part = (struct iovec){ &envelope->status, 1 };
    envelope->message = (struct msghdr){ .msg_iov = &envelope->part,
                                         .msg_iovlen = 1,
                                         .msg_control = envelope->control,
                                         .msg_controllen = sizeof envelope->control };
    return &envelope->message;
}

void fk__wire_answer(int fd, int status, fk_bytes text)
{
    int file = memfd_create("fyke-answer", MFD_CLOEXEC);
    if (file < 0)
        return;
    struct envelope envelope = { .status = (unsigned char)status };
    struct cmsghdr *rights = CMSG_FIRSTHDR(prepare(&envelope));
    rights->cmsg_len = CMSG_LEN(sizeof file);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(rights), &file, sizeof file);
    if (write(file, text.ptr, text.len) == (ssize_t)text.len)
        sendmsg(fd, &envelope.message, MSG_DONTWAIT | MSG_NOSIGNAL);
    close(file);
}

int fk__wire_receive(int fd, char **text)
{
    struct envelope envelope = { 0 };
    ssize_t len = recvmsg(fd, prepare(&envelope), MSG_CMSG_CLOEXEC);
    if (len <= 0)
        return len < 0 ? -errno : -ECONNRESET;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&envelope.message);
    if (!rights || rights->cmsg_type != SCM_RIGHTS)
        return -EPROTO;

    int file;
    memcpy(&file, CMSG_DATA(rights), sizeof file);
    *text = fk__wire_read_text(file);
    close(file);
    return *text ? envelope.status : -EIO;
}

/* Root reads what another user's server wrote. */
char *fk__wire_read_text(int file)
{
    struct stat status;
    char *text = fstat(file, &status) == 0 ? calloc(1, (size_t)status.st_size + 1) : NULL;
    if (!text || pread(file, text, (size_t)status.st_size, 0) < 0) {
        free(text);
        return NULL;
    }
    for (char *letter = text; *letter; letter++)
        if (iscntrl((unsigned char)*letter) && *letter != '\n' && *letter != '\t')
            *letter = '?';
    return text;
}
