/* What the last part of a path suggests. Content decides a format; names only decide what is worth
 * opening, and whether a file that is no shard should have been one. */
#ifndef EMLIO_FORMAT_FILENAME_H
#define EMLIO_FORMAT_FILENAME_H

#include <stdbool.h>
#include <stddef.h>

/* Whether it ends, in any case, in one of `extensions`, which have spaces between them. For the
 * second, a codec's extension has to follow that, as in a.csv.gz. */
bool emlio_filename_has_extension(const char *name, const char *extensions);
bool emlio_filename_is_compressed(const char *name, const char *extensions);

/* Left by operating systems and editors: dotfiles, __MACOSX, Thumbs.db. */
bool emlio_filename_is_junk(const char *name);

/* Whether a path passes through a folder such as __MACOSX. Other hidden folders do not count: an
 * archive made in ~/.cache has that in every name. */
bool emlio_filename_lies_in_junk(const char *path);

/* An index, a decoded copy or the like, from an index folder that lies within a source. */
bool emlio_filename_is_cached(const char *name);

/* Has the extension of an image, whether or not that can be decoded. */
bool emlio_filename_is_image(const char *name);

/* Has one of the fewer extensions that torchvision's ImageFolder takes. */
bool emlio_filename_is_torchvision_image(const char *name);

bool emlio_filename_is_png(const char *name);

/* Named as a picture that shows a dataset is, such as logo.png. */
bool emlio_filename_is_illustration(const char *name);

/* The kinds of file that make a sample each, from the weakest claim to the strongest. */
typedef enum emlio_medium {
    EMLIO_MEDIUM_NONE,
    EMLIO_MEDIUM_ARRAY,
    EMLIO_MEDIUM_IMAGE,
    EMLIO_MEDIUM_AUDIO,
    EMLIO_MEDIUM_VIDEO,
    EMLIO_MEDIA
} emlio_medium;

emlio_medium emlio_filename_medium(const char *name);

enum {
    EMLIO_MAX_EXTENSION = 31
};

/* The length of a path less its last extension. */
size_t emlio_filename_stem(const char *path);

/* The field that a file of its own stands for: its extension in lower case, or "data". */
const char *emlio_filename_field(const char *path, char field[EMLIO_MAX_EXTENSION + 1]);

/* These two go by the usual extensions. */
bool emlio_filename_is_jsonl(const char *name);
bool emlio_filename_is_tokens(const char *name);

/* A README, a licence, a list of checksums or a job's marker. */
bool emlio_filename_is_notice(const char *name);

/* Commonly lies beside shards: a README, a checksum, an index, junk. */
bool emlio_filename_is_sidecar(const char *name);

/* Holds no samples, whatever lies beside it: a notice, code, a checksum, or a file with a name such
 * as dataset_info.json. */
bool emlio_filename_is_metadata(const char *name);

/* Text or a table that may say something about the samples beside it. */
bool emlio_filename_is_annotation(const char *name);

/* What a path says of being a copy, from the weakest sign to the strongest. */
typedef enum emlio_copy_mark {
    EMLIO_COPY_NONE,
    EMLIO_COPY_NUMBERED, /* a.tar.1, a 2.tar or a_old.tar, which may as well be other data */
    EMLIO_COPY_NAMED,    /* a (1).tar, a copy.tar, backup/a.tar, a.tar.gz */
    EMLIO_COPY_LEFT_OVER /* a.tar.bak, a.tar.part */
} emlio_copy_mark;

/* Takes those marks off `path`, which leaves the path of its original. */
emlio_copy_mark emlio_filename_unmark(char *path);

/* Has a shard's extension, or a number such as -00003-of-00008. */
bool emlio_filename_is_shard(const char *name);

/* Whether two names differ only in their digits, as those of sibling shards do. */
bool emlio_filename_same_series(const char *a, const char *b);

#endif
