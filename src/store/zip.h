/* A store that shows the zip archives of another as the folders that they would unpack to. */
#ifndef EMLIO_STORE_ZIP_H
#define EMLIO_STORE_ZIP_H

#include "store/store.h"

#define EMLIO_ZIP_EXTENSION ".zip"

/* An archive is a folder to a path that names it, and stays a file in the listing of the folder
 * that it lies in. Its members are those that it had when it was first named.
 *
 * It takes the store and replaces it. On failure that stays as it is. */
emlio_status emlio_zip_wrap(const emlio_store **store, emlio_error *err);

#endif
