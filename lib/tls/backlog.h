/* Writes that cannot be encrypted yet, in order. A zeroed backlog is empty. */
#ifndef LIB_TLS_BACKLOG_H
#define LIB_TLS_BACKLOG_H

#include <fyke/message.h>

/* A kept message that is not bytes, unless its type is NULL, and the bytes that followed it. */
typedef struct fk__backlog_entry {
    struct fk__backlog_entry *next;
    fk_msg message;
    fk_chain bytes;
} fk__backlog_entry;

/* Invariant: no entry is empty. */
typedef struct {
    fk__backlog_entry *first, *last;
    size_t size; /* of the entries and their bytes */
} fk__backlog;

/* They keep what is lent, and return 0 or -errno. */
int fk__backlog_add_bytes(fk__backlog *backlog, fk_bytes bytes);
int fk__backlog_add_message(fk__backlog *backlog, fk_msg message);

/* From the first entry. The message is then the caller's to drop. */
fk_msg fk__backlog_take_message(fk__backlog *backlog);
void fk__backlog_consume(fk__backlog *backlog, size_t size);

void fk__backlog_clear(fk__backlog *backlog);

#endif
