#include "worker/gateway/redis/cache/shelf.h"

/* Topics need exports too. */
enum { MAX_ITEMS = FK_MAX_EXPORTS / 2 };

struct item {
    fk_export_id id;
    fk_time added;
    size_t size;
};

static size_t count_items(const struct shelf *shelf)
{
    return fk_buf_len(&shelf->items) / sizeof(struct item);
}

static struct item oldest(const struct shelf *shelf)
{
    struct item item;

    memcpy(&item, shelf->items.start, sizeof item);
    return item;
}

static void remove_oldest(struct shelf *shelf)
{
    struct item item = oldest(shelf);

    fk_withdraw(shelf->loop, item.id);
    shelf->used -= item.size;
    fk_buf_consume(&shelf->items, sizeof item);
}

fk_export_id shelf_add(struct shelf *shelf, fk_bytes entry)
{
    /* The pool rounds a size up by a quarter at most, and a buffer is never tiny. */
    struct item item = { .added = fk_loop_now(shelf->loop), .size = entry.len / 4 * 5 + 256 };

    while (count_items(shelf) > 0 &&
           (shelf->used + item.size > shelf->capacity || count_items(shelf) == MAX_ITEMS))
        remove_oldest(shelf);
    if (!fk_buf_reserve(&shelf->items, sizeof item)) {
        fk_buf_truncate(&shelf->items, fk_buf_len(&shelf->items));
        return 0;
    }
    if (fk_export(shelf->loop, entry, &item.id) < 0)
        return 0;
    fk_buf_put(&shelf->items, fk_view(&item, sizeof item));
    shelf->used += item.size;
    return item.id;
}

void shelf_tidy(struct shelf *shelf, fk_time now)
{
    while (count_items(shelf) > 0 && now - oldest(shelf).added >= SHELF_LIFE)
        remove_oldest(shelf);
    if (count_items(shelf) == 0)
        fk_buf_clear(&shelf->items);
}
