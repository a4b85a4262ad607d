/* File regions: parts of files, which a socket sends without copying them into the process. */
#ifndef FYKE_FILE_H
#define FYKE_FILE_H

#include <fyke/migration.h>

#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * A message to write. The descriptor is lent, so close yours after fk_write(); keeping the message
 * duplicates it. Its file position is neither used nor moved.
 *
 * A socket sends the region in order with other writes, and counts it towards the water marks but
 * not towards max_queued. If the file ends before the region does, the channel fails with -ENODATA.
 * Handlers that transform bytes do not see those of a region.
 */
typedef struct {
    int fd;
    off_t offset;
    size_t len;
} fk_file_region;

extern const fk_type fk_file_region_type;

/*
 * For a handler that holds a region back: see fk_save_descriptor(). They return 0 or -errno. Close
 * the descriptor of a region that was restored.
 */
int fk_save_file_region(fk_buf *state, const fk_file_region *region);
int fk_restore_file_region(fk_saved *saved, fk_file_region *region);

#ifdef __cplusplus
}
#endif

#endif
