#include "dataset/file_visibility.h"

#include "base/text.h"
#include "dataset/indexer.h"
#include "dataset/splits.h"
#include "format/filename.h"
#include "format/name_words.h"
#include "store/symlinks.h"

enum {
    MAX_PROBES = 64,
    MAX_SIDECARS = 64
};

typedef enum file_role {
    PRIVATE,
    SENSITIVE, /* its name speaks of a secret, but it may be a sample all the same */
    UNKNOWN,
    METADATA,
    NUMBERED, /* data, though of no kind that we know */
    DATA,
    ROLES
} file_role;

/* A file or folder under a source. The texts are ends of its path. */
typedef struct source_entry {
    emlio_listed_file *file;
    const char *relative;  /* what the operator did not type; NULL if they named it outright */
    const char *in_source; /* what follows the folder that the source's paths share */
    /* What a pattern may have matched, ours or the shell's. NULL if it was named alone. */
    const char *matched;
    file_role role;
} source_entry;

typedef EMLIO_VEC(source_entry) source_entries;

static bool is_key(const char *name)
{
    return emlio_filename_has_extension(
        name,
        ".pem .key .p12 .pfx .jks .keystore .ppk .env .kdbx _rsa _dsa _ecdsa _ed25519 kaggle.json");
}

bool emlio_visibility_is_private(const char *relative)
{
    const char *name = emlio_text_basename(relative);
    return emlio_path_is_hidden(relative) || emlio_filename_lies_in_junk(relative) ||
           emlio_filename_is_junk(name) || is_key(name);
}

static bool speaks_of_secrets(const char *relative)
{
    static const char *const words[] = {
        "secret",     "secrets", "credential", "credentials", "creds", "password",
        "passwords",  "passwd",  "token",      "key",         "keys",  "apikey",
        "accesskeys", "private", "auth",       "kubeconfig",  NULL};
    static const char separators[] = "/.-_ 0123456789";
    for (const char *word = relative; *(word += strspn(word, separators));) {
        size_t length = strcspn(word, separators);
        if (emlio_word_is_any((emlio_span){(const uint8_t *)word, length}, words))
            return true;
        word += length;
    }
    return strcasestr(relative, "service_account") || strcasestr(relative, "service-account");
}

static bool is_data(const char *name)
{
    return emlio_filename_medium(name) != EMLIO_MEDIUM_NONE || emlio_filename_is_tokens(name) ||
           emlio_filename_is_jsonl(name) || emlio_filename_is_shard(name) ||
           emlio_filename_has_extension(name, ".parquet .arrow .npz .h5 .hdf5") ||
           emlio_filename_is_compressed(name, ".json");
}

/* Of the files that commonly lie beside data, programs and logs are not about the data. */
static bool is_metadata(const char *name)
{
    return emlio_filename_is_notice(name) ||
           emlio_filename_has_extension(name, ".mat .names .cff .bib") ||
           (emlio_filename_is_sidecar(name) &&
            !emlio_filename_has_extension(name, ".py .ipynb .sh .log .toml .pkl .pdf .html .lock"));
}

/* Whether an image, a recording or an array has the same stem. Such files sort together. */
static bool is_sidecar(const source_entry *all, size_t count, size_t number)
{
    const char *path = all[number].file->path;
    size_t stem = emlio_filename_stem(path);
    for (int step = -1; step <= 1; step += 2) {
        size_t i = number;
        for (int seen = 0; seen < MAX_SIDECARS && (i += (size_t)step) < count; seen++) {
            const char *other = all[i].file->path;
            if (strncmp(other, path, stem) != 0)
                break;
            if (emlio_filename_stem(other) == stem &&
                emlio_filename_medium(other) != EMLIO_MEDIUM_NONE)
                return true;
        }
    }
    return false;
}

/* Such as part-00000 and part-00001, which have no extension to go by. */
static bool is_numbered_part(const source_entry *all, size_t count, size_t number)
{
    const char *path = all[number].file->path, *name = emlio_text_basename(path);
    if (strchr(name, '.') || !strpbrk(name, "0123456789"))
        return false;
    return (number > 0 && emlio_filename_same_series(all[number - 1].file->path, path)) ||
           (number + 1 < count && emlio_filename_same_series(all[number + 1].file->path, path));
}

/* A shell turns a pattern into names, so one among others need not have been chosen. */
static file_role role_of_named(const source_entry *c)
{
    if (c->file->stat.kind == EMLIO_ENTRY_FOLDER)
        return METADATA;
    if (!c->matched || is_data(c->matched))
        return DATA;
    if (is_key(c->matched))
        return PRIVATE;
    return speaks_of_secrets(c->matched) ? SENSITIVE : DATA;
}

static file_role role_of(const source_entry *all, size_t count, size_t number)
{
    const char *relative = all[number].relative;
    if (!relative)
        return role_of_named(&all[number]);
    const char *name = emlio_text_basename(relative);
    if (emlio_visibility_is_private(relative) || emlio_filename_is_cached(name))
        return PRIVATE;
    /* An empty folder is still a class. */
    if (all[number].file->stat.kind == EMLIO_ENTRY_FOLDER)
        return METADATA;
    if (is_data(name) || is_sidecar(all, count, number))
        return DATA;
    if (speaks_of_secrets(all[number].matched))
        return SENSITIVE;
    if (is_numbered_part(all, count, number))
        return NUMBERED;
    return is_metadata(name) ? METADATA : UNKNOWN;
}

/* Shards may have any name. The first of a numbered series speaks for the rest. */
static emlio_status find_shards(source_entry *all, size_t count, emlio_error *err)
{
    const source_entry *probed = NULL;
    bool is_shard = false;
    for (size_t i = 0, probes = 0; i < count; i++) {
        const emlio_listed_file *file = all[i].file;
        if ((all[i].role != UNKNOWN && all[i].role != SENSITIVE) ||
            file->stat.kind != EMLIO_ENTRY_FILE)
            continue;
        if (!probed || !emlio_filename_same_series(probed->file->path, file->path)) {
            if (probes++ == MAX_PROBES)
                break;
            probed = &all[i];
            emlio_status rc =
                emlio_probe_is_shard(file->store, "", file->path, &file->stat, &is_shard, err);
            if (rc != EMLIO_OK && rc != EMLIO_EDATA)
                return rc;
        }
        all[i].role = is_shard ? DATA : all[i].role;
    }
    return EMLIO_OK;
}

/* The least of the roles that are served. */
static file_role choose_threshold(const source_entry *all, size_t count,
                                  const emlio_visibility_rules *rules)
{
    uint64_t files[ROLES] = {0}, bytes[ROLES] = {0};
    for (size_t i = 0; i < count; i++) {
        files[all[i].role]++;
        bytes[all[i].role] += all[i].file->stat.size;
    }
    if (rules->any_kind)
        return files[DATA] + files[NUMBERED] == 0 ? SENSITIVE : UNKNOWN;
    /* With no data of a kind that we know, whatever makes up much of the source must be the data.
     */
    bool is_much = bytes[UNKNOWN] > bytes[METADATA] && 4 * bytes[UNKNOWN] >= bytes[NUMBERED];
    return files[DATA] == 0 && is_much ? UNKNOWN : METADATA;
}

/* Metadata that names no split is about them all. */
static bool is_of_another_split(const source_entry *c, const emlio_visibility_rules *rules,
                                bool split_is_named)
{
    if (!rules->split || emlio_split_locate(c->in_source, rules->split) > 0)
        return false;
    return emlio_split_is_named(emlio_span_of(c->in_source)) ||
           (split_is_named && c->role != METADATA && !rules->masks);
}

/* Adds one of a source's paths, and all that is under it. */
static void add_entries(emlio_file_list *list, const char *path, const emlio_pattern *pattern,
                        bool among_others, source_entries *entries)
{
    emlio_listed_file *file = (emlio_listed_file *)emlio_file_list_find_path(list, path);
    bool wildcard = pattern->wildcard;
    bool is_root = !wildcard && pattern->paths.count == 1 && file->stat.kind == EMLIO_ENTRY_FOLDER;
    size_t root = is_root ? strlen(path) : pattern->root_length;
    const char *name = emlio_text_basename(file->path);
    size_t name_at = (size_t)(name - file->path);
    /* A wildcard finds a hidden name only if it asks for one. */
    source_entry c = {.relative = wildcard && *name != '.' ? name : NULL};
    do {
        c.file = file;
        c.in_source = file->path + root + (file->path[root] == '/');
        c.matched = among_others ? file->path + name_at : c.relative;
        if (wildcard)
            c.matched = c.in_source;
        EMLIO_VEC_PUSH(entries, c);
        c.relative = ++file < list->files + list->count ? emlio_path_under(file->path, path) : NULL;
    } while (c.relative);
}

emlio_status emlio_visibility_decide(emlio_file_list *list, const emlio_pattern *pattern,
                                     const emlio_visibility_rules *rules, emlio_error *err)
{
    source_entries found = {0};
    for (size_t i = 0; i < pattern->paths.count; i++)
        add_entries(list, pattern->paths.items[i], pattern, rules->among_others, &found);
    source_entry *all = found.items;
    size_t count = found.count;
    for (size_t i = 0; i < count; i++)
        all[i].role = role_of(all, count, i);
    emlio_status rc = found.failed ? emlio_fail_memory(err) : find_shards(all, count, err);
    emlio_split_filter split = {.split = rules->split};
    for (size_t i = 0; i < count && rules->split; i++)
        emlio_split_filter_see(&split, all[i].in_source);
    file_role threshold = choose_threshold(all, count, rules);
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++)
        all[i].file->withheld &=
            all[i].role < threshold || is_of_another_split(&all[i], rules, split.named);
    free(found.items);
    return rc;
}
