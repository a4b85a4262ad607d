/* A page of a board that the system has not promised could raise SIGBUS, so none is touched. */
#include "shm/ring.h"
#include "tests/support/log.h"
#include "tests/unit/share/guest.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

static bool is_refused;
static off_t promised[MAX_WORKERS];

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
            promised[i] = offset + len;
    return 0;
}

static void assert_is_untouched_beyond_its_promise(size_t worker)
{
    off_t page = getpagesize(), end = promised[worker] / page * page + page;
    off_t touched = lseek(server.workers[worker].arena_fd, end, SEEK_DATA);

    assert_true(touched < 0 || touched >= FK__HEADER_SPAN);
}

static void owners_and_readers_touch_only_what_was_promised(void **state)
{
    (void)state;
    static guest listener;
    memset(promised, 0, sizeof promised);
    fk_loop *idle = new_worker(), *publisher = new_worker(), *reader = new_worker();
    enter(&listener, reader);
    for (int i = 0; i < 3000; i++)
        publish(publisher, 0);
    TURN_ALL_UNTIL(has_heard_all(&listener));
    assert_int_equal(fk__ring_count_adoptions(&fk__sharing_of(reader)->peers), 0);

    for (size_t i = 0; i < server.count; i++) {
        fk_bytes pinned;
        fk_export_id wild = server.workers[i].arena->number << FK__OWNER_SHIFT | (FK__SLOTS - 1);
        assert_int_equal(fk_pin(reader, wild, &pinned), -ENOENT);
        assert_is_untouched_beyond_its_promise(i);
    }
    assert_int_equal(promised[fk_worker_index(idle) - 1], 0);
}

static void a_refusal_is_an_error_that_passes(void **state)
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
        SERVER_TEST(owners_and_readers_touch_only_what_was_promised),
        SERVER_TEST(a_refusal_is_an_error_that_passes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
