/* Escaping text for formats that have one value to a line. */
#ifndef LIB_METRICS_TEXT_H
#define LIB_METRICS_TEXT_H

#include <fyke/buf.h>

/* With a backslash before each of `special`, and a space for each control character. */
void fk__put_escaped(fk_buf *out, const char *text, const char *special);

#endif
