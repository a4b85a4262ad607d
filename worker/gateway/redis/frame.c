/* Writing commands in place, and reading commands and structured replies. */
#include "worker/gateway/redis/frame.h"

static size_t header_size(size_t number)
{
    size_t size = sizeof "$0\r\n" - 1;

    for (; number >= 10; number /= 10)
        size++;
    return size;
}

static void write_header(char *header, size_t size, char type, size_t number)
{
    header[0] = type;
    for (size_t i = size - 3; i > 0; i--, number /= 10)
        header[i] = (char)('0' + number % 10);
    header[size - 2] = '\r';
    header[size - 1] = '\n';
}

static void insert_header(fk_buf *out, size_t start, char type, size_t number)
{
    size_t size = header_size(number);

    if (!fk_buf_reserve(out, size))
        return;
    memmove(out->start + start + size, out->start + start, fk_buf_len(out) - start);
    write_header(out->start + start, size, type, number);
    fk_buf_commit(out, size);
}

void frame_end_argument(fk_buf *out, size_t start)
{
    insert_header(out, start, '$', fk_buf_len(out) - start);
    fk_buf_put(out, FK_LIT("\r\n"));
}

void frame_put_argument(fk_buf *out, fk_bytes argument)
{
    size_t size = header_size(argument.len);
    char *room = fk_buf_reserve(out, size + argument.len + 2);

    if (!room)
        return;
    write_header(room, size, '$', argument.len);
    room += size;
    if (argument.len)
        room = mempcpy(room, argument.ptr, argument.len);
    room[0] = '\r';
    room[1] = '\n';
    fk_buf_commit(out, size + argument.len + 2);
}

void frame_end_command(fk_buf *out, size_t start, size_t count)
{
    insert_header(out, start, '*', count);
}

__attribute__((flatten)) struct frame frame_open(fk_bytes command)
{
    size_t count = (size_t)fk_resp_next(&command).number;
    fk_bytes name = frame_next(&command);

    return (struct frame){ .count = count, .name = name, .args = command };
}

fk_bytes frame_next_keyword(fk_bytes *args)
{
    fk_bytes word = frame_next(args);
    fk_bytes keyword;

    fk_split(&word, '\0', &keyword);
    return keyword;
}

fk_bytes frame_elements(fk_bytes value)
{
    return fk_resp_next(&value).kind == FK_RESP_ARRAY ? value : FK_LIT("");
}

fk_bytes frame_map_get(fk_bytes map, const char *name)
{
    for (fk_bytes rest = frame_elements(map); rest.len;) {
        bool found = fk_equal(frame_next(&rest), fk_text(name));
        fk_bytes value = fk_resp_next_value(&rest);
        if (found)
            return value;
    }
    return FK_LIT("");
}

fk_bytes frame_info_field(fk_bytes reply, const char *name)
{
    fk_bytes line, value = FK_LIT("");

    while (fk_split(&reply, '\n', &line)) {
        if (fk_starts_with(line, fk_text(name))) {
            line = fk_skip(line, strlen(name));
            fk_split(&line, '\r', &value);
            break;
        }
    }
    return value;
}
