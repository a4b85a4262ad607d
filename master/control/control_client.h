/* Finding the server that a command is meant for. */
#ifndef MASTER_CONTROL_CONTROL_CLIENT_H
#define MASTER_CONTROL_CONTROL_CLIENT_H

#include "master/control/control_socket.h"
#include "master/control/stats.h"

#include <fyke/option.h>

#include <sys/types.h>

typedef struct {
    int folder;
    char base_name[FK__BASE_NAME_SIZE];
    pid_t pid; /* 0 if it is in a namespace that this process cannot see */
    char *info;
} fk__control_client;

/* Returns 0, or -errno: -ESRCH if it is not running. Clears away the files of a dead master. */
int open_client(fk__control_client *client, int folder, const char *base_name);
void fk__control_client_close(fk__control_client *client);

/*
 * Returns the answer's status, with a text to free(). Or returns -ESRCH if the server is gone,
 * -ECONNRESET if it hung up, -ETIMEDOUT or another -errno. A deadline may be FK_NEVER.
 */
int fk__control_client_request(const fk__control_client *client, const char *request,
                               fk_time deadline, char **text);

/* Returns 0 with figures to free(), or as above. */
int fk__control_client_stats(const fk__control_client *client, fk_time deadline, fk__stats **out);

/* Waits for the master's process to end. Returns 0 or -ETIMEDOUT. */
int fk__control_client_await_exit(const fk__control_client *client, fk_time deadline);

/* Takes the next line off the rest of a card. Returns false at its end. */
bool fk__info_next_line(const char **rest, fk_bytes *label, fk_bytes *text);

/* A server has to fit all that is given, and one of the addresses. */
typedef struct {
    fk_option_list listen;
    const char *config;
    int pid;
} fk__server_selector;

/* Opens the only server of `program` that fits. Otherwise says why not, and returns false. */
bool fk__control_client_find(fk__control_client *out, const char *program,
                             const fk__server_selector *selector);

#endif
