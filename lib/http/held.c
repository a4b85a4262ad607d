/* The store of responses and chunks that were written before their turn. */
#include "lib/http/held.h"

#include "lib/http/options.h"

struct entry {
    struct entry *next;
    fk_msg msg;
    size_t size;
};

struct queue {
    struct entry *first, *last;
};

/* Invariant: `size` is the sum of the entries' sizes, none of which is 0. */
struct http_held {
    size_t size;
    struct queue queues[HTTP_WINDOW];
};

static size_t size_of(fk_msg msg)
{
    size_t size = sizeof(struct entry) + msg.type->size;
    const fk_http_response *response = FK_AS(fk_http_response, msg);
    if (!response)
        return size + FK_AS(fk_http_chunk, msg)->data.len;

    for (size_t i = 0; i < response->header_count; i++)
        size += response->headers[i].name.len + response->headers[i].value.len;
    return size + response->body.len;
}

static void free_if_empty(struct http_held **held)
{
    if ((*held)->size == 0) {
        fk_free(*held);
        *held = NULL;
    }
}

static bool append(struct http_held *held, uint32_t id, fk_msg lent)
{
    struct entry *entry = fk_alloc(sizeof *entry);
    if (!entry)
        return false;
    *entry = (struct entry){ .size = size_of(lent) };
    if (fk_msg_keep(&entry->msg, lent) < 0) {
        fk_free(entry);
        return false;
    }
    struct queue *queue = &held->queues[id % HTTP_WINDOW];
    *(queue->first ? &queue->last->next : &queue->first) = entry;
    queue->last = entry;
    held->size += entry->size;
    return true;
}

enum http_verdict fk__http_hold(struct http_held **held, uint32_t id, fk_msg lent)
{
    if (!*held) {
        *held = fk_alloc(sizeof **held);
        if (!*held)
            return HTTP_NO_MEMORY;
        memset(*held, 0, sizeof **held);
    }
    if ((*held)->size > HTTP_MAX_HELD)
        return HTTP_TOO_MUCH_HELD;
    if (append(*held, id, lent))
        return HTTP_VALID;
    free_if_empty(held);
    return HTTP_NO_MEMORY;
}

fk_msg fk__http_held_take(struct http_held **held, uint32_t id)
{
    struct queue *queue = *held ? &(*held)->queues[id % HTTP_WINDOW] : NULL;
    if (!queue || !queue->first)
        return (fk_msg){ 0 };

    struct entry entry = *queue->first;
    fk_free(queue->first);
    queue->first = entry.next;
    (*held)->size -= entry.size;
    free_if_empty(held);
    return entry.msg;
}

fk_msg fk__http_held_newest(const struct http_held *held, uint32_t id)
{
    const struct queue *queue = held ? &held->queues[id % HTTP_WINDOW] : NULL;
    return queue && queue->first ? queue->last->msg : (fk_msg){ 0 };
}

void fk__http_held_drop(struct http_held **held, uint32_t first, uint32_t end)
{
    for (uint32_t id = first; id != end && *held; id++) {
        for (fk_msg msg; (msg = fk__http_held_take(held, id)).type;)
            fk_msg_drop(&msg);
    }
}

size_t fk__http_held_size(const struct http_held *held)
{
    return held ? held->size : 0;
}
