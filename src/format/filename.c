#include "format/filename.h"

#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

static bool matches_any(const char *name, const char *const *patterns)
{
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

bool emlio_filename_is_litter(const char *name)
{
    return name[0] == '.' || strcmp(name, "__MACOSX") == 0 || strcmp(name, "__pycache__") == 0 ||
           strcmp(name, "lost+found") == 0 || strcmp(name, "@eaDir") == 0 ||
           strcasecmp(name, "Thumbs.db") == 0 || strcasecmp(name, "desktop.ini") == 0;
}

bool emlio_filename_is_image(const char *name)
{
    static const char *const extensions[] = {".jpg", ".jpeg", ".png",  ".ppm",  ".bmp",
                                             ".pgm", ".tif",  ".tiff", ".webp", NULL};
    return emlio_text_ends_any(name, extensions);
}

bool emlio_filename_is_companion(const char *name)
{
    static const char *const extensions[] = {
        ".txt",    ".md",  ".json", ".yaml",  ".yml", ".csv", ".tsv", ".xml",     ".html",
        ".pdf",    ".log", ".idx",  ".index", ".md5", ".crc", ".sig", ".sha1",    ".sha256",
        ".sha512", ".asc", ".py",   ".sh",    ".npy", ".npz", ".pkl", ".parquet", NULL};
    static const char *const patterns[] = {"README*", "LICEN[SC]E*", "*SUMS", "_SUCCESS", NULL};
    return emlio_text_ends_any(name, extensions) || matches_any(name, patterns);
}

bool emlio_filename_is_shard(const char *name)
{
    static const char *const patterns[] = {
        "*.tar", "*.tar.*", "*.tgz", "*.tfrec*", "*.record", "*.records", "*[0-9]-of-[0-9]*", NULL};
    return !emlio_filename_is_companion(name) && matches_any(name, patterns);
}

bool emlio_filename_same_series(const char *a, const char *b)
{
    static const char digits[] = "0123456789";
    for (;; a++, b++) {
        size_t in_a = strspn(a, digits), in_b = strspn(b, digits);
        a += in_a;
        b += in_b;
        if ((in_a > 0) != (in_b > 0) || *a != *b)
            return false;
        if (!*a)
            return true;
    }
}
