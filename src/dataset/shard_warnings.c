#include "dataset/shard_warnings.h"

#include <inttypes.h>
#include <stdio.h>

#include "dataset/splits.h"
#include "dataset/stated_counts.h"
#include "format/tar.h"

enum {
    /* An archive of several splits is the only shard, or one of a few. */
    SHARDS_SEARCHED = 8,
    KEYS_SAMPLED = 512,
    END_MARKER = 1024,
    LARGEST_ODD_RECORD = 65536
};

/* tar pads an archive to a multiple of its record size, and a large one is a power of two. */
static bool is_padding(uint64_t zeros, uint64_t size)
{
    for (uint64_t record = EMLIO_TAR_BLOCK; zeros > 0 && record <= LARGEST_ODD_RECORD;
         record += EMLIO_TAR_BLOCK)
        if (size % record == 0 && zeros <= record + END_MARKER)
            return true;
    return zeros <= (size & -size) + END_MARKER;
}

emlio_status emlio_shard_check_end(const emlio_shard_file *part, emlio_error *err)
{
    const emlio_index *index = &part->index;
    if (!is_padding(index->warnings.zeros, part->copy ? part->copy_stat.size : part->stat.size))
        return emlio_fail(err, EMLIO_EDATA,
                          "%s ends in %" PRIu64
                          " zero bytes, more than tar pads with: it is unfinished",
                          part->path, index->warnings.zeros);
    if (!part->named && emlio_counts_may_cover(part->name) && index->warnings.malformed == 1 &&
        index->warnings.first_malformed >= emlio_index_count(index))
        return emlio_fail(err, EMLIO_EDATA, "%s is cut short: line %" PRIu64 " is not JSON",
                          part->path, index->warnings.first_malformed);
    return EMLIO_OK;
}

/* A key ends at the first dot, so cat.0.jpg to cat.999.jpg would be one sample. Views or frames are
 * numbered so too, but then there are many samples with the same few fields. */
static void check_dotted_names(const emlio_shard_file *part, const emlio_source_options *settings,
                               emlio_findings *findings)
{
    const emlio_strvec *fields = &part->index.fields;
    uint64_t samples = emlio_index_count(&part->index), numbered = 0, plain = 0;
    const char *example = NULL;
    for (size_t i = 0; i < fields->count; i++) {
        const char *dot = strrchr(fields->items[i], '.'),
                   *digit = strpbrk(fields->items[i], "0123456789");
        plain += !dot;
        if (dot && digit && digit < dot && numbered++ == 0)
            example = fields->items[i];
    }
    if (numbered < 2 || numbered < samples ||
        (plain > 0 && numbered <= EMLIO_MAX(8 * plain, 2 * samples)))
        return;
    emlio_findings_refuse(
        findings, EMLIO_EINVAL,
        "%s has members with several dots in their names. A key ends at the first, "
        "so they would make only %" PRIu64 " samples, with fields such as %s: unpack "
        "it and name the folder, or if that is meant add %s",
        part->path, samples, example, emlio_source_options_with(settings, "format=tar").text);
}

static void check_splits_within(const emlio_shard_file *part, const emlio_source_options *settings,
                                emlio_findings *findings)
{
    const emlio_index *index = &part->index;
    emlio_strvec folders = {0};
    for (uint64_t i = 0, count = emlio_index_count(index); i < count;
         i += count / KEYS_SAMPLED + 1) {
        emlio_span key = emlio_members_of_record(index, emlio_index_record(index, i)).key;
        const uint8_t *slash = memrchr(key.data, '/', key.size);
        key.size = slash ? (size_t)(slash - key.data) : 0;
        findings->failed |= slash && !emlio_strvec_take(&folders, emlio_span_to_text(key));
    }
    emlio_split_pair pair = emlio_splits_find(emlio_strvec_view(&folders), false, findings);
    if (pair.first.size > 0)
        emlio_findings_refuse(
            findings, EMLIO_EINVAL,
            "%s holds different splits, such as %.*s and %.*s: unpack it and choose "
            "one, or take them all with %s",
            part->path, (int)pair.first.size, (const char *)pair.first.data, (int)pair.second.size,
            (const char *)pair.second.data,
            emlio_source_options_with(settings, "split=" EMLIO_ALL_SPLITS).text);
    emlio_strvec_free(&folders);
}

static void examine_tar(const emlio_shard_file *part, size_t place,
                        const emlio_source_options *settings, emlio_findings *findings)
{
    const emlio_index *index = &part->index;
    if (!settings->hints.container)
        check_dotted_names(part, settings, findings);
    if (place < SHARDS_SEARCHED && (!settings->split || emlio_source_one_split(settings)))
        check_splits_within(part, settings, findings);
    if (index->ignored == 0)
        return;
    if (index->warnings.links > 0 && !settings->partial)
        emlio_findings_refuse(findings, EMLIO_EDATA,
                              "%s: %" PRIu64
                              " members are links or devices, whose samples would be "
                              "lost: pack it with --dereference --hard-dereference, or take the "
                              "other members with %s",
                              part->path, index->warnings.links,
                              emlio_source_options_with(settings, "partial=true").text);
    char reason[128];
    snprintf(reason, sizeof reason,
             "%" PRIu64 " of its members: hidden, links, or not named KEY.FIELD", index->ignored);
    emlio_findings_ignore(findings, part->name, reason);
    findings->ignored += index->ignored - 1;
}

void emlio_shard_report_warnings(const emlio_shard_file *part, size_t place,
                                 const emlio_source_options *settings, emlio_manifest *manifest)
{
    const emlio_index *index = &part->index;
    if (index->warnings.malformed > 0)
        emlio_manifest_warn(manifest,
                            "%s: %" PRIu64 " lines are not JSON; the first is line %" PRIu64,
                            part->name, index->warnings.malformed, index->warnings.first_malformed);
    if (!index->container->is_archive)
        return;
    examine_tar(part, place, settings, &manifest->findings);
    if (index->warnings.zeros > 0)
        emlio_manifest_warn(manifest,
                            "%s ends in %" PRIu64
                            " zero bytes, as if it had been written with a large blocking factor",
                            part->name, index->warnings.zeros);
    if (index->ignored > 0 && emlio_index_count(index) == 0)
        emlio_manifest_warn(manifest, "%s holds no samples: none of its members is named KEY.FIELD",
                            part->name);
}
