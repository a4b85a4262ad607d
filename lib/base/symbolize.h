/* Turns code addresses into something that a person can read. A signal handler may use these. */
#ifndef LIB_BASE_SYMBOLIZE_H
#define LIB_BASE_SYMBOLIZE_H

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

/* What addr2line takes: a program or library, and an address in that file. */
typedef struct {
    char file[PATH_MAX];
    char offset[sizeof "0x0123456789abcdef"];
} fk__code_location;

void fk__code_locate(fk__code_location *out, uintptr_t address);

/*
 * Logs the function, source file and line of each return address, as errors. The addresses are as
 * backtrace() stores them, and end with NULL or at `count`. Slow: it runs addr2line.
 */
void fk__code_log_stack(void *const *frames, size_t count);

#endif
