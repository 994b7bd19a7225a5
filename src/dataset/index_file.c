/* A file is a header, the records, the member tables and the NUL-terminated field names, in this
 * machine's byte order. Another layout or byte order has another magic number, and so is a miss. */
#include "dataset/index_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/hash.h"
#include "base/text.h"
#include "format/members.h"

#define MAGIC UINT64_C(0x05584449494c4d45) /* "EMLIIDX" and the layout's number */

enum {
    SECTIONS = 3
};

typedef struct header {
    uint64_t magic, stamp, version; /* the version is 0 within another file */
    uint64_t format, of_copy, bytes, ignored, fingerprint, sampled, sizes[SECTIONS];
    emlio_index_warnings warnings;
    uint64_t checksum; /* of all the rest */
} header;

static char *file_path(const char *folder, const emlio_shard_file *part)
{
    char *stem = emlio_shard_file_stem(part, folder);
    char *path = stem ? emlio_text_format("%s.index", stem) : NULL;
    free(stem);
    return path;
}

static uint64_t checksum(const header *head, const emlio_bytes sections[SECTIONS])
{
    uint64_t hash = emlio_hash_bytes(0, head, offsetof(header, checksum));
    for (int i = 0; i < SECTIONS; i++)
        hash = emlio_hash_bytes(hash, sections[i].data, sections[i].size);
    return hash;
}

static bool read_sections(FILE *file, const header *head, emlio_bytes sections[SECTIONS])
{
    struct stat info;
    if (fstat(fileno(file), &info) != 0)
        return false;
    for (int i = 0; i < SECTIONS; i++) {
        size_t size = head->sizes[i];
        if (head->sizes[i] > (uint64_t)info.st_size || !emlio_bytes_extend(&sections[i], size) ||
            fread(sections[i].data, 1, size, file) != size)
            return false;
    }
    return checksum(head, sections) == head->checksum;
}

static bool split_fields(emlio_span names, emlio_strvec *fields)
{
    for (emlio_span name; names.size > 0;)
        if (!emlio_span_take(&names, strnlen((const char *)names.data, names.size) + 1, &name) ||
            !emlio_strvec_add(fields, (const char *)name.data))
            return false;
    return true;
}

/* A checksum shows only that it is as it was written, perhaps on another machine. */
static bool is_sound(const emlio_index *index)
{
    bool members = index->container->format->encoding->has_members;
    for (uint64_t i = 0; i < emlio_index_count(index); i++) {
        const emlio_record *record = emlio_index_record(index, i);
        if (record->size > EMLIO_MAX_RECORD_LIMIT ||
            (members && !emlio_members_are_valid(index, record)))
            return false;
    }
    return emlio_index_count(index) <= UINT32_MAX;
}

static bool read_header(FILE *file, header *head)
{
    return fread(head, sizeof *head, 1, file) == 1 && head->magic == MAGIC &&
           head->format < EMLIO_MAX_CONTAINERS && emlio_containers[head->format];
}

static bool read_body(FILE *file, header head, emlio_index *out)
{
    emlio_bytes sections[SECTIONS] = {{0}};
    bool sound = read_sections(file, &head, sections);
    emlio_index index = {.container = emlio_containers[head.format],
                         .of_copy = head.of_copy,
                         .records = sections[0],
                         .tables = sections[1],
                         .bytes = head.bytes,
                         .ignored = head.ignored,
                         .warnings = head.warnings,
                         .fingerprint = head.fingerprint,
                         .sampled = head.sampled};
    sound =
        sound && is_sound(&index) && split_fields(emlio_bytes_span(&sections[2]), &index.fields);
    emlio_bytes_free(&sections[2]);
    if (sound)
        *out = index;
    else
        emlio_index_free(&index);
    return sound;
}

bool emlio_index_read(FILE *file, uint64_t stamp, emlio_index *index)
{
    header head;
    return read_header(file, &head) && head.stamp == stamp && read_body(file, head, index);
}

static FILE *open_file(const char *folder, const emlio_shard_file *part)
{
    char *path = file_path(folder, part);
    FILE *file = path ? fopen(path, "re") : NULL;
    free(path);
    return file;
}

bool emlio_index_load(const char *folder, const emlio_shard_file *part, emlio_index *index)
{
    FILE *file = open_file(folder, part);
    if (!file)
        return false;
    bool sound = emlio_index_read(file, part->stat.stamp, index);
    fclose(file);
    return sound;
}

bool emlio_index_load_earlier(const char *folder, const emlio_shard_file *part, emlio_index *index)
{
    FILE *file = open_file(folder, part);
    if (!file)
        return false;
    header head;
    bool sound = read_header(file, &head) && head.version == part->stat.version &&
                 read_body(file, head, index);
    fclose(file);
    return sound;
}

static bool write_index(FILE *file, uint64_t stamp, uint64_t version, const emlio_index *index)
{
    emlio_bytes sections[SECTIONS] = {index->records, index->tables, {0}};
    for (size_t i = 0; i < index->fields.count; i++)
        emlio_bytes_add(&sections[2], index->fields.items[i], strlen(index->fields.items[i]) + 1);
    header head = {MAGIC,
                   stamp,
                   version,
                   emlio_container_number(index->container),
                   index->of_copy,
                   index->bytes,
                   index->ignored,
                   index->fingerprint,
                   index->sampled,
                   .sizes = {sections[0].size, sections[1].size, sections[2].size},
                   .warnings = index->warnings};
    head.checksum = checksum(&head, sections);

    bool written = !sections[2].failed && fwrite(&head, sizeof head, 1, file) == 1;
    for (int i = 0; i < SECTIONS && written; i++)
        written = sections[i].size == 0 || fwrite(sections[i].data, sections[i].size, 1, file) == 1;
    emlio_bytes_free(&sections[2]);
    return written;
}

bool emlio_index_write(FILE *file, uint64_t stamp, const emlio_index *index)
{
    return write_index(file, stamp, 0, index);
}

/* Closes `fd`. Sets errno on failure. */
static bool write_file(int fd, const emlio_stat *stat, const emlio_index *index)
{
    FILE *file = fdopen(fd, "w");
    if (!file) {
        close(fd);
        return false;
    }
    bool written = write_index(file, stat->stamp, stat->version, index);
    return fclose(file) == 0 && written;
}

emlio_status emlio_index_save(const char *folder, const emlio_shard_file *part,
                              const emlio_index *index, emlio_error *err)
{
    char *path = file_path(folder, part);
    char *draft = path ? emlio_text_format("%s.XXXXXX", path) : NULL;
    emlio_status rc = draft ? EMLIO_OK : emlio_fail_memory(err);
    if (draft) {
        emlio_make_folders(folder);
        int fd = mkostemp(draft, O_CLOEXEC);
        if (fd < 0 || !write_file(fd, &part->stat, index) || rename(draft, path) != 0) {
            rc = emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot keep indexes in %s", folder);
            if (fd >= 0)
                unlink(draft);
        }
    }
    free(draft);
    free(path);
    return rc;
}
