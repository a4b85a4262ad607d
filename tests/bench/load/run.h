/*
 * What the generators share. The caller measures the server between these steps, so that setting
 * up and closing do not count:
 *   1. A generator opens its connections, makes one exchange on each, and calls run_begin().
 *   2. It sends its load, and calls run_end().
 */
#ifndef TESTS_BENCH_LOAD_RUN_H
#define TESTS_BENCH_LOAD_RUN_H

#include <stddef.h>

enum { PATIENCE_MS = 20000 };

/* In seconds, as every time here is. */
double now(void);

/* A failure ends the program. */
const char *map_file(const char *path, size_t *size);

/* Prints "ready", and waits for a line. Returns the time. */
double run_begin(void);

/* Counts an exchange that is over. */
void run_record(double latency);

/* Prints "RESPONSES SECONDS P50 P99 P99.9 RECONNECTS RETRIES", and waits for a line. */
void run_end(unsigned responses_per_exchange, size_t reconnects, size_t retries);

#endif
