/* Matching the listeners that a configuration asks for with those that are open. */
#include "master/listeners/binding.h"

#include "master/listeners/addresses.h"

#include <stdio.h>
#include <string.h>

void fk__binding_init(fk__binding *binding, const fk_listener *listener, const fk_address *address,
                      bool is_main)
{
    *binding = (fk__binding){ .asked = *address, .address = *address };
    for (const fk_stage *stage = listener->pipeline; !is_main && stage->handler; stage++)
        snprintf(binding->role, sizeof binding->role, "+%s",
                 stage->handler->name ? stage->handler->name : "");
}

/* Port 0 can be asked for many times over, so there the role has to agree too. */
static bool fits(const fk__binding *binding, const fk__binding *open)
{
    return fk__addresses_are_same(&binding->asked, &open->address) ||
           (fk__addresses_are_same(&binding->asked, &open->asked) &&
            strcmp(binding->role, open->role) == 0);
}

const fk__record *fk__binding_register(fk__binding *binding, fk__estate *estate, uint32_t *last_id)
{
    fk__record *record = fk__estate_first(estate, FK__RECORD_LISTENER);
    while (record && (record->claimed || !fits(binding, (const void *)record->data)))
        record = fk__estate_next(record);

    const fk__binding *open = record ? (const void *)record->data : NULL;
    if (open) {
        record->claimed = true;
        binding->address = open->address;
    }
    if (open && strcmp(binding->role, open->role) == 0)
        binding->id = open->id;
    else if (*binding->role)
        binding->id = ++*last_id;
    return record;
}
