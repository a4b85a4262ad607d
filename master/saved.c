/* Each part of the master writes and reads its own records, but for the ledger and the dispatcher.
 */
#include "master/saved.h"

#include "master/state.h"

#include <errno.h>
#include <string.h>

/* A connection that waits. Its state follows, unless that is in the second descriptor. */
struct waiting {
    uint32_t listener;
    uint64_t source;
    uint64_t state_size;
};

static int save_waiting(fk__estate *estate, const fk__handoff *handoff)
{
    struct {
        struct waiting waiting;
        char state[FK__HANDOFF_INLINE];
    } data = { .waiting = { handoff->listener, handoff->source, handoff->state_size } };
    bool has_file = fk__handoff_has_file(handoff);
    size_t state_size = has_file ? 0 : handoff->state_size;
    if (state_size > 0)
        memcpy(data.state, handoff->state, state_size);

    fk__record_fds fds = { has_file ? 2 : 1, { handoff->fd, handoff->state_fd } };
    return fk__estate_add(estate, FK__RECORD_WAITING, "", fds, &data,
                          sizeof data.waiting + state_size)
               ? 0
               : -ENOMEM;
}

static int restore_waiting(fk__dispatcher *dispatcher, const fk__record *record)
{
    const struct waiting *waiting = (const void *)record->data;
    size_t state_size = record->size - sizeof *waiting;
    fk__handoff handoff = { .fd = record->fds.at[0],
                            .listener = waiting->listener,
                            .source = waiting->source,
                            .state_size = waiting->state_size,
                            .state_fd = record->fds.at[1] };
    fk_bytes state = { .ptr = (const char *)(waiting + 1), .len = state_size };
    int err = state.len > 0 ? fk__handoff_set_state(&handoff, state) : 0;
    return err ? err : fk__dispatch_add(dispatcher, handoff);
}

int fk__master_save(fk_master *master)
{
    fk__estate *estate = &master->estate;
    if (!fk__estate_add(estate, FK__RECORD_LEDGER, "", FK__NO_FDS, &master->ledger,
                        sizeof master->ledger) ||
        fk__endpoints_save(&master->endpoints, estate) < 0 ||
        fk__companion_save(&master->companion, estate) < 0 ||
        fk__companion_save(&master->former_companion, estate) < 0)
        return -ENOMEM;

    int err = fk__crew_save(&master->crew, estate);
    for (size_t i = 0; i < master->dispatcher.count && !err; i++)
        err = save_waiting(estate, &master->dispatcher.waiting[i]);
    return err;
}

int fk__master_restore(fk_master *master)
{
    fk__estate *estate = &master->estate;
    int err = fk__crew_restore(&master->crew, estate);
    FK__EACH_RECORD (record, estate, FK__RECORD_COMPANION)
        err = err ? err
                  : fk__companion_restore(&master->companion, &master->former_companion, record);
    FK__EACH_RECORD (record, estate, FK__RECORD_WAITING)
        err = err ? err : restore_waiting(&master->dispatcher, record);
    if (!err)
        err = fk__endpoints_restore(&master->endpoints, estate, master->loop, &master->dispatcher);
    if (!err)
        fk__estate_forget_transients(estate);
    return err;
}
