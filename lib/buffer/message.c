/* Keeps and drops messages of any type, and defines the types for fk_bytes and fk_chain. */
#include <fyke/message.h>

#include <errno.h>

static int keep_bytes(void *copy)
{
    return fk_keep(copy, *(fk_bytes *)copy);
}

static void drop_bytes(void *kept)
{
    fk_drop(kept);
}

static int keep_chain(void *copy)
{
    fk_chain *chain = copy;
    fk_chain lent = *chain;

    *chain = (fk_chain){ 0 };
    int err = fk_chain_add_all(chain, &lent);
    if (err)
        fk_chain_clear(chain);
    return err;
}

static void drop_chain(void *kept)
{
    fk_chain_clear(kept);
}

const fk_type fk_bytes_type = { "bytes", sizeof(fk_bytes), keep_bytes, drop_bytes };
const fk_type fk_chain_type = { "chain", sizeof(fk_chain), keep_chain, drop_chain };

int fk_msg_keep(fk_msg *out, fk_msg lent)
{
    void *copy = fk_alloc(lent.type->size);

    *out = (fk_msg){ 0 };
    if (!copy)
        return -ENOMEM;
    if (lent.type->size)
        memcpy(copy, lent.body, lent.type->size);

    int err = lent.type->keep ? lent.type->keep(copy) : 0;
    if (err)
        fk_free(copy);
    else
        *out = (fk_msg){ lent.type, copy };
    return err;
}

void fk_msg_drop(fk_msg *kept)
{
    void *body = (void *)kept->body;

    if (kept->type && kept->type->drop)
        kept->type->drop(body);
    fk_free(body);
    *kept = (fk_msg){ 0 };
}
