#include "worker/gateway/redis/cluster/stage.h"

#include "worker/gateway/redis/cluster/merge.h"
#include "worker/gateway/redis/cluster/share.h"

#include <errno.h>
#include <sys/param.h>

static void count_done(void *arg)
{
    struct stage *stage = arg;

    if (--stage->pending == 0)
        fk_task_queue(stage->topology->owner.loop, stage->on_done);
}

static bool make_room(struct stage *stage, size_t parts, size_t errands)
{
    stage->parts = fk_alloc(parts * sizeof *stage->parts);
    stage->errands = fk_alloc(errands * sizeof *stage->errands);
    if (!stage->parts || !stage->errands || stage->rewritten.failed)
        stage->err = -ENOBUFS;
    return !stage->err;
}

static struct errand *add_errand(struct stage *stage, int slot)
{
    struct errand *errand = &stage->errands[stage->errand_count++];

    *errand = (struct errand){
        .topology = stage->topology,
        .slot = slot,
        .can_transact = stage->can_transact,
        .done = count_done,
        .arg = stage,
    };
    stage->pending++;
    return errand;
}

static void add_part(struct stage *stage, struct errand *errand, struct part part)
{
    struct part *added = &stage->parts[stage->part_count++];

    *added = part;
    *(errand->first ? &errand->last->next : &errand->first) = added;
    errand->last = added;
}

/*
 * `places` has each slot's place among the errands. It needs no clearing between stages: a stale
 * place is beyond the errands, or holds one for another slot.
 */
static struct errand *errand_for(struct stage *stage, int slot)
{
    static uint16_t places[SLOT_COUNT + 1];
    uint16_t *place = &places[slot - NO_SLOT];

    if (*place < stage->errand_count && stage->errands[*place].slot == slot)
        return &stage->errands[*place];
    *place = (uint16_t)stage->errand_count;
    return add_errand(stage, slot);
}

/* Each key gets a command of its own, which starts with the next value of `heads`. */
static void add_each_key(struct stage *stage, const struct plan *plan, fk_bytes *heads)
{
    struct frame frame = frame_open(plan->command);
    fk_bytes rest = *heads;

    fk_resp_next(&rest);
    frame_next(&rest);
    fk_bytes head = fk_slice(*heads, 0, heads->len - rest.len);
    *heads = rest;
    while (frame.args.len) {
        struct part part = { .command = head, .key = fk_resp_next_value(&frame.args) };
        fk_bytes key = part.key;
        add_part(stage, errand_for(stage, slot_of_key(frame_next(&key))), part);
    }
}

static void send_by_slot(struct stage *stage)
{
    const struct plan *end = stage->plans + stage->plan_count;
    size_t parts = 0;

    for (const struct plan *plan = stage->plans; plan < end; plan++) {
        parts += plan->part_count;
        if (plan->reach == REACH_EACH_KEY) {
            fk_bytes name = frame_open(plan->command).name;
            fk_buf_printf(&stage->rewritten, "*2\r\n$%zu\r\n%.*s\r\n", name.len, (int)name.len,
                          name.ptr);
        }
    }
    if (!make_room(stage, parts, MIN(parts, SLOT_COUNT)))
        return;

    fk_bytes heads = fk_buf_bytes(&stage->rewritten);
    for (const struct plan *plan = stage->plans; plan < end; plan++) {
        struct part whole = { .command = plan->command,
                              .members = plan->members,
                              .runs_code = plan->runs_code };
        if (plan->reach == REACH_EACH_KEY)
            add_each_key(stage, plan, &heads);
        else
            add_part(stage, errand_for(stage, plan->slot), whole);
    }
    for (size_t i = 0; i < stage->errand_count; i++)
        errand_start(&stage->errands[i], NULL);
}

static void send_part(struct stage *stage, struct node *node, struct part part)
{
    struct errand *errand = add_errand(stage, NO_SLOT);

    add_part(stage, errand, part);
    errand_start(errand, node);
}

/* Any questions about shares are the second half of the parts. */
static void send_to(struct stage *stage, struct node *const *nodes, size_t count, fk_bytes command)
{
    if (!make_room(stage, 2 * count, 2 * count))
        return;
    for (size_t i = 0; i < count; i++)
        send_part(stage, nodes[i], (struct part){ .command = command });
    for (size_t i = 0; i < count && stage->plans->covers_all_keys; i++)
        send_part(stage, nodes[i],
                  (struct part){ .command = SHARE_QUESTION, .share = nodes[i]->share });
}

static void send_to_masters(struct stage *stage)
{
    const struct topology *topology = stage->topology;

    if (topology->master_count == 0)
        stage->err = -EHOSTDOWN;
    else
        send_to(stage, topology->masters, topology->master_count, stage->plans->command);
}

static void send_scan(struct stage *stage)
{
    struct node *node =
        scan_step(&stage->scan, stage->topology, stage->plans->command, &stage->rewritten);

    if (node)
        send_to(stage, &node, 1, fk_buf_bytes(&stage->rewritten));
    else
        stage->refusal = "-ERR the cluster has changed since this SCAN began: start again at 0\r\n";
}

static void on_map(void *arg, int err)
{
    struct stage *stage = arg;

    if (err || !stage->topology->is_whole)
        stage->err = err ? err : -EHOSTDOWN;
    else if (stage->plans->reach == REACH_SCAN)
        send_scan(stage);
    else
        send_to_masters(stage);
    count_done(stage);
}

/* No redirect would tell a command without keys that it has missed a new master. */
static void fetch_map(struct stage *stage)
{
    stage->err = topology_fetch(stage->topology, on_map, stage);
    stage->pending += !stage->err;
}

static void start_scan(struct stage *stage)
{
    if (!scan_read(&stage->scan, stage->plans->command))
        stage->refusal = "-ERR invalid cursor\r\n";
    else if (scan_needs_map(&stage->scan, stage->topology))
        fetch_map(stage);
    else
        send_scan(stage);
}

static bool has_keys(const struct plan *plan)
{
    return plan->reach == REACH_FIRST_KEY || plan->reach == REACH_EACH_KEY;
}

static bool go_together(const struct plan *a, const struct plan *b)
{
    return has_keys(a) ? has_keys(b) : a->reach == REACH_ANY_NODE && b->reach == REACH_ANY_NODE;
}

void stage_start(struct stage *stage, const struct plan *plans, size_t count)
{
    stage->plans = plans;
    stage->plan_count = 1;
    while (stage->plan_count < count && go_together(plans, &plans[stage->plan_count]))
        stage->plan_count++;

    stage->pending = 1;
    if (plans->reach == REACH_REFUSED)
        stage->refusal = plans->refusal;
    else if (plans->reach == REACH_SCAN)
        start_scan(stage);
    else if (plans->merge == MERGE_ANY_SUCCESS) /* a node that needs a KILL gives no map */
        send_to_masters(stage);
    else if (plans->reach == REACH_EACH_MASTER)
        fetch_map(stage);
    else
        send_by_slot(stage);
    count_done(stage);
}

void stage_cancel(struct stage *stage)
{
    for (size_t i = 0; i < stage->errand_count; i++)
        errand_cancel(&stage->errands[i]);
}

/* A transaction's commands get the replies that one Redis would have given. */
static void report(const struct plan *plan, int err, fk_bytes reply, fk_redis_frame_fn *done,
                   void *arg)
{
    for (size_t i = 1; i < plan->members; i++)
        done(arg, err, err ? reply : i == 1 ? FK_LIT("+OK\r\n") : FK_LIT("+QUEUED\r\n"));
    done(arg, err, reply);
}

static int check_shares(const struct stage *stage)
{
    int err = 0;

    for (size_t i = stage->part_count / 2; i < stage->part_count && !err; i++) {
        const struct part *part = &stage->parts[i];
        err = part->err ? -EINPROGRESS : share_check(part->share, part->reply);
    }
    if (err == -ESTALE)
        topology_mark_stale(stage->topology);
    return err;
}

static void report_parts(const struct stage *stage, const struct plan *plan,
                         const struct part *parts, fk_redis_frame_fn *done, void *arg)
{
    fk_buf merged = { 0 };
    int err = parts->err;

    if (plan->reach == REACH_FIRST_KEY || plan->reach == REACH_ANY_NODE) {
        report(plan, err, parts->reply, done, arg);
        return;
    }
    if (plan->reach == REACH_EACH_KEY)
        err = merge_parts(&merged, plan->merge, parts, plan->part_count);
    else if (plan->reach == REACH_EACH_MASTER)
        err = merge_parts(&merged, plan->merge, parts,
                          stage->part_count / (plan->covers_all_keys ? 2 : 1));
    else if (!err)
        scan_put_reply(stage->scan, parts->reply, &merged);
    if (merged.failed)
        err = -ENOMEM;
    if (!err && plan->covers_all_keys && fk_buf_bytes(&merged).ptr[0] != '-')
        err = check_shares(stage);
    done(arg, err, err ? FK_LIT("") : fk_buf_bytes(&merged));
    fk_buf_clear(&merged);
}

size_t stage_finish(struct stage *stage, fk_redis_frame_fn *done, void *arg)
{
    size_t count = stage->plan_count;
    size_t next_part = 0;

    for (const struct plan *plan = stage->plans; plan < stage->plans + count; plan++) {
        if (stage->err || stage->refusal)
            report(plan, stage->err, fk_text(stage->err ? "" : stage->refusal), done, arg);
        else
            report_parts(stage, plan, &stage->parts[next_part], done, arg);
        next_part += plan->part_count;
    }
    for (size_t i = 0; i < stage->part_count; i++)
        fk_drop(&stage->parts[i].reply);
    fk_free(stage->parts);
    fk_free(stage->errands);
    fk_buf_clear(&stage->rewritten);
    *stage = (struct stage){ .topology = stage->topology,
                             .can_transact = stage->can_transact,
                             .on_done = stage->on_done };
    return count;
}
