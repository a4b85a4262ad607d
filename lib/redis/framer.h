/* Splits a stream of reads into whole RESP2 replies, and checks them. It reads no byte twice. */
#ifndef LIB_REDIS_FRAMER_H
#define LIB_REDIS_FRAMER_H

#include <fyke/buf.h>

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

/* A zeroed framer is ready for use. */
typedef struct {
    fk__scanner scanner;
    fk_buf partial;  /* the start of a reply that spans reads */
    bool discarding; /* there is no memory for that reply, so it is skipped */
} fk__framer;

/*
 * Takes bytes from `*in`, up to the end of the current reply. Returns:
 *   0        `*reply` is the whole reply, lent until fk__framer_release() or the end of the read
 *   -ENOMEM  a whole reply has gone by, but was too large to hold; the next one is not harmed
 *   -EAGAIN  all of `*in` is taken, and the reply goes on
 *   -EPROTO  the stream is not RESP2
 */
int fk__framer_next(fk__framer *framer, fk_bytes *in, fk_bytes *reply);

/* Frees what the framer holds. Call it after using each reply, and at the end of the stream. */
static inline void fk__framer_release(fk__framer *framer)
{
    if (framer->partial.end)
        fk_buf_clear(&framer->partial);
}

#endif
