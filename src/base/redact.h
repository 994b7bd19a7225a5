/* Taking secrets out of a message, in place. Each becomes stars, and the text never grows. */
#ifndef EMLIO_BASE_REDACT_H
#define EMLIO_BASE_REDACT_H

/* Every occurrence of `secret`, which may be NULL. */
void emlio_redact_secret(char *text, const char *secret);

/* What looks like a URL's user and password, or a signature, key or token in its query. The stores
 * keep those of a valid URL to themselves. This is for one that is mistyped or given in the wrong
 * place, and so is quoted as a path or an argument. */
void emlio_redact_urls(char *text);

#endif
