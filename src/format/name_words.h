/* The words of a file's name. "WIDER_train", "trainA" and "train2017" each have the word "train".
 * A word is a run of ASCII letters, which a capital may also begin. Case is otherwise ignored. */
#ifndef EMLIO_FORMAT_NAME_WORDS_H
#define EMLIO_FORMAT_NAME_WORDS_H

#include "base/bytes.h"

/* Takes the next word off the front of `name`. False if none is left. */
bool emlio_words_next(emlio_span *name, emlio_span *word);

/* `words` is a NULL-terminated list in lower case. */
bool emlio_word_is_any(emlio_span word, const char *const *words);
bool emlio_words_have_any(emlio_span name, const char *const *words);

/* Takes the next name, up to a slash, off the front of a path. False if none is left. */
bool emlio_path_next(emlio_span *path, emlio_span *name);

#endif
