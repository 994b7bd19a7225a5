/* _native.Dataset. Reads may overlap each other and close(): the last of them frees the handle. */
#include "native.h"

#include "dataset/identity.h"
#include "loader/dataset.h"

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

/* Frees them. */
static PyObject *bytes_of(emlio_bytes *bytes)
{
    PyObject *result = bytes->failed ? PyErr_NoMemory()
                                     : PyBytes_FromStringAndSize((const char *)bytes->data,
                                                                 (Py_ssize_t)bytes->size);
    emlio_bytes_free(bytes);
    return result;
}

/* Each file and its reason, ending in NULs. A reason that is the one before is left empty. */
static PyObject *dataset_ignored(PyObject *object, PyObject *Py_UNUSED(args))
{
    emlio_dataset *handle = native_dataset_handle(object);
    if (!handle)
        return NULL;
    const emlio_dataset_info *info = emlio_dataset_describe(handle);
    const char *const *reasons = info->ignored_reasons.items;
    emlio_bytes all = {0};
    for (size_t i = 0; i < info->ignored_files.count; i++) {
        const char *file = info->ignored_files.items[i];
        const char *reason = i > 0 && reasons[i] == reasons[i - 1] ? "" : reasons[i];
        emlio_bytes_add(&all, file, strlen(file) + 1);
        emlio_bytes_add(&all, reason, strlen(reason) + 1);
    }
    return bytes_of(&all);
}

/* For each shard, a digest of its name and fingerprint, and one of a sample of its bytes or 0. */
static PyObject *dataset_shards(PyObject *object, PyObject *Py_UNUSED(args))
{
    emlio_dataset *handle = native_dataset_handle(object);
    if (!handle)
        return NULL;
    const emlio_manifest *manifest = handle->opened->source->manifest;
    emlio_bytes all = {0};
    for (size_t i = 0; i < manifest->shard_count; i++) {
        const emlio_shard *shard = &manifest->shards[i];
        const uint64_t row[] = {
            emlio_hash_bytes(emlio_hash_number(shard->fingerprint, shard->count), shard->name,
                             strlen(shard->name)),
            emlio_shard_identity(shard).sampled};
        emlio_bytes_add(&all, row, sizeof row);
    }
    return bytes_of(&all);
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

/* Takes `handle` if `status` is EMLIO_OK. */
static PyObject *wrap_view(emlio_status status, emlio_dataset *handle, const emlio_error *err)
{
    if (status != EMLIO_OK) {
        native_raise(err);
        return NULL;
    }
    PyObject *view = PyType_GenericAlloc((PyTypeObject *)native_dataset_type, 0);
    if (view)
        ((dataset_object *)view)->handle = handle;
    else
        emlio_dataset_close(handle);
    return view;
}

static PyObject *dataset_slice(PyObject *object, PyObject *args)
{
    unsigned long long first, count;
    emlio_dataset *handle = native_dataset_handle(object), *view = NULL;
    if (!handle || !PyArg_ParseTuple(args, "KK", &first, &count))
        return NULL;
    emlio_error err;
    emlio_status status = emlio_dataset_slice(handle, first, count, &view, &err);
    return wrap_view(status, view, &err);
}

/* Arrays come as the bytes of uint64 or float64 values, here and below. */
static PyObject *dataset_subset(PyObject *object, PyObject *args)
{
    const void *samples;
    Py_ssize_t size;
    emlio_dataset *handle = native_dataset_handle(object), *view = NULL;
    if (!handle || !PyArg_ParseTuple(args, "y#", &samples, &size))
        return NULL;
    emlio_error err;
    emlio_status status =
        emlio_dataset_subset(handle, samples, (size_t)size / sizeof(uint64_t), &view, &err);
    return wrap_view(status, view, &err);
}

static PyObject *dataset_split(PyObject *object, PyObject *args)
{
    const void *fractions;
    Py_ssize_t size, which;
    unsigned long long seed;
    emlio_dataset *handle = native_dataset_handle(object), *view = NULL;
    if (!handle || !PyArg_ParseTuple(args, "y#Kn", &fractions, &size, &seed, &which))
        return NULL;
    emlio_error err;
    emlio_status status = emlio_dataset_split(handle, fractions, (size_t)size / sizeof(double),
                                              seed, (size_t)which, &view, &err);
    return wrap_view(status, view, &err);
}

static PyObject *dataset_combine(PyObject *Py_UNUSED(type), PyObject *args)
{
    PyObject *parts;
    const void *weights;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "O!z#", &PyTuple_Type, &parts, &weights, &size))
        return NULL;
    size_t count = (size_t)PyTuple_Size(parts), found = 0;
    if (weights && (size_t)size != count * sizeof(double))
        return native_refuse("each part needs one weight");
    const emlio_dataset **handles = PyMem_Calloc(count + 1, sizeof(emlio_dataset *));
    if (!handles)
        return PyErr_NoMemory();
    for (PyObject *part; found < count; found++)
        if (!PyArg_Parse(PyTuple_GetItem(parts, (Py_ssize_t)found), "O!", native_dataset_type,
                         &part) ||
            !(handles[found] = native_dataset_handle(part)))
            break;
    emlio_error err;
    emlio_dataset *view = NULL;
    emlio_status status =
        found == count ? emlio_dataset_combine(handles, weights, count, &view, &err) : EMLIO_END;
    PyMem_Free(handles);
    return status == EMLIO_END ? NULL : wrap_view(status, view, &err);
}

static PyMethodDef methods[] = {
    {"slice", dataset_slice, METH_VARARGS, NULL},
    {"subset", dataset_subset, METH_VARARGS, NULL},
    {"split", dataset_split, METH_VARARGS, NULL},
    {"combine", dataset_combine, METH_VARARGS | METH_STATIC, NULL},
    {"describe", dataset_describe, METH_NOARGS, NULL},
    {"ignored", dataset_ignored, METH_NOARGS, NULL},
    {"shards", dataset_shards, METH_NOARGS, NULL},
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
