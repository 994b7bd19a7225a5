/* EMLIO: streams training data from near or distant storage into tensors.
 *
 * Conventions
 * - A call that can fail returns a status and, on failure, fills `err` (which may be NULL).
 * - `options` is NULL or a NULL-terminated list of "key=value" strings, so that new options keep
 *   the ABI. An unknown key is EMLIO_EINVAL. docs/reference/options.md lists each call's options,
 *   with their ranges and defaults.
 * - Structs that the library hands out by pointer may gain members at the end.
 * - The library never exits, prints or changes a signal handler. Its threads block all signals.
 */
#ifndef EMLIO_H
#define EMLIO_H

#define EMLIO_VERSION "0.1.0"

#include "emlio/batch.h"
#include "emlio/common.h"
#include "emlio/dataset.h"
#include "emlio/energy.h"
#include "emlio/loader.h"
#include "emlio/push.h"
#include "emlio/server.h"

#endif
