/* What the master and a worker tell each other, on a SOCK_SEQPACKET pair. */
#ifndef LIB_IPC_CONTROL_H
#define LIB_IPC_CONTROL_H

#include <fyke/clock.h>

/* In every message of either pair. It changes with their layout or meaning. */
enum { FK__IPC_VERSION = 1 };

/* The end of the master's stream says that no more connections will come: drain, then exit. */
typedef enum {
    FK__CONTROL_READY,    /* worker: I take connections */
    FK__CONTROL_FULL,     /* worker: I take none until I say READY; `count` is ENOMEM or EMFILE */
    FK__CONTROL_RETIRE,   /* worker: I was asked to stop, so replace me */
    FK__CONTROL_PROBE,    /* master: show that you are alive, by saying READY or FULL */
    FK__CONTROL_DRAIN,    /* master: finish your connections, and those to come, in `timeout` */
    FK__CONTROL_MIGRATE,  /* master: the same, but send back those that can move */
    FK__CONTROL_SHED,     /* master: send back up to `count` connections, and carry on */
    FK__CONTROL_BUDGET,   /* master: your share of the memory is now `count` bytes */
    FK__CONTROL_PIPELINE, /* master: before MIGRATE, `count` marks a listener that is still served
                           */
    FK__CONTROL_VERSIONS, /* master: likewise, the heirs read `versions` of format `count` */
    FK__CONTROL_LOG,      /* master: log to the file that comes with this */
    FK__CONTROL_TYPES,
} fk__control_type;

typedef struct {
    uint32_t oldest, newest;
} fk__version_range;

typedef struct {
    fk__control_type type;
    union {
        fk_time timeout;
        fk__version_range versions;
    };
    uint64_t count;
} fk__control;

/* Makes a non-blocking pair, for control or for connections. Returns 0 or -errno. */
int fk__ipc_pair(int *master_end, int *worker_end);

/* Returns 0 or -errno. */
int fk__control_send(int socket, fk__control message);

/* Sends FK__CONTROL_LOG, with a copy of `file`. Returns 0 or -errno. */
int fk__control_send_log(int socket, int file);

/* Returns 0, -EAGAIN, -EPIPE at the end, -EPROTO for a message that it skipped, or -errno. */
int fk__control_receive(int socket, fk__control *out);

/* The same. *file is a descriptor that came along, for the caller to close in any case; or -1. */
int fk__control_receive_with_file(int socket, fk__control *out, int *file);

#endif
