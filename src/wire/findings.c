#include "wire/findings.h"

#include "store/symlinks.h"

enum {
    KEYS = 5,
    MAX_IGNORED = 1000,
    COUNT_COLUMNS = 3
};

static void pack_text(msgpack_packer *packer, const char *text)
{
    msgpack_pack_bin_with_body(packer, text, strlen(text));
}

static void put_ignored(emlio_map_writer *map, const emlio_findings *findings)
{
    char *const *files = findings->ignored_files.items;
    size_t shown = 0, end = 0;
    for (; end < findings->ignored_files.count && shown < MAX_IGNORED; end++)
        shown += !emlio_path_is_hidden(files[end]);
    msgpack_packer *packer = emlio_map_key(map, "ignored");
    msgpack_pack_array(packer, 2 * shown);
    for (size_t i = 0; i < end; i++) {
        if (!emlio_path_is_hidden(files[i])) {
            pack_text(packer, files[i]);
            pack_text(packer, emlio_findings_reasons(findings).items[i]);
        }
    }
}

void emlio_map_put_findings(emlio_map_writer *map, const emlio_findings *findings)
{
    msgpack_pack_map(emlio_map_key(map, "findings"), KEYS);
    put_ignored(map, findings);
    emlio_map_put_number(map, "guessed_classes", findings->guessed_classes);
    emlio_map_put_bytes(map, "label_doubt",
                        emlio_span_of(findings->label_doubt ? findings->label_doubt : ""));
    emlio_map_put_names(map, "stated_classes", emlio_strvec_view(&findings->stated_classes));
    msgpack_packer *packer = emlio_map_key(map, "unmet");
    msgpack_pack_array(packer, findings->unmet.count);
    for (size_t i = 0; i < findings->unmet.count; i++) {
        const emlio_stated_count *count = &findings->unmet.items[i];
        msgpack_pack_array(packer, COUNT_COLUMNS);
        pack_text(packer, count->prefix);
        msgpack_pack_uint64(packer, count->shards);
        msgpack_pack_uint64(packer, count->samples);
    }
}

static void get_unmet(emlio_map_reader *map, emlio_findings *findings)
{
    msgpack_object_array rows = emlio_map_array(map, emlio_map_find(map, "unmet"));
    map->malformed |= rows.size > EMLIO_MAX_UNMET_COUNTS;
    for (uint32_t i = 0; i < rows.size && !map->malformed; i++) {
        msgpack_object_array row = emlio_map_array(map, &rows.ptr[i]);
        if ((map->malformed |= row.size < COUNT_COLUMNS))
            return;
        emlio_stated_count count = {emlio_span_to_text(emlio_map_bytes(map, &row.ptr[0])),
                                    emlio_map_number(map, &row.ptr[1]),
                                    emlio_map_number(map, &row.ptr[2])};
        findings->failed |= !count.prefix;
        if (count.prefix)
            emlio_findings_add_unmet(findings, &count);
        free(count.prefix);
    }
}

void emlio_map_get_findings(emlio_map_reader *outer, emlio_findings *findings)
{
    const msgpack_object *entry = emlio_map_find(outer, "findings");
    findings->guessed_classes = true;
    if (!entry || (outer->malformed |= entry->type != MSGPACK_OBJECT_MAP))
        return;
    emlio_map_reader map = {.unpacked.data = *entry};
    emlio_strvec ignored = {0};
    emlio_map_get_names(&map, "ignored", &ignored);
    for (size_t i = 0; i + 1 < ignored.count; i += 2)
        emlio_findings_name_ignored(findings, ignored.items[i], ignored.items[i + 1]);
    emlio_strvec_free(&ignored);
    findings->guessed_classes = emlio_map_number(&map, emlio_map_find(&map, "guessed_classes"));
    emlio_span doubt = emlio_map_bytes(&map, emlio_map_find(&map, "label_doubt"));
    if (doubt.size > 0)
        emlio_findings_doubt_labels(findings, "%.*s", (int)doubt.size, (const char *)doubt.data);
    emlio_map_get_names(&map, "stated_classes", &findings->stated_classes);
    get_unmet(&map, findings);
    outer->malformed |= map.malformed;
    outer->starved |= map.starved;
}
