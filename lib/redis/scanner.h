/* Finds where each RESP2 reply ends, and checks it, looking at no byte twice. */
#ifndef LIB_REDIS_SCANNER_H
#define LIB_REDIS_SCANNER_H

#include <fyke/bytes.h>

#include <stdint.h>

typedef enum {
    FK__SCAN_TYPE,
    FK__SCAN_LINE,
    FK__SCAN_LINE_LF,
    FK__SCAN_NUMBER_START,
    FK__SCAN_NUMBER,
    FK__SCAN_HEADER_LF,
    FK__SCAN_STRING,
    FK__SCAN_LAST_CR,
    FK__SCAN_LAST_LF,
    FK__SCAN_WHOLE,
    FK__SCAN_GARBAGE,
} fk__scan_state;

/*
 * A zeroed scanner is between replies. Depth needs no stack: an array only adds its elements to the
 * count of values to come.
 */
typedef struct {
    fk__scan_state state;
    char type;
    bool negative;
    uint64_t number;      /* the digits so far, and then what is left of a string */
    uint64_t values_left; /* after the one being read */
} fk__scanner;

/*
 * Reads `in` up to the end of the current reply, and stores how many bytes that took.
 * Returns 0 at the end of a reply, -EAGAIN if more of it must come, or -EPROTO from then on.
 */
int fk__scan(fk__scanner *scanner, fk_bytes in, size_t *used);

/* How many more bytes the string that is being read needs, with its line end, or 0. */
uint64_t fk__scan_awaited(const fk__scanner *scanner);

#endif
