/* A server's figures, laid out for a person. */
#ifndef MASTER_CONTROL_VIEW_H
#define MASTER_CONTROL_VIEW_H

#include "master/control/figures.h"

#include <stdio.h>

/* Two lines: the server's condition, and what has happened to it. */
void fk__view_summary(FILE *out, const char *program, const fk__figures *figures);

/*
 * A heading, the whole server, and each worker. With `earlier` it has rates since then, in place
 * of totals. The columns that matter least are left out until it fits `width`.
 */
void fk__view_table(FILE *out, const fk__figures *figures, const fk__figures *earlier, int width);

#endif
