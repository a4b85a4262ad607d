/* Running the binary on disk as a child, to see whether a reload would work. */
#ifndef MASTER_ESTATE_TRIAL_H
#define MASTER_ESTATE_TRIAL_H

#include "master/estate/estate.h"

#include <fyke/clock.h>

#include <sys/stat.h>
#include <sys/types.h>

/* The exit status of a trial that passed. It is not 0, which any program might give. */
enum { FK__TRIAL_PASSED = 61 };

/* A zeroed one is not running. */
typedef struct {
    pid_t pid; /* 0 once it is reaped */
    int output;
    fk_time deadline;
    struct stat binary;
    bool overdue;
    char failure[1024]; /* why it failed, or empty */
} fk__trial;

/* Starts it, or fails it at once. Of the estate's descriptors it gets only the application's. */
void fk__trial_start(fk__trial *trial, fk__estate *estate, fk_time deadline);

/* Kills it at its deadline. Returns when to call again, or FK_NEVER. */
fk_time fk__trial_watch(fk__trial *trial, fk_time now);

void fk__trial_kill(const fk__trial *trial);

/* Takes the news of a child's end, if it was the trial. */
void fk__trial_reap(fk__trial *trial, pid_t pid, int status);

/* Whether the file at `path` is still the one that was tried. */
bool fk__trial_was_of(const fk__trial *trial, const char *path);

#endif
