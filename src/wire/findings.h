/* A manifest's findings as one entry of a map, in OPENED and in a push sender's first message. */
#ifndef EMLIO_WIRE_FINDINGS_H
#define EMLIO_WIRE_FINDINGS_H

#include "dataset/findings.h"
#include "wire/msgpack_map.h"

/* Refusals stay behind, as do the names of hidden files and of all but the first ignored ones. */
void emlio_map_put_findings(emlio_map_writer *map, const emlio_findings *findings);

/* Without the entry, the classes count as guessed and nothing else is known. */
void emlio_map_get_findings(emlio_map_reader *map, emlio_findings *findings);

#endif
