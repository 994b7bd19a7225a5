/* Remembers, by a digest of their bytes, the JPEG files whose scans have been found sound, so that
 * later epochs need not read their codes again. Threads may share it without a lock. */
#ifndef EMLIO_IMAGE_VALIDATED_JPEGS_H
#define EMLIO_IMAGE_VALIDATED_JPEGS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct emlio_sound_files emlio_sound_files;

/* With room for about `files`, at 8 bytes each and up to 64 MiB; or NULL. Release it with free. */
emlio_sound_files *emlio_sound_files_new(uint64_t files);

bool emlio_sound_files_has(emlio_sound_files *set, uint64_t digest);
/* A file that finds no room is not remembered. */
void emlio_sound_files_add(emlio_sound_files *set, uint64_t digest);

#endif
