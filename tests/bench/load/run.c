#include "tests/bench/load/run.h"

#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { MAX_SAMPLES = 1 << 24 };

static double began;
static size_t exchanges;
static float latencies[MAX_SAMPLES]; /* of the last exchanges, if there are more */

double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

const char *map_file(const char *path, size_t *size)
{
    struct stat status;
    int fd = open(path, O_RDONLY);

    if (fd < 0 || fstat(fd, &status) < 0)
        err(1, "%s", path);
    *size = (size_t)status.st_size;
    const char *contents = mmap(NULL, *size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (contents == MAP_FAILED)
        err(1, "%s", path);
    close(fd);
    return contents;
}

static void wait_for_caller(void)
{
    fflush(stdout);
    if (getchar() != '\n')
        exit(1);
}

double run_begin(void)
{
    puts("ready");
    wait_for_caller();
    exchanges = 0;
    return began = now();
}

void run_record(double latency)
{
    latencies[exchanges++ % MAX_SAMPLES] = (float)latency;
}

static int compare_floats(const void *a, const void *b)
{
    float x = *(const float *)a, y = *(const float *)b;

    return (x > y) - (x < y);
}

void run_end(unsigned responses_per_exchange, size_t reconnects, size_t retries)
{
    double seconds = now() - began;
    size_t samples = exchanges < MAX_SAMPLES ? exchanges : MAX_SAMPLES;

    qsort(latencies, samples, sizeof *latencies, compare_floats);
    printf("%zu %g %g %g %g %zu %zu\n", exchanges * responses_per_exchange, seconds,
           latencies[samples / 2], latencies[samples * 99 / 100], latencies[samples * 999 / 1000],
           reconnects, retries);
    wait_for_caller();
}
