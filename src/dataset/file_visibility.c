#include "dataset/file_visibility.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/util.h"
#include "dataset/indexer.h"
#include "dataset/splits.h"
#include "format/filename.h"
#include "format/name_words.h"
#include "store/symlinks.h"

enum {
    MOST_PROBES = 64,
    MOST_SIDECARS = 64
};

typedef enum role {
    PRIVATE,
    SENSITIVE, /* its name speaks of a secret, but it may be a sample all the same */
    UNKNOWN,
    METADATA,
    NUMBERED, /* data, though of no kind that we know */
    DATA,
    ROLES
} role;

static bool is_key(const char *name)
{
    static const char *const ends[] = {".pem",      ".key",   ".p12",     ".pfx",        ".jks",
                                       ".keystore", ".ppk",   ".env",     ".kdbx",       "_rsa",
                                       "_dsa",      "_ecdsa", "_ed25519", "kaggle.json", NULL};
    return emlio_text_ends_any(name, ends);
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
    static const char *const tables[] = {".parquet", ".arrow", ".npz", ".h5", ".hdf5", NULL};
    return emlio_filename_medium(name) != EMLIO_MEDIUM_NONE || emlio_filename_is_tokens(name) ||
           emlio_filename_is_jsonl(name) || emlio_filename_is_shard(name) ||
           emlio_text_ends_any(name, tables) ||
           emlio_filename_is_compressed(name, (const char *const[]){".json", NULL});
}

/* Of the files that commonly lie beside data, programs and logs are not about the data. */
static bool is_metadata(const char *name)
{
    static const char *const others[] = {".py",  ".ipynb", ".sh",   ".log",  ".toml",
                                         ".pkl", ".pdf",   ".html", ".lock", NULL};
    static const char *const labels[] = {".mat", ".names", ".cff", ".bib", NULL};
    return emlio_filename_is_notice(name) || emlio_text_ends_any(name, labels) ||
           (emlio_filename_is_sidecar(name) && !emlio_text_ends_any(name, others));
}

/* Whether an image, a recording or an array has the same stem. Such files sort together. */
static bool is_sidecar(const emlio_visibility_candidate *all, size_t count, size_t number)
{
    const char *path = all[number].file->path;
    size_t stem = emlio_filename_stem(path);
    for (int step = -1; step <= 1; step += 2) {
        size_t i = number;
        for (int seen = 0; seen < MOST_SIDECARS && (i += (size_t)step) < count; seen++) {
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
static bool is_numbered_part(const emlio_visibility_candidate *all, size_t count, size_t number)
{
    const char *path = all[number].file->path, *name = emlio_text_basename(path);
    if (strchr(name, '.') || !strpbrk(name, "0123456789"))
        return false;
    return (number > 0 && emlio_filename_same_series(all[number - 1].file->path, path)) ||
           (number + 1 < count && emlio_filename_same_series(all[number + 1].file->path, path));
}

/* A shell turns a pattern into names, so one among others need not have been chosen. */
static role role_of_named(const emlio_visibility_candidate *c)
{
    if (c->file->stat.kind == EMLIO_ENTRY_FOLDER)
        return METADATA;
    if (!c->matched || is_data(c->matched))
        return DATA;
    if (is_key(c->matched))
        return PRIVATE;
    return speaks_of_secrets(c->matched) ? SENSITIVE : DATA;
}

static role role_of(const emlio_visibility_candidate *all, size_t count, size_t number)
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
static emlio_status find_shards(const emlio_visibility_candidate *all, size_t count, uint8_t *roles,
                                emlio_error *err)
{
    const emlio_visibility_candidate *probed = NULL;
    bool is_shard = false;
    for (size_t i = 0, probes = 0; i < count; i++) {
        const emlio_listed_file *file = all[i].file;
        if ((roles[i] != UNKNOWN && roles[i] != SENSITIVE) || file->stat.kind != EMLIO_ENTRY_FILE)
            continue;
        if (!probed || !emlio_filename_same_series(probed->file->path, file->path)) {
            if (probes++ == MOST_PROBES)
                break;
            probed = &all[i];
            emlio_tree_entry entry = {file->path, .stat = file->stat};
            emlio_status rc = emlio_probe_is_shard(file->store, "", &entry, &is_shard, NULL, err);
            if (rc != EMLIO_OK && rc != EMLIO_EDATA)
                return rc;
        }
        roles[i] = is_shard ? DATA : roles[i];
    }
    return EMLIO_OK;
}

/* The least of the roles that are served. */
static role choose_threshold(const emlio_visibility_candidate *all, size_t count,
                             const uint8_t *roles, const emlio_visibility_rules *how)
{
    uint64_t files[ROLES] = {0}, bytes[ROLES] = {0};
    for (size_t i = 0; i < count; i++) {
        files[roles[i]]++;
        bytes[roles[i]] += all[i].file->stat.size;
    }
    if (how->any_kind)
        return files[DATA] + files[NUMBERED] == 0 ? SENSITIVE : UNKNOWN;
    /* With no data of a kind that we know, whatever makes up much of the source must be the data.
     */
    bool is_much = bytes[UNKNOWN] > bytes[METADATA] && 4 * bytes[UNKNOWN] >= bytes[NUMBERED];
    return files[DATA] == 0 && is_much ? UNKNOWN : METADATA;
}

/* Metadata that names no split is about them all. */
static bool is_of_another_split(const emlio_visibility_candidate *c, role its,
                                const emlio_visibility_rules *how, bool split_is_named)
{
    if (!how->split || emlio_split_locate(c->in_source, how->split) > 0)
        return false;
    return emlio_split_is_named(emlio_span_of(c->in_source)) ||
           (split_is_named && its != METADATA && !how->masks);
}

emlio_status emlio_visibility_decide(const emlio_visibility_candidate *candidates, size_t count,
                                     const emlio_visibility_rules *how, emlio_error *err)
{
    uint8_t *roles = malloc(count + 1);
    if (!roles)
        return emlio_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        roles[i] = (uint8_t)role_of(candidates, count, i);
    emlio_status rc = find_shards(candidates, count, roles, err);
    emlio_split_filter split = {.split = how->split};
    for (size_t i = 0; i < count && how->split; i++)
        emlio_split_filter_see(&split, candidates[i].in_source);
    role threshold = choose_threshold(candidates, count, roles, how);
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++)
        candidates[i].file->withheld &=
            roles[i] < threshold || is_of_another_split(&candidates[i], roles[i], how, split.named);
    free(roles);
    return rc;
}
