#include "worker/gateway/cluster/node.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

struct call {
    struct node *node;
    fk_redis_frame_fn *done;
    void *arg;
    size_t replies_due;
};

int node_open_link(const struct node_owner *owner, fk_redis **out, fk_redis_options options)
{
    options.tls = fk_redis_url_has_tls(options.url) ? owner->tls : NULL;
    if (!options.timeout)
        options.timeout = owner->timeout;
    return fk_redis_open(out, owner->loop, &options);
}

struct node *node_new(struct node_owner *owner, const char *url)
{
    size_t size = strlen(url) + 1;
    struct node *node = calloc(1, sizeof *node + size);

    if (node) {
        node->owner = owner;
        memcpy(node->url, url, size);
    }
    return node;
}

void node_hang_up(struct node *node)
{
    fk_redis_close(node->redis);
    node->redis = NULL;
    node->is_down = false;
}

static void on_link(void *arg, bool up)
{
    struct node *node = arg;

    node->is_down = !up;
    if (!up)
        node->owner->on_loss(node->owner->arg);
}

static void note_problem(struct node *node, const char *problem)
{
    snprintf(node->owner->problem, sizeof node->owner->problem, "%s", problem);
    node->owner->on_loss(node->owner->arg);
}

static void on_probe(void *arg, int err, fk_bytes reply)
{
    struct node *node = arg;

    (void)reply;
    node->is_silent = err == -ETIMEDOUT && fk_redis_send(node->redis, on_probe, node,
                                                         FK_LIT("*1\r\n$4\r\nPING\r\n"), 1) == 0;
}

static void on_reply(void *arg, int err, fk_bytes reply)
{
    struct call call = *(struct call *)arg;
    struct node *node = call.node;
    bool is_last = --((struct call *)arg)->replies_due == 0;

    if (err == -ENOTCONN) {
        node->is_down = true;
        note_problem(node, fk_redis_problem(node->redis));
    } else if (err == -ETIMEDOUT && !node->is_silent) {
        on_probe(node, err, reply);
        note_problem(node, "it has stopped answering");
    }
    if (is_last)
        fk_free(arg);
    if (call.done)
        call.done(call.arg, err, reply);
    node->calls -= is_last;
}

static int open_link(struct node *node)
{
    fk_redis_options options = { .url = node->url, .on_link = on_link, .arg = node };

    return node->redis ? 0 : node_open_link(node->owner, &node->redis, options);
}

int node_send(struct node *node, fk_redis_frame_fn *done, void *arg, fk_bytes commands,
              size_t count)
{
    if (node->owner->closed)
        return -ECANCELED;
    if (node->is_silent) {
        note_problem(node, "it has stopped answering");
        return -ENOTCONN;
    }

    struct call *call = fk_alloc(sizeof *call);
    int err = call ? open_link(node) : -ENOMEM;
    if (!err)
        err = fk_redis_send(node->redis, on_reply, call, commands, count);
    if (err) {
        fk_free(call);
        return err;
    }
    *call = (struct call){ .node = node, .done = done, .arg = arg, .replies_due = count };
    node->calls++;
    node->used_at = fk_loop_now(node->owner->loop);
    return 0;
}
