/* Keeping events in a queue, and weighing them. */
#include "lib/pipeline/mailbox.h"

#include <errno.h>

enum { EVENT_WEIGHT = 64, MESSAGE_WEIGHT = 1024, MAX_WEIGHT = 1024 * FK__MAILBOX_FULL };

static size_t weigh(fk_msg msg)
{
    const fk_bytes *bytes = FK_AS(fk_bytes, msg);
    const fk_chain *chain = FK_AS(fk_chain, msg);

    if (!msg.type)
        return EVENT_WEIGHT;
    return MESSAGE_WEIGHT + (bytes ? bytes->len : chain ? chain->len : msg.type->size);
}

static bool is_set_aside(fk__event_kind kind)
{
    return kind == FK__INACTIVE || kind == FK__REMOVED;
}

static void append(fk__mailbox *mailbox, fk__letter *letter, fk__event event)
{
    *letter = (fk__letter){ .event = event, .weight = weigh(event.msg) };
    *(mailbox->last ? &mailbox->last->next : &mailbox->first) = letter;
    mailbox->last = letter;
    mailbox->weight += letter->weight;
}

static int put_copy(fk__mailbox *mailbox, fk__event event)
{
    if (mailbox->weight > MAX_WEIGHT)
        return -ENOBUFS;

    fk__letter *letter = fk_alloc(sizeof *letter);
    if (!letter)
        return -ENOMEM;
    int err = event.msg.type ? fk_msg_keep(&event.msg, event.msg) : 0;
    if (err)
        fk_free(letter);
    else
        append(mailbox, letter, event);
    return err;
}

int fk__mailbox_put(fk__mailbox *mailbox, const fk__event *event)
{
    if (!is_set_aside(event->kind))
        return put_copy(mailbox, *event);

    fk__letter *letter = event->kind == FK__INACTIVE ? &mailbox->inactive : &mailbox->removed;
    if (!letter->weight) /* each happens only once */
        append(mailbox, letter, *event);
    return 0;
}

void fk__mailbox_drop_first(fk__mailbox *mailbox)
{
    fk__letter *letter = mailbox->first;

    mailbox->first = letter->next;
    if (!mailbox->first)
        mailbox->last = NULL;
    mailbox->weight -= letter->weight;
    fk_msg_drop(&letter->event.msg);
    if (!is_set_aside(letter->event.kind))
        fk_free(letter);
}
