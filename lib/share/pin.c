/* A pin is held by a block that stands for the peer's bytes, and dropped with it. */
#include "lib/share/pin.h"

#include "lib/buffer/block.h"

#include <fyke/export.h>

#include <errno.h>

struct loan {
    fk__sharing *sharing;
    fk__pin *pin;
    uint64_t id;
};

static struct loan *loan_of(fk_block *block)
{
    return (struct loan *)block->data;
}

static fk_block **recent_place(fk__sharing *sharing, uint64_t id)
{
    return &sharing->recent[(fk__slot_of(id) + 31 * fk_export_owner(id)) % FK__RECENT_PINS];
}

static void give_back(void *state)
{
    const struct loan *loan = state;
    fk_block **recent = recent_place(loan->sharing, loan->id);

    if (*recent == fk__block_of(state))
        *recent = NULL;
    fk__pin_drop(&loan->sharing->exports, loan->pin);
}

static int share(fk_bytes *out, const char *ptr, size_t len, fk_block *block)
{
    if (block)
        block->refs++;
    *out = (fk_bytes){ ptr, len, block };
    return 0;
}

/* Takes the pin. */
static int hold(fk__sharing *sharing, fk__pin *pin, uint64_t id, fk_bytes *out)
{
    fk_block *block = fk__pin_is_within_quota(&sharing->exports, pin)
                          ? fk__block_borrow(pin->len, sizeof(struct loan), give_back)
                          : NULL;
    if (!block) {
        int err = fk_keep(out, fk_view(pin->ptr, pin->len));
        fk__pin_drop(&sharing->exports, pin);
        return err;
    }

    *loan_of(block) = (struct loan){ sharing, pin, id };
    *recent_place(sharing, id) = block;
    *out = (fk_bytes){ pin->ptr, pin->len, block };
    return 0;
}

int fk__pin_bytes(fk__sharing *sharing, fk__peer *owner, uint64_t id, fk_bytes *out)
{
    *out = (fk_bytes){ .ptr = "" };
    if (owner == &sharing->peers.self) {
        const fk__export *own = fk__export_find(&sharing->exports, id);
        return own ? share(out, own->ptr, own->len, own->holder) : -ENOENT;
    }
    if (!fk__is_exported(owner, id))
        return -ENOENT;

    fk_block *recent = *recent_place(sharing, id);
    if (recent && loan_of(recent)->id == id)
        return share(out, loan_of(recent)->pin->ptr, loan_of(recent)->pin->len, recent);

    fk__pin *pin = fk__pin_take(&sharing->exports, owner, id);
    return pin ? hold(sharing, pin, id, out) : -ENOENT;
}

int fk_pin(fk_loop *loop, fk_export_id id, fk_bytes *out)
{
    *out = (fk_bytes){ .ptr = "" };
    fk__sharing *sharing = fk__sharing_of(loop);
    int err = sharing ? fk__sharing_refresh(sharing) : -ENOMEM;
    if (err)
        return err;

    fk__peer *owner = fk__peers_owner(&sharing->peers, id);
    return owner ? fk__pin_bytes(sharing, owner, id, out) : -ENOENT;
}
