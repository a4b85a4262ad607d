/* Bytes that are written one after another share an entry. */
#include "lib/tls/backlog.h"

#include <errno.h>

static int append(fk__backlog *backlog, fk__backlog_entry filled)
{
    fk__backlog_entry *entry = fk_alloc(sizeof *entry);
    if (!entry) {
        fk_msg_drop(&filled.message);
        fk_chain_clear(&filled.bytes);
        return -ENOMEM;
    }

    *entry = filled;
    *(backlog->last ? &backlog->last->next : &backlog->first) = entry;
    backlog->last = entry;
    backlog->size += sizeof *entry + entry->bytes.len;
    return 0;
}

int fk__backlog_add_bytes(fk__backlog *backlog, fk_bytes bytes)
{
    fk__backlog_entry fresh = { 0 };
    int err = fk_chain_add(backlog->last ? &backlog->last->bytes : &fresh.bytes, bytes);

    if (err || bytes.len == 0)
        return err;
    if (!backlog->last)
        return append(backlog, fresh);
    backlog->size += bytes.len;
    return 0;
}

int fk__backlog_add_message(fk__backlog *backlog, fk_msg message)
{
    fk__backlog_entry fresh = { 0 };
    int err = fk_msg_keep(&fresh.message, message);

    return err ? err : append(backlog, fresh);
}

static void remove_first_if_empty(fk__backlog *backlog)
{
    fk__backlog_entry *first = backlog->first;
    if (first->message.type || first->bytes.len)
        return;

    backlog->first = first->next;
    if (!backlog->first)
        backlog->last = NULL;
    backlog->size -= sizeof *first;
    fk_free(first);
}

fk_msg fk__backlog_take_message(fk__backlog *backlog)
{
    fk_msg message = backlog->first->message;

    backlog->first->message = (fk_msg){ 0 };
    remove_first_if_empty(backlog);
    return message;
}

void fk__backlog_consume(fk__backlog *backlog, size_t size)
{
    fk_chain_consume(&backlog->first->bytes, size);
    backlog->size -= size;
    remove_first_if_empty(backlog);
}

void fk__backlog_clear(fk__backlog *backlog)
{
    while (backlog->first) {
        fk_msg_drop(&backlog->first->message);
        fk__backlog_consume(backlog, backlog->first->bytes.len);
    }
}
