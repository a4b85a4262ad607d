/* Turns a code address into something that a person can read in the log. */
#ifndef LIB_BASE_SYMBOLIZE_H
#define LIB_BASE_SYMBOLIZE_H

#include <limits.h>
#include <stdint.h>

/* What addr2line takes: a program or library, and an address in that file. */
typedef struct {
    char file[PATH_MAX];
    char offset[sizeof "0x0123456789abcdef"];
} fk__code_location;

void fk__code_locate(fk__code_location *out, uintptr_t address);

/* Logs the function, source file and line as an error. Slow: it runs addr2line. */
void fk__code_log(uintptr_t address);

#endif
