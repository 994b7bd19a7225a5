/* _native.Dataset. Reads may overlap each other and close(): the last of them frees the handle. */
#include "native.h"

typedef struct dataset_object {
    PyObject base;
    emlio_dataset *handle;
    size_t readers;
    bool closed;
} dataset_object;

PyObject *native_dataset_type;

emlio_dataset *native_dataset_handle(PyObject *dataset)
{
    dataset_object *self = (dataset_object *)dataset;
    if (!self->closed)
        return self->handle;
    native_refuse("the dataset is closed");
    return NULL;
}

static void free_if_unused(dataset_object *self)
{
    if (!self->closed || self->readers > 0 || !self->handle)
        return;
    emlio_dataset *handle = self->handle;
    self->handle = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    emlio_dataset_close(handle);
    PyEval_RestoreThread(thread);
}

static bool open_handle(dataset_object *self, PyObject *sources, PyObject *options,
                        PyObject *report, const bool *closed)
{
    const char **source_list = native_strings(sources);
    const char **option_list = source_list ? native_strings(options) : NULL;
    bool opened = false;
    if (option_list) {
        native_call call;
        native_call_begin(&call, report, closed);
        opened = native_call_end(&call, emlio_dataset_open(source_list, option_list, &call.watch,
                                                           &self->handle, &call.err));
    }
    PyMem_Free(option_list);
    PyMem_Free(source_list);
    return opened;
}

static PyObject *dataset_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *sources, *options, *report, *loader;
    if (!PyArg_ParseTuple(args, "OOOO", &sources, &options, &report, &loader))
        return NULL;
    static const bool never = false;
    const bool *closed = loader == Py_None ? &never : native_loader_closed(loader);
    PyObject *self = PyType_GenericAlloc(type, 0);
    if (self && !open_handle((dataset_object *)self, sources, options, report, closed))
        Py_CLEAR(self);
    return self;
}

static void dataset_dealloc(dataset_object *self)
{
    self->closed = true;
    free_if_unused(self);
    native_free_object(&self->base);
}

static PyObject *dataset_close(PyObject *object, PyObject *Py_UNUSED(args))
{
    dataset_object *self = (dataset_object *)object;
    self->closed = true;
    free_if_unused(self);
    return Py_NewRef(Py_None);
}

/* Python calls this before anything else knows the object, so nothing can close it meanwhile. */
static PyObject *dataset_describe(PyObject *object, PyObject *Py_UNUSED(args))
{
    emlio_dataset *handle = native_dataset_handle(object);
    if (!handle)
        return NULL;
    const emlio_dataset_info *info = emlio_dataset_describe(handle);
    PyObject *fields = native_names(info->fields);
    PyObject *classes = fields ? native_names(info->classes) : NULL;
    return Py_BuildValue("sKNNn", info->format, (unsigned long long)info->samples, fields, classes,
                         (Py_ssize_t)info->absent.count);
}

static PyObject *dataset_read(PyObject *object, PyObject *args)
{
    dataset_object *self = (dataset_object *)object;
    unsigned long long sample;
    PyObject *specs, *report;
    native_fields fields;
    if (!PyArg_ParseTuple(args, "KOO", &sample, &specs, &report) ||
        !native_dataset_handle(object) || !native_fields_read(&fields, specs))
        return NULL;

    native_call call;
    emlio_batch *batch = NULL;
    self->readers++;
    native_call_begin(&call, report, &self->closed);
    emlio_status status = emlio_dataset_read(self->handle, sample, fields.items, fields.count,
                                             &call.watch, &batch, &call.err);
    PyObject *columns = native_call_end(&call, status) ? native_columns(batch, fields.count) : NULL;
    if (status == EMLIO_OK)
        emlio_batch_free(batch);
    native_fields_free(&fields);
    self->readers--;
    free_if_unused(self);
    return columns;
}

static PyMethodDef methods[] = {
    {"describe", dataset_describe, METH_NOARGS, NULL},
    {"read", dataset_read, METH_VARARGS, NULL},
    {"close", dataset_close, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, dataset_new},
    {Py_tp_dealloc, dataset_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec native_dataset_spec = {
    .name = "emlio._native.Dataset",
    .basicsize = sizeof(dataset_object),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = slots,
};
