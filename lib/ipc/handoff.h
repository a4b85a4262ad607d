/* Passing connections through a SOCK_SEQPACKET pair, one descriptor to a message. */
#ifndef LIB_IPC_HANDOFF_H
#define LIB_IPC_HANDOFF_H

#include <stddef.h>
#include <stdint.h>

enum { FK__HANDOFF_BATCH = 16 };

typedef struct {
    int fd;
    uint32_t listener; /* 0 for the main one, then the further ones in their order */
    uint64_t source;   /* a hash of the peer, for dispatching it again; 0 if there is none */
} fk__handoff;

/*
 * Sends up to a batch, and closes the descriptors that went. Returns how many of the first did,
 * -EAGAIN if the queue is full, or -errno.
 */
int fk__handoff_send(int socket, const fk__handoff *batch, size_t count);

/*
 * Receives at most `count`, up to a batch. The kernel closes a connection that finds no free
 * descriptor, so ask fk__free_descriptors() first: such a one has -EMFILE in place of its `fd`, and
 * a malformed message -EPROTO. Returns how many, -EAGAIN, -EPIPE at the end, or -errno.
 */
int fk__handoff_receive(int socket, fk__handoff *batch, size_t count);

/* How many connections wait to be received from this end. */
size_t fk__handoff_waiting(int socket);

/* How many more descriptors this process can open, counting up to `enough`, at most 64. */
size_t fk__free_descriptors(size_t enough);

#endif
