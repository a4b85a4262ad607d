/* The check of --allow, which has to work before any server has listed its commands. */
#ifndef MASTER_CLI_ALLOW_H
#define MASTER_CLI_ALLOW_H

/*
 * As an option's check. A name that resembles no administrative command passes, since it may be a
 * module's or a later version's: the workers log it if the server turns out not to have it.
 */
const char *allow_check(const char *text);

#endif
