#include "format/members.h"

#include "base/hash.h"
#include "format/name_words.h"

static bool has_places(const emlio_index *index)
{
    return index->container->format->file_per_sample && !index->container->format->is_class;
}

void emlio_members_write_table(emlio_bytes *out, emlio_span key, const emlio_member *members,
                               size_t count)
{
    emlio_bytes table = {0};
    emlio_bytes_add_sized(&table, key);
    emlio_bytes_add_varint(&table, count);
    for (const emlio_member *m = members; m < members + count; m++) {
        emlio_bytes_add_sized(&table, m->name);
        emlio_bytes_add_varint(&table, m->offset);
        emlio_bytes_add_varint(&table, m->size);
    }
    emlio_bytes_add_sized(out, emlio_bytes_span(&table));
    out->failed |= table.failed;
    emlio_bytes_free(&table);
}

static void add_place(emlio_index *index, const emlio_member *member)
{
    emlio_bytes_add_sized(&index->tables, member->path);
    if (member->path.size == 0) {
        emlio_bytes_add(&index->tables, member->data, member->size);
        index->fingerprint = emlio_hash_bytes(index->fingerprint, member->data, member->size);
        return;
    }
    uint8_t version[sizeof member->version];
    emlio_store32(version, member->version);
    emlio_bytes_add(&index->tables, version, sizeof version);
}

emlio_status emlio_members_add(emlio_index *index, emlio_span key, const emlio_member *members,
                               size_t count, uint32_t version, emlio_error *err)
{
    uint64_t offset = index->tables.size, size = 0;
    uint64_t hash = emlio_hash_bytes(index->fingerprint, key.data, key.size);
    emlio_members_write_table(&index->tables, key, members, count);
    if (index->tables.size - offset > EMLIO_MAX_MEMBER_TABLE)
        return emlio_fail(err, EMLIO_EDATA, "a sample's names are over the 16 MiB limit");
    for (const emlio_member *m = members; m < members + count; m++) {
        size += m->size;
        hash = emlio_hash_number(emlio_hash_bytes(hash, m->name.data, m->name.size), m->size);
        if (emlio_index_add_field(index, m->name, m->size, err) != EMLIO_OK)
            return EMLIO_ENOMEM;
    }
    index->fingerprint = hash;
    emlio_status rc = emlio_index_add(index, offset, size, version, err);
    if (rc != EMLIO_OK) {
        emlio_error_prefix(err, "%.*s", (int)key.size, (const char *)key.data);
        return rc;
    }
    for (size_t i = 0; i < count && has_places(index); i++)
        add_place(index, &members[i]);
    return index->tables.failed ? emlio_fail_memory(err) : EMLIO_OK;
}

static bool take_table(emlio_span *from, emlio_members *walk)
{
    *walk = (emlio_members){.table.data = from->data};
    if (!emlio_span_take_sized(from, &walk->rows))
        return false;
    walk->table.size = (size_t)(from->data - walk->table.data);
    return emlio_span_take_sized(&walk->rows, &walk->key) &&
           emlio_span_take_varint(&walk->rows, &walk->count);
}

static bool begin_record(const emlio_index *index, const emlio_record *record, emlio_members *walk)
{
    emlio_span rest = emlio_bytes_span(&index->tables), skipped;
    if (!emlio_span_take(&rest, record->offset, &skipped) || !take_table(&rest, walk))
        return false;
    walk->places = rest;
    walk->has_places = has_places(index);
    if (index->container->format->is_class) {
        /* The key is the class's name, a slash and the path. */
        walk->path = walk->key;
        walk->version = record->check;
        emlio_path_next(&walk->path, &skipped);
    }
    return true;
}

emlio_members emlio_members_of_record(const emlio_index *index, const emlio_record *record)
{
    emlio_members walk;
    begin_record(index, record, &walk);
    return walk;
}

bool emlio_members_of_payload(emlio_span payload, emlio_members *walk)
{
    if (!take_table(&payload, walk) || !emlio_span_take(&payload, walk->count, &walk->flags))
        return false;
    walk->data = payload;
    return true;
}

static bool take_place(emlio_span *places, emlio_member *member)
{
    emlio_span rest;
    if (!emlio_span_take_sized(places, &member->path) ||
        !emlio_span_take(places, member->path.size ? sizeof member->version : member->size, &rest))
        return false;
    if (member->path.size > 0)
        member->version = emlio_load32(rest.data);
    else
        member->data = rest.data;
    return true;
}

bool emlio_members_next(emlio_members *walk, emlio_member *member)
{
    emlio_span flag, data = {0};
    if (!emlio_span_take_sized(&walk->rows, &member->name) ||
        !emlio_span_take_varint(&walk->rows, &member->offset) ||
        !emlio_span_take_varint(&walk->rows, &member->size))
        return false;
    if (emlio_span_take(&walk->flags, 1, &flag) && *flag.data &&
        !emlio_span_take(&walk->data, member->size, &data))
        return false;
    member->data = data.data;
    member->path = walk->path;
    member->version = walk->version;
    return !walk->has_places || take_place(&walk->places, member);
}

ptrdiff_t emlio_members_find(emlio_members walk, const char *wanted, emlio_member *found)
{
    ptrdiff_t number = -1;
    int best = EMLIO_NO_MATCH;
    emlio_member member;
    for (ptrdiff_t i = 0; best > 0 && emlio_members_next(&walk, &member); i++) {
        int rank = emlio_field_match(wanted, member.name);
        if (rank < best) {
            best = rank;
            number = i;
            *found = member;
        }
    }
    return number;
}

static bool is_valid(const emlio_index *index, const emlio_record *record)
{
    emlio_members walk;
    if (!begin_record(index, record, &walk) || walk.table.size > EMLIO_MAX_MEMBER_TABLE)
        return false;
    uint64_t count = 0, size = 0;
    for (emlio_member member; walk.rows.size > 0; count++) {
        if (!emlio_members_next(&walk, &member) || member.size > record->size)
            return false;
        size += member.size;
    }
    return count == walk.count && size == record->size;
}

bool emlio_members_are_valid(const emlio_index *index)
{
    bool valid = emlio_index_records_are_valid(index);
    for (uint64_t i = 0; i < index->count && valid; i++)
        valid = is_valid(index, emlio_index_record(index, i));
    return valid;
}

void emlio_members_plan(const emlio_index *index, uint32_t record, const emlio_selection *selection,
                        emlio_read_plan *plan)
{
    emlio_members walk = emlio_members_of_record(index, emlio_index_record(index, record));
    emlio_member member;
    emlio_bytes_add(&plan->scratch, walk.table.data, walk.table.size);
    uint8_t *flags = emlio_bytes_extend(&plan->scratch, walk.count);
    if (!flags)
        return;
    memset(flags, 0, walk.count);
    for (size_t i = 0; i < selection->names.count; i++) {
        ptrdiff_t number = emlio_members_find(walk, selection->names.items[i], &member);
        if (number >= 0)
            flags[number] = 1;
    }
    plan->key = walk.key;
    emlio_read_plan_add(
        plan, &(emlio_piece){.stored = {.size = plan->scratch.size, .data = plan->scratch.data}});
    for (uint32_t i = 0; emlio_members_next(&walk, &member); i++) {
        if (!flags[i])
            continue;
        if (plan->pieces.count == 1)
            plan->position = member.offset;
        emlio_read_plan_add(plan, &(emlio_piece){member, .member = i});
    }
}
