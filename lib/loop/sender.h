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

/*
 * Gives the loop a ring, if the kernel allows. Without one it makes a call for each socket.
 *
 * Only a worker's loop has a ring. The master's would stay mapped in its workers, which may run as
 * a less trusted user. And soon after a ring is closed, the kernel interrupts its thread as a
 * signal would, so a program that goes on after fk_loop_free() would get a stray EINTR.
 */
void fk__sender_open(fk_loop *loop);
void fk__sender_close(fk_loop *loop);

#endif
