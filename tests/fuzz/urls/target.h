/* Request targets, as the gateway reads them. */
#ifndef TESTS_FUZZ_URLS_TARGET_H
#define TESTS_FUZZ_URLS_TARGET_H

#include <fyke/bytes.h>

/* The command that a target spells must be the one that a simple model reads from it. */
void check_target(fk_bytes target);

#endif
