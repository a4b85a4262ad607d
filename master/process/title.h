/* What ps shows for the master and its workers. */
#ifndef MASTER_PROCESS_TITLE_H
#define MASTER_PROCESS_TITLE_H

/* The first argument, as it was. */
const char *fk__title_program(void);

void fk__title_set(const char *name, const char *role, const char *detail);

#endif
