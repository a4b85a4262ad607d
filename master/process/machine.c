/*
 * Finds how many CPUs and how much memory this process may use, for the defaults of --workers and
 * --memory. A container sees all of the host's CPUs and RAM, so the limits of its cgroups, of
 * version 1 or 2, are read too.
 */
#include "master/process/machine.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Word `index` of a file, as a number. No file, "max" and -1 all give something below 1. */
static long long read_number(const char *folder, const char *name, int index)
{
    char path[2 * PATH_MAX];
    char words[2][32] = { "", "" };
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    int count = fscanf(file, "%31s %31s", words[0], words[1]);
    fclose(file);
    return index < count ? strtoll(words[index], NULL, 10) : 0;
}

static void limit_cpus(fk__capacity *capacity, long long quota, long long period)
{
    if (quota > 0 && period > 0 && (quota - 1) / period < capacity->cpus)
        capacity->cpus = (int)((quota - 1) / period + 1);
}

static void limit_memory(fk__capacity *capacity, long long bytes)
{
    if (bytes > 0 && (unsigned long long)bytes < capacity->memory)
        capacity->memory = (size_t)bytes;
}

static void limit_by_group(fk__capacity *capacity, const char *folder)
{
    limit_cpus(capacity, read_number(folder, "cpu.max", 0), read_number(folder, "cpu.max", 1));
    limit_cpus(capacity, read_number(folder, "cpu.cfs_quota_us", 0),
               read_number(folder, "cpu.cfs_period_us", 0));
    limit_memory(capacity, read_number(folder, "memory.max", 0));
    limit_memory(capacity, read_number(folder, "memory.limit_in_bytes", 0));
}

/* A line is ID:CONTROLLERS:PATH. Version 1 has a folder for the controllers; version 2 has none. */
static void limit_by_line(fk__capacity *capacity, char *line, const char *mount)
{
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    if (!line)
        return;

    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/%s%s", mount, controllers, strsep(&line, "\n"));
    for (char *slash; (slash = strrchr(folder + strlen(mount), '/')); *slash = '\0')
        limit_by_group(capacity, folder);
}

void fk__cgroups_limit(fk__capacity *capacity, const char *list, const char *mount)
{
    char line[PATH_MAX];
    FILE *file = fopen(list, "re");
    if (!file)
        return;
    while (fgets(line, sizeof line, file))
        limit_by_line(capacity, line, mount);
    fclose(file);
}

fk__capacity fk__machine_capacity(void)
{
    cpu_set_t mask;
    fk__capacity capacity = {
        .cpus = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : CPU_SETSIZE,
        .memory = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE),
    };
    fk__cgroups_limit(&capacity, "/proc/self/cgroup", "/sys/fs/cgroup");
    return capacity;
}

int fk__machine_pin(int index)
{
    cpu_set_t mask;
    if (sched_getaffinity(0, sizeof mask, &mask) < 0)
        return -errno;

    index %= CPU_COUNT(&mask);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &mask) && index-- != 0)
            CPU_CLR(cpu, &mask);
    return sched_setaffinity(0, sizeof mask, &mask) < 0 ? -errno : 0;
}
