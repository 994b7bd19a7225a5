/* Only the central directory says what the members are, so data descriptors need no reading. Names
 * are made safe as Info-ZIP's unzip makes them: "..", "." and a leading slash are dropped. */
#include "store/zip_directory.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/hash.h"
#include "base/limits.h"
#include "base/unicode.h"

#define MEMBER_MAGIC "PK\x03\x04"
#define RECORD_MAGIC "PK\x01\x02"
#define END_MAGIC "PK\x05\x06"
#define END64_MAGIC "PK\x06\x06"
#define LOCATOR_MAGIC "PK\x06\x07"

#define WRAP (4 * EMLIO_GIB)
#define READ_BYTES (8 * EMLIO_MIB)

enum {
    /* The fixed parts of records. */
    RECORD = 46,
    END = 22,
    END64 = 56,
    LOCATOR = 20,
    MAX_RECORD = RECORD + 3 * UINT16_MAX,

    FLAG_ENCRYPTED = 1,
    FLAG_UTF8 = 1 << 11,
    HOST_UNIX = 3,
    HOST_MACOS = 19,
    DOS_FOLDER = 0x10,
    EXTRA_ZIP64 = 1,
    EXTRA_UNICODE_PATH = 0x7075,

    MAX_DEFLATE_RATIO = 1032, /* that the format can express */
    MAX_LINKS = 40,           /* as in Linux */
};

/* What the records at the archive's end say. */
typedef struct zip_trailer {
    uint64_t start, size, count; /* of the central directory */
    uint64_t prefix;             /* bytes before the archive, which its offsets do not count */
    bool zip64;
    bool wrapped; /* its offsets lack their high bits, as macOS has written them past 4 GiB */
} zip_trailer;

static uint16_t load16(const uint8_t *p)
{
    return (uint16_t)(p[0] | p[1] << 8);
}

static bool has_magic(const uint8_t *p, const char *magic)
{
    return memcmp(p, magic, strlen(magic)) == 0;
}

static emlio_status fail_damaged(const char *why, emlio_error *err)
{
    return emlio_fail(err, EMLIO_EDATA, "the zip archive is damaged: %s", why);
}

static emlio_status fail_cut_short(emlio_error *err)
{
    return emlio_fail(err, EMLIO_EDATA,
                      "the zip archive does not end in its directory: it is cut short, is one part "
                      "of a split archive, or has something joined to it");
}

/* Appends to `bytes`. */
static emlio_status read_bytes(emlio_object *file, uint64_t offset, size_t size,
                               const emlio_watch *watch, emlio_bytes *bytes, emlio_error *err)
{
    emlio_range range = {file, offset, size, .into = emlio_bytes_extend(bytes, size)};
    if (!range.into)
        return emlio_fail_memory(err);
    emlio_status rc = emlio_store_read(&range, 1, watch, NULL, err);
    if (rc != EMLIO_OK || range.got == size)
        return rc;
    /* The store may know better why bytes are missing. */
    rc = emlio_object_restat(file, watch, &(emlio_stat){0}, err);
    return rc == EMLIO_OK ? emlio_fail(err, EMLIO_EDATA, "it shrank while it was being read") : rc;
}

/* A comment follows the record and may hold anything, so one that ends with the file comes first.
 */
static const uint8_t *find_end(emlio_span tail, bool *exact)
{
    const uint8_t *found = NULL;
    *exact = false;
    for (size_t left = END; left <= tail.size && !*exact; left++) {
        const uint8_t *end = tail.data + tail.size - left;
        if (!has_magic(end, END_MAGIC) || load16(end + 20) > left - END)
            continue;
        *exact = load16(end + 20) == left - END;
        if (*exact || !found)
            found = end;
    }
    return found;
}

static emlio_status parse_trailer(emlio_span tail, uint64_t file_size, bool begins_as_zip,
                                  zip_trailer *trailer, emlio_error *err)
{
    bool exact;
    const uint8_t *end = find_end(tail, &exact);
    if (!end)
        return begins_as_zip ? fail_cut_short(err) : EMLIO_END;
    *trailer = (zip_trailer){.size = emlio_load32(end + 12), .count = load16(end + 10)};
    uint64_t offset = emlio_load32(end + 16), disk = load16(end + 4);
    if (end - tail.data >= END64 + LOCATOR && has_magic(end - LOCATOR, LOCATOR_MAGIC)) {
        disk = emlio_load32(end - LOCATOR + 16) > 1;
        end -= END64 + LOCATOR;
        if (disk == 0 && !has_magic(end, END64_MAGIC))
            return fail_damaged("its ZIP64 record is missing", err);
        *trailer = (zip_trailer){
            .size = emlio_load64(end + 40), .count = emlio_load64(end + 32), .zip64 = true};
        offset = emlio_load64(end + 48);
    }
    uint64_t directory_end = file_size - (uint64_t)(tail.data + tail.size - end);
    if (!exact && !begins_as_zip)
        return EMLIO_END;
    if (disk != 0)
        return emlio_fail(err, EMLIO_EDATA,
                          "it is the last part of a split zip archive: join the parts with `zip -s "
                          "0 PARTS.zip --out WHOLE.zip`");
    if (trailer->size > directory_end || offset > directory_end - trailer->size)
        return fail_damaged("it is shorter than its directory says", err);
    trailer->start = directory_end - trailer->size;
    uint64_t unexplained = trailer->start - offset;
    trailer->wrapped =
        begins_as_zip && !trailer->zip64 && unexplained > 0 && unexplained % WRAP == 0;
    trailer->prefix = trailer->wrapped ? 0 : unexplained;
    /* Such a directory is that of a stored member, or of a second archive. */
    return trailer->prefix > 0 && begins_as_zip ? fail_cut_short(err) : EMLIO_OK;
}

static emlio_status read_trailer(emlio_object *file, uint64_t size, const emlio_watch *watch,
                                 zip_trailer *trailer, emlio_error *err)
{
    const size_t magic = strlen(MEMBER_MAGIC);
    if (size < magic)
        return EMLIO_END;
    size_t tail = EMLIO_MIN(size, END64 + LOCATOR + END + UINT16_MAX);
    emlio_bytes bytes = {0};
    emlio_status rc = read_bytes(file, 0, magic, watch, &bytes, err);
    if (rc == EMLIO_OK)
        rc = read_bytes(file, size - tail, tail, watch, &bytes, err);
    if (rc == EMLIO_OK)
        rc = parse_trailer((emlio_span){bytes.data + magic, tail}, size,
                           has_magic(bytes.data, MEMBER_MAGIC), trailer, err);
    emlio_bytes_free(&bytes);
    return rc;
}

/* An empty span if there is none. */
static emlio_span find_extra(emlio_span extras, uint16_t id)
{
    emlio_span head, body;
    while (emlio_span_take(&extras, 4, &head) &&
           emlio_span_take(&extras, load16(head.data + 2), &body))
        if (load16(head.data) == id)
            return body;
    return (emlio_span){0};
}

/* A value that has all of its 32 bits set is the next of the ZIP64 field, if there is one. */
static uint64_t widen(const uint8_t *value, emlio_span *zip64)
{
    emlio_span wide;
    if (emlio_load32(value) == UINT32_MAX && emlio_span_take(zip64, 8, &wide))
        return emlio_load64(wide.data);
    return emlio_load32(value);
}

static void add_cp437(emlio_bytes *text, emlio_span name)
{
    static const uint_least16_t high[] = u"ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜ¢£¥₧ƒ"
                                         u"áíóúñÑªº¿⌐¬½¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐"
                                         u"└┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀"
                                         u"αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■\u00a0";
    for (size_t i = 0; i < name.size; i++)
        emlio_utf8_add(text, name.data[i] < 0x80 ? name.data[i] : high[name.data[i] - 0x80]);
}

/* Appends the key and its last NUL. Returns whether the name ends as a folder's does. */
static bool add_key(emlio_bytes *keys, emlio_span name, bool cp437, bool backslashes)
{
    size_t first = keys->size, start = 0;
    for (size_t at = 0; at <= name.size; at++) {
        if (at < name.size && name.data[at] != '/' && (!backslashes || name.data[at] != '\\'))
            continue;
        emlio_span part = {name.data + start, at - start};
        if (at < name.size)
            start = at + 1;
        if (part.size <= 2 && memcmp(part.data, "..", part.size) == 0)
            continue;
        if (cp437)
            add_cp437(keys, part);
        else
            emlio_bytes_add(keys, part.data, part.size);
        emlio_bytes_add(keys, "", 1);
    }
    if (keys->size == first)
        emlio_bytes_add(keys, "", 1);
    return start == name.size;
}

/* Sets the length of the entry's key, which it appends to `keys`. */
static emlio_status parse_name(const uint8_t *record, bool from_unix, emlio_bytes *keys,
                               emlio_zip_entry *entry, emlio_error *err)
{
    emlio_span name = {record + RECORD, load16(record + 28)}, head;
    /* Info-ZIP's field has a version, the CRC of the name that it stands for, and UTF-8. */
    emlio_span unicode =
        find_extra((emlio_span){name.data + name.size, load16(record + 30)}, EXTRA_UNICODE_PATH);
    if (emlio_span_take(&unicode, 5, &head) && unicode.size > 0 &&
        emlio_load32(head.data + 1) == emlio_crc32(0, name.data, name.size))
        name = unicode;
    if (memchr(name.data, '\0', name.size))
        return fail_damaged("a member's name holds a NUL", err);
    /* Many programs write UTF-8 without the flag for it, and Unix names are any bytes. */
    bool cp437 = !from_unix && !(load16(record + 8) & FLAG_UTF8) &&
                 emlio_utf8_valid_length(name) < name.size;
    size_t before = keys->size;
    entry->is_folder |= add_key(keys, name, cp437, !from_unix);
    if (keys->failed)
        return emlio_fail_memory(err);
    entry->key_length = (uint32_t)(keys->size - before - 1);
    if (entry->key_length > EMLIO_ZIP_MAX_NAME)
        return emlio_fail(err, EMLIO_EDATA, "a member's name is over the limit of %d bytes",
                          EMLIO_ZIP_MAX_NAME);
    return EMLIO_OK;
}

/* Takes one record off the front. */
static emlio_status parse_record(emlio_span *records, emlio_zip_directory *directory,
                                 emlio_error *err)
{
    emlio_span fixed, rest;
    const uint8_t *p = records->data;
    if (!emlio_span_take(records, RECORD, &fixed) || !has_magic(p, RECORD_MAGIC) ||
        !emlio_span_take(records, (size_t)load16(p + 28) + load16(p + 30) + load16(p + 32), &rest))
        return fail_damaged("its directory is malformed, or encrypted", err);
    bool from_unix = p[5] == HOST_UNIX || p[5] == HOST_MACOS;
    mode_t mode = from_unix ? load16(p + 40) : 0;
    emlio_zip_entry entry = {.crc = emlio_load32(p + 16),
                             .method = load16(p + 10),
                             .encrypted = load16(p + 8) & FLAG_ENCRYPTED};
    emlio_span zip64 =
        find_extra((emlio_span){rest.data + load16(p + 28), load16(p + 30)}, EXTRA_ZIP64);
    entry.size = widen(p + 24, &zip64);
    entry.compressed_size = widen(p + 20, &zip64);
    entry.offset = widen(p + 42, &zip64);
    entry.is_folder = entry.size == 0 && (S_ISDIR(mode) || p[38] & DOS_FOLDER);
    emlio_status rc = parse_name(p, from_unix, &directory->keys, &entry, err);
    if (rc != EMLIO_OK)
        return rc;
    entry.is_link = S_ISLNK(mode) && !entry.is_folder;
    if (entry.is_folder && entry.size > 0)
        return fail_damaged("a member has content, but no name of a file", err);
    return EMLIO_VEC_PUSH(&directory->entries, entry) ? EMLIO_OK : emlio_fail_memory(err);
}

/* A piece at a time, so that a size which is merely claimed takes no memory. */
static emlio_status read_records(emlio_object *file, const zip_trailer *trailer,
                                 const emlio_watch *watch, emlio_zip_directory *directory,
                                 emlio_error *err)
{
    emlio_bytes piece = {0};
    emlio_status rc = EMLIO_OK;
    for (uint64_t done = 0; done < trailer->size && rc == EMLIO_OK;) {
        size_t size = EMLIO_MIN(trailer->size - done, READ_BYTES);
        size_t left_over = done + size < trailer->size ? MAX_RECORD : 0;
        piece.size = 0;
        rc = read_bytes(file, trailer->start + done, size, watch, &piece, err);
        emlio_span records = emlio_bytes_span(&piece);
        while (rc == EMLIO_OK && records.size > left_over)
            rc = parse_record(&records, directory, err);
        done += size - records.size;
    }
    emlio_bytes_free(&piece);
    if (rc != EMLIO_OK)
        return rc;
    /* Without ZIP64, a count of over 65,535 has been cut to 16 bits, or has them all set. */
    uint64_t count = directory->entries.count;
    if (!trailer->zip64 && count > UINT16_MAX)
        count = trailer->count == UINT16_MAX ? UINT16_MAX : count & UINT16_MAX;
    return count == trailer->count ? EMLIO_OK : fail_damaged("its directory lacks members", err);
}

static int by_offset(const void *left, const void *right)
{
    const emlio_zip_entry *a = left, *b = right;
    return EMLIO_COMPARE(a->offset, b->offset);
}

/* Gives each member a stretch of the file to itself. Sharing one is how a zip bomb gets past the
 * ratio that deflate can reach. */
static emlio_status place_members(emlio_zip_directory *directory, const zip_trailer *trailer,
                                  emlio_error *err)
{
    const char *key = (const char *)directory->keys.data;
    uint64_t previous = 0, base = trailer->prefix;
    EMLIO_VEC_EACH (entry, &directory->entries) {
        entry->key = key;
        key += entry->key_length + 1;
        if (trailer->wrapped && entry->offset < previous)
            base += WRAP;
        previous = entry->offset;
        entry->offset = EMLIO_MIN(entry->offset, trailer->start) + base;
    }
    EMLIO_VEC_SORT(&directory->entries, by_offset);
    uint64_t limit = trailer->start;
    for (size_t i = directory->entries.count; i-- > 0;) {
        emlio_zip_entry *entry = &directory->entries.items[i];
        if (entry->offset + EMLIO_ZIP_HEADER > limit ||
            entry->compressed_size > limit - entry->offset - EMLIO_ZIP_HEADER)
            return fail_damaged("its members overlap, as those of a zip bomb do", err);
        uint64_t slack = limit - entry->offset - entry->compressed_size;
        if (trailer->wrapped && slack >= WRAP)
            return fail_damaged("it has a member of over 4 GiB, but no ZIP64 records", err);
        entry->limit = limit;
        limit = entry->offset;
    }
    return EMLIO_OK;
}

static emlio_status check_ratio(uint64_t compressed, uint64_t size, emlio_error *err)
{
    if (size <= emlio_limit(EMLIO_LIMIT_INFLATED) ||
        size / emlio_limit(EMLIO_LIMIT_INFLATION_RATIO) <= compressed)
        return EMLIO_OK;
    return emlio_fail_limit(err, EMLIO_LIMIT_INFLATION_RATIO,
                            "its %" PRIu64 " bytes inflate to %" PRIu64 ", a ratio", compressed,
                            size);
}

/* Many members that are each within the limits may together be a bomb. */
static emlio_status check_total(const emlio_zip_directory *directory, uint64_t file_size,
                                emlio_error *err)
{
    uint64_t total = 0;
    EMLIO_VEC_EACH (entry, &directory->entries)
        if (entry->method == EMLIO_ZIP_DEFLATED)
            total += EMLIO_MIN(entry->size, UINT64_MAX - total);
    return check_ratio(file_size, total, err);
}

static int compare_keys(const char *a, size_t a_length, const char *b, size_t b_length)
{
    int order = memcmp(a, b, EMLIO_MIN(a_length, b_length));
    return order != 0 ? order : EMLIO_COMPARE(a_length, b_length);
}

static int by_key(const void *left, const void *right)
{
    const emlio_zip_entry *a = left, *b = right;
    int order = compare_keys(a->key, a->key_length, b->key, b->key_length);
    return order != 0 ? order : by_offset(a, b);
}

/* Whether `entry` is `outer`, or lies in it. */
static bool lies_in(const emlio_zip_entry *entry, const emlio_zip_entry *outer)
{
    return outer->key_length == 0 || (entry->key_length >= outer->key_length &&
                                      memcmp(entry->key, outer->key, outer->key_length + 1) == 0);
}

/* Where the names of a folder's entries begin in their keys. */
static size_t name_start(const emlio_zip_entry *folder)
{
    return folder->key_length + (folder->key_length > 0);
}

/* Adds a member, which sorts after all the entries, and the folders on its way that they lack. */
static void add_to_tree(emlio_zip_directory *tree, const emlio_zip_entry *member)
{
    uint32_t at = (uint32_t)tree->entries.count - 1;
    while (!lies_in(member, &tree->entries.items[at]))
        at = tree->entries.items[at].parent;
    emlio_zip_entry *known = &tree->entries.items[at];
    if (known->key_length == member->key_length || !known->is_folder) {
        bool same = known->key_length == member->key_length &&
                    known->is_folder == member->is_folder && known->is_link == member->is_link &&
                    known->size == member->size && known->crc == member->crc;
        known->ambiguous |= !same && at > 0;
        return;
    }
    for (size_t length = 0; length < member->key_length; at = (uint32_t)tree->entries.count - 1) {
        length = name_start(&tree->entries.items[at]);
        length += strlen(member->key + length);
        emlio_zip_entry entry = {
            .key = member->key, .key_length = (uint32_t)length, .is_folder = true};
        if (length == member->key_length)
            entry = *member;
        entry.parent = at;
        if (!EMLIO_VEC_PUSH(&tree->entries, entry))
            return;
    }
}

static emlio_status build_tree(emlio_zip_directory *directory, emlio_error *err)
{
    EMLIO_VEC_SORT(&directory->entries, by_key);
    emlio_zip_directory tree = {.keys = directory->keys};
    EMLIO_VEC_PUSH(&tree.entries, (emlio_zip_entry){.key = "", .is_folder = true});
    for (size_t i = 0; i < directory->entries.count && !tree.entries.failed; i++) {
        add_to_tree(&tree, &directory->entries.items[i]);
        tree.entries.failed |= tree.entries.count > UINT32_MAX - EMLIO_ZIP_MAX_NAME;
    }
    free(directory->entries.items);
    *directory = tree;
    for (size_t i = tree.entries.count; i-- > 0;) {
        emlio_zip_entry *entry = &tree.entries.items[i],
                        *parent = &tree.entries.items[entry->parent];
        entry->end = EMLIO_MAX(entry->end, (uint32_t)i + 1);
        parent->end = EMLIO_MAX(parent->end, entry->end);
    }
    return tree.entries.failed ? emlio_fail_memory(err) : EMLIO_OK;
}

emlio_status emlio_zip_directory_read(emlio_object *file, uint64_t size, const emlio_watch *watch,
                                      emlio_zip_directory *directory, emlio_error *err)
{
    zip_trailer trailer;
    emlio_status rc = emlio_limits_load(err);
    if (rc == EMLIO_OK)
        rc = read_trailer(file, size, watch, &trailer, err);
    if (rc == EMLIO_OK)
        rc = read_records(file, &trailer, watch, directory, err);
    if (rc == EMLIO_OK)
        rc = place_members(directory, &trailer, err);
    if (rc == EMLIO_OK)
        rc = check_total(directory, size, err);
    return rc == EMLIO_OK ? build_tree(directory, err) : rc;
}

void emlio_zip_directory_free(emlio_zip_directory *directory)
{
    EMLIO_VEC_EACH (entry, &directory->entries)
        free(entry->target);
    free(directory->entries.items);
    emlio_bytes_free(&directory->keys);
    *directory = (emlio_zip_directory){0};
}

static emlio_zip_entry *find_name(const emlio_zip_directory *directory,
                                  const emlio_zip_entry *folder, const char *name, size_t length)
{
    size_t start = name_start(folder), low = (size_t)(folder - directory->entries.items) + 1;
    for (size_t high = folder->end; low < high;) {
        size_t middle = low + (high - low) / 2;
        emlio_zip_entry *entry = &directory->entries.items[middle];
        int order = compare_keys(name, length, entry->key + start, entry->key_length - start);
        if (order == 0)
            return entry;
        if (order > 0)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

static emlio_zip_entry *follow(const emlio_zip_directory *directory, emlio_zip_entry *at,
                               const char *path, int *links_left)
{
    static emlio_zip_entry outside = {.is_link = true};
    emlio_zip_entry *root = directory->entries.items;
    for (size_t length; at && !at->is_link && !at->ambiguous && *path; path += length) {
        if (!at->is_folder)
            return NULL;
        path += strspn(path, "/");
        length = strcspn(path, "/");
        if (length == 2 && memcmp(path, "..", length) == 0)
            at = at == root ? &outside : root + at->parent;
        else if (length > 1 || (length == 1 && *path != '.'))
            at = find_name(directory, at, path, length);
        if (!at || !at->target || at->ambiguous)
            continue;
        if ((*links_left)-- == 0)
            return NULL;
        at = *at->target == '/' ? &outside
                                : follow(directory, root + at->parent, at->target, links_left);
    }
    return at;
}

emlio_zip_entry *emlio_zip_find(const emlio_zip_directory *directory, emlio_zip_entry *folder,
                                const char *path)
{
    return follow(directory, folder, path, &(int){MAX_LINKS});
}

emlio_status emlio_zip_check_member(const emlio_zip_entry *entry, emlio_error *err)
{
    if (entry->ambiguous)
        return emlio_fail(err, EMLIO_EDATA,
                          "the archive has different members of this name: unpack it, and keep the "
                          "one that you want");
    if (entry->is_folder)
        return EMLIO_OK;
    if (entry->encrypted)
        return emlio_fail(err, EMLIO_EDATA,
                          "it is encrypted: unpack the archive with its password");
    static const char *const methods[] = {[9] = "Deflate64", [12] = "bzip2", [14] = "LZMA",
                                          [93] = "zstd",     [95] = "xz",    [98] = "PPMd"};
    const char *method = entry->method < EMLIO_COUNT(methods) ? methods[entry->method] : NULL;
    if (entry->method != EMLIO_ZIP_STORED && entry->method != EMLIO_ZIP_DEFLATED)
        return emlio_fail(err, EMLIO_EDATA,
                          "it is compressed by %s, and only stored and deflated members are read: "
                          "unpack the archive",
                          method ? method : "an unknown method");
    if (entry->method == EMLIO_ZIP_STORED
            ? entry->size != entry->compressed_size
            : entry->size / MAX_DEFLATE_RATIO > entry->compressed_size)
        return fail_damaged("this member's two sizes do not fit each other", err);
    return check_ratio(entry->compressed_size, entry->size, err);
}

uint32_t emlio_zip_header_size(const emlio_zip_entry *entry, emlio_span start)
{
    if (start.size < EMLIO_ZIP_HEADER || !has_magic(start.data, MEMBER_MAGIC) ||
        load16(start.data + 8) != entry->method)
        return 0;
    uint32_t size = (uint32_t)EMLIO_ZIP_HEADER + load16(start.data + 26) + load16(start.data + 28);
    return entry->offset + size + entry->compressed_size <= entry->limit ? size : 0;
}
