/* Knows segmentation masks by their names and their folders' names. No I/O. */
#ifndef EMLIO_DATASET_MASK_NAMES_H
#define EMLIO_DATASET_MASK_NAMES_H

#include "dataset/folder_outline.h"

/* What may follow an image's stem in that of its mask, ending in NULL. */
extern const char *const emlio_mask_suffixes[];

/* The length of what stands before `suffix` in a stem that ends in it. Otherwise 0. */
size_t emlio_mask_names_cut(emlio_span stem, const char *suffix);

/* The length of the part of an image's path that such a suffix follows: its stem, less an ending
 * such as Cityscapes' _leftImg8bit. */
size_t emlio_mask_names_base(const char *image);

/* One of a folder's files, if many of them are named as the masks of the others. Or NULL. */
const char *emlio_mask_names_find(const emlio_tree_entry *files, size_t count);

/* Refuses a folder whose masks would be taken for samples. */
void emlio_mask_names_check(const emlio_outline *outline);

#endif
