#include "master/settings/logging.h"

#include "lib/base/log.h"
#include "master/estate/region.h"

#define TICK FK_SECONDS(1)

int fk__logging_add_options(fk__logging *self, fk__options *options)
{
    static const char *const levels[] = { "error", "warn", "info", "debug", NULL };
    static const char *const formats[] = { "text", "json", NULL };
    const fk_option rows[] = {
        { "log-level", "The least that is logged.", "LEVEL", "info", .choice = &self->level,
          .choices = levels },
        { "log-format", "The form of each line.", "FORMAT", "text", .choice = &self->format,
          .choices = formats },
        { "access-log", "Log each HTTP request.", .on = &self->access },
        { .name = NULL },
    };
    return fk__options_add(options, rows);
}

int fk__logging_start(const fk__logging *self, fk__estate *estate)
{
    void *memory;

    fk_log_set_options(
        (fk_log_options){ (fk_log_level)self->level, (fk_log_format)self->format, self->access });
    fk__log_sink_open();
    int err = fk__region_map(estate, "fyke's log", sizeof(fk__log_shared), &memory);
    if (!err)
        fk__log_share(memory);
    return err;
}

static void catch_up(void *loop)
{
    fk__log_catch_up(fk_loop_now(loop));
}

void fk__logging_attend(fk__logging *self, fk_loop *loop)
{
    self->tick = (fk_timer){ .run = catch_up, .arg = loop };
    fk_timer_start_fixed_delay(loop, &self->tick, TICK, TICK);
}

void fk__logging_finish(void)
{
    fk__log_catch_up(FK_NEVER);
}
