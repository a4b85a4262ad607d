/* The saved state of a hand-off: on the heap, or in a memfd if it is too long for a message. */
#include "lib/ipc/handoff.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Returns a descriptor or -errno. */
static int file_of(fk_bytes state)
{
    int fd = memfd_create("fyke-state", MFD_CLOEXEC);
    if (fd < 0)
        return -errno;
    while (state.len > 0) {
        ssize_t written = write(fd, state.ptr, state.len);
        if (written < 0) {
            int err = -errno;
            close(fd);
            return err;
        }
        state = fk_skip(state, (size_t)written);
    }
    return fd;
}

int fk__handoff_set_state(fk__handoff *handoff, fk_bytes state)
{
    if (state.len > FK__HANDOFF_INLINE) {
        handoff->state_fd = file_of(state);
        if (handoff->state_fd < 0)
            return handoff->state_fd;
    } else {
        handoff->state = malloc(state.len);
        if (!handoff->state)
            return -ENOMEM;
        memcpy(handoff->state, state.ptr, state.len);
    }
    handoff->state_size = state.len;
    return 0;
}

int fk__handoff_get_state(fk__handoff *handoff, fk_bytes *state)
{
    if (fk__handoff_has_file(handoff) && !handoff->state) {
        void *view = mmap(NULL, handoff->state_size, PROT_READ, MAP_PRIVATE, handoff->state_fd, 0);
        if (view == MAP_FAILED)
            return -errno;
        handoff->state = view;
    }
    *state = fk_view(handoff->state, handoff->state_size);
    return 0;
}

void fk__handoff_drop_state(fk__handoff *handoff)
{
    if (fk__handoff_has_file(handoff)) {
        if (handoff->state)
            munmap(handoff->state, handoff->state_size);
        close(handoff->state_fd);
    } else {
        free(handoff->state);
    }
    handoff->state = NULL;
    handoff->state_size = 0;
}

void fk__handoff_close(fk__handoff *handoff)
{
    fk__handoff_drop_state(handoff);
    close(handoff->fd);
}
