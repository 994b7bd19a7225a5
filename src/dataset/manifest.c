#include "dataset/manifest.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/hash.h"
#include "base/text.h"
#include "format/packed.h"

enum {
    MAX_WARNINGS = 20
};

static bool keep_names(emlio_manifest *manifest, emlio_shard *shard)
{
    emlio_strvec *roots = &manifest->roots;
    bool known = roots->count > 0 && strcmp(roots->items[roots->count - 1], shard->root) == 0;
    if ((!known && !emlio_strvec_add(roots, shard->root)) ||
        !emlio_strvec_add(&manifest->shard_names, shard->name))
        return false;
    shard->root = roots->items[roots->count - 1];
    shard->name = manifest->shard_names.items[manifest->shard_count];
    return !shard->format->is_class || emlio_strvec_add(&manifest->classes, shard->name);
}

/* Rows are documents or samples of their own, which a window must not join. */
static bool windows_cross_rows(const emlio_tokens *tokens)
{
    /* Windows begin at every multiple of the greatest common divisor of the row and the stride. */
    uint64_t divisor = tokens->row;
    for (uint64_t other = tokens->windows.stride; other > 0;) {
        uint64_t rest = divisor % other;
        divisor = other;
        other = rest;
    }
    return tokens->row > 0 && tokens->windows.length > divisor;
}

bool emlio_shard_cut(emlio_shard *shard, emlio_windows chosen)
{
    if (!shard->encoding->is_window)
        return true;
    emlio_tokens *tokens = &shard->tokens;
    tokens->windows = emlio_windows_choose(tokens->windows, chosen);
    emlio_windows windows = tokens->windows;
    uint64_t count = 0;
    if (windows.length > 0 && windows.stride > 0 && tokens->count >= windows.length)
        count = (tokens->count - windows.length) / windows.stride + 1;
    shard->count = (uint32_t)count;
    shard->bytes = count * windows.length * emlio_dtype_width(tokens->dtype);
    return count <= UINT32_MAX && !windows_cross_rows(tokens);
}

emlio_status emlio_manifest_add(emlio_manifest *manifest, const emlio_shard *shard,
                                emlio_error *err)
{
    if (!emlio_vec_grow(&manifest->shards, manifest->shard_count, &manifest->shard_capacity,
                        sizeof *shard, &(bool){false}))
        return emlio_fail_memory(err);
    emlio_shard copy = *shard;
    copy.encoding = copy.format->encoding;
    if (windows_cross_rows(&copy.tokens))
        return emlio_fail(err, EMLIO_EINVAL,
                          "%s holds rows of %" PRIu64 " tokens, which these windows would cross: "
                          "use #length=%" PRIu64 ", or save the array flat",
                          copy.name, copy.tokens.row, copy.tokens.row);
    if (!emlio_shard_cut(&copy, (emlio_windows){0}))
        return emlio_fail(err, EMLIO_EINVAL,
                          "%s gives more than 2^32 windows: choose a longer stride", copy.name);
    if (!keep_names(manifest, &copy))
        return emlio_fail_memory(err);
    copy.first = manifest->samples;
    manifest->shards[manifest->shard_count++] = copy;
    manifest->samples += copy.count;
    manifest->bytes += copy.bytes;
    uint64_t hash = emlio_hash_bytes(manifest->fingerprint, copy.name, strlen(copy.name));
    if (copy.encoding->is_window)
        hash = emlio_hash_number(emlio_hash_number(hash, copy.tokens.windows.length),
                                 copy.tokens.windows.stride);
    manifest->fingerprint = emlio_hash_number(hash, copy.fingerprint);
    return EMLIO_OK;
}

static uint64_t field_key(const char *name)
{
    return emlio_hash_bytes(0, name, strlen(name));
}

uint64_t emlio_manifest_field_bytes(const emlio_manifest *manifest, const char *name)
{
    return emlio_hashmap_get(&manifest->field_bytes, field_key(name)).number;
}

bool emlio_manifest_add_field(emlio_manifest *manifest, const char *name, uint64_t bytes)
{
    emlio_hashmap_value sum = {.number = emlio_manifest_field_bytes(manifest, name) + bytes};
    manifest->all_field_bytes += bytes;
    return emlio_strvec_add(&manifest->fields, name) &&
           (sum.number == 0 || emlio_hashmap_put(&manifest->field_bytes, field_key(name), sum));
}

bool emlio_manifest_add_fields(emlio_manifest *manifest, const emlio_manifest *from)
{
    EMLIO_VEC_EACH (name, &from->fields)
        if (!emlio_manifest_add_field(manifest, *name, emlio_manifest_field_bytes(from, *name)))
            return false;
    return true;
}

/* Every spelling of a selected name counts, since each sample may have another. */
double emlio_selected_share(const emlio_manifest *manifest, const emlio_selection *selection)
{
    if (manifest->all_field_bytes == 0)
        return 1;
    uint64_t selected = 0;
    for (size_t i = 0; i < manifest->fields.count; i++) {
        const char *stored = manifest->fields.items[i];
        bool wanted = false;
        for (size_t j = 0; j < selection->names.count && !wanted; j++)
            wanted = emlio_field_match(selection->names.items[j], emlio_span_of(stored)) !=
                     EMLIO_NO_MATCH;
        selected += wanted ? emlio_manifest_field_bytes(manifest, stored) : 0;
    }
    return (double)selected / (double)manifest->all_field_bytes;
}

uint64_t emlio_expected_bytes(const emlio_manifest *manifest, const emlio_selection *selection,
                              const emlio_sample *samples, size_t count)
{
    double share = emlio_selected_share(manifest, selection);
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        const emlio_shard *shard = &manifest->shards[samples[i].shard];
        if (selection->windows.length > 0 && shard->encoding->is_window)
            bytes += (uint64_t)selection->windows.length * emlio_dtype_width(shard->tokens.dtype);
        else
            bytes += emlio_shard_expected_size(shard, share);
    }
    return bytes;
}

uint64_t emlio_expected_mean(const emlio_manifest *manifest, const emlio_selection *selection)
{
    double share = emlio_selected_share(manifest, selection);
    uint64_t bytes = 0;
    for (size_t i = 0; i < manifest->shard_count; i++)
        bytes += manifest->shards[i].count * emlio_shard_expected_size(&manifest->shards[i], share);
    return bytes / EMLIO_MAX(manifest->samples, 1);
}

void emlio_manifest_warn(emlio_manifest *manifest, const char *format, ...)
{
    char text[2048], line[sizeof text];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    emlio_text_printable(line, sizeof line, text);
    if (manifest->warnings.count < MAX_WARNINGS)
        emlio_strvec_add(&manifest->warnings, line);
    else if (manifest->warnings.count == MAX_WARNINGS)
        emlio_strvec_add(&manifest->warnings, "further warnings are left out");
}

emlio_status emlio_manifest_finish(emlio_manifest *manifest, emlio_error *err)
{
    if (manifest->classes.count > 0 && !emlio_strvec_add(&manifest->fields, "label"))
        return emlio_fail_memory(err);
    emlio_strvec_sort_unique(&manifest->fields);
    EMLIO_VEC_EACH (field, &manifest->fields)
        if (emlio_text_starts(*field, EMLIO_PACKED_VERSION))
            return emlio_fail(err, EMLIO_EDATA,
                              "shards that were packed in version %s need a newer EMLIO",
                              *field + strlen(EMLIO_PACKED_VERSION));
    emlio_findings *findings = &manifest->findings;
    emlio_strvec_sort_unique(&findings->stated_classes);
    findings->failed |=
        !emlio_strvec_add_all(&manifest->classes, emlio_strvec_view(&findings->stated_classes));
    emlio_strvec_sort_unique(&manifest->classes);
    for (size_t i = 0; i < manifest->shard_count; i++) {
        emlio_shard *shard = &manifest->shards[i];
        shard->label = emlio_names_search(emlio_strvec_view(&manifest->classes), shard->name);
    }
    return findings->failed ? emlio_fail_memory(err) : EMLIO_OK;
}

bool emlio_manifest_is_empty(const emlio_manifest *manifest)
{
    for (size_t i = 0; i < manifest->shard_count; i++)
        if (manifest->shards[i].tokens.count > 0)
            return false;
    return manifest->samples == 0;
}

uint32_t emlio_manifest_locate(const emlio_manifest *manifest, uint64_t sample)
{
    size_t low = 0;
    for (size_t size = manifest->shard_count; size > 1; size -= size / 2)
        if (manifest->shards[low + size / 2].first <= sample)
            low += size / 2;
    return (uint32_t)low;
}

void emlio_manifest_free(emlio_manifest *manifest)
{
    free(manifest->shards);
    emlio_strvec *lists[] = {&manifest->roots,   &manifest->shard_names, &manifest->fields,
                             &manifest->classes, &manifest->warnings,    &manifest->datasets,
                             &manifest->absent,  &manifest->broken,      &manifest->members};
    emlio_bytes_free(&manifest->placement);
    emlio_hashmap_free(&manifest->field_bytes);
    emlio_findings_free(&manifest->findings);
    for (size_t i = 0; i < EMLIO_COUNT(lists); i++)
        emlio_strvec_free(lists[i]);
}
