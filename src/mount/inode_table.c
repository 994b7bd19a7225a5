#include "mount/inode_table.h"

#include <limits.h>

#include "base/util.h"
#include "base/vec.h"

/* What lies under a folder: the files whose names begin with its path, of `prefix` bytes. */
typedef struct descendants {
    const emlio_listed_file *first, *end;
    size_t prefix;
} descendants;

typedef struct table_builder {
    EMLIO_VEC(emlio_inode) inodes;
    EMLIO_VEC(descendants) below; /* for each inode */
    emlio_inode_table *table;
} table_builder;

static bool has_failed(const table_builder *b)
{
    return b->inodes.failed || b->below.failed || b->inodes.count >= UINT32_MAX;
}

static void add(table_builder *b, emlio_inode inode, descendants below)
{
    EMLIO_VEC_PUSH(&b->inodes, inode);
    EMLIO_VEC_PUSH(&b->below, below);
    if (has_failed(b) || b->inodes.count == 1)
        return;
    emlio_inode *parent = &b->inodes.items[inode.parent];
    if (parent->children++ == 0)
        parent->first_child = (uint32_t)b->inodes.count - 1;
    parent->folders += inode.folder;
}

static void add_tree(table_builder *b, const emlio_mount_tree *tree, const char *name)
{
    const emlio_file_list *listing = tree->listing;
    const emlio_listed_file *own = emlio_file_list_find_name(listing, "");
    add(b,
        (emlio_inode){
            .name = emlio_span_of(name), .file = own, .store = tree->store, .folder = true},
        (descendants){.first = listing->files + (own != NULL),
                      .end = listing->files + listing->count});
}

static bool is_valid_name(emlio_span name)
{
    return name.size <= NAME_MAX && (name.size > 2 || memcmp(name.data, "..", name.size) != 0);
}

static emlio_span next_name(const emlio_listed_file *file, size_t prefix)
{
    return (emlio_span){(const uint8_t *)file->name + prefix, strcspn(file->name + prefix, "/")};
}

/* A bucket may have an object of a folder's own name. The folder wins. */
static void add_children(table_builder *b, uint32_t parent, descendants all)
{
    for (const emlio_listed_file *first = all.first, *end; first < all.end; first = end) {
        emlio_span name = next_name(first, all.prefix);
        for (end = first + 1; end < all.end && emlio_span_equal(next_name(end, all.prefix), name);)
            end++;
        const emlio_listed_file *own = name.data[name.size] ? NULL : first;
        descendants below = {first + (own != NULL), end, all.prefix + name.size + 1};
        bool file = own && own->stat.kind == EMLIO_ENTRY_FILE;
        bool folder = below.first < end || (own && own->stat.kind == EMLIO_ENTRY_FOLDER);
        if (!is_valid_name(name) || !(file || folder)) {
            b->table->omitted += (uint64_t)(end - first);
            continue;
        }
        b->table->omitted += file && folder;
        b->table->bytes += folder ? 0 : own->stat.size;
        const emlio_store *store = b->inodes.items[parent].store;
        add(b, (emlio_inode){name, own, store, .parent = parent, .folder = folder}, below);
    }
}

emlio_status emlio_inode_table_make(const emlio_mount_tree *trees, emlio_names names,
                                    emlio_inode_table *table, emlio_error *err)
{
    *table = (emlio_inode_table){0};
    table_builder b = {.table = table};
    if (names.count == 0)
        add_tree(&b, trees, "");
    else
        add(&b, (emlio_inode){.folder = true}, (descendants){0});
    for (size_t i = 0; i < names.count; i++)
        add_tree(&b, &trees[i], names.items[i]);
    for (uint32_t i = 0; !has_failed(&b) && i < b.inodes.count; i++)
        add_children(&b, i, b.below.items[i]);
    free(b.below.items);
    table->items = b.inodes.items;
    table->count = b.inodes.count;
    return has_failed(&b) ? emlio_fail_memory(err) : EMLIO_OK;
}

static int by_name(const void *key, const void *inode)
{
    emlio_span a = *(const emlio_span *)key, b = ((const emlio_inode *)inode)->name;
    int order = memcmp(a.data, b.data, EMLIO_MIN(a.size, b.size));
    return order != 0 ? order : EMLIO_COMPARE(a.size, b.size);
}

uint32_t emlio_inode_table_find(const emlio_inode_table *table, uint32_t folder, const char *name)
{
    const emlio_inode *parent = &table->items[folder];
    emlio_span key = emlio_span_of(name);
    const emlio_inode *found =
        bsearch(&key, table->items + parent->first_child, parent->children, sizeof *found, by_name);
    return found ? (uint32_t)(found - table->items) : 0;
}
