#include "worker/gateway/redis/cluster/plan.h"

static bool share_slot(fk_bytes keys, int slot)
{
    while (keys.len)
        if (slot_of_key(frame_next(&keys)) != slot)
            return false;
    return true;
}

struct plan plan_command(struct command_table *table, fk_bytes command)
{
    struct frame frame = frame_open(command);
    const struct command *entry = command_table_find(table, &frame);
    struct plan plan = {
        .command = command,
        .slot = NO_SLOT,
        .part_count = 1,
        .refusal = "-ERR this command is refused on a cluster: it would cover only one node\r\n",
    };

    if (!entry)
        return plan;
    plan.reach = entry->reach;
    plan.merge = entry->merge;
    plan.runs_code = entry->runs_code;
    plan.covers_all_keys = entry->covers_all_keys;
    plan.slot = slot_of_command(entry, &frame);
    if (plan.reach == REACH_EACH_KEY && share_slot(frame.args, plan.slot))
        plan.reach = REACH_FIRST_KEY;
    if (plan.reach == REACH_EACH_KEY)
        plan.part_count = frame.count - 1;
    if (plan.reach == REACH_FIRST_KEY && plan.slot == NO_SLOT)
        plan.reach = REACH_ANY_NODE;
    return plan;
}

/* Why a command cannot join a transaction that is bound for `slot` so far, or NULL. */
static const char *objection_to(const struct plan *member, int slot)
{
    if (member->reach == REACH_ANY_NODE)
        return NULL;
    if (member->reach == REACH_FIRST_KEY && (slot == NO_SLOT || slot == member->slot))
        return NULL;
    if (member->reach == REACH_FIRST_KEY || member->reach == REACH_EACH_KEY)
        return "-CROSSSLOT Keys in request don't hash to the same slot\r\n";
    return "-ERR a transaction runs on one node, and one of its commands concerns them all\r\n";
}

struct plan plan_transaction(struct command_table *table, fk_bytes commands, size_t count)
{
    struct plan plan = { .command = commands,
                         .reach = REACH_ANY_NODE,
                         .slot = NO_SLOT,
                         .part_count = 1,
                         .members = count };

    fk_resp_next_value(&commands);
    for (size_t i = 2; i < count && !plan.refusal; i++) {
        struct plan member = plan_command(table, fk_resp_next_value(&commands));
        plan.refusal = objection_to(&member, plan.slot);
        if (member.slot != NO_SLOT) {
            plan.reach = REACH_FIRST_KEY;
            plan.slot = member.slot;
        }
    }
    if (plan.refusal)
        plan.reach = REACH_REFUSED;
    return plan;
}
