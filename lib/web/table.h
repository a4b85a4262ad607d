/* A compiled table of routes, and the search in it. */
#ifndef LIB_WEB_TABLE_H
#define LIB_WEB_TABLE_H

#include <fyke/router.h>

/*
 * A route, with its pattern taken apart. In its key, one byte that no path holds stands for each
 * ":name", and another for "*".
 */
struct route_entry {
    fk_route route;
    fk_bytes method; /* empty for any */
    const char *key;
    size_t param_count;
    size_t slash_count;
    bool has_wildcard;
};

/* The routes of one key, ordered by method. */
struct route_set {
    const struct route_entry *entries;
    size_t count;
};

/* A node of a radix tree over the keys. The path has its text, and then goes on as follows. */
struct route_node {
    const char *text; /* all since the path's start or its last parameter, so the parent's too */
    size_t len;
    struct route_set here;     /* if the path ends */
    const fk_route *get;       /* what a guess finds among those for GET */
    struct route_set wildcard; /* whatever follows */
    struct route_node *param;  /* after a segment of any text */
    unsigned first_byte, child_count;
    struct route_node *children[]; /* by the next byte, from `first_byte` on; may be NULL */
};

struct fk_route_table {
    fk_route_table *next;
    struct route_node *root;
    struct route_entry *entries; /* ordered by key and method */
    size_t count;
    fk_route *given;   /* the routes in their first order, which own the patterns */
    fk_bytes *methods; /* each that a route names, once */
    size_t method_count;
};

/* The route for a path whose escapes are decoded, or NULL. It stores views of the path in `params`.
 */
const struct route_entry *fk__route_table_find(const fk_route_table *table, fk_bytes method,
                                               fk_bytes path, fk_bytes *params);

/*
 * The same for the usual request, at a fraction of the cost. It never goes back, and gives up with
 * NULL at a "*", an escape, a parameter that starts with a dot, or a route that needs more than
 * a call of its function.
 */
const fk_route *fk__route_table_guess(const fk_route_table *table, const fk_http_request *request,
                                      fk_bytes *params);

#endif
