/* Copies of stages' options, so that a caller may pass options that are on its stack. */
#ifndef LIB_PIPELINE_CONFIG_H
#define LIB_PIPELINE_CONFIG_H

#include <fyke/pipeline.h>

/* Whether the stage has options, outside static storage. */
bool fk__stage_needs_copy(fk_stage stage);

/*
 * A counted copy of the cfg of a stage that has options, or NULL without memory. It must be dropped
 * before the loop is freed.
 */
const void *fk__config_keep(fk_loop *loop, fk_stage stage);
void fk__config_hold(const void *copy);
void fk__config_drop(const void *copy);

/* For a copy_config: copies a stage's options, or a list of stages, which may be NULL. */
void fk__copy_stage(fk_copier *copier, fk_stage *stage);
const fk_stage *fk__copy_pipeline(fk_copier *copier, const fk_stage *stages);

#endif
