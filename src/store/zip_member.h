/* Reads the members of zip archives, for store/zip.c. Any thread. */
#ifndef EMLIO_STORE_ZIP_MEMBER_H
#define EMLIO_STORE_ZIP_MEMBER_H

#include <pthread.h>

#include "store/zip_directory.h"

enum {
    EMLIO_ZIP_MAX_POINTS = 256 /* of about 85 KiB each */
};

typedef struct emlio_zip_archive {
    char *path;
    emlio_stat stat;
    emlio_zip_directory directory;
} emlio_zip_archive;

/* A place within a deflated member from which decoding can resume. */
typedef struct emlio_zip_point {
    const emlio_zip_entry *entry;
    void *decoder;    /* NULL if there is no point */
    uint64_t in, out; /* how much of the member it has taken, and given */
    uint32_t crc;
    uint64_t last_use;
} emlio_zip_point;

/* Fill in the first three members and leave the rest zero. */
typedef struct emlio_zip_reader {
    emlio_store store;        /* that its objects belong to */
    const emlio_store *inner; /* that the archives lie in; it owns a reference */

    pthread_mutex_t lock; /* guards the rest, and the entries' running CRCs */
    emlio_zip_point points[EMLIO_ZIP_MAX_POINTS];
    uint64_t uses;
} emlio_zip_reader;

void emlio_zip_reader_free(emlio_zip_reader *reader);

/* A link's content is its target. One that cannot be read is left without. */
emlio_status emlio_zip_read_links(emlio_zip_reader *reader, emlio_zip_archive *archive,
                                  const emlio_watch *watch, emlio_error *err);

/* What an entry, which may be NULL, is like while its archive is like `file`. It changes, and is
 * touched, whenever that is. */
emlio_stat emlio_zip_member_stat(const emlio_zip_archive *archive, emlio_stat file,
                                 const emlio_zip_entry *entry);

/* For an entry that emlio_zip_check_member has passed. NULL if memory runs out. */
emlio_object *emlio_zip_member_open(emlio_zip_reader *reader, const emlio_zip_archive *archive,
                                    emlio_zip_entry *entry);

/* As in emlio_store_ops. A damaged member reads short, and restat tells why. */
emlio_status emlio_zip_member_read(emlio_range *ranges, size_t count, const emlio_watch *watch,
                                   size_t *failed, emlio_error *err);
emlio_status emlio_zip_member_restat(emlio_object *object, const emlio_watch *watch,
                                     emlio_stat *stat, emlio_error *err);
void emlio_zip_member_close(emlio_object *object);

#endif
