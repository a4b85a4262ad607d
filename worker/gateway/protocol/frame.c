#include "worker/gateway/protocol/frame.h"

static void insert_header(fk_buf *out, size_t start, char type, size_t number)
{
    char text[sizeof "$18446744073709551615\r\n"];
    char *header = text + sizeof text;

    *--header = '\n';
    *--header = '\r';
    do {
        *--header = (char)('0' + number % 10);
        number /= 10;
    } while (number);
    *--header = type;

    size_t size = (size_t)(text + sizeof text - header);
    if (!fk_buf_reserve(out, size))
        return;
    memmove(out->start + start + size, out->start + start, fk_buf_len(out) - start);
    memcpy(out->start + start, header, size);
    fk_buf_commit(out, size);
}

void frame_end_argument(fk_buf *out, size_t start)
{
    insert_header(out, start, '$', fk_buf_len(out) - start);
    fk_buf_put(out, FK_LIT("\r\n"));
}

void frame_put_argument(fk_buf *out, fk_bytes argument)
{
    size_t start = fk_buf_len(out);

    fk_buf_put(out, argument);
    frame_end_argument(out, start);
}

void frame_end_command(fk_buf *out, size_t start, size_t count)
{
    insert_header(out, start, '*', count);
}

struct frame frame_open(fk_bytes command)
{
    size_t count = (size_t)fk_resp_next(&command).number;
    fk_bytes name = frame_next(&command);

    return (struct frame){ .count = count, .name = name, .args = command };
}
