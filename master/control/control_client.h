/* A command's end of the control socket: finding a running server, and sending it requests. */
#ifndef MASTER_CONTROL_CONTROL_CLIENT_H
#define MASTER_CONTROL_CONTROL_CLIENT_H

#include "master/control/control_socket.h"
#include "master/control/stats.h"

#include <fyke/option.h>

#include <sys/types.h>

/* One running server. */
typedef struct {
    int folder;
    char base_name[FK__BASE_NAME_SIZE];
    pid_t pid;  /* 0 if it is in a namespace that this process cannot see */
    char *info; /* the text of its info file */
} fk__control_client;

void fk__control_client_close(fk__control_client *client);

/*
 * Returns the reply's status, with a text to free(). Or returns -ESRCH if the server is gone,
 * -ECONNRESET if it closed the connection, -ETIMEDOUT or another -errno. `deadline` may be
 * FK_NEVER.
 */
int fk__control_client_request(const fk__control_client *client, const char *request,
                               fk_time deadline, char **text);

/* Returns 0 with stats to free(), or -errno as above. */
int fk__control_client_stats(const fk__control_client *client, fk_time deadline, fk__stats **out);

/* Waits for the master's process to end. Returns 0 or -ETIMEDOUT. */
int fk__control_client_await_exit(const fk__control_client *client, fk_time deadline);

/* Takes the next line from the rest of an info file. Returns false at its end. */
bool fk__info_next_line(const char **rest, fk_bytes *label, fk_bytes *text);

/*
 * Which server a command is for. It must match every field that is set, and one of the addresses.
 */
typedef struct {
    fk_option_list listen;
    const char *config;
    int pid;
} fk__server_selector;

/* Opens the one server of `program` that matches. Otherwise prints why not, and returns false. */
bool fk__control_client_find(fk__control_client *out, const char *program,
                             const fk__server_selector *selector);

#endif
