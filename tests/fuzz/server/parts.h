/* The parts of the server's fuzzer. */
#ifndef TESTS_FUZZ_SERVER_PARTS_H
#define TESTS_FUZZ_SERVER_PARTS_H

#include "tests/fuzz/fuzz.h"

/* A packet is taken exactly if it is well formed, means what it says, and leaks no descriptor. */
void fuzz_control(fk_bytes input);
void fuzz_handoff(fk_bytes input);
void fuzz_peer_table(fk_bytes input);

/* A saved channel that is damaged is refused, or else works on and comes to an end. */
void fuzz_saved_channel(fk_bytes input);

/* A file is read, or refused at one of its lines, and reads the same however it was saved. */
void fuzz_config(fk_bytes input);

#endif
