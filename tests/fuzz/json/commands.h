/* JSON bodies to RESP. */
#ifndef TESTS_FUZZ_JSON_COMMANDS_H
#define TESTS_FUZZ_JSON_COMMANDS_H

#include <fyke/bytes.h>

/* Reads the body as one command and as a batch, and compares each with what Jansson reads. */
void check_commands(fk_bytes body);

#endif
