/*
 * The estate is what a master leaves to its heir, the program that it execs: a list of records,
 * each with a name, some bytes and some descriptors. To carry something new across a reload, add a
 * kind.
 */
#ifndef MASTER_ESTATE_ESTATE_H
#define MASTER_ESTATE_ESTATE_H

#include <bsd/sys/queue.h>
#include <stdbool.h>
#include <stddef.h>

/* It changes with the layout or meaning of any record, but not for a kind at a group's end. */
enum { FK__ESTATE_VERSION = 1 };

typedef enum {
    /* These stay in the estate, until a reload ends that has not claimed them. */
    FK__RECORD_ARGUMENT,
    FK__RECORD_ORIGIN, /* the binary's path, and the first working folder */
    FK__RECORD_BINARY, /* named for a generation: its program */
    FK__RECORD_CONFIG, /* named for a generation: copies of its files */
    FK__RECORD_PID_FILE,
    FK__RECORD_REGION,
    FK__RECORD_KEPT,        /* a descriptor of the application's */
    FK__RECORD_ACTIVATED,   /* named for the address of a service manager's socket */
    FK__RECORD_CONTROL,     /* the control socket */
    FK__RECORD_CALLER,      /* a connection to that */
    FK__RECORD_HELD_FILE,   /* named for a generation and a path */
    FK__RECORD_LOG_FILE,    /* the path that standard error had at the start */
    FK__RECORD_SOCKET_MODE, /* present while --socket-mode is in force */

    /* These are there only for the exec. */
    FK__FIRST_TRANSIENT = 100,
    FK__RECORD_LEDGER = FK__FIRST_TRANSIENT,
    FK__RECORD_LISTENER,
    FK__RECORD_WORKER,
    FK__RECORD_COMPANION,
    FK__RECORD_WAITING, /* a connection that no worker had room for */
    FK__RECORD_PEER_TABLE,
    FK__RECORD_FORMATS, /* a digest of the versions of state that the program reads */
} fk__record_kind;

enum { FK__RECORD_FDS = 4 };

typedef struct {
    size_t count;
    int at[FK__RECORD_FDS];
} fk__record_fds;

typedef struct fk__record {
    TAILQ_ENTRY(fk__record) link;
    fk__record_kind kind;
    bool claimed; /* this program made it, or has asked for it */
    fk__record_fds fds;
    char *name;
    size_t size;
    _Alignas(max_align_t) char data[]; /* followed by a zero byte */
} fk__record;

typedef TAILQ_HEAD(fk__estate, fk__record) fk__estate;

#define FK__NO_FDS ((fk__record_fds){ 0 })
#define FK__ONE_FD(fd) ((fk__record_fds){ 1, { fd } })

/* Appends a claimed record, with copies of the name and the data. Returns NULL without memory. */
fk__record *fk__estate_add(fk__estate *estate, fk__record_kind kind, const char *name,
                           fk__record_fds fds, const void *data, size_t size);

/* The first record of a kind, and the next of the same kind; or NULL. */
fk__record *fk__estate_first(const fk__estate *estate, fk__record_kind kind);
fk__record *fk__estate_next(const fk__record *record);

// NOLINTBEGIN(bugprone-macro-parentheses): it declares `record`
#define FK__EACH_RECORD(record, estate, kind)                                                      \
    for (fk__record *record = fk__estate_first(estate, kind); record;                              \
         record = fk__estate_next(record))
// NOLINTEND(bugprone-macro-parentheses)

/* Finds a record by its name and claims it, or returns NULL. */
fk__record *fk__estate_claim(fk__estate *estate, fk__record_kind kind, const char *name);

/* Removes the records that are there only for the exec. Their descriptors are left open. */
void fk__estate_forget_transients(fk__estate *estate);

/* Removes one record, and closes its descriptors. */
void fk__estate_remove(fk__estate *estate, fk__record *record);

/* Removes the records that nobody has claimed, or all, and closes their descriptors. */
void fk__estate_release(fk__estate *estate, bool all);

/* Writes the records to a new memfd, and returns it or -errno. */
int fk__estate_write(const fk__estate *estate);

/* Appends the records of such a file, unclaimed. Returns 0, -EPROTO for another format, or -errno.
 */
int fk__estate_read(fk__estate *estate, int fd);

#endif
