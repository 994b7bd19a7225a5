#include "base/lazy_library.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

emlio_status emlio_library_load(emlio_library *library, emlio_error *err)
{
    if (atomic_load(&library->loaded))
        return EMLIO_OK;
    errno = 0;
    void *handle = dlopen(library->soname, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    /* Threads that come at once each store the same addresses. A lock could be left held by a fork.
     */
    _Atomic(void *) *pointers = library->pointers;
    for (size_t i = 0; handle && library->symbols[i]; i++) {
        void *address = dlsym(handle, library->symbols[i]), *unset = NULL;
        if (!address)
            handle = NULL;
        atomic_compare_exchange_strong(&pointers[i], &unset, address);
    }
    if (!handle) {
        const char *reason = dlerror(); /* which also sets errno */
        emlio_status status = emlio_is_shortage(errno) ? EMLIO_ENOMEM : EMLIO_ESOURCE;
        return emlio_fail(err, status, "this needs %s, which cannot be loaded: %s", library->soname,
                          reason);
    }
    atomic_store(&library->loaded, true);
    return EMLIO_OK;
}
