/* The text of --help. */
#ifndef MASTER_CONFIG_HELP_H
#define MASTER_CONFIG_HELP_H

#include "master/config/options.h"

#include <fyke/application.h>

void fk__help_print(const char *name, const fk_server *server, const fk__options *options);

/* Prints only the table of options. */
void fk__help_print_options(const fk__options *options);

/* Prints the help of `check`. */
void fk__help_print_check(const char *name, const fk_server *server);

/* Ends a usage line with the positional ones among these rows, which may be NULL. */
void fk__help_print_operands(const fk_option *rows);

#endif
