/* JSON Lines: each line that is not blank is a sample. Lines end in LF, CRLF or CR. */
#ifndef EMLIO_FORMAT_JSONL_H
#define EMLIO_FORMAT_JSONL_H

#include "format/index.h"

/* Whether a file is one line of JSON that has no keys, as a whole array of samples would be. */
static inline bool emlio_jsonl_are_one_array(const emlio_index *index)
{
    return emlio_index_count(index) == 1 && index->fields.count == 0 &&
           index->warnings.malformed == 0 && emlio_index_record(index, 0)->size > strlen("{}");
}

/* The number of a record's line, from 1, as an editor shows it. */
uint64_t emlio_jsonl_number(const emlio_index *index, uint64_t record);

#endif
