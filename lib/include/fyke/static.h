/*
 * Static files: serves a folder over HTTP, with types, index pages, ETags and dates, ranges, and
 * precompressed siblings. No path, encoding or symbolic link leads out of the folder, and only
 * regular files are served. A file that changes is served as it was for at most a second.
 */
#ifndef FYKE_STATIC_H
#define FYKE_STATIC_H

#include <fyke/http.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Zero is the default in each field but the first. */
typedef struct {
    const char *root;          /* the folder. It may be a link, and that may be replaced */
    const char *index;         /* the file for a path that ends with a slash; "index.html" */
    const char *cache_control; /* "no-cache", so clients ask whether their copy is still good */
    bool dotfiles;    /* serve names that start with a dot; /.well-known/ is served in any case */
    bool fallthrough; /* leave a request unanswered if it would get 404 or 405 */

    /* The type of a file, as constant text; or NULL for the usual one of its extension. */
    const char *(*content_type)(fk_bytes path);

    uint64_t reserved_[4];
} fk_static_options;

/*
 * A stage after the HTTP codec or a router, named "static". It answers every request, except that
 * with `fallthrough` it passes on those that are not for a file. It has no state.
 */
fk_stage fk_static_files(const fk_static_options *options);

/*
 * The same from any handler or route, for the file at `path`, which is percent-encoded and starts
 * with a slash. Returns whether it has answered, which is always so without `fallthrough`.
 * It uses the loop's cache, so it is not for an offloaded handler.
 */
bool fk_static_serve(fk_ctx *ctx, const fk_http_request *request, fk_bytes path,
                     const fk_static_options *options);

#ifdef __cplusplus
}
#endif

#endif
