/* A configuration file as a source of options, and of an application's sections. */
#ifndef MASTER_OPTIONS_CONFIG_H
#define MASTER_OPTIONS_CONFIG_H

#include "master/options/config_file.h"
#include "master/options/options.h"

#include <fyke/section.h>

/* Set the first two and zero the rest, which holds the texts that the values point into. */
typedef struct {
    const fk_section_kind *kinds; /* may be NULL */
    void *arg;
    fk__config_file file;
    fk_section *sections;
} fk__config;

/*
 * Gives the rows of `options` that have no value yet theirs from the file, and calls the
 * hooks of its sections. `text`, unless NULL, stands in for what the file holds now. Returns 0,
 * -ENOMEM, or -EINVAL with a message in options->error.
 */
int fk__config_read(fk__config *config, fk__options *options, const char *path, const char *text);

void fk__config_free(fk__config *config);

#endif
