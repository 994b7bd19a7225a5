/* _native.Receiver. As with a loader, Python's lock keeps other threads out while one waits, except
 * from close(), which then only cancels the wait; the waiter frees the handle on its way out. */
#include "native.h"

typedef struct receiver_object {
    PyObject base;
    emlio_receiver *handle;
    size_t field_count;
    bool waiting, closed;
    uint64_t epoch, step; /* when it was closed */
} receiver_object;

static emlio_receiver *idle_handle(PyObject *object)
{
    receiver_object *self = (receiver_object *)object;
    if (!self->closed && !self->waiting)
        return self->handle;
    native_refuse(self->closed ? "the receiver is closed" : "the receiver is already waiting");
    return NULL;
}

static void free_if_unused(receiver_object *self)
{
    emlio_receiver *handle = self->handle;
    if (!self->closed || self->waiting || !handle)
        return;
    emlio_receiver_position(handle, &self->epoch, &self->step);
    self->handle = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    emlio_receiver_close(handle);
    PyEval_RestoreThread(thread);
}

static bool open_handle(receiver_object *self, const char *endpoint, PyObject *specs,
                        PyObject *options)
{
    native_fields fields;
    if (!native_fields_read(&fields, specs))
        return false;
    self->field_count = fields.count;
    const char **option_list = native_strings(options);
    bool opened = false;
    if (option_list) {
        native_call call; /* it may have to look up a name */
        native_call_begin(&call, NULL, &self->closed);
        opened = native_call_end(&call, emlio_receiver_open(endpoint, fields.items, fields.count,
                                                            option_list, &self->handle, &call.err));
    }
    PyMem_Free(option_list);
    native_fields_free(&fields);
    return opened;
}

static PyObject *receiver_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    const char *endpoint;
    PyObject *specs, *options;
    if (!PyArg_ParseTuple(args, "sOO", &endpoint, &specs, &options))
        return NULL;
    PyObject *self = PyType_GenericAlloc(type, 0);
    if (self && !open_handle((receiver_object *)self, endpoint, specs, options))
        Py_CLEAR(self);
    return self;
}

static void receiver_dealloc(receiver_object *self)
{
    self->closed = true;
    free_if_unused(self);
    native_free_object(&self->base);
}

static PyObject *receiver_close(PyObject *object, PyObject *Py_UNUSED(args))
{
    receiver_object *self = (receiver_object *)object;
    self->closed = true;
    free_if_unused(self);
    return Py_NewRef(Py_None);
}

static PyObject *receiver_endpoint(PyObject *object, PyObject *Py_UNUSED(args))
{
    emlio_receiver *handle = idle_handle(object);
    return handle ? PyUnicode_FromString(emlio_receiver_endpoint(handle)) : NULL;
}

static PyObject *receiver_describe(PyObject *object, PyObject *report)
{
    receiver_object *self = (receiver_object *)object;
    emlio_receiver *handle = idle_handle(object);
    if (!handle)
        return NULL;

    native_call call;
    const emlio_receiver_info *info;
    PyObject *result = NULL;
    self->waiting = true;
    native_call_begin(&call, report, &self->closed);
    if (native_call_end(&call, emlio_receiver_describe(handle, &call.watch, &info, &call.err)))
        result =
            Py_BuildValue("KKKN", (unsigned long long)info->epochs, (unsigned long long)info->steps,
                          (unsigned long long)info->batch_size, native_names(info->classes));
    self->waiting = false;
    free_if_unused(self);
    return result;
}

/* The columns of a batch, or None at the end of the pass. */
static PyObject *receiver_next(PyObject *object, PyObject *report)
{
    receiver_object *self = (receiver_object *)object;
    emlio_receiver *handle = idle_handle(object);
    if (!handle)
        return NULL;

    native_call call;
    emlio_batch *batch = NULL;
    PyObject *result = NULL;
    self->waiting = true;
    native_call_begin(&call, report, &self->closed);
    emlio_status status = emlio_receiver_next(handle, &call.watch, &batch, &call.err);
    if (native_call_end(&call, status))
        result = status == EMLIO_OK ? native_columns(batch, self->field_count) : Py_NewRef(Py_None);
    emlio_batch_free(batch);
    self->waiting = false;
    free_if_unused(self);
    return result;
}

static PyObject *receiver_end_pass(PyObject *object, PyObject *Py_UNUSED(args))
{
    emlio_receiver *handle = idle_handle(object);
    if (!handle)
        return NULL;
    emlio_receiver_end_pass(handle);
    return Py_NewRef(Py_None);
}

static PyObject *receiver_position(PyObject *object, PyObject *Py_UNUSED(args))
{
    receiver_object *self = (receiver_object *)object;
    uint64_t epoch = self->epoch, step = self->step;
    if (self->handle)
        emlio_receiver_position(self->handle, &epoch, &step);
    return Py_BuildValue("KK", (unsigned long long)epoch, (unsigned long long)step);
}

static PyObject *receiver_set_monitor(PyObject *object, PyObject *args)
{
    PyObject *monitor;
    emlio_receiver *handle =
        PyArg_ParseTuple(args, "O!", native_monitor_type, &monitor) ? idle_handle(object) : NULL;
    if (!handle)
        return NULL;
    emlio_receiver_set_monitor(handle, native_monitor_handle(monitor));
    return Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"set_monitor", receiver_set_monitor, METH_VARARGS, NULL},
    {"endpoint", receiver_endpoint, METH_NOARGS, NULL},
    {"describe", receiver_describe, METH_O, NULL},
    {"next", receiver_next, METH_O, NULL},
    {"end_pass", receiver_end_pass, METH_NOARGS, NULL},
    {"position", receiver_position, METH_NOARGS, NULL},
    {"close", receiver_close, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, receiver_new},
    {Py_tp_dealloc, receiver_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec native_receiver_spec = {
    .name = "emlio._native.Receiver",
    .basicsize = sizeof(receiver_object),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = slots,
};
