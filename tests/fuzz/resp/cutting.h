/* The library's side of RESP. */
#ifndef TESTS_FUZZ_RESP_CUTTING_H
#define TESTS_FUZZ_RESP_CUTTING_H

#include <fyke/bytes.h>

/* Checks how a stream is cut into replies, and how each is walked. Then passes each to `use`. */
void check_cutting(fk_bytes stream, void (*use)(fk_bytes reply));

#endif
