/* The RESP2 state machine. Each step takes input and returns the next state. */
#include "lib/redis/scanner.h"

#include <errno.h>
#include <sys/param.h>

static fk__scan_state start_value(fk__scanner *scanner, char type)
{
    scanner->type = type;
    scanner->negative = false;
    scanner->number = 0;
    if (type == '$' || type == ':' || type == '*')
        return FK__SCAN_NUMBER_START;
    return type == '+' || type == '-' ? FK__SCAN_LINE : FK__SCAN_GARBAGE;
}

static fk__scan_state end_value(fk__scanner *scanner)
{
    if (scanner->values_left == 0)
        return FK__SCAN_WHOLE;
    scanner->values_left--;
    return FK__SCAN_TYPE;
}

/* A lone CR or LF is text, as it is to hiredis. */
static fk__scan_state continue_line(char byte)
{
    return byte == '\r' ? FK__SCAN_LINE_LF : FK__SCAN_LINE;
}

/* A number has one spelling, which JSON shares: no plus sign, no leading zero and no "-0". */
static fk__scan_state start_number(fk__scanner *scanner, char byte)
{
    if (byte == '-' && !scanner->negative) {
        scanner->negative = true;
        return FK__SCAN_NUMBER_START;
    }
    if (byte < (scanner->negative ? '1' : '0') || byte > '9')
        return FK__SCAN_GARBAGE;
    scanner->number = (uint64_t)(byte - '0');
    return FK__SCAN_NUMBER;
}

static fk__scan_state continue_number(fk__scanner *scanner, char byte)
{
    if (byte == '\r')
        return FK__SCAN_HEADER_LF;
    if (byte < '0' || byte > '9' || scanner->number == 0 || scanner->number > INT64_MAX / 10)
        return FK__SCAN_GARBAGE;
    scanner->number = scanner->number * 10 + (uint64_t)(byte - '0');
    return scanner->number - scanner->negative > INT64_MAX ? FK__SCAN_GARBAGE : FK__SCAN_NUMBER;
}

static fk__scan_state end_header(fk__scanner *scanner)
{
    if (scanner->type == ':')
        return end_value(scanner);
    if (scanner->negative)
        return scanner->number == 1 ? end_value(scanner) : FK__SCAN_GARBAGE;
    if (scanner->type == '$')
        return FK__SCAN_STRING;
    scanner->values_left += scanner->number;
    return scanner->values_left > INT64_MAX ? FK__SCAN_GARBAGE : end_value(scanner);
}

/* Takes as much of a string's contents as there is, and otherwise one byte. */
static fk__scan_state step(fk__scanner *scanner, const char **at, const char *end)
{
    if (scanner->state == FK__SCAN_STRING) {
        uint64_t present = (uint64_t)(end - *at);
        uint64_t taken = MIN(present, scanner->number);
        *at += taken;
        scanner->number -= taken;
        return scanner->number ? FK__SCAN_STRING : FK__SCAN_LAST_CR;
    }

    char byte = *(*at)++;
    switch (scanner->state) {
    case FK__SCAN_TYPE:
        return start_value(scanner, byte);
    case FK__SCAN_LINE:
        return continue_line(byte);
    case FK__SCAN_LINE_LF:
        return byte == '\n' ? end_value(scanner) : continue_line(byte);
    case FK__SCAN_NUMBER_START:
        return start_number(scanner, byte);
    case FK__SCAN_NUMBER:
        return continue_number(scanner, byte);
    case FK__SCAN_HEADER_LF:
        return byte == '\n' ? end_header(scanner) : FK__SCAN_GARBAGE;
    case FK__SCAN_LAST_CR:
        return byte == '\r' ? FK__SCAN_LAST_LF : FK__SCAN_GARBAGE;
    default:
        return byte == '\n' ? end_value(scanner) : FK__SCAN_GARBAGE;
    }
}

/* The size of the commonest reply, a string that has arrived whole; 0 leaves it to the steps. */
static size_t whole_string_size(fk_bytes in)
{
    enum { MAX_DIGITS = 9 };
    size_t len = 0;
    size_t at = 1;

    if (in.len < 2 || in.ptr[0] != '$' || in.ptr[1] < '1' || in.ptr[1] > '9')
        return 0;
    for (; at < in.len && at <= MAX_DIGITS && in.ptr[at] >= '0' && in.ptr[at] <= '9'; at++)
        len = len * 10 + (size_t)(in.ptr[at] - '0');

    size_t size = at + 2 + len + 2;
    bool is_whole = size <= in.len && memcmp(in.ptr + at, "\r\n", 2) == 0 &&
                    memcmp(in.ptr + size - 2, "\r\n", 2) == 0;
    return is_whole ? size : 0;
}

int fk__scan(fk__scanner *scanner, fk_bytes in, size_t *used)
{
    if (scanner->state == FK__SCAN_TYPE && scanner->type == '\0' && (*used = whole_string_size(in)))
        return 0;

    fk__scanner local = *scanner; /* which the input cannot alias, so it stays in registers */
    const char *at = in.ptr;

    while ((size_t)(at - in.ptr) < in.len && local.state < FK__SCAN_WHOLE)
        local.state = step(&local, &at, in.ptr + in.len);
    *used = (size_t)(at - in.ptr);
    if (local.state == FK__SCAN_WHOLE) {
        *scanner = (fk__scanner){ 0 };
        return 0;
    }
    *scanner = local;
    return local.state == FK__SCAN_GARBAGE ? -EPROTO : -EAGAIN;
}

uint64_t fk__scan_awaited(const fk__scanner *scanner)
{
    switch (scanner->state) {
    case FK__SCAN_STRING:
        return scanner->number + 2;
    case FK__SCAN_LAST_CR:
        return 2;
    case FK__SCAN_LAST_LF:
        return 1;
    default:
        return 0;
    }
}
