/* Features that `emlio pack` adds to an Example, so that fields give what they gave from its
 * source. They are a stored format (docs/reference/pack.md). */
#ifndef EMLIO_FORMAT_PACKED_H
#define EMLIO_FORMAT_PACKED_H

#define EMLIO_PACKED_KEY "emlio/key"     /* what Key() gave */
#define EMLIO_PACKED_CLASS "emlio/class" /* the label as text, to be looked up among classes */
#define EMLIO_PACKED_LINE "emlio/line"   /* the JSON line that the other features were taken from */
/* Followed by the length of the feature "tokens". It is in a name, because names are all that a
 * client knows of records before it reads them. */
#define EMLIO_PACKED_WINDOW "emlio/window/"
/* Followed by a version from 2 on; a record without it is of version 1. It is in the records, since
 * shards are copied, matched and served without their emlio-pack.json. */
#define EMLIO_PACKED_VERSION "emlio/version/"

/* The description of the job, before and after all of the folder's shards are there. */
#define EMLIO_PACKED_UNFINISHED "emlio-pack.unfinished"
#define EMLIO_PACKED_FINISHED "emlio-pack.json"
/* Keys of the description. With the first, the records name their folders and have no label; with
 * the second, the files spoke against those being classes. */
#define EMLIO_PACKED_GUESSED "classes-guessed"
#define EMLIO_PACKED_DOUBTED "classes-doubted"

#endif
