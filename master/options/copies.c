#include "master/options/copies.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

const char *fk__copies_find(const fk__copies *copies, const char *path)
{
    for (size_t at = 0; at < copies->size;) {
        const char *name = copies->bytes + at;
        const char *text = name + strlen(name) + 1;
        if (strcmp(name, path) == 0)
            return text;
        at += strlen(name) + 1 + strlen(text) + 1;
    }
    return NULL;
}

int fk__copies_add_all(fk__copies *copies, fk_bytes others)
{
    if (others.len == 0)
        return 0;
    char *bytes = realloc(copies->bytes, copies->size + others.len);
    if (!bytes)
        return -ENOMEM;
    memcpy(bytes + copies->size, others.ptr, others.len);
    *copies = (fk__copies){ bytes, copies->size + others.len };
    return 0;
}

int fk__copies_add(fk__copies *copies, const char *path, const char *text)
{
    size_t size = copies->size;
    int err = fk__copies_add_all(copies, fk_view(path, strlen(path) + 1));
    if (!err)
        err = fk__copies_add_all(copies, fk_view(text, strlen(text) + 1));
    if (err)
        copies->size = size;
    return err;
}
