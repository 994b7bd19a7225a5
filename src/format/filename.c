#include "format/filename.h"

#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "base/util.h"

static bool matches_any(const char *name, const char *const *patterns)
{
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

static bool is_litter_folder(const char *name, size_t length)
{
    static const char *const folders[] = {"__MACOSX", "__pycache__",        "lost+found",
                                          "@eaDir",   ".ipynb_checkpoints", ".AppleDouble",
                                          ".git"};
    for (size_t i = 0; i < EMLIO_COUNT(folders); i++)
        if (strlen(folders[i]) == length && memcmp(name, folders[i], length) == 0)
            return true;
    return false;
}

bool emlio_filename_is_litter(const char *name)
{
    return name[0] == '.' || is_litter_folder(name, strlen(name)) ||
           strcasecmp(name, "Thumbs.db") == 0 || strcasecmp(name, "desktop.ini") == 0;
}

bool emlio_filename_lies_in_litter(const char *path)
{
    for (const char *slash; (slash = strchr(path, '/')); path = slash + 1)
        if (is_litter_folder(path, (size_t)(slash - path)))
            return true;
    return false;
}

bool emlio_filename_is_image(const char *name)
{
    static const char *const extensions[] = {".jpg", ".jpeg", ".png",  ".ppm",  ".bmp",
                                             ".pgm", ".tif",  ".tiff", ".webp", NULL};
    return emlio_text_ends_any(name, extensions);
}

emlio_medium emlio_filename_medium(const char *name)
{
    static const char *const audio[] = {".wav", ".flac", ".mp3",  ".ogg", ".opus",
                                        ".m4a", ".aac",  ".aiff", ".sph", NULL};
    static const char *const video[] = {".mp4",  ".m4v", ".avi",  ".mkv", ".mov",
                                        ".webm", ".mpg", ".mpeg", NULL};
    static const char *const arrays[] = {".npy", NULL};
    return emlio_filename_is_image(name)       ? EMLIO_MEDIUM_IMAGE
           : emlio_text_ends_any(name, audio)  ? EMLIO_MEDIUM_AUDIO
           : emlio_text_ends_any(name, video)  ? EMLIO_MEDIUM_VIDEO
           : emlio_text_ends_any(name, arrays) ? EMLIO_MEDIUM_ARRAY
                                               : EMLIO_MEDIUM_NONE;
}

size_t emlio_filename_stem(const char *path)
{
    const char *dot = strrchr(emlio_text_basename(path), '.');
    bool plausible = dot && dot[1] && strlen(dot + 1) <= EMLIO_LONGEST_EXTENSION;
    return plausible ? (size_t)(dot - path) : strlen(path);
}

const char *emlio_filename_field(const char *path, char field[EMLIO_LONGEST_EXTENSION + 1])
{
    const char *from = path + emlio_filename_stem(path);
    if (!*from++)
        return "data";
    for (size_t i = 0; i <= strlen(from); i++)
        field[i] = (char)(from[i] >= 'A' && from[i] <= 'Z' ? from[i] - 'A' + 'a' : from[i]);
    return field;
}

bool emlio_filename_is_lines(const char *name)
{
    static const char *const patterns[] = {"*.jsonl", "*.jsonl.*z*", "*.ndjson", "*.ndjson.*z*",
                                           NULL};
    return matches_any(name, patterns);
}

bool emlio_filename_is_tokens(const char *name)
{
    static const char *const extensions[] = {".bin", ".tokens", ".ds", NULL};
    return emlio_text_ends_any(name, extensions);
}

bool emlio_filename_is_notice(const char *name)
{
    static const char *const patterns[] = {"README", "README.*", "LICEN[SC]E", "LICEN[SC]E.*",
                                           "*SUMS",  "_SUCCESS", NULL};
    return matches_any(name, patterns) && emlio_filename_medium(name) == EMLIO_MEDIUM_NONE;
}

static bool has_companion_extension(const char *name)
{
    static const char *const extensions[] = {
        ".txt",     ".md",       ".rst",     ".json",    ".yaml",      ".yml",    ".toml",
        ".pbtxt",   ".csv",      ".tsv",     ".xml",     ".html",      ".pdf",    ".log",
        ".lock",    ".idx",      ".index",   ".tfindex", ".md5",       ".md5sum", ".crc",
        ".sig",     ".sha1",     ".sha1sum", ".sha256",  ".sha256sum", ".sha512", ".sha512sum",
        ".asc",     ".py",       ".ipynb",   ".sh",      ".npy",       ".npz",    ".pkl",
        ".parquet", ".metadata", ".loss",    NULL};
    return emlio_text_ends_any(name, extensions);
}

bool emlio_filename_is_shard(const char *name)
{
    static const char *const patterns[] = {
        "*.tar", "*.tar.*", "*.tgz", "*.tfrec*", "*.record", "*.records", "*[0-9]-of-[0-9]*", NULL};
    return !has_companion_extension(name) && matches_any(name, patterns);
}

bool emlio_filename_is_companion(const char *name)
{
    static const char *const patterns[] = {"README*", "LICEN[SC]E*", "*SUMS", "_SUCCESS", NULL};
    return has_companion_extension(name) || emlio_filename_is_litter(name) ||
           (matches_any(name, patterns) && !emlio_filename_is_shard(name));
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
