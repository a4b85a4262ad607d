/* The [token NAME] sections of the configuration file. */
#ifndef MASTER_CLI_TOKEN_SECTIONS_H
#define MASTER_CLI_TOKEN_SECTIONS_H

#include <fyke/section.h>

/* Adds each to the settings. */
extern const fk_section_kind token_sections[];

#endif
