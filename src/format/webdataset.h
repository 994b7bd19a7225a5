/* WebDataset shards: tar files in which the members that share a key form one sample. */
#ifndef EMLIO_FORMAT_WEBDATASET_H
#define EMLIO_FORMAT_WEBDATASET_H

#include "format/buffered_reader.h"
#include "format/index.h"

emlio_status emlio_webdataset_scan(emlio_reader *reader, emlio_index *index, emlio_error *err);

#endif
