#include "format/filename.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "base/codec.h"
#include "base/text.h"
#include "base/util.h"

/* Of files that both lie beside shards and never hold samples. */
#define METADATA_EXTENSIONS                                                                        \
    ".md .rst .pdf .html .yaml .yml .toml .pbtxt .py .ipynb .sh .log .lock .idx .index .tfindex "  \
    ".md5 .md5sum .crc .sig .sha1 .sha1sum .sha256 .sha256sum .sha512 .sha512sum .asc .loss "      \
    ".metadata"

/* Takes the next of a list of words between spaces, and gives its length. */
static size_t next_word(const char **list, const char **word)
{
    *word = *list + strspn(*list, " ");
    *list = strchrnul(*word, ' ');
    return (size_t)(*list - *word);
}

static bool matches_any(const char *name, const char *patterns)
{
    const char *word;
    for (size_t length; (length = next_word(&patterns, &word));) {
        char pattern[32] = "";
        memcpy(pattern, word, EMLIO_MIN(length, sizeof pattern - 1));
        if (fnmatch(pattern, name, FNM_CASEFOLD) == 0)
            return true;
    }
    return false;
}

/* The length of the first of `endings` that the name has before `end`, or 0. */
static size_t ending_length(const char *name, size_t end, const char *endings)
{
    const char *word;
    for (size_t length; (length = next_word(&endings, &word));)
        if (length <= end && strncasecmp(name + end - length, word, length) == 0)
            return length;
    return 0;
}

bool emlio_filename_has_extension(const char *name, const char *extensions)
{
    return ending_length(name, strlen(name), extensions) > 0;
}

bool emlio_filename_is_compressed(const char *name, const char *extensions)
{
    size_t codec = emlio_codec_extension_length(name);
    return codec > 0 && ending_length(name, strlen(name) - codec, extensions) > 0;
}

static bool is_junk_folder(const char *name, size_t length)
{
    static const char *const folders[] = {"__MACOSX", "__pycache__",        "lost+found",
                                          "@eaDir",   ".ipynb_checkpoints", ".AppleDouble",
                                          ".git",     "_temporary"};
    for (size_t i = 0; i < EMLIO_COUNT(folders); i++)
        if (strlen(folders[i]) == length && memcmp(name, folders[i], length) == 0)
            return true;
    return false;
}

bool emlio_filename_is_junk(const char *name)
{
    return name[0] == '.' || is_junk_folder(name, strlen(name)) ||
           strcasecmp(name, "Thumbs.db") == 0 || strcasecmp(name, "desktop.ini") == 0 ||
           emlio_text_starts(name, "events.out.tfevents.");
}

bool emlio_filename_lies_in_junk(const char *path)
{
    for (const char *slash; (slash = strchr(path, '/')); path = slash + 1)
        if (is_junk_folder(path, (size_t)(slash - path)))
            return true;
    return false;
}

bool emlio_filename_is_cached(const char *name)
{
    const char *patterns = "*.index* *.plain *.seal* *.draft *.crops* *.checksums*";
    const size_t stem = 32;
    return strspn(name, "0123456789abcdef") == stem && matches_any(name + stem, patterns);
}

bool emlio_filename_is_torchvision_image(const char *name)
{
    return emlio_filename_has_extension(name, ".jpg .jpeg .png .ppm .bmp .pgm .tif .tiff .webp");
}

bool emlio_filename_is_image(const char *name)
{
    const char *extensions =
        ".jfif .jpe .jif .jfi .pjpeg .pjp .mpo .apng .gif .dib .pbm .pnm .avif .heic .heif .hif"
        " .jxl .jp2 .j2k .tga .qoi";
    return emlio_filename_is_torchvision_image(name) ||
           emlio_filename_has_extension(name, extensions);
}

bool emlio_filename_is_png(const char *name)
{
    return emlio_filename_has_extension(name, ".png");
}

bool emlio_filename_is_illustration(const char *name)
{
    const char *patterns =
        "cover.* folder.* *logo.* *banner.* *preview* *teaser* *overview* thumbnail.* "
        "screenshot* sample.* samples.* example.* examples.* fig[0-9]* figure* albumart* "
        "readme*";
    return matches_any(name, patterns);
}

emlio_medium emlio_filename_medium(const char *name)
{
    if (emlio_filename_is_image(name))
        return EMLIO_MEDIUM_IMAGE;
    if (emlio_filename_has_extension(name, ".wav .flac .mp3 .ogg .opus .m4a .aac .aiff .sph"))
        return EMLIO_MEDIUM_AUDIO;
    if (emlio_filename_has_extension(name, ".mp4 .m4v .avi .mkv .mov .webm .mpg .mpeg"))
        return EMLIO_MEDIUM_VIDEO;
    return emlio_filename_has_extension(name, ".npy") ? EMLIO_MEDIUM_ARRAY : EMLIO_MEDIUM_NONE;
}

size_t emlio_filename_stem(const char *path)
{
    const char *dot = strrchr(emlio_text_basename(path), '.');
    bool plausible = dot && dot[1] && strlen(dot + 1) <= EMLIO_MAX_EXTENSION;
    return plausible ? (size_t)(dot - path) : strlen(path);
}

const char *emlio_filename_field(const char *path, char field[EMLIO_MAX_EXTENSION + 1])
{
    const char *from = path + emlio_filename_stem(path);
    if (!*from++)
        return "data";
    for (size_t i = 0; i <= strlen(from); i++)
        field[i] = (char)(from[i] >= 'A' && from[i] <= 'Z' ? from[i] - 'A' + 'a' : from[i]);
    return field;
}

bool emlio_filename_is_jsonl(const char *name)
{
    return matches_any(name, "*.jsonl *.jsonl.*z* *.ndjson *.ndjson.*z*");
}

bool emlio_filename_is_tokens(const char *name)
{
    return emlio_filename_has_extension(name, ".bin .tokens .ds");
}

bool emlio_filename_is_notice(const char *name)
{
    const char *patterns = "README README.* LICEN[SC]E LICEN[SC]E.* *SUMS _SUCCESS";
    return matches_any(name, patterns) && emlio_filename_medium(name) == EMLIO_MEDIUM_NONE;
}

static bool has_sidecar_extension(const char *name)
{
    return emlio_filename_has_extension(name, METADATA_EXTENSIONS
                                        " .txt .json .csv .tsv .xml .npy .npz .pkl .parquet");
}

bool emlio_filename_is_shard(const char *name)
{
    return !has_sidecar_extension(name) &&
           matches_any(name, "*.tar *.tar.* *.tgz *.tfrec* *.record *.records *[0-9]-of-[0-9]*");
}

bool emlio_filename_is_sidecar(const char *name)
{
    return has_sidecar_extension(name) || emlio_filename_is_junk(name) ||
           (matches_any(name, "README* LICEN[SC]E* *SUMS _SUCCESS") &&
            !emlio_filename_is_shard(name));
}

bool emlio_filename_is_metadata(const char *name)
{
    const char *extensions = METADATA_EXTENSIONS
        " .htm .doc .docx .rtf .bib .cff .url .torrent .ini .cfg .conf .names .pyc .sbatch .m .out"
        " .err .done .dvc .pem .crt .key .cache .vocab .model .config .pth .ckpt .onnx .txt~ .md~"
        " .py~";
    const char *patterns =
        "meta.* *metadata.* *info.json *infos.json *stats.* statistics.* manifest.* index.* "
        "*config.json schema.* features.json state.json vocab* tokenizer* classes.* class_* "
        "labels.json label_*.json categories.* emlio-pack.json _*";
    if (emlio_filename_medium(name) > EMLIO_MEDIUM_ARRAY)
        return false;
    return emlio_filename_has_extension(name, extensions) || emlio_filename_is_notice(name) ||
           emlio_filename_is_junk(name) ||
           (matches_any(name, patterns) && !strpbrk(name, "0123456789")) ||
           fnmatch("*_stats.json", name, 0) == 0;
}

bool emlio_filename_is_annotation(const char *name)
{
    const char *extensions = ".txt .xml .json .csv .tsv .jsonl .ndjson .xlsx .xls .mat .lst .cls";
    return emlio_filename_has_extension(name, extensions);
}

static void cut_out(char *at, size_t length)
{
    memmove(at, at + length, strlen(at + length) + 1);
}

/* The length of the first of the NULL-terminated `words` that begins the text, in any case, or 0.
 */
static size_t prefix_length(const char *text, const char *const *words)
{
    for (; *words; words++)
        if (strncasecmp(text, *words, strlen(*words)) == 0)
            return strlen(*words);
    return 0;
}

/* The length of a mark such as " (1)" or " - Copy" that stands last in a name or its stem. */
static size_t mark_length(const char *at)
{
    static const char *const words[] = {" - copy", " (copy)", " copy", "_copy", "-copy",
                                        "_backup", "-backup", "_bak",  NULL};
    size_t length = prefix_length(at, words);
    const char *number = at + length + (at[length] == ' ');
    size_t digits = strspn(number + (*number == '('), "0123456789");
    if (digits > 0 && *number == '(' && number[digits + 1] == ')')
        length = (size_t)(number - at) + digits + 2;
    else if (digits > 0 && *number != '(' && length > 0)
        length = (size_t)(number - at) + digits;
    return strchr("./", at[length]) ? length : 0;
}

emlio_copy_mark emlio_filename_unmark(char *path)
{
    static const char *const prefixes[] = {"copy of ", "backup/", "backups/", "bak/",
                                           "copy/",    "old/",    "tmp/",     NULL};
    const char *left_over =
        ".bak .backup .old .orig ~ .tmp .temp .part .partial .copy .save .download .crdownload "
        ".incomplete _.gstmp";
    emlio_copy_mark mark = EMLIO_COPY_NONE;
    char *dot = strrchr(emlio_text_basename(path), '.');
    if (dot && dot[1] && !dot[1 + strspn(dot + 1, "0123456789")]) {
        *dot = '\0';
        mark = EMLIO_COPY_NUMBERED;
    }
    char *space = strrchr(emlio_text_basename(path), ' '),
         *old = strstr(emlio_text_basename(path), "_old.");
    if (old || (space && isdigit((unsigned char)space[1]) && space[2] == '.')) {
        cut_out(old ? old : space, old ? strlen("_old") : strlen(" 2"));
        mark = EMLIO_COPY_NUMBERED;
    }
    if (emlio_filename_has_extension(path, ".tgz")) {
        memcpy(path + strlen(path) - strlen("gz"), "ar", sizeof "ar");
        mark = EMLIO_COPY_NAMED;
    }
    size_t ending = ending_length(path, strlen(path), left_over);
    path[strlen(path) - ending] = '\0';
    size_t codec = emlio_codec_extension_length(path);
    path[strlen(path) - codec] = '\0';
    if (codec > 0)
        mark = EMLIO_COPY_NAMED;
    for (char *at = path; *at;) {
        size_t length = at == path || at[-1] == '/' ? prefix_length(at, prefixes) : mark_length(at);
        cut_out(at, length);
        at += length == 0;
        mark = length > 0 ? EMLIO_COPY_NAMED : mark;
    }
    return ending > 0 ? EMLIO_COPY_LEFT_OVER : mark;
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
