/* Cgroup limits, read from a made-up tree. */
#include "master/process/machine.h"
#include "tests/support/unit.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char root[32];

static int enter_new_folder(void **state)
{
    (void)state;
    snprintf(root, sizeof root, "/tmp/fyke-test-XXXXXX");
    return mkdtemp(root) ? chdir(root) : -1;
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *place)
{
    (void)file, (void)kind, (void)place;
    return remove(path);
}

static int remove_folder(void **state)
{
    (void)state;
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static void assert_capacity(int cpus, size_t memory)
{
    fk__capacity capacity = { .cpus = 8, .memory = 9000 };
    fk__cgroups_limit(&capacity, "list", root);
    assert_int_equal(capacity.cpus, cpus);
    assert_int_equal(capacity.memory, memory);
}

static void the_tightest_limit_up_the_tree_counts(void **state)
{
    (void)state;
    assert_capacity(8, 9000);
    mkdir("a", 0700);
    mkdir("a/b", 0700);
    put("list", "0::/a/b\n");
    put("a/b/cpu.max", "max 100000\n");
    put("a/b/memory.max", "max\n");
    assert_capacity(8, 9000);

    put("a/cpu.max", "250000 100000\n");
    put("a/b/memory.max", "5000\n");
    put("memory.max", "4000\n");
    assert_capacity(3, 4000);
}

/* A container sees its own group at the top, whatever path the list gives. */
static void version_1_has_a_folder_for_each_controller(void **state)
{
    (void)state;
    mkdir("cpu,cpuacct", 0700);
    mkdir("memory", 0700);
    put("list", "4:cpu,cpuacct:/docker/1\n3:memory:/docker/1\n");
    put("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    put("cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    put("memory/memory.limit_in_bytes", "9223372036854771712\n");
    assert_capacity(8, 9000);

    put("cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    put("memory/memory.limit_in_bytes", "2000\n");
    assert_capacity(1, 2000);
}

#define FOLDER_TEST(test) cmocka_unit_test_setup_teardown(test, enter_new_folder, remove_folder)

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(the_tightest_limit_up_the_tree_counts),
        FOLDER_TEST(version_1_has_a_folder_for_each_controller),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
