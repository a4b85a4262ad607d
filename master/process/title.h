/* What ps shows for the master and its workers. */
#ifndef MASTER_PROCESS_TITLE_H
#define MASTER_PROCESS_TITLE_H

/* argv[0], as it was before any title. */
const char *fk__title_program(void);

/* Sets the title to "NAME: ROLE DETAIL". */
void fk__title_set(const char *name, const char *role, const char *detail);

#endif
