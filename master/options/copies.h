/* Copies of the files that settings came from, to read the same settings again without them. */
#ifndef MASTER_OPTIONS_COPIES_H
#define MASTER_OPTIONS_COPIES_H

#include <fyke/bytes.h>

/* Paths and texts in turn, each with its zero byte. It starts zeroed; free `bytes`. */
typedef struct {
    char *bytes;
    size_t size;
} fk__copies;

/* The text of that file, until the next is added; or NULL. */
const char *fk__copies_find(const fk__copies *copies, const char *path);

/* Add one file, or the bytes of other copies. Each returns 0 or -ENOMEM. */
int fk__copies_add(fk__copies *copies, const char *path, const char *text);
int fk__copies_add_all(fk__copies *copies, fk_bytes others);

#endif
