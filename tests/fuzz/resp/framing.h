/* The library's side of RESP. */
#ifndef TESTS_FUZZ_RESP_FRAMING_H
#define TESTS_FUZZ_RESP_FRAMING_H

#include <fyke/bytes.h>

/* Checks how a stream is split into replies, and how each is walked. Then passes each to `use`. */
void check_framing(fk_bytes stream, void (*use)(fk_bytes reply));

#endif
