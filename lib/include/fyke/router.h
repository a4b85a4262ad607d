/*
 * A router: a stage after the HTTP codec that gives each request to a function, by a table.
 *
 * A pattern is a method, a space and a path, or just a path for any method. A segment ":name"
 * matches any one segment that is not empty. A last segment "*" matches all the rest, if any.
 * The order of the table does not matter: from the left, text wins over ":name", and that over "*".
 * A route for GET also serves HEAD.
 *
 * The router itself answers OPTIONS, and 404, 405 and what is malformed with {"error":"the cause"}.
 * It moves to another worker at any time, even during an upload.
 */
#ifndef FYKE_ROUTER_H
#define FYKE_ROUTER_H

#include <fyke/cookie.h>
#include <fyke/form.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { FK_ROUTE_MAX_PARAMS = 16 };

typedef struct fk_route fk_route;

/* Lent, with all that it points to, until the route's function returns. */
typedef struct {
    const fk_http_request *http;
    const fk_route *route;
    const fk_bytes *params; /* decoded, in the order of the pattern */
    const fk_form *query;
    const fk_form *form; /* NULL unless the route has `form` or `upload` */
    fk_form *cookies;    /* private: see fk_route_cookie() */
} fk_route_request;

/* Zero is the default in each field. */
typedef struct {
    const char *folder; /* where the files are written; /var/tmp */
    size_t max_size;    /* a longer body gets 413; 1 GiB */
    size_t max_text;    /* so do more bytes of names and of fields that are not files; 1 MiB */
    size_t max_files;   /* and more files; 10 */
    uint64_t reserved_[4];
} fk_upload_options;

struct fk_route {
    const char *pattern; /* NULL ends a table */

    /*
     * Answers the request, now or later, by writing to `ctx`, which is the router's. Without this
     * function, the request goes on to the next stage.
     */
    void (*serve)(fk_ctx *ctx, const fk_route_request *request);
    void *arg; /* for that function */

    bool form;  /* the body must be a form, and is read in memory */
    bool strip; /* without `serve`: the next stage sees only the slash and what "*" matched */

    /*
     * The files of a multipart body are written to disk as they arrive, and `serve` is called at
     * the end. A body that is not a form is one file, in a field whose name is empty. The options
     * are read in place, so they must outlive the channels.
     */
    const fk_upload_options *upload;

    uint64_t reserved_[2];
};

/* A table of routes. It lasts as long as its block. For C++, see fyke/cxx.hpp. */
#ifndef __cplusplus
#define FK_ROUTES(...) ((const fk_route[]){ __VA_ARGS__, { .pattern = NULL } })
#endif

/*
 * The stage, named "router". The table is copied and compiled, once for all equal tables, and that
 * lasts as long as the process. A malformed pattern, or two routes for the same requests, is a bug
 * in the program: this logs it and aborts.
 */
fk_stage fk_router(const fk_route *routes);

/*
 * What ":name" matched, or with the name "*" what that did. The route must have it. It is the
 * client's text, and may hold a slash. A NUL, or ".." between slashes, has been refused with 400.
 */
fk_bytes fk_route_param(const fk_route_request *request, const char *name);

/* The decoded value of a cookie, or empty bytes if there is none or no memory to read it. */
fk_bytes fk_route_cookie(const fk_route_request *request, const char *name);

/*
 * Answers with 303, which sends a browser on to `location`, as after a form. It sets `cookie`
 * unless that is NULL. If the cookie is too long, the answer is 400.
 */
void fk_route_redirect(fk_ctx *ctx, const fk_route_request *request, const char *location,
                       const fk_cookie *cookie);

/* The rest is the stage's table, for a handler that must read paths in its own way. */

typedef struct fk_route_table fk_route_table;

/* Copies and compiles the routes, as fk_router() does. NULL without memory. */
const fk_route_table *fk_route_table_of(const fk_route *routes);

/* The table's copy of the route that matches, or NULL. The path is neither decoded nor checked. */
const fk_route *fk_route_find(const fk_route_table *table, fk_bytes method, fk_bytes path);

#ifdef __cplusplus
}
#endif

#endif
