/* JSON Lines: each line that is not blank is a sample. Lines end in LF, CRLF or CR. */
#ifndef EMLIO_FORMAT_JSONL_H
#define EMLIO_FORMAT_JSONL_H

#include "format/buffered_reader.h"
#include "format/index.h"

/* Whether it begins with a line that is a JSON object or array, as far as `head` shows. */
bool emlio_jsonl_recognise(emlio_span head);

/* Whether it begins with an object or array that goes on over several lines, as indented JSON does.
 */
bool emlio_jsonl_are_spanned(emlio_span head);

/* A line that is not JSON stays a sample, so that reading it names it. The fields are the keys of
 * all the lines. */
emlio_status emlio_jsonl_scan(emlio_reader *reader, emlio_index *index, emlio_error *err);

/* Whether a file is one line of JSON that has no keys, as a whole array of samples would be. */
static inline bool emlio_jsonl_are_one_array(const emlio_index *index)
{
    return emlio_index_count(index) == 1 && index->fields.count == 0 &&
           index->warnings.malformed == 0 && emlio_index_record(index, 0)->size > strlen("{}");
}

/* The number of a record's line, from 1, as an editor shows it. */
uint64_t emlio_jsonl_number(const emlio_index *index, uint64_t record);

#endif
