/* The central directory of a zip archive (PKWARE's APPNOTE.TXT), as the tree of files and folders
 * that the archive would unpack to. */
#ifndef EMLIO_STORE_ZIP_DIRECTORY_H
#define EMLIO_STORE_ZIP_DIRECTORY_H

#include "base/bytes.h"
#include "base/vec.h"
#include "store/store.h"

enum {
    EMLIO_ZIP_STORED = 0,
    EMLIO_ZIP_DEFLATED = 8,
    EMLIO_ZIP_HEADER = 30, /* the part of a member's local header whose size is fixed */
    EMLIO_ZIP_MAX_NAME = 4096,
};

typedef struct emlio_zip_entry {
    /* Its path, with a NUL in place of each slash and at the end. So memcmp puts all that is in a
     * folder right after it. */
    const char *key;
    uint32_t key_length;
    uint32_t parent, end; /* among the entries: its folder, and what follows all that is in it */
    uint32_t crc;
    uint64_t size, compressed_size;
    uint64_t offset, limit; /* of its local header, and of whatever comes next in the archive */
    uint16_t method;
    bool is_folder, is_link, encrypted;
    bool ambiguous; /* another member has the same name and other content */
    char *target;   /* of a link, for free(); NULL until whoever reads members has set it */

    /* For whoever reads members. */
    _Atomic uint32_t header_size; /* 0 until the local header has been read */
    uint32_t running_crc;         /* of a stored member's first `running_size` bytes */
    uint64_t running_size;
} emlio_zip_entry;

/* All zeros is empty. */
typedef struct emlio_zip_directory {
    EMLIO_VEC(emlio_zip_entry) entries; /* by key, from the root; no folder is left implied */
    emlio_bytes keys;
} emlio_zip_directory;

/* EMLIO_END, with no message, if the file is no zip archive at all. Free the directory on failure
 * too. */
emlio_status emlio_zip_directory_read(emlio_object *file, uint64_t size, const emlio_watch *watch,
                                      emlio_zip_directory *directory, emlio_error *err);
void emlio_zip_directory_free(emlio_zip_directory *directory);

/* What a path leads to from a folder, or NULL if that is nothing. Links are followed; the result is
 * a link only if the path leads out of the archive. */
emlio_zip_entry *emlio_zip_find(const emlio_zip_directory *directory, emlio_zip_entry *folder,
                                const char *path);

/* EMLIO_EDATA, with the cause and the way on, unless the member's content can be read. */
emlio_status emlio_zip_check_member(const emlio_zip_entry *entry, emlio_error *err);

/* The size of the whole local header that `start` begins, or 0 if it is not this member's. */
uint32_t emlio_zip_header_size(const emlio_zip_entry *entry, emlio_span start);

#endif
