/* A source on its way to the chunked writer. */
#ifndef LIB_CODEC_SOURCE_H
#define LIB_CODEC_SOURCE_H

#include <fyke/chunked.h>

typedef struct fk__transfer fk__transfer;

/* The transfer in a message, or NULL if it holds another type. */
fk__transfer *fk__transfer_in(fk_msg msg);

ssize_t fk__transfer_read(fk__transfer *transfer, char *room, size_t size);

/* Calls the source's `done`, unless that has happened. */
void fk__transfer_finish(fk__transfer *transfer, int err);

#endif
