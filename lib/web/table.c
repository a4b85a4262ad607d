/*
 * Compiles routes into a radix tree, and searches it. A search follows one branch, however many
 * routes there are, unless it has to go back and try a ":name" or a "*" in place of text. It visits
 * no node twice.
 *
 * Tables are shared by all channels and threads, so adding a router to a channel costs nothing.
 */
#include "lib/web/table.h"

#include "lib/web/field.h"

#include <fyke/log.h>

#include <endian.h>
#include <pthread.h>
#include <stdlib.h>

/* The bytes of a key that are not text. They sort before all text, and after the key's end. */
enum { WILDCARD = 1, PARAM = 2 };

enum { WORD_SIZE = sizeof(uint64_t), TWO_WORDS = 2 * WORD_SIZE };

/* Searching. */

static const struct route_entry *pick_named(struct route_set set, const fk_bytes *method)
{
    for (size_t i = 0; i < set.count; i++)
        if (fk_equal(set.entries[i].method, *method))
            return &set.entries[i];
    return NULL;
}

static const struct route_entry *pick(struct route_set set, const fk_bytes *method)
{
    static const fk_bytes get = FK_LIT_INIT("GET"), any = FK_LIT_INIT("");
    const struct route_entry *entry = pick_named(set, method);

    if (!entry && fk_equal(*method, FK_LIT("HEAD")))
        entry = pick_named(set, &get);
    return entry ? entry : pick_named(set, &any);
}

static inline const struct route_node *child_at(const struct route_node *node, char byte)
{
    unsigned index = (unsigned char)byte - node->first_byte;

    return index < node->child_count ? node->children[index] : NULL;
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than the tree
static const struct route_entry *search(const struct route_node *node, fk_bytes path,
                                        const fk_bytes *method, fk_bytes *params)
{
    if (!node || !fk_starts_with(path, fk_view(node->text, node->len)))
        return NULL;

    fk_bytes rest = fk_skip(path, node->len), segment;
    const struct route_entry *found =
        rest.len ? search(child_at(node, rest.ptr[0]), path, method, params)
                 : pick(node->here, method);

    if (!found && node->param) {
        fk_split(&(fk_bytes){ rest.ptr, rest.len, rest.owner }, '/', &segment);
        *params = segment;
        if (segment.len > 0)
            found = search(node->param, fk_skip(rest, segment.len), method, params + 1);
    }
    if (!found && node->wildcard.count > 0) {
        *params = rest;
        found = pick(node->wildcard, method);
    }
    return found;
}

const struct route_entry *fk__route_table_find(const fk_route_table *table, fk_bytes method,
                                               fk_bytes path, fk_bytes *params)
{
    return search(table->root, path, &method, params);
}

const fk_route *fk_route_find(const fk_route_table *table, fk_bytes method, fk_bytes path)
{
    fk_bytes params[FK_ROUTE_MAX_PARAMS];
    const struct route_entry *entry = search(table->root, path, &method, params);

    return entry ? &entry->route : NULL;
}

/* Guessing. It reads whole words, since a call of memcmp() or memchr() would cost more. */

static inline bool same_word(const char *a, const char *b)
{
    return memcmp(a, b, WORD_SIZE) == 0;
}

static inline bool starts_with_text(const char *at, const struct route_node *node)
{
    const char *text = node->text;
    size_t len = node->len;

    for (; __builtin_expect(len > TWO_WORDS, false); len -= WORD_SIZE)
        if (!same_word(at + len - WORD_SIZE, text + len - WORD_SIZE))
            return false;
    if (len >= WORD_SIZE)
        return same_word(at, text) && same_word(at + len - WORD_SIZE, text + len - WORD_SIZE);
    for (size_t i = 0; i < len; i++)
        if (at[i] != text[i])
            return false;
    return true;
}

/* A little-endian word with all bits set in place of each slash and percent sign. */
static inline uint64_t stops_at(const char *word)
{
    char __attribute__((vector_size(WORD_SIZE))) bytes;

    memcpy(&bytes, word, WORD_SIZE);
    return le64toh((uint64_t)((bytes == '/') | (bytes == '%')));
}

/* How many of the path's last `left` bytes follow a parameter that starts with them. */
static inline size_t after_param(const char *end, size_t left, bool has_word)
{
    uint64_t stops;

    if (!has_word) {
        while (left > 0 && *(end - left) != '/' && *(end - left) != '%')
            left--;
        return left;
    }
    for (; __builtin_expect(left > WORD_SIZE, false); left -= WORD_SIZE)
        if ((stops = stops_at(end - left)))
            return left - (size_t)__builtin_ctzll(stops) / 8;
    stops = stops_at(end - WORD_SIZE) >> (8 * (WORD_SIZE - left));
    return stops ? left - (size_t)__builtin_ctzll(stops) / 8 : 0;
}

// NOLINTBEGIN(misc-no-recursion): once for each parameter
static const struct route_node *follow_rest(const struct route_node *node, const char *at,
                                            size_t left, fk_bytes *params);

/*
 * The node at which a path ends, or NULL. As in a PATRICIA tree, it goes down by the bytes in which
 * keys differ, and then checks all the text at once.
 */
__attribute__((always_inline)) static inline const struct route_node *
follow(const struct route_node *node, const char *at, size_t left, fk_bytes *params)
{
    const struct route_node *child;

    while (node->len < left && (child = child_at(node, at[node->len])))
        node = child;
    if (node->len > left || !starts_with_text(at, node))
        return NULL;
    if (node->len == left)
        return node;

    const char *start = at + node->len, *end = at + left;
    if (!node->param || *start == '.')
        return NULL;
    size_t rest = after_param(end, left - node->len, left >= WORD_SIZE);
    *params = fk_view(start, left - node->len - rest);
    if (rest == 0)
        return node->param->len == 0 ? node->param : NULL;
    return params->len > 0 ? follow_rest(node->param, end - rest, rest, params + 1) : NULL;
}

/* As a loop in follow(), this would make every path pay for more registers. */
__attribute__((noinline)) static const struct route_node *
follow_rest(const struct route_node *node, const char *at, size_t left, fk_bytes *params)
{
    return follow(node, at, left, params);
}
// NOLINTEND(misc-no-recursion)

/* The route, if it needs nothing but a call of its function. */
static const fk_route *if_plain(const struct route_entry *entry)
{
    return entry && entry->route.serve && !entry->route.form && !entry->route.upload ? &entry->route
                                                                                     : NULL;
}

const fk_route *fk__route_table_guess(const fk_route_table *table, const fk_http_request *request,
                                      fk_bytes *params)
{
    const struct route_node *node =
        follow(table->root, request->path.ptr, request->path.len, params);

    if (!node)
        return NULL;
    return fk_equal(request->method, FK_LIT("GET")) ? node->get
                                                    : if_plain(pick(node->here, &request->method));
}

/* Patterns. */

static void require(bool holds, const fk_route *route, const char *otherwise)
{
    if (!holds) {
        fk_log(FK_LOG_ERROR, "router: the route \"%s\" %s", route->pattern, otherwise);
        abort();
    }
}

/* Appends a segment to a key, and returns the key's new end. */
static char *put_segment(struct route_entry *entry, char *key, fk_bytes segment)
{
    const fk_route *route = &entry->route;

    require(!entry->has_wildcard, route, "goes on after its *");
    entry->slash_count++;
    *key++ = '/';
    entry->has_wildcard = fk_equal(segment, FK_LIT("*"));
    if (!entry->has_wildcard && !fk_starts_with(segment, FK_LIT(":"))) {
        require(!web_contains(segment, '*'), route, "has a * that is not a whole segment");
        return mempcpy(key, segment.ptr, segment.len);
    }
    require(entry->has_wildcard || web_is_token(fk_skip(segment, 1)), route,
            "needs a name after its colon");
    require(++entry->param_count <= FK_ROUTE_MAX_PARAMS, route, "has too many parameters");
    *key++ = entry->has_wildcard ? WILDCARD : PARAM;
    return key;
}

/* `key` has room for the whole pattern. */
static struct route_entry parse(const fk_route *route, char *key)
{
    struct route_entry entry = { .route = *route, .method = FK_LIT(""), .key = key };
    fk_bytes path = fk_text(route->pattern), segment;

    require(web_is_printable(path), route, "has a control character");
    require(fk_starts_with(path, FK_LIT("/")) ||
                (fk_split(&path, ' ', &entry.method) && web_is_token(entry.method) &&
                 fk_starts_with(path, FK_LIT("/"))),
            route, "is not like \"GET /path\" or \"/path\"");
    require(!web_contains(path, '?') && !web_contains(path, '%'), route,
            "has a query or an escape: write the decoded path alone");

    for (bool more = fk_split(&path, '/', &segment); more;) {
        more = fk_split(&path, '/', &segment);
        key = put_segment(&entry, key, segment);
    }
    *key = '\0';
    require(route->serve || (!route->form && !route->upload), route,
            "needs a function for its form or upload");
    require(!route->strip || (!route->serve && entry.has_wildcard), route,
            "can have `strip` only with a * and no function");
    return entry;
}

/* Building. */

static int compare_entries(const void *left, const void *right)
{
    const struct route_entry *a = left, *b = right;
    int order = strcmp(a->key, b->key);

    if (order == 0 && a->method.len != b->method.len)
        order = a->method.len < b->method.len ? -1 : 1;
    return order ? order : memcmp(a->method.ptr, b->method.ptr, a->method.len);
}

static unsigned byte_at(const struct route_entry *entry, size_t depth)
{
    return (unsigned char)entry->key[depth];
}

/* Takes the first entries of a set that have this byte at this depth. There may be none. */
static struct route_set take_group(struct route_set *rest, size_t depth, unsigned byte)
{
    struct route_set group = { rest->entries, 0 };

    while (group.count < rest->count && byte_at(&rest->entries[group.count], depth) == byte)
        group.count++;
    *rest = (struct route_set){ rest->entries + group.count, rest->count - group.count };
    return group;
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than the tree
static void free_node(struct route_node *node)
{
    for (size_t i = 0; node && i < node->child_count; i++)
        free_node(node->children[i]);
    if (node)
        free_node(node->param);
    free(node);
}

/*
 * The node for keys that are the same up to `depth`, or NULL if there are none. Its text begins at
 * `start`.
 */
// NOLINTNEXTLINE(misc-no-recursion): no deeper than a pattern is long
static struct route_node *build(struct route_set set, size_t start, size_t depth, bool *failed)
{
    if (set.count == 0)
        return NULL;

    const struct route_entry *last = &set.entries[set.count - 1];
    while (byte_at(last, depth) > PARAM && byte_at(last, depth) == byte_at(set.entries, depth))
        depth++;

    struct route_set here = take_group(&set, depth, '\0');
    struct route_set wildcard = take_group(&set, depth, WILDCARD);
    struct route_set param = take_group(&set, depth, PARAM);
    unsigned first = set.count ? byte_at(set.entries, depth) : 0;
    unsigned count = set.count ? byte_at(last, depth) - first + 1 : 0;
    struct route_node *node = malloc(sizeof *node + count * sizeof *node->children);

    *failed |= !node;
    if (!node)
        return NULL;
    *node = (struct route_node){ .text = last->key + start,
                                 .len = depth - start,
                                 .here = here,
                                 .get = if_plain(pick(here, &(fk_bytes)FK_LIT_INIT("GET"))),
                                 .wildcard = wildcard,
                                 .param = build(param, depth + 1, depth + 1, failed),
                                 .first_byte = first,
                                 .child_count = count };
    for (unsigned i = 0; i < count; i++)
        node->children[i] = build(take_group(&set, depth, first + i), start, depth + 1, failed);
    return node;
}

static void add_method(fk_route_table *table, fk_bytes method)
{
    for (size_t i = 0; i < table->method_count; i++)
        if (fk_equal(table->methods[i], method))
            return;
    if (method.len > 0)
        table->methods[table->method_count++] = method;
}

/* The table, its lists and its texts are one allocation. */
static fk_route_table *new_table(const fk_route *routes, size_t count)
{
    enum { ROW = sizeof(struct route_entry) + sizeof(fk_route) + 2 * sizeof(fk_bytes) };
    size_t size = sizeof(fk_route_table) + count * ROW;

    for (size_t i = 0; i < count; i++)
        size += 2 * (strlen(routes[i].pattern) + 1);

    fk_route_table *table = calloc(1, size);
    if (!table)
        return NULL;
    table->count = count;
    table->entries = (struct route_entry *)(table + 1);
    table->given = (fk_route *)(table->entries + count);
    table->methods = (fk_bytes *)(table->given + count);

    char *text = (char *)(table->methods + 2 * count);
    for (size_t i = 0; i < count; i++) {
        size_t len = strlen(routes[i].pattern) + 1;

        table->given[i] = routes[i];
        table->given[i].pattern = memcpy(text, routes[i].pattern, len);
        table->entries[i] = parse(&table->given[i], text + len);
        text += 2 * len;
        add_method(table, table->entries[i].method);
        if (fk_equal(table->entries[i].method, FK_LIT("GET")))
            add_method(table, FK_LIT("HEAD"));
    }
    return table;
}

static fk_route_table *compile(const fk_route *routes, size_t count)
{
    fk_route_table *table = new_table(routes, count);
    bool failed = false;

    if (!table)
        return NULL;
    qsort(table->entries, count, sizeof *table->entries, compare_entries);
    for (size_t i = 1; i < count; i++)
        require(compare_entries(&table->entries[i - 1], &table->entries[i]) != 0,
                &table->entries[i].route, "takes the same requests as another");

    table->root = build((struct route_set){ table->entries, count }, 0, 0, &failed);
    if (!failed)
        return table;
    free_node(table->root);
    free(table);
    return NULL;
}

/* Sharing. */

static bool is_table_of(const fk_route_table *table, const fk_route *routes, size_t count)
{
    for (size_t i = 0; i < count && table->count == count; i++) {
        const fk_route *a = &table->given[i], *b = &routes[i];

        if (strcmp(a->pattern, b->pattern) != 0 || a->serve != b->serve || a->arg != b->arg ||
            a->form != b->form || a->strip != b->strip || a->upload != b->upload)
            return false;
    }
    return table->count == count;
}

const fk_route_table *fk_route_table_of(const fk_route *routes)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static fk_route_table *tables;
    size_t count = 0;

    while (routes[count].pattern)
        count++;
    assert(count > 0 && "a router has a route");

    pthread_mutex_lock(&lock);
    fk_route_table *table = tables;
    while (table && !is_table_of(table, routes, count))
        table = table->next;
    if (!table && (table = compile(routes, count))) {
        table->next = tables;
        tables = table;
    }
    pthread_mutex_unlock(&lock);
    return table;
}
