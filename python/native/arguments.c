#include "native.h"

static void *new_array_for(PyObject *tuple, size_t item_size, size_t *count)
{
    Py_ssize_t size = PyTuple_Size(tuple);
    if (size < 0)
        return NULL;
    *count = (size_t)size;
    void *array = PyMem_Calloc(*count + 1, item_size);
    return array ? array : PyErr_NoMemory();
}

/* Refuses bytes that hold a NUL, which would cut the string short. */
static bool borrow(PyObject *bytes, const char **text)
{
    return PyBytes_AsStringAndSize(bytes, (char **)text, NULL) == 0;
}

const char **native_strings(PyObject *tuple)
{
    size_t count;
    const char **strings = new_array_for(tuple, sizeof *strings, &count);
    for (size_t i = 0; strings && i < count; i++) {
        if (!borrow(PyTuple_GetItem(tuple, (Py_ssize_t)i), &strings[i])) {
            PyMem_Free(strings);
            return NULL;
        }
    }
    return strings;
}

static bool read_field(emlio_field *field, PyObject *tuple)
{
    PyObject *name, *options;
    if (!PyArg_ParseTuple(tuple, "sOO", &field->kind, &name, &options))
        return false;
    if (name != Py_None && !borrow(name, &field->name))
        return false;
    field->options = native_strings(options);
    return field->options != NULL;
}

bool native_fields_read(native_fields *fields, PyObject *tuple)
{
    fields->items = new_array_for(tuple, sizeof *fields->items, &fields->count);
    if (!fields->items)
        return false;
    for (size_t i = 0; i < fields->count; i++) {
        if (!read_field(&fields->items[i], PyTuple_GetItem(tuple, (Py_ssize_t)i))) {
            native_fields_free(fields);
            return false;
        }
    }
    return true;
}

void native_fields_free(native_fields *fields)
{
    for (size_t i = 0; i < fields->count; i++)
        PyMem_Free((void *)fields->items[i].options);
    PyMem_Free(fields->items);
}

PyObject *native_names(emlio_names names)
{
    PyObject *list = PyList_New((Py_ssize_t)names.count);
    for (size_t i = 0; list && i < names.count; i++) {
        PyObject *name = PyUnicode_DecodeFSDefault(names.items[i]);
        if (!name || PyList_SetItem(list, (Py_ssize_t)i, name) < 0)
            Py_CLEAR(list);
    }
    return list;
}
