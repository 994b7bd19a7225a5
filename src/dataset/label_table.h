/* Looks for a table beside class folders that gives their files other labels. Its rows are only
 * searched for names, so any separator, header or quoting will do. */
#ifndef EMLIO_DATASET_LABEL_TABLE_H
#define EMLIO_DATASET_LABEL_TABLE_H

#include "dataset/folder_outline.h"

/* Doubts the labels if it finds one. The listing's folders have been made classes. */
emlio_status emlio_label_table_examine(const emlio_outline *listing, emlio_error *err);

#endif
