/* How the program was started, and starting it again in the same way. */
#ifndef MASTER_ESTATE_ORIGIN_H
#define MASTER_ESTATE_ORIGIN_H

#include "master/estate/estate.h"

#include <fyke/option.h>

typedef enum {
    FK__FRESH,  /* by a user */
    FK__TRIAL,  /* by a master, to try the binary and the settings before a reload */
    FK__RELOAD, /* in that master's place */
    FK__REVERT, /* in the place of a master whose reload failed, as the program before it */
} fk__start;

typedef struct {
    int count;
    char **words; /* ends with NULL; free this alone */
} fk__arguments;

/*
 * Tells how this program was started. Unless that was by a user, it also reads the estate, goes
 * back to the first working folder and gives the first arguments. Returns 0 or -errno.
 */
int fk__origin_receive(fk__estate *estate, fk__start *start, fk__arguments *arguments);

/* At a fresh start, records the binary, the folder and the arguments. Returns 0 or -errno. */
int fk__origin_record(fk__estate *estate, fk__arguments arguments, fk_option_list secret_words);

/* The path that the binary was first run by. Links in it are followed anew at each exec. */
const char *fk__origin_path(const fk__estate *estate);

/*
 * Runs the binary at that path, or the one open as `binary` unless that is -1. It gets the estate,
 * and no other descriptor above 2. Returns only on failure, with -errno.
 */
int fk__origin_exec(const fk__estate *estate, fk__start start, int binary);

#endif
