/* The gateway's handler, which follows the HTTP codec and turns requests into jobs and streams. */
#ifndef WORKER_GATEWAY_HANDLER_H
#define WORKER_GATEWAY_HANDLER_H

#include <fyke/handler.h>

/* Its `cfg` is a gateway that has started. */
extern const fk_handler gateway_handler;

#endif
