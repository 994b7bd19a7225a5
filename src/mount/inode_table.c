#include "mount/inode_table.h"

#include <limits.h>
#include <stdlib.h>

/* What a folder that has not been filled yet holds: files whose names begin with its path. */
typedef struct contents {
    const emlio_listed_file *first, *end;
    size_t prefix;
} contents;

typedef struct building {
    emlio_bytes nodes, contents; /* one of each for a node */
    emlio_inode_table *result;
} building;

static size_t node_count(const building *b)
{
    return b->nodes.size / sizeof(emlio_inode);
}

static emlio_inode *node_at(const building *b, size_t number)
{
    return (emlio_inode *)(void *)b->nodes.data + number;
}

static bool is_sound(const building *b)
{
    return !b->nodes.failed && !b->contents.failed && node_count(b) < UINT32_MAX;
}

static void add(building *b, emlio_inode node, contents inside)
{
    emlio_bytes_add(&b->nodes, &node, sizeof node);
    emlio_bytes_add(&b->contents, &inside, sizeof inside);
    if (!is_sound(b) || node_count(b) == 1)
        return;
    emlio_inode *parent = node_at(b, node.parent);
    if (parent->children++ == 0)
        parent->first_child = (uint32_t)node_count(b) - 1;
    parent->folders += node.folder;
}

static void add_supply(building *b, const emlio_supply *supply, const char *name)
{
    const emlio_file_list *inventory = supply->inventory;
    const emlio_listed_file *own = emlio_file_list_find_name(inventory, "");
    add(b, (emlio_inode){emlio_span_of(name), own, supply, .folder = true},
        (contents){inventory->files + (own != NULL), inventory->files + inventory->count, 0});
}

static bool can_be_named(emlio_span name)
{
    return name.size <= NAME_MAX && (name.size > 2 || memcmp(name.data, "..", name.size) != 0);
}

static emlio_span next_name(const emlio_listed_file *file, size_t prefix)
{
    return (emlio_span){(const uint8_t *)file->name + prefix, strcspn(file->name + prefix, "/")};
}

/* A bucket may have an object of a folder's own name. The folder wins. */
static void fill(building *b, uint32_t parent, contents all)
{
    for (const emlio_listed_file *first = all.first, *end; first < all.end && is_sound(b);
         first = end) {
        emlio_span name = next_name(first, all.prefix);
        for (end = first + 1; end < all.end && emlio_span_equal(next_name(end, all.prefix), name);)
            end++;
        const emlio_listed_file *own = name.data[name.size] ? NULL : first;
        contents inside = {first + (own != NULL), end, all.prefix + name.size + 1};
        bool file = own && own->stat.kind == EMLIO_ENTRY_FILE;
        bool folder = inside.first < end || (own && own->stat.kind == EMLIO_ENTRY_FOLDER);
        if (!can_be_named(name) || !(file || folder)) {
            b->result->omitted += (uint64_t)(end - first);
            continue;
        }
        b->result->omitted += file && folder;
        b->result->bytes += folder ? 0 : own->stat.size;
        add(b, (emlio_inode){name, own, node_at(b, parent)->supply, parent, .folder = folder},
            inside);
    }
}

emlio_status emlio_inode_table_make(const emlio_supply *supplies, emlio_names names,
                                    emlio_inode_table *nodes, emlio_error *err)
{
    *nodes = (emlio_inode_table){0};
    building b = {.result = nodes};
    if (names.count == 0)
        add_supply(&b, supplies, "");
    else
        add(&b, (emlio_inode){.folder = true}, (contents){0});
    for (size_t i = 0; i < names.count; i++)
        add_supply(&b, &supplies[i], names.items[i]);
    for (uint32_t i = 0; is_sound(&b) && i < node_count(&b); i++)
        fill(&b, i, ((const contents *)(void *)b.contents.data)[i]);
    bool sound = is_sound(&b);
    emlio_bytes_free(&b.contents);
    emlio_bytes_shrink(&b.nodes);
    nodes->items = node_at(&b, 0);
    nodes->count = node_count(&b);
    return sound ? EMLIO_OK : emlio_fail_memory(err);
}

void emlio_inode_table_free(emlio_inode_table *nodes)
{
    free(nodes->items);
}

static int compare(const void *key, const void *node)
{
    emlio_span a = *(const emlio_span *)key, b = ((const emlio_inode *)node)->name;
    int order = memcmp(a.data, b.data, EMLIO_MIN(a.size, b.size));
    return order != 0 ? order : (a.size > b.size) - (a.size < b.size);
}

uint32_t emlio_inode_table_find(const emlio_inode_table *nodes, uint32_t folder, const char *name)
{
    const emlio_inode *parent = &nodes->items[folder];
    emlio_span key = emlio_span_of(name);
    const emlio_inode *found =
        bsearch(&key, nodes->items + parent->first_child, parent->children, sizeof *found, compare);
    return found ? (uint32_t)(found - nodes->items) : 0;
}
