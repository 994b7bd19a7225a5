#include "format/members.h"

#include "base/hash.h"

emlio_status emlio_members_add(emlio_index *index, emlio_span key, const emlio_member *members,
                               size_t count, uint32_t check, emlio_error *err)
{
    emlio_bytes table = {0};
    emlio_bytes_add_sized(&table, key);
    emlio_bytes_add_varint(&table, count);
    uint64_t size = 0, hash = emlio_hash_bytes(index->fingerprint, key.data, key.size);
    emlio_status rc = EMLIO_OK;
    for (const emlio_member *m = members; m < members + count && rc == EMLIO_OK; m++) {
        emlio_bytes_add_sized(&table, m->name);
        emlio_bytes_add_varint(&table, m->offset);
        emlio_bytes_add_varint(&table, m->size);
        size += m->size;
        hash = emlio_hash_number(emlio_hash_bytes(hash, m->name.data, m->name.size), m->size);
        rc = emlio_index_add_field(index, m->name, err);
    }
    index->fingerprint = hash;
    uint64_t offset = index->tables.size;
    emlio_bytes_add_sized(&index->tables, emlio_bytes_span(&table));
    if (rc == EMLIO_OK && table.failed)
        rc = emlio_fail_memory(err);
    if (rc == EMLIO_OK && table.size > EMLIO_MAX_MEMBER_TABLE)
        rc = emlio_fail(err, EMLIO_EDATA, "a sample's names are over the 16 MiB limit");
    if (rc == EMLIO_OK && (rc = emlio_index_add(index, offset, size, check, err)) != EMLIO_OK)
        emlio_error_prefix(err, "%.*s", (int)key.size, (const char *)key.data);
    emlio_bytes_free(&table);
    return rc;
}

emlio_status emlio_members_add_placed(emlio_index *index, emlio_span key,
                                      const emlio_member *members, const emlio_place *places,
                                      size_t count, emlio_error *err)
{
    emlio_status rc = emlio_members_add(index, key, members, count, 0, err);
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++) {
        emlio_bytes_add_sized(&index->tables, places[i].path);
        if (places[i].path.size > 0) {
            uint8_t check[sizeof places->check];
            emlio_store32(check, places[i].check);
            emlio_bytes_add(&index->tables, check, sizeof check);
        } else {
            emlio_bytes_add(&index->tables, places[i].data, members[i].size);
            index->fingerprint =
                emlio_hash_bytes(index->fingerprint, places[i].data, members[i].size);
        }
    }
    return rc == EMLIO_OK && index->tables.failed ? emlio_fail_memory(err) : rc;
}

bool emlio_members_next_place(emlio_members *walk, const emlio_member *member, emlio_place *place)
{
    emlio_span rest;
    *place = (emlio_place){0};
    if (!emlio_span_take_sized(&walk->places, &place->path) ||
        !emlio_span_take(&walk->places, place->path.size ? sizeof place->check : member->size,
                         &rest))
        return false;
    if (place->path.size > 0)
        place->check = emlio_load32(rest.data);
    else
        place->data = rest.data;
    return true;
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

bool emlio_members_are_valid(const emlio_index *index, const emlio_record *record)
{
    emlio_span rest = emlio_bytes_span(&index->tables), before;
    emlio_members walk;
    if (!emlio_span_take(&rest, record->offset, &before) || !take_table(&rest, &walk) ||
        walk.rows.size > EMLIO_MAX_MEMBER_TABLE || walk.key.size > EMLIO_MAX_MEMBER_TABLE)
        return false;
    walk.places = rest;
    bool placed = index->container->format->file_per_sample && !index->container->format->is_class;
    uint64_t count = 0, size = 0;
    for (emlio_member member; walk.rows.size > 0; count++) {
        if (!emlio_members_next(&walk, &member) || member.size > record->size ||
            (placed && !emlio_members_next_place(&walk, &member, &(emlio_place){0})))
            return false;
        size += member.size;
    }
    return count == walk.count && size == record->size;
}

emlio_members emlio_members_of_record(const emlio_index *index, const emlio_record *record)
{
    emlio_span rest = {index->tables.data + record->offset, index->tables.size - record->offset};
    emlio_members walk;
    take_table(&rest, &walk);
    walk.places = rest;
    return walk;
}

bool emlio_members_of_payload(emlio_span payload, emlio_members *walk)
{
    if (!take_table(&payload, walk) || !emlio_span_take(&payload, walk->count, &walk->flags))
        return false;
    walk->data = payload;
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
    return true;
}

ptrdiff_t emlio_members_find(emlio_members walk, const char *wanted, emlio_member *found)
{
    ptrdiff_t place = -1;
    int best = EMLIO_NO_MATCH;
    emlio_member member;
    for (ptrdiff_t i = 0; emlio_members_next(&walk, &member); i++) {
        int rank = emlio_field_match(wanted, member.name);
        if (rank < best) {
            best = rank;
            place = i;
            *found = member;
        }
    }
    return place;
}

uint64_t emlio_select_members(const emlio_selection *selection, emlio_members members,
                              uint8_t *flags)
{
    ptrdiff_t places[EMLIO_MAX_FIELDS];
    uint64_t size = 0;
    if (flags)
        memset(flags, 0, members.count);
    for (size_t i = 0; i < selection->names.count; i++) {
        emlio_member member = {0};
        places[i] = emlio_members_find(members, selection->names.items[i], &member);
        size_t first = 0;
        while (places[first] != places[i])
            first++;
        if (places[i] < 0 || first < i)
            continue;
        size += member.size;
        if (flags)
            flags[places[i]] = 1;
    }
    return size;
}
