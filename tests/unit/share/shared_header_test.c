/* A page of a shared header that the system has not committed could raise SIGBUS, so none is
 * touched. */
#include "shm/ring.h"
#include "tests/support/log.h"
#include "tests/unit/share/subscriber.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

static bool is_refused;
static off_t committed[MAX_WORKERS];

static struct stat stat_of(int fd)
{
    struct stat file;
    assert_int_equal(fstat(fd, &file), 0);
    return file;
}

/* Only notes what is asked for a header, so that the file shows which pages were touched. */
int fallocate(int fd, int mode, off_t offset, off_t len)
{
    if (offset >= FK__HEADER_SPAN)
        return (int)syscall(SYS_fallocate, fd, mode, offset, len);
    if (is_refused) {
        errno = ENOSPC;
        return -1;
    }
    for (size_t i = 0; i < server.count; i++)
        if (stat_of(server.workers[i].arena_fd).st_ino == stat_of(fd).st_ino)
            committed[i] = offset + len;
    return 0;
}

static void assert_is_untouched_beyond_what_is_committed(size_t worker)
{
    off_t page = getpagesize(), end = committed[worker] / page * page + page;
    off_t touched = lseek(server.workers[worker].arena_fd, end, SEEK_DATA);

    assert_true(touched < 0 || touched >= FK__HEADER_SPAN);
}

static void owners_and_readers_touch_only_what_is_committed(void **state)
{
    (void)state;
    static subscriber member;
    memset(committed, 0, sizeof committed);
    fk_loop *idle = new_worker(), *publisher = new_worker(), *reader = new_worker();
    enter(&member, reader);
    for (int i = 0; i < 3000; i++)
        publish(publisher, 0);
    TURN_ALL_UNTIL(has_received_all(&member));
    assert_int_equal(fk__ring_count_caught_up(&fk__sharing_of(reader)->peers), 0);

    for (size_t i = 0; i < server.count; i++) {
        fk_bytes pinned;
        fk_export_id wild = server.workers[i].arena->number << FK__OWNER_SHIFT | (FK__SLOTS - 1);
        assert_int_equal(fk_pin(reader, wild, &pinned), -ENOENT);
        assert_is_untouched_beyond_what_is_committed(i);
    }
    assert_int_equal(committed[fk_worker_index(idle) - 1], 0);
}

static void a_failed_commit_is_a_temporary_error(void **state)
{
    (void)state;
    fk_loop *owner = new_worker(), *reader = new_worker();
    fk_export_id id, last;
    fk_bytes pinned;
    assert_int_equal(fk_export(owner, FK_LIT("text"), &id), 0);

    is_refused = true;
    capture_log();
    int pinning = fk_pin(reader, id, &pinned), exporting = 0;
    while (!exporting)
        exporting = fk_export(owner, FK_LIT(""), &last);
    is_refused = false;
    assert_contains(captured_log(), "Cannot allocate memory");
    assert_int_equal(pinning, -ENOMEM);
    assert_int_equal(exporting, -ENOMEM);

    assert_int_equal(fk_export(owner, FK_LIT("more"), &id), 0);
    assert_int_equal(fk_pin(reader, id, &pinned), 0);
    fk_drop(&pinned);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVER_TEST(owners_and_readers_touch_only_what_is_committed),
        SERVER_TEST(a_failed_commit_is_a_temporary_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
