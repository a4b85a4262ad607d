/* Matching the listeners that a configuration asks for with those that are open. */
#include "master/estate/deed.h"

#include <stdio.h>
#include <string.h>

int fk__deed_draw_up(fk__deed *deed, const fk_listener *listener, bool is_main)
{
    *deed = (fk__deed){ 0 };
    for (const fk_stage *stage = listener->pipeline; !is_main && stage->handler; stage++)
        snprintf(deed->role, sizeof deed->role, "+%s",
                 stage->handler->name ? stage->handler->name : "");
    int found = fk_address_resolve(&deed->asked, 1, listener->address);
    deed->address = deed->asked;
    return found < 0 ? found : 0;
}

static bool is_same(const fk_address *left, const fk_address *right)
{
    return left->len == right->len && memcmp(&left->local, &right->local, left->len) == 0;
}

/* Port 0 can be asked for many times over, so there the role has to agree too. */
static bool fits(const fk__deed *deed, const fk__deed *open)
{
    return is_same(&deed->asked, &open->address) ||
           (is_same(&deed->asked, &open->asked) && strcmp(deed->role, open->role) == 0);
}

const fk__record *fk__deed_register(fk__deed *deed, fk__estate *estate, uint32_t *last_id)
{
    fk__record *record = fk__estate_first(estate, FK__RECORD_LISTENER);
    while (record && (record->claimed || !fits(deed, (const void *)record->data)))
        record = fk__estate_next(record);

    const fk__deed *open = record ? (const void *)record->data : NULL;
    if (open) {
        record->claimed = true;
        deed->address = open->address;
    }
    if (open && strcmp(deed->role, open->role) == 0)
        deed->id = open->id;
    else if (*deed->role)
        deed->id = ++*last_id;
    return record;
}
