/* The origins of --cors. Browsers write an origin in one way only, and it is compared as text. */
#ifndef MASTER_CLI_ORIGINS_H
#define MASTER_CLI_ORIGINS_H

#include <fyke/option.h>

/* An option's check: the text is *, or an origin that a browser could send once it is normalized.
 */
const char *origins_check(const char *text);

/*
 * Rewrites checked origins as browsers send them: in lower case, without a default port or a final
 * slash. The new list lasts as long as the process. Returns 0 or -ENOMEM.
 */
int origins_normalize(fk_option_list *origins);

#endif
