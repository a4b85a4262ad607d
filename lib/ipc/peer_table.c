/* A notice is a chain of pages. The last descriptor of one is the socket that holds the next. */
#include "lib/ipc/peer_table.h"

#include "lib/ipc/control.h"

#include <errno.h>
#include <stdalign.h>
#include <stdbool.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

/* With two links, a page fits in the descriptors that a full worker keeps spare. */
enum { PAGE_ENTRIES = 12 };

struct page {
    struct {
        uint32_t version, count;
        fk__peer_table_header notice;
        uint64_t numbers[PAGE_ENTRIES];
    } text;
    int fds[PAGE_ENTRIES + 1];
    size_t fd_count;
};

/* What a page's message points to. */
struct wrapper {
    struct iovec text;
    alignas(struct cmsghdr) char rights[CMSG_SPACE((PAGE_ENTRIES + 1) * sizeof(int))];
};

static struct msghdr wrap(struct wrapper *wrapper, struct page *page, size_t rights_size)
{
    *wrapper = (struct wrapper){ .text = { &page->text, sizeof page->text } };
    return (struct msghdr){ .msg_iov = &wrapper->text,
                            .msg_iovlen = 1,
                            .msg_control = wrapper->rights,
                            .msg_controllen = rights_size };
}

/* Takes `next`, which is -1 for the last page. */
static int send_page(int socket, fk__peer_table_header notice, const fk__peer_table_entry *entries,
                     size_t count, int next)
{
    struct page page = {
        .text = { .version = FK__IPC_VERSION, .count = (uint32_t)count, .notice = notice }
    };
    for (size_t i = 0; i < count; i++) {
        page.text.numbers[i] = entries[i].number;
        page.fds[i] = entries[i].arena_fd;
    }
    page.fds[count] = next;

    struct wrapper wrapper;
    struct cmsghdr rights = { .cmsg_len = CMSG_LEN((count + (next >= 0)) * sizeof(int)),
                              .cmsg_level = SOL_SOCKET,
                              .cmsg_type = SCM_RIGHTS };
    struct msghdr message = wrap(&wrapper, &page, rights.cmsg_len);
    memcpy(wrapper.rights, &rights, sizeof rights);
    memcpy(wrapper.rights + CMSG_LEN(0), page.fds, sizeof page.fds);

    int err = sendmsg(socket, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
    if (next >= 0)
        close(next);
    return err;
}

/* Puts a full page ahead of *chain, or closes that. */
static int prepend_page(int *chain, fk__peer_table_header notice,
                        const fk__peer_table_entry *entries)
{
    int next = *chain, sender;
    int err = fk__ipc_pair(&sender, chain);
    if (err) {
        if (next >= 0)
            close(next);
        return err;
    }
    err = send_page(sender, notice, entries, PAGE_ENTRIES, next);
    close(sender);
    if (err)
        close(*chain);
    return err;
}

int fk__peer_table_post(int master_end, int workers_end, fk__peer_table_header notice,
                        const fk__peer_table_entry *entries, size_t count)
{
    int chain = -1, err = 0;
    for (; count > PAGE_ENTRIES && !err; count -= PAGE_ENTRIES)
        err = prepend_page(&chain, notice, entries + count - PAGE_ENTRIES);
    if (err)
        return err;

    bool replaces = recv(workers_end, NULL, 0, MSG_PEEK | MSG_TRUNC) > 0;
    err = send_page(master_end, notice, entries, count, chain);
    if (!err && replaces)
        recv(workers_end, NULL, 0, 0);
    return err;
}

/* Even on failure, the page's descriptors are the caller's to close. */
static int peek_page(int socket, struct page *page)
{
    struct wrapper wrapper;
    struct msghdr message = wrap(&wrapper, page, sizeof wrapper.rights);
    ssize_t size = recvmsg(socket, &message, MSG_PEEK | MSG_TRUNC | MSG_CMSG_CLOEXEC);
    if (size < 0)
        return -errno;

    struct cmsghdr rights;
    memcpy(&rights, wrapper.rights, sizeof rights);
    memcpy(page->fds, wrapper.rights + CMSG_LEN(0), sizeof page->fds);
    size_t received = (MAX(rights.cmsg_len, CMSG_LEN(0)) - CMSG_LEN(0)) / sizeof(int);
    page->fd_count = MIN(received, PAGE_ENTRIES + 1);
    if (message.msg_flags & MSG_CTRUNC)
        return -EMFILE;
    bool sound = size == sizeof page->text && page->text.version == FK__IPC_VERSION &&
                 page->text.count <= MIN(page->fd_count, PAGE_ENTRIES);
    return sound ? 0 : -EPROTO;
}

int fk__peer_table_read(int workers_end, fk__peer_table_header *notice,
                        int (*visit)(void *arg, const fk__peer_table_header *notice,
                                     fk__peer_table_entry entry),
                        void *arg)
{
    int err = 0;

    for (int socket = workers_end; socket >= 0;) {
        struct page page = { 0 };
        err = peek_page(socket, &page);
        if (socket != workers_end)
            close(socket);
        if (!err)
            *notice = page.text.notice;
        for (size_t i = 0; visit && !err && i < page.text.count; i++)
            err = visit(arg, notice, (fk__peer_table_entry){ page.text.numbers[i], page.fds[i] });

        socket = !err && page.fd_count > page.text.count ? page.fds[--page.fd_count] : -1;
        while (page.fd_count > 0)
            close(page.fds[--page.fd_count]);
    }
    return err;
}
