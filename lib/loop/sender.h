/* Sending on many sockets with one system call. It is the loop's only use of io_uring. */
#ifndef LIB_LOOP_SENDER_H
#define LIB_LOOP_SENDER_H

#include <fyke/bytes.h>
#include <fyke/loop.h>

#include <sys/types.h>

enum { FK__MAX_SENDS = 128 };

typedef struct {
    int fd, flags;
    fk_bytes bytes;
    ssize_t result; /* how many bytes the kernel took, or -errno */
} fk__send;

/* As send() on each socket, without blocking or SIGPIPE. All are over when it returns. */
void fk__loop_send(fk_loop *loop, fk__send *sends, size_t count);

/* A loop that gets no ring, as under Docker's default seccomp profile, makes a call for each. */
void fk__sender_open(fk_loop *loop);
void fk__sender_close(fk_loop *loop);

#endif
