/* emlio._native translates arguments, errors and lifetimes between Python and emlio.h.
 * Everything here is called with the GIL held, and fails with an exception set.
 *
 * Avoid Py_RETURN_NONE: the headers of 3.12 leave out its reference, which 3.11 still counts. */
#ifndef EMLIO_PYTHON_NATIVE_H
#define EMLIO_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "emlio.h"

/* ---- errors.c ---- */

int native_add_errors(PyObject *module);
/* Raises `err` as the exception for its status, and returns NULL. */
PyObject *native_raise(const emlio_error *err);
/* Raises emlio.Error, and returns NULL. */
PyObject *native_refuse(const char *message);

/* ---- arguments.c: the results borrow the bytes, which their tuple keeps alive ---- */

/* A tuple of bytes as a NULL-terminated list, for PyMem_Free. */
const char **native_strings(PyObject *tuple);

typedef struct native_fields {
    emlio_field *items;
    size_t count;
} native_fields;

/* From a tuple of (kind, name or None, options). There is nothing to free after a failure. */
bool native_fields_read(native_fields *fields, PyObject *tuple);
void native_fields_free(native_fields *fields);

/* The other way: a new list of strings. */
PyObject *native_names(emlio_names names);

/* ---- call.c: one blocking call of the library ---- */

typedef struct native_call {
    emlio_watch watch;
    emlio_error err;
    PyThreadState *thread;
    PyObject *report;
    const bool *closed;
    bool raised;
} native_call;

/* Releases the GIL. Until the call ends, its watch runs signal handlers and passes events to
 * report(kind, text, done, total). It cancels the call if either raises, or once `*closed`, which
 * the GIL guards, is true. */
void native_call_begin(native_call *call, PyObject *report, const bool *closed);
/* Takes the GIL back. False if the call failed or something raised meanwhile. */
bool native_call_end(native_call *call, emlio_status status);

/* ---- batch.c ---- */

int native_import_numpy(void);
/* A tuple with, for each column, an array, a list of arrays or a list of names. */
PyObject *native_columns(const emlio_batch *batch, size_t count);

/* ---- sheet.c: functions of the module ---- */

PyObject *native_draw_sheet(PyObject *module, PyObject *args);
PyObject *native_write_sheet(PyObject *module, PyObject *args);

/* ---- dataset.c, loader.c and receiver.c ---- */

extern PyType_Spec native_dataset_spec, native_loader_spec, native_receiver_spec;
extern PyObject *native_dataset_type;

/* The handle of an open _native.Dataset, valid while the GIL is held. */
emlio_dataset *native_dataset_handle(PyObject *dataset);

/* The flag that a _native.Loader's close() sets. */
const bool *native_loader_closed(PyObject *loader);

/* ---- monitor.c and account.c ---- */

extern PyType_Spec native_monitor_spec, native_account_spec;
extern PyObject *native_monitor_type;

emlio_monitor *native_monitor_handle(PyObject *monitor);

/* Text from the library, which it frees, as a str. */
static inline PyObject *native_take_text(char *text)
{
    PyObject *result = PyUnicode_FromString(text);
    emlio_free(text);
    return result;
}

/* The end of a tp_dealloc. */
static inline void native_free_object(PyObject *object)
{
    PyObject *type = (PyObject *)Py_TYPE(object);
    PyObject_Free(object);
    Py_DECREF(type);
}

#endif
