#include "worker/gateway/redis/cluster/share.h"

#include "worker/gateway/redis/cluster/slot.h"

#include <errno.h>

/* A node's line is its id, address and flags, five more fields, and its ranges of slots. */
enum { FLAGS_FIELD = 2, FIRST_RANGE_FIELD = 8 };

static fk_bytes from_field(fk_bytes line, int index)
{
    fk_bytes field;

    while (index-- > 0)
        fk_split(&line, ' ', &field);
    return line;
}

static bool is_own(fk_bytes line)
{
    fk_bytes flags = from_field(line, FLAGS_FIELD);
    fk_bytes first;

    fk_split(&flags, ',', &first);
    return fk_equal(first, FK_LIT("myself"));
}

/* A range is "7" or "7-9". A slot on the move is "[7->-ID]" or "[7-<-ID]". */
static bool add_up_to(uint64_t share, fk_bytes ranges)
{
    uint64_t sum = 0;
    fk_bytes range, start;

    while (ranges.len) {
        fk_split(&ranges, ' ', &range);
        int last = slot_read_number(fk_split(&range, '-', &start) ? range : start);
        int first = slot_read_number(start);

        if (first < 0)
            return false;
        for (int slot = first; slot <= last; slot++)
            sum = share_add(sum, slot);
    }
    return sum == share;
}

int share_check(uint64_t share, fk_bytes answer)
{
    fk_resp_item nodes = fk_resp_next(&answer);
    fk_bytes line;

    if (nodes.kind != FK_RESP_STRING)
        return -EACCES;
    while (fk_split(&nodes.text, '\n', &line))
        if (is_own(line) && add_up_to(share, from_field(line, FIRST_RANGE_FIELD)))
            return 0;
    return -ESTALE;
}
