/* Matching the listeners that a configuration asks for with those that are open. */
#include "master/listeners/deed.h"

#include "master/listeners/addresses.h"

#include <stdio.h>
#include <string.h>

void fk__deed_draw_up(fk__deed *deed, const fk_listener *listener, const fk_address *address,
                      bool is_main)
{
    *deed = (fk__deed){ .asked = *address, .address = *address };
    for (const fk_stage *stage = listener->pipeline; !is_main && stage->handler; stage++)
        snprintf(deed->role, sizeof deed->role, "+%s",
                 stage->handler->name ? stage->handler->name : "");
}

/* Port 0 can be asked for many times over, so there the role has to agree too. */
static bool fits(const fk__deed *deed, const fk__deed *open)
{
    return fk__addresses_are_same(&deed->asked, &open->address) ||
           (fk__addresses_are_same(&deed->asked, &open->asked) &&
            strcmp(deed->role, open->role) == 0);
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
