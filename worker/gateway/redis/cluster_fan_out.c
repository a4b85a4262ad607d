/*
 * Each command becomes one or more fragments, and the fragments of a slot make one slot request.
 *
 * A command for all keys, such as DBSIZE, gets no redirect if a key is between two masters. So each
 * master is sent CLUSTER NODES right behind it. If the master has just the slots that the map gave
 * it, and none is migrating, then it held all their keys and no others.
 */
#include "worker/gateway/redis/cluster_fan_out.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#define CLUSTER_NODES "*2\r\n$7\r\nCLUSTER\r\n$5\r\nNODES\r\n"

static void count_done(void *arg)
{
    struct fan_out *fan_out = arg;

    if (--fan_out->pending == 0)
        fk_task_queue(fan_out->map->loop, fan_out->on_done);
}

static bool allocate(struct fan_out *fan_out, size_t fragments, size_t requests)
{
    fan_out->fragments = fk_alloc(fragments * sizeof *fan_out->fragments);
    fan_out->requests = fk_alloc(requests * sizeof *fan_out->requests);
    if (!fan_out->fragments || !fan_out->requests || fan_out->rewritten.failed)
        fan_out->err = -ENOBUFS;
    return !fan_out->err;
}

static struct slot_request *add_request(struct fan_out *fan_out, int slot)
{
    struct slot_request *request = &fan_out->requests[fan_out->request_count++];

    *request = (struct slot_request){
        .map = fan_out->map,
        .slot = slot,
        .done = count_done,
        .arg = fan_out,
    };
    fan_out->pending++;
    return request;
}

static void add_fragment(struct fan_out *fan_out, struct slot_request *request,
                         struct fragment fragment)
{
    struct fragment *added = &fan_out->fragments[fan_out->fragment_count++];

    *added = fragment;
    *(request->first ? &request->last->next : &request->first) = added;
    request->last = added;
}

/*
 * `indexes` has each slot's index among the requests. It needs no clearing between fan-outs: a
 * stale index is out of range, or points at another slot's request.
 */
static struct slot_request *request_for(struct fan_out *fan_out, int slot)
{
    static uint16_t indexes[SLOT_COUNT + 1];
    uint16_t *index = &indexes[slot - NO_SLOT];

    if (*index < fan_out->request_count && fan_out->requests[*index].slot == slot)
        return &fan_out->requests[*index];
    *index = (uint16_t)fan_out->request_count;
    return add_request(fan_out, slot);
}

/* Each key gets a command of its own, which starts with the next value of `prefixes`. */
static void add_each_key(struct fan_out *fan_out, const struct cluster_route *route,
                         fk_bytes *prefixes)
{
    struct frame frame = frame_open(route->command);
    fk_bytes rest = *prefixes;

    fk_resp_next(&rest);
    frame_next(&rest);
    fk_bytes prefix = fk_slice(*prefixes, 0, prefixes->len - rest.len);
    *prefixes = rest;
    while (frame.args.len) {
        struct fragment fragment = { .command = prefix, .key = fk_resp_next_value(&frame.args) };
        fk_bytes key = fragment.key;
        add_fragment(fan_out, request_for(fan_out, slot_of_key(frame_next(&key))), fragment);
    }
}

static void send_by_slot(struct fan_out *fan_out)
{
    const struct cluster_route *end = fan_out->routes + fan_out->route_count;
    size_t fragments = 0;

    for (const struct cluster_route *route = fan_out->routes; route < end; route++) {
        fragments += route->fragment_count;
        if (route->routing == ROUTING_EACH_KEY) {
            fk_bytes name = frame_open(route->command).name;
            fk_buf_printf(&fan_out->rewritten, "*2\r\n$%zu\r\n%.*s\r\n", name.len, (int)name.len,
                          name.ptr);
        }
    }
    if (!allocate(fan_out, fragments, MIN(fragments, SLOT_COUNT)))
        return;

    fk_bytes prefixes = fk_buf_bytes(&fan_out->rewritten);
    for (const struct cluster_route *route = fan_out->routes; route < end; route++) {
        struct fragment whole = { .command = route->command,
                                  .transaction_size = route->transaction_size,
                                  .runs_code = route->runs_code };
        if (route->routing == ROUTING_EACH_KEY)
            add_each_key(fan_out, route, &prefixes);
        else
            add_fragment(fan_out, request_for(fan_out, route->slot), whole);
    }
    for (size_t i = 0; i < fan_out->request_count; i++)
        slot_request_start(&fan_out->requests[i], NULL);
}

static void send_fragment(struct fan_out *fan_out, struct node *node, struct fragment fragment)
{
    struct slot_request *request = add_request(fan_out, NO_SLOT);

    add_fragment(fan_out, request, fragment);
    slot_request_start(request, node);
}

/* If the command covers all keys, the second half of the fragments are the ownership checks. */
static void send_to(struct fan_out *fan_out, struct node *const *nodes, size_t count,
                    fk_bytes command)
{
    if (!allocate(fan_out, 2 * count, 2 * count))
        return;
    for (size_t i = 0; i < count; i++)
        send_fragment(fan_out, nodes[i], (struct fragment){ .command = command });
    for (size_t i = 0; i < count && fan_out->routes->covers_all_keys; i++)
        send_fragment(fan_out, nodes[i],
                      (struct fragment){
                          .command = FK_LIT(CLUSTER_NODES),
                          .slots_digest = ((const struct cluster_node *)nodes[i])->slots_digest });
}

static void send_scan(struct fan_out *fan_out)
{
    struct node *node =
        scan_step(&fan_out->scan, fan_out->map, fan_out->routes->command, &fan_out->rewritten);

    if (node)
        send_to(fan_out, &node, 1, fk_buf_bytes(&fan_out->rewritten));
    else
        fan_out->error_reply =
            "-ERR the cluster has changed since this SCAN began: start again at 0\r\n";
}

static void on_map(void *arg, int err)
{
    struct fan_out *fan_out = arg;
    const struct topology *topology = fan_out->map->topology;

    if (err || !fan_out->map->is_complete || topology->master_count == 0)
        fan_out->err = err ? err : -EHOSTDOWN;
    else if (fan_out->routes->routing == ROUTING_SCAN)
        send_scan(fan_out);
    else
        send_to(fan_out, topology->masters, topology->master_count, fan_out->routes->command);
    count_done(fan_out);
}

/* Refresh the map first: a keyless command gets no redirect, so it could miss a new master. */
static void fetch_map(struct fan_out *fan_out)
{
    fan_out->err = slot_map_fetch(fan_out->map, on_map, fan_out);
    fan_out->pending += !fan_out->err;
}

static void start_scan(struct fan_out *fan_out)
{
    if (!scan_read(&fan_out->scan, fan_out->routes->command))
        fan_out->error_reply = "-ERR invalid cursor\r\n";
    else if (scan_needs_map(&fan_out->scan, fan_out->map))
        fetch_map(fan_out);
    else
        send_scan(fan_out);
}

static bool has_keys(const struct cluster_route *route)
{
    return route->routing == ROUTING_FIRST_KEY || route->routing == ROUTING_EACH_KEY;
}

static bool go_together(const struct cluster_route *a, const struct cluster_route *b)
{
    return has_keys(a) ? has_keys(b)
                       : a->routing == ROUTING_ANY_NODE && b->routing == ROUTING_ANY_NODE;
}

void fan_out_start(struct fan_out *fan_out, const struct cluster_route *routes, size_t count)
{
    fan_out->routes = routes;
    fan_out->route_count = 1;
    while (fan_out->route_count < count && go_together(routes, &routes[fan_out->route_count]))
        fan_out->route_count++;

    fan_out->pending = 1;
    if (routes->routing == ROUTING_REFUSED)
        fan_out->error_reply = routes->error_reply;
    else if (routes->routing == ROUTING_SCAN)
        start_scan(fan_out);
    else if (routes->routing == ROUTING_EACH_MASTER)
        fetch_map(fan_out);
    else
        send_by_slot(fan_out);
    count_done(fan_out);
}

void fan_out_cancel(struct fan_out *fan_out)
{
    for (size_t i = 0; i < fan_out->request_count; i++)
        slot_request_cancel(&fan_out->requests[i]);
}

/* Adds up integers' values, or arrays' lengths. */
static int64_t total_of(const struct fragment *fragments, size_t count)
{
    int64_t total = 0;

    for (size_t i = 0; i < count; i++) {
        fk_bytes reply = fragments[i].reply;
        total += fk_resp_next(&reply).number;
    }
    return total;
}

static void join(fk_buf *out, const struct fragment *fragments, size_t count)
{
    fk_buf_printf(out, "*%lld\r\n", (long long)total_of(fragments, count));
    for (size_t i = 0; i < count; i++) {
        fk_bytes elements = fragments[i].reply;
        fk_resp_next(&elements);
        fk_buf_put(out, elements);
    }
}

/* Arrays of :0 and :1 differ only in those digits. */
static void logical_and(fk_buf *out, const struct fragment *fragments, size_t count)
{
    fk_buf_put(out, fragments[0].reply);
    for (size_t i = 1; i < count; i++)
        for (size_t at = 0; at < fk_buf_len(out) && at < fragments[i].reply.len; at++)
            if (fragments[i].reply.ptr[at] == '0')
                out->start[at] = '0';
}

static fk_bytes pick_at_random(const struct fragment *fragments, size_t count)
{
    fk_bytes choice = fragments[0].reply;
    uint32_t seen = 0;

    for (size_t i = 0; i < count; i++) {
        fk_bytes reply = fragments[i].reply;
        if (fk_resp_next(&reply).kind != FK_RESP_NULL && arc4random_uniform(++seen) == 0)
            choice = fragments[i].reply;
    }
    return choice;
}

/* If the fragments' errors differ, the command may have run in part. */
static int error_of(const struct fragment *fragments, size_t count)
{
    for (size_t i = 1; i < count; i++)
        if (fragments[i].err != fragments[0].err)
            return fragments[i].err == -ETIMEDOUT || fragments[0].err == -ETIMEDOUT ? -ETIMEDOUT
                                                                                    : -EINPROGRESS;
    return fragments[0].err;
}

/* Merges the fragments' replies into one and returns 0, or an error if any fragment failed. */
static int merge_fragments(fk_buf *out, enum merge merge, const struct fragment *fragments,
                           size_t count)
{
    int err = error_of(fragments, count);
    if (err)
        return err;

    for (size_t i = 0; i < count; i++) {
        if (fragments[i].reply.ptr[0] == '-') {
            fk_buf_put(out, fragments[i].reply);
            return 0;
        }
    }
    if (merge == MERGE_SUM)
        fk_buf_printf(out, ":%lld\r\n", (long long)total_of(fragments, count));
    else if (merge == MERGE_JOIN)
        join(out, fragments, count);
    else if (merge == MERGE_AND)
        logical_and(out, fragments, count);
    else
        fk_buf_put(out,
                   merge == MERGE_RANDOM ? pick_at_random(fragments, count) : fragments[0].reply);
    return 0;
}

/* A transaction's commands get the replies that one Redis would have given. */
static void deliver(const struct cluster_route *route, int err, fk_bytes reply,
                    fk_redis_frame_fn *done, void *arg)
{
    for (size_t i = 1; i < route->transaction_size; i++)
        done(arg, err, err ? reply : i == 1 ? FK_LIT("+OK\r\n") : FK_LIT("+QUEUED\r\n"));
    done(arg, err, reply);
}

static int check_ownership(const struct fan_out *fan_out)
{
    int err = 0;

    for (size_t i = fan_out->fragment_count / 2; i < fan_out->fragment_count && !err; i++) {
        const struct fragment *fragment = &fan_out->fragments[i];
        err = fragment->err ? -EINPROGRESS
                            : slot_map_check_ownership(fragment->slots_digest, fragment->reply);
    }
    if (err == -ESTALE)
        slot_map_mark_stale(fan_out->map);
    return err;
}

static void deliver_merged(const struct fan_out *fan_out, const struct cluster_route *route,
                           const struct fragment *fragments, fk_redis_frame_fn *done, void *arg)
{
    fk_buf merged = { 0 };
    int err = fragments->err;

    if (route->routing == ROUTING_FIRST_KEY || route->routing == ROUTING_ANY_NODE) {
        deliver(route, err, fragments->reply, done, arg);
        return;
    }
    if (route->routing == ROUTING_EACH_KEY)
        err = merge_fragments(&merged, route->merge, fragments, route->fragment_count);
    else if (route->routing == ROUTING_EACH_MASTER)
        err = merge_fragments(&merged, route->merge, fragments,
                              fan_out->fragment_count / (route->covers_all_keys ? 2 : 1));
    else if (!err)
        scan_put_reply(fan_out->scan, fragments->reply, &merged);
    if (merged.failed)
        err = -ENOMEM;
    if (!err && route->covers_all_keys && !fk_starts_with(fk_buf_bytes(&merged), FK_LIT("-")))
        err = check_ownership(fan_out);
    done(arg, err, err ? FK_LIT("") : fk_buf_bytes(&merged));
    fk_buf_clear(&merged);
}

size_t fan_out_finish(struct fan_out *fan_out, fk_redis_frame_fn *done, void *arg)
{
    size_t count = fan_out->route_count;
    size_t next_fragment = 0;

    for (const struct cluster_route *route = fan_out->routes; route < fan_out->routes + count;
         route++) {
        if (fan_out->err || fan_out->error_reply)
            deliver(route, fan_out->err, fk_text(fan_out->err ? "" : fan_out->error_reply), done,
                    arg);
        else
            deliver_merged(fan_out, route, &fan_out->fragments[next_fragment], done, arg);
        next_fragment += route->fragment_count;
    }
    for (size_t i = 0; i < fan_out->fragment_count; i++)
        fk_drop(&fan_out->fragments[i].reply);
    fk_free(fan_out->fragments);
    fk_free(fan_out->requests);
    fk_buf_clear(&fan_out->rewritten);
    *fan_out = (struct fan_out){ .map = fan_out->map, .on_done = fan_out->on_done };
    return count;
}
