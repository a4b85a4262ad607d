/* What the private Redis prints. */
#ifndef MASTER_CLI_REDIS_OUTPUT_H
#define MASTER_CLI_REDIS_OUTPUT_H

#include <fyke/log.h>

/* For fk_companion: takes off Redis's own prefix, and tells its routine from its warnings. */
fk_log_level redis_output_triage(const char **line);

#endif
