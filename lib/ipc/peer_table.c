/*
 * Posts and reads the peer table. Peeking at a message copies all its descriptors at once, and a
 * busy worker has few free. So the table is a chain of small pages: the last descriptor of a page
 * is a socket in which the next page waits.
 */
#include "lib/ipc/peer_table.h"

#include "lib/ipc/control.h"
#include "lib/ipc/fd_passing.h"

#include <assert.h>
#include <errno.h>
#include <stdbool.h>
#include <sys/param.h>
#include <unistd.h>

/* With its own socket and the next one, a page fits in the descriptors that a worker keeps free. */
enum { PAGE_ENTRIES = 12 };

struct page {
    struct {
        uint32_t version, count;
        fk__peer_table_header header;
        uint64_t numbers[PAGE_ENTRIES];
    } text;
    int fds[PAGE_ENTRIES + 1];
    size_t fd_count;
};

static_assert(PAGE_ENTRIES + 1 <= FK__MAX_PASSED_FDS, "a page is one message");

/* Takes `next`, which is -1 for the last page. */
static int send_page(int socket, fk__peer_table_header header, const fk__peer_table_entry *entries,
                     size_t count, int next)
{
    struct page page = {
        .text = { .version = FK__IPC_VERSION, .count = (uint32_t)count, .header = header }
    };
    for (size_t i = 0; i < count; i++) {
        page.text.numbers[i] = entries[i].number;
        page.fds[i] = entries[i].arena_fd;
    }
    page.fds[count] = next;

    fk__msg_buffers buffers = { .parts = { { &page.text, sizeof page.text } } };
    struct msghdr message = fk__msg_with_fds(&buffers, 1, page.fds, count + (next >= 0));
    int err = sendmsg(socket, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
    if (next >= 0)
        close(next);
    return err;
}

/* Puts a full page ahead of *chain, or closes that. */
static int prepend_page(int *chain, fk__peer_table_header header,
                        const fk__peer_table_entry *entries)
{
    int next = *chain, sender;
    int err = fk__ipc_pair(&sender, chain);
    if (err) {
        if (next >= 0)
            close(next);
        return err;
    }
    err = send_page(sender, header, entries, PAGE_ENTRIES, next);
    close(sender);
    if (err)
        close(*chain);
    return err;
}

int fk__peer_table_post(int master_end, int workers_end, fk__peer_table_header header,
                        const fk__peer_table_entry *entries, size_t count)
{
    int chain = -1, err = 0;
    for (; count > PAGE_ENTRIES && !err; count -= PAGE_ENTRIES)
        err = prepend_page(&chain, header, entries + count - PAGE_ENTRIES);
    if (err)
        return err;

    bool replaces = recv(workers_end, NULL, 0, MSG_PEEK | MSG_TRUNC) > 0;
    err = send_page(master_end, header, entries, count, chain);
    if (!err && replaces)
        recv(workers_end, NULL, 0, 0);
    return err;
}

/* Even on failure, the page's descriptors are the caller's to close. */
static int peek_page(int socket, struct page *page)
{
    fk__msg_buffers buffers = { .parts = { { &page->text, sizeof page->text } } };
    struct msghdr message = fk__msg_with_room(&buffers, 1, PAGE_ENTRIES + 1);
    ssize_t size = recvmsg(socket, &message, MSG_PEEK | MSG_TRUNC | MSG_CMSG_CLOEXEC);
    if (size < 0)
        return -errno;

    page->fd_count = fk__msg_get_fds(&message, page->fds);
    if (message.msg_flags & MSG_CTRUNC)
        return -EMFILE;
    bool valid = size == sizeof page->text && page->text.version == FK__IPC_VERSION &&
                 page->text.count <= MIN(page->fd_count, PAGE_ENTRIES);
    return valid ? 0 : -EPROTO;
}

int fk__peer_table_read(int workers_end, fk__peer_table_header *header,
                        int (*visit)(void *arg, const fk__peer_table_header *header,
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
            *header = page.text.header;
        for (size_t i = 0; visit && !err && i < page.text.count; i++)
            err = visit(arg, header, (fk__peer_table_entry){ page.text.numbers[i], page.fds[i] });

        socket = !err && page.fd_count > page.text.count ? page.fds[--page.fd_count] : -1;
        while (page.fd_count > 0)
            close(page.fds[--page.fd_count]);
    }
    return err;
}
