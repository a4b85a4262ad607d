/* What ps shows for the master and its workers. */
#ifndef MASTER_PROCESS_TITLE_H
#define MASTER_PROCESS_TITLE_H

/* Moves the arguments but the first, and the environment, to the heap. Titles overwrite them. */
void fk__title_init(int argc, char **argv);

/* The first argument, as it was. */
const char *fk__title_program(void);

void fk__title_set(const char *name, const char *role, const char *detail);

#endif
