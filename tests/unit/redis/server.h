/* A real redis-server on the fixture's socket. */
#ifndef TESTS_UNIT_REDIS_SERVER_H
#define TESTS_UNIT_REDIS_SERVER_H

#include "tests/unit/redis/fixture.h"

#include <fyke/address.h>

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static pid_t server;

static inline bool server_is_listening(void)
{
    fk_address address = { .local.sun_family = AF_UNIX };
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);

    assert_true(fd >= 0);
    memcpy(address.local.sun_path, the.socket, sizeof the.socket);
    bool listening = connect(fd, &address.any, sizeof address.local) == 0;
    close(fd);
    return listening;
}

/* The option may be NULL. The loop takes no turn meanwhile. */
static inline void start_server(const char *option, const char *value)
{
    server = fork();
    assert_true(server >= 0);
    if (server == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execlp("redis-server", "redis-server", "--port", "0", "--unixsocket", the.socket, "--save",
               "", "--dir", the.folder, "--logfile", "/dev/null", option, value, NULL);
        perror("redis-server");
        _exit(127);
    }
    for (fk_time end = fk_clock_now() + PATIENCE; !server_is_listening(); usleep(1000))
        assert_true(fk_clock_now() < end && waitpid(server, NULL, WNOHANG) == 0);
}

static inline void kill_server(void)
{
    if (server > 0) {
        kill(server, SIGKILL);
        waitpid(server, NULL, 0);
    }
    server = 0;
}

static inline int tear_down_server(void **state)
{
    (void)state;
    kill_server();
    return tear_down();
}

static inline void start_server_and_client(void)
{
    start_server(NULL, NULL);
    open_client("", 0, PATIENCE);
}

#define SERVER_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down_server)

#endif
