#include "native.h"

#include <string.h>

static PyObject *error, *data_error, *source_error, *auth_error, *resource_error;

static PyObject *add_error(PyObject *module, const char *name, PyObject *bases, const char *doc)
{
    PyObject *type = PyErr_NewExceptionWithDoc(name, doc, bases, NULL);
    if (type && PyModule_AddObjectRef(module, strchr(name, '.') + 1, type) < 0)
        Py_CLEAR(type);
    return type;
}

int native_add_errors(PyObject *module)
{
    static const struct {
        PyObject **type;
        const char *name;
        PyObject **also;
        const char *doc;
    } subclasses[] = {
        {&data_error, "emlio.DataError", NULL, "Damaged or changed data."},
        {&source_error, "emlio.SourceError", NULL, "A path or daemon that cannot be reached."},
        {&auth_error, "emlio.AuthError", NULL,
         "A daemon refused the token, or its certificate is not trusted."},
        {&resource_error, "emlio.ResourceError", &PyExc_MemoryError,
         "No memory, thread or descriptor is left."},
    };
    error = add_error(module, "emlio.Error", NULL, "The base of EMLIO's own exceptions.");
    if (!error)
        return -1;
    for (size_t i = 0; i < sizeof subclasses / sizeof *subclasses; i++) {
        PyObject **also = subclasses[i].also;
        PyObject *bases = also ? PyTuple_Pack(2, error, *also) : Py_NewRef(error);
        if (!bases)
            return -1;
        *subclasses[i].type = add_error(module, subclasses[i].name, bases, subclasses[i].doc);
        Py_DECREF(bases);
        if (!*subclasses[i].type)
            return -1;
    }
    return 0;
}

static PyObject *exception_for(emlio_status status)
{
    switch (status) {
    case EMLIO_EINVAL:
        return PyExc_ValueError;
    case EMLIO_EDATA:
        return data_error;
    case EMLIO_ESOURCE:
        return source_error;
    case EMLIO_EAUTH:
        return auth_error;
    case EMLIO_ENOMEM:
        return resource_error;
    default:
        return error;
    }
}

PyObject *native_raise(const emlio_error *err)
{
    return PyErr_Format(exception_for(err->status), "%s", err->message);
}

PyObject *native_refuse(const char *message)
{
    PyErr_SetString(error, message);
    return NULL;
}
