/* The packets go through a real socket pair. */
#include "lib/ipc/control.h"
#include "lib/ipc/handoff.h"
#include "lib/ipc/peer_table.h"
#include "tests/fuzz/server/parts.h"

#include <errno.h>
#include <fcntl.h>
#include <stdalign.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAX_DESCRIPTORS = 4 };

/* The descriptors that travel are copies of a pipe's writing end, so the other end shows a leak. */
struct line {
    int sender, receiver;
    int pipe[2];
};

static struct line open_line(void)
{
    struct line line;

    CHECK(fk__ipc_pair(&line.sender, &line.receiver) == 0 && pipe2(line.pipe, O_NONBLOCK) == 0);
    return line;
}

static void close_line(const struct line *line)
{
    char byte;

    CHECK(close(line->sender) == 0 && close(line->receiver) == 0 && close(line->pipe[1]) == 0);
    CHECK(read(line->pipe[0], &byte, 1) == 0 && close(line->pipe[0]) == 0);
}

static void send_packet(const struct line *line, fk_bytes packet, size_t descriptors)
{
    alignas(struct cmsghdr) char rights[CMSG_SPACE(MAX_DESCRIPTORS * sizeof(int))] = { 0 };
    struct cmsghdr header = { CMSG_LEN(descriptors * sizeof(int)), SOL_SOCKET, SCM_RIGHTS };
    struct msghdr message = { .msg_iov = &(struct iovec){ (void *)packet.ptr, packet.len },
                              .msg_iovlen = 1,
                              .msg_control = rights,
                              .msg_controllen = descriptors ? header.cmsg_len : 0 };

    memcpy(rights, &header, sizeof header);
    for (size_t i = 0; i < descriptors; i++)
        memcpy(rights + CMSG_LEN(i * sizeof(int)), &line->pipe[1], sizeof(int));
    CHECK(sendmsg(line->sender, &message, 0) == (ssize_t)packet.len);
}

static void check_next_packet(const struct line *line, fk_bytes expected)
{
    char packet[2 * FK__HANDOFF_INLINE];
    ssize_t len = recv(line->receiver, packet, sizeof packet, 0);

    CHECK(len > 0);
    CHECK_SAME(fk_view(packet, (size_t)len), expected);
}

/* Every packet starts with these. */
struct header {
    uint32_t version, small;
    uint64_t first, second;
};

static struct header header_of(fk_bytes packet)
{
    struct header header = { 0 };

    if (packet.len >= sizeof header)
        memcpy(&header, packet.ptr, sizeof header);
    return header;
}

void fuzz_control(fk_bytes input)
{
    size_t descriptors = choose(&input, MAX_DESCRIPTORS);
    struct header header = header_of(input);
    bool is_sound = input.len == sizeof header && header.version == FK__IPC_VERSION &&
                    header.small < FK__CONTROL_TYPES;
    struct line line = open_line();
    fk__control message;

    send_packet(&line, input, descriptors);
    int err = fk__control_receive(line.receiver, &message);
    CHECK(err == (is_sound ? 0 : input.len ? -EPROTO : -EPIPE));
    if (is_sound) {
        CHECK(fk__control_send(line.sender, message) == 0);
        check_next_packet(&line, input);
    }
    CHECK(fk__control_receive(line.receiver, &message) == -EAGAIN);
    close_line(&line);
}

void fuzz_handoff(fk_bytes input)
{
    size_t descriptors = choose(&input, MAX_DESCRIPTORS);
    struct header header = header_of(input);
    bool has_file = header.second > FK__HANDOFF_INLINE;
    bool is_sound = header.version == FK__IPC_VERSION && descriptors == 1U + has_file &&
                    input.len == sizeof header + (has_file ? 0 : header.second);
    fk__handoff batch[FK__HANDOFF_BATCH];

    if (input.len == 0) /* which is the end of the stream */
        return;
    struct line line = open_line();
    send_packet(&line, input, descriptors);
    CHECK(fk__handoff_receive(line.receiver, batch, COUNT(batch)) == 1);
    CHECK((batch->fd >= 0) == is_sound);
    if (is_sound) {
        CHECK(fk__handoff_size(batch) == input.len && fk__handoff_send(line.sender, batch, 1) == 1);
        check_next_packet(&line, input);
    }
    close_line(&line);
}

static int on_entry(void *arg, const fk__peer_table_header *notice, fk__peer_table_entry entry)
{
    fk_bytes *numbers = arg;

    (void)notice;
    CHECK_SAME(fk_view(&entry.number, sizeof entry.number), take(numbers, sizeof entry.number));
    CHECK(fcntl(entry.arena_fd, F_GETFD) == FD_CLOEXEC);
    return 0;
}

void fuzz_peer_table(fk_bytes input)
{
    size_t descriptors = choose(&input, MAX_DESCRIPTORS);
    struct header header = header_of(input);
    struct line line = open_line();
    fk__peer_table_header notice;
    fk_bytes numbers = input;

    take(&numbers, offsetof(struct header, first));
    fk_bytes stated = take(&numbers, sizeof notice);
    size_t room = numbers.len;

    send_packet(&line, input, descriptors);
    if (fk__peer_table_read(line.receiver, &notice, on_entry, &numbers) == 0) {
        CHECK(header.version == FK__IPC_VERSION && header.small == descriptors);
        CHECK(room - numbers.len == descriptors * sizeof(uint64_t));
        CHECK_SAME(fk_view(&notice, sizeof notice), stated);
    }
    close_line(&line);
}
