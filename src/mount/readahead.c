#include "mount/readahead.h"

enum {
    /* Several threads, or the kernel's own read-ahead, go through things not quite in order. */
    EXTENT_SLACK = 1,
    FILE_SLACK = 4,
    FILES_TO_A_STREAK = 2,
    MOST_FILES_AHEAD = 512,
    LONGEST_STREAK = 16,
    READS_TO_A_HABIT = 6
};

/* Moves the node's trail that is near `at`, or begins one in place of the longest unused. */
static emlio_sequential_run *follow(emlio_readahead *f, uint32_t node, uint64_t at, uint64_t slack)
{
    emlio_sequential_run *oldest = f->trails;
    for (emlio_sequential_run *t = f->trails; t < f->trails + EMLIO_MAX_RUNS; t++) {
        if (t->used && t->node == node && at + slack >= t->at && at <= t->at + slack) {
            t->streak += at > t->at && t->streak < LONGEST_STREAK;
            t->at = EMLIO_MAX(t->at, at);
            t->used = ++f->reads;
            return t;
        }
        oldest = t->used < oldest->used ? t : oldest;
    }
    *oldest = (emlio_sequential_run){node, at, at + 1, 0, ++f->reads};
    return oldest;
}

/* The window doubles with each step. It is topped up once half is gone, so that calls are full. */
static void look_ahead(emlio_sequential_run *t, uint64_t most, uint64_t limit, uint64_t *first,
                       uint64_t *end)
{
    uint64_t window = EMLIO_MIN(UINT64_C(2) << t->streak, most);
    *first = *end = EMLIO_MAX(t->ahead, t->at + 1);
    if (*first - (t->at + 1) <= window / 2)
        *end = t->ahead = EMLIO_MAX(*first, EMLIO_MIN(t->at + 1 + window, limit));
}

static uint64_t first_bytes(const emlio_inode *node)
{
    return node->folder ? 0 : EMLIO_MIN(node->file->stat.size, EMLIO_BLOCK_SIZE);
}

static bool fits_whole(const emlio_readahead *f, const emlio_inode *folder)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < folder->children && bytes <= f->budget; i++)
        bytes += first_bytes(&f->nodes->items[folder->first_child + i]);
    return bytes <= f->budget;
}

static void guess_files(emlio_readahead *f, uint32_t number, emlio_readahead_range *guess)
{
    const emlio_inode *node = &f->nodes->items[number], *folder = &f->nodes->items[node->parent];
    uint64_t end = (uint64_t)folder->first_child + folder->children;
    emlio_sequential_run *t = follow(f, node->parent, number, FILE_SLACK);
    f->folder_reads = f->folder == node->parent ? f->folder_reads + (number != f->last_file) : 1;
    f->folder = node->parent;
    bool habit = f->folder_reads == READS_TO_A_HABIT && number != f->last_file;
    f->last_file = number;
    /* Whoever stays in one folder will read the rest of it, in whatever order. */
    if (habit && fits_whole(f, folder)) {
        guess->first_node = folder->first_child;
        guess->end_node = t->ahead = end;
    } else if (t->streak >= FILES_TO_A_STREAK) {
        uint64_t most = EMLIO_CLAMP(f->budget / (first_bytes(node) + 1), 1, MOST_FILES_AHEAD);
        look_ahead(t, most, end, &guess->first_node, &guess->end_node);
    }
}

emlio_readahead_range emlio_readahead_note(emlio_readahead *f, uint32_t number, uint64_t offset)
{
    emlio_readahead_range guess = {.in_order = true};
    uint64_t extents = emlio_block_count(f->nodes->items[number].file);
    if (offset == 0)
        guess_files(f, number, &guess);
    if (extents > 1) {
        emlio_sequential_run *t = follow(f, number, offset / EMLIO_BLOCK_SIZE, EXTENT_SLACK);
        guess.in_order = t->streak > 0 || t->at == 0;
        /* A reader that has only looked at a file's header may want no more. */
        if (t->streak > 0 || (t->at == 0 && offset >= EMLIO_BLOCK_SIZE / 4))
            look_ahead(t, f->budget / EMLIO_BLOCK_SIZE, extents, &guess.first_extent,
                       &guess.end_extent);
    }
    return guess;
}
