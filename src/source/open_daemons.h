/* Opens what an emlio:// URL names: one daemon's dataset, or the union of several. */
#ifndef EMLIO_SOURCE_OPEN_DAEMONS_H
#define EMLIO_SOURCE_OPEN_DAEMONS_H

#include "rpc/url.h"
#include "source/open.h"

/* It uses the first of the logins. With an empty dataset name, the manifest has only the list of
 * datasets. */
emlio_status emlio_daemons_open(const emlio_urls *urls, const emlio_source_settings *settings,
                                const emlio_watch *watch, emlio_source **source, emlio_error *err);

#endif
