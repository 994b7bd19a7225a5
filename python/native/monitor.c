/* _native.Monitor. Its handle lives as long as the object, and may be used by several threads. An
 * open window is a capsule that holds the monitor. */
#include "native.h"

typedef struct monitor_object {
    PyObject base;
    emlio_monitor *handle;
} monitor_object;

static const char open_window[] = "emlio.window", ended_window[] = "emlio.ended_window";

PyObject *native_monitor_type;

emlio_monitor *native_monitor_handle(PyObject *monitor)
{
    return ((monitor_object *)monitor)->handle;
}

static void monitor_dealloc(monitor_object *self)
{
    PyThreadState *thread = PyEval_SaveThread();
    emlio_monitor_free(self->handle);
    PyEval_RestoreThread(thread);
    native_free_object(&self->base);
}

static PyObject *monitor_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *options;
    const char **list = PyArg_ParseTuple(args, "O", &options) ? native_strings(options) : NULL;
    PyObject *self = list ? PyType_GenericAlloc(type, 0) : NULL;
    if (self) {
        emlio_error err;
        PyThreadState *thread = PyEval_SaveThread();
        emlio_status status = emlio_monitor_start(list, &((monitor_object *)self)->handle, &err);
        PyEval_RestoreThread(thread);
        if (status != EMLIO_OK) {
            Py_CLEAR(self);
            native_raise(&err);
        }
    }
    PyMem_Free(list);
    return self;
}

static PyObject *monitor_summary(PyObject *self, PyObject *Py_UNUSED(args))
{
    char *json;
    emlio_error err;
    PyThreadState *thread = PyEval_SaveThread();
    emlio_status status = emlio_monitor_summary(native_monitor_handle(self), &json, &err);
    PyEval_RestoreThread(thread);
    return status == EMLIO_OK ? native_take_text(json) : native_raise(&err);
}

static void drop_window(PyObject *window)
{
    PyObject *monitor = PyCapsule_GetContext(window);
    if (PyCapsule_IsValid(window, open_window))
        emlio_monitor_end(native_monitor_handle(monitor), PyCapsule_GetPointer(window, open_window),
                          NULL, NULL);
    Py_DECREF(monitor);
}

static PyObject *monitor_begin(PyObject *self, PyObject *args)
{
    const char *name;
    if (!PyArg_ParseTuple(args, "y", &name))
        return NULL;
    emlio_mark *mark;
    emlio_error err;
    PyThreadState *thread = PyEval_SaveThread();
    emlio_status status = emlio_monitor_begin(native_monitor_handle(self), name, &mark, &err);
    PyEval_RestoreThread(thread);
    if (status != EMLIO_OK)
        return native_raise(&err);
    PyObject *window = PyCapsule_New(mark, open_window, drop_window);
    if (window)
        PyCapsule_SetContext(window, Py_NewRef(self));
    else
        emlio_monitor_end(native_monitor_handle(self), mark, NULL, NULL);
    return window;
}

static PyObject *monitor_end(PyObject *self, PyObject *window)
{
    emlio_mark *mark = PyCapsule_GetPointer(window, open_window);
    if (!mark)
        return NULL;
    PyCapsule_SetName(window, ended_window);
    char *json;
    emlio_error err;
    PyThreadState *thread = PyEval_SaveThread();
    emlio_status status = emlio_monitor_end(native_monitor_handle(self), mark, &json, &err);
    PyEval_RestoreThread(thread);
    return status == EMLIO_OK ? native_take_text(json) : native_raise(&err);
}

static PyObject *monitor_save_idle(PyObject *self, PyObject *Py_UNUSED(args))
{
    emlio_error err;
    PyThreadState *thread = PyEval_SaveThread();
    emlio_status status = emlio_monitor_save_idle(native_monitor_handle(self), &err);
    PyEval_RestoreThread(thread);
    return status == EMLIO_OK ? Py_NewRef(Py_None) : native_raise(&err);
}

static PyObject *monitor_stop(PyObject *self, PyObject *report)
{
    static const bool closed = false;
    native_call call;
    native_call_begin(&call, report, &closed);
    emlio_monitor_stop(native_monitor_handle(self), &call.watch);
    return native_call_end(&call, EMLIO_OK) ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef methods[] = {
    {"summary", monitor_summary, METH_NOARGS, NULL},
    {"begin", monitor_begin, METH_VARARGS, NULL},
    {"end", monitor_end, METH_O, NULL},
    {"save_idle", monitor_save_idle, METH_NOARGS, NULL},
    {"stop", monitor_stop, METH_O, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, monitor_new},
    {Py_tp_dealloc, monitor_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec native_monitor_spec = {
    .name = "emlio._native.Monitor",
    .basicsize = sizeof(monitor_object),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = slots,
};
