/*
 * What a command and a master say to each other. They may be of different versions.
 *
 * A master has two files in its folder, both named for its program, its process id and a random
 * number. The card describes it, in lines of a label, a tab and a text. The socket is a
 * SOCK_SEQPACKET, and a connection carries one request and one answer. The request is text:
 * "status", "figures", "reload", "scale N", "stop" or "stop now". The answer is one byte, the exit
 * status, with a memfd that holds the text. So the master never waits for a reader.
 */
#ifndef MASTER_CONTROL_WIRE_H
#define MASTER_CONTROL_WIRE_H

#include <fyke/bytes.h>

#define FK__SOCKET_SUFFIX ".sock"
#define FK__CARD_SUFFIX ".card"

enum { FK__REQUEST_SIZE = 32, FK__STEM_SIZE = 64 };

typedef struct {
    char text[FK__STEM_SIZE + sizeof FK__SOCKET_SUFFIX];
} fk__file_name;

/* What the names of a program's files start with. */
fk__file_name fk__wire_prefix(const char *program);

fk__file_name fk__wire_file(const char *stem, const char *suffix);

/* Removes a master's socket and card. */
void fk__wire_remove(int folder, const char *stem);

/* If it cannot be sent, the caller sees the connection end without it. */
void fk__wire_answer(int fd, int status, fk_bytes text);

/* Returns the status, with a text to free(); or -ECONNRESET if there is no answer, or -errno. */
int fk__wire_receive(int fd, char **text);

/* A file's text, to free(), with nothing in it that a terminal would obey; or NULL. */
char *fk__wire_read_text(int file);

#endif
