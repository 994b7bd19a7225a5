/* Remembers, by a digest of their bytes, the JPEG files whose scans have been found sound, so that
 * later epochs need not read their codes again. Threads may share it without a lock. */
#ifndef EMLIO_IMAGE_VALIDATED_JPEGS_H
#define EMLIO_IMAGE_VALIDATED_JPEGS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct emlio_validated_jpegs emlio_validated_jpegs;

/* With room for about `files`, at 8 bytes each and up to 64 MiB; or NULL. Release it with free. */
emlio_validated_jpegs *emlio_validated_jpegs_new(uint64_t files);

bool emlio_validated_jpegs_has(emlio_validated_jpegs *set, uint64_t digest);
/* A file that finds no room is not remembered. */
void emlio_validated_jpegs_add(emlio_validated_jpegs *set, uint64_t digest);

#endif
