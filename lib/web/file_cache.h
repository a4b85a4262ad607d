/* Opening the files below a folder, and each loop's cache of those that are open. */
#ifndef LIB_WEB_FILE_CACHE_H
#define LIB_WEB_FILE_CACHE_H

#include "lib/web/conditional.h"

#include <sys/stat.h>

enum { WEB_ETAG_SIZE = sizeof "\"0123456789abcdef-01234567-0123456789abcdef\"" };

/* A regular file, counted by its users and the cache. */
struct web_file {
    int fd; /* or -1 if the file is small, and so is in `content` */
    fk_buf content;
    struct stat status;
    const char *type; /* by its extension */
    struct web_validators validators;
    char date[WEB_DATE_SIZE];  /* for Last-Modified */
    unsigned missing_siblings; /* for users to note what they have looked for in vain */

    /* The rest is the cache's. */
    unsigned references;
    struct web_file *next;
    char etag[WEB_ETAG_SIZE];
    fk_bytes root, path;
    char text[];
};

/*
 * Opens `path` below `root`. Its segments are neither empty, "." nor "..", and it has no NUL.
 * Returns 0; -EISDIR; -ENOENT for what is missing, outside the root or not a regular file; or
 * another -errno. Pair with fk__web_file_release().
 */
int fk__web_file_open(struct web_file **out, fk_loop *loop, const char *root, fk_bytes path);
void fk__web_file_release(struct web_file *file);

#endif
