/* _native.Loader. emlio.Loader's lock keeps other threads out while one waits for a batch, except
 * from stats() and close(). The waiting thread itself can come back in through a signal handler. It
 * may then look at the loader, as a checkpoint on SIGTERM does, but not move it.
 *
 * close() during a wait only cancels it; the waiter frees the handle on its way out. */
#include "native.h"

typedef struct loader_object {
    PyObject base;
    emlio_loader *handle;
    size_t field_count;
    bool waiting, closed;
    unsigned saving; /* threads that are saving its state */
    bool is_state_kept;
    /* What the handle last said, so that a closed loader can still be saved and reported on. */
    struct {
        char *state, *stats;
        uint64_t epoch, step;
    } last;
} loader_object;

static const char closed_message[] = "the loader is closed";

const bool *native_loader_closed(PyObject *loader)
{
    return &((loader_object *)loader)->closed;
}

/* The handle, for a call that changes the loader. */
static emlio_loader *idle_handle(PyObject *object)
{
    loader_object *self = (loader_object *)object;
    if (!self->closed && !self->waiting)
        return self->handle;
    native_refuse(self->closed ? closed_message : "the loader is already waiting for a batch");
    return NULL;
}

/* It may read from storage, and other ranks take a process whose threads stand still for lost. */
static emlio_status save_state(loader_object *self, char **json, emlio_error *err)
{
    self->saving++;
    PyThreadState *thread = PyEval_SaveThread();
    emlio_status status = emlio_loader_save_state(self->handle, json, err);
    PyEval_RestoreThread(thread);
    self->saving--;
    return status;
}

static void free_if_unused(loader_object *self)
{
    emlio_loader *handle = self->handle;
    if (!self->closed || self->waiting || self->saving || !handle)
        return;
    char *state;
    if (!self->is_state_kept && save_state(self, &state, NULL) == EMLIO_OK)
        self->last.state = state;
    self->is_state_kept = true;
    if (self->saving) /* another thread began meanwhile, and will come here */
        return;
    if (emlio_loader_stats(handle, &self->last.stats, NULL) != EMLIO_OK)
        self->last.stats = NULL;
    emlio_loader_position(handle, &self->last.epoch, &self->last.step);
    self->handle = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    emlio_loader_close(handle);
    PyEval_RestoreThread(thread);
}

static bool open_handle(loader_object *self, PyObject *dataset, size_t batch_size, PyObject *specs,
                        PyObject *options)
{
    native_fields fields;
    emlio_dataset *source = native_dataset_handle(dataset);
    if (!source || !native_fields_read(&fields, specs))
        return false;
    self->field_count = fields.count;
    const char **option_list = native_strings(options);
    emlio_error err;
    bool opened = option_list && emlio_loader_open(source, batch_size, fields.items, fields.count,
                                                   option_list, &self->handle, &err) == EMLIO_OK;
    if (option_list && !opened)
        native_raise(&err);
    PyMem_Free(option_list);
    native_fields_free(&fields);
    return opened;
}

static PyObject *loader_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *dataset, *specs, *options;
    Py_ssize_t batch_size;
    if (!PyArg_ParseTuple(args, "O!nOO", native_dataset_type, &dataset, &batch_size, &specs,
                          &options))
        return NULL;
    PyObject *self = PyType_GenericAlloc(type, 0);
    if (self && !open_handle((loader_object *)self, dataset, (size_t)batch_size, specs, options))
        Py_CLEAR(self);
    return self;
}

static void loader_dealloc(loader_object *self)
{
    self->closed = true;
    self->is_state_kept = true; /* nobody can ask for it */
    free_if_unused(self);
    emlio_free(self->last.state);
    emlio_free(self->last.stats);
    native_free_object(&self->base);
}

static PyObject *loader_close(PyObject *object, PyObject *Py_UNUSED(args))
{
    loader_object *self = (loader_object *)object;
    self->closed = true;
    free_if_unused(self);
    return Py_NewRef(Py_None);
}

typedef emlio_status batch_function(emlio_loader *, const emlio_watch *, emlio_batch **,
                                    emlio_error *);

/* The columns of a batch, or None at the end of the pass. */
static PyObject *wait_for_batch(PyObject *object, PyObject *report, batch_function *get)
{
    loader_object *self = (loader_object *)object;
    emlio_loader *handle = idle_handle(object);
    if (!handle)
        return NULL;

    native_call call;
    emlio_batch *batch = NULL;
    PyObject *result = NULL;
    self->waiting = true;
    native_call_begin(&call, report, &self->closed);
    emlio_status status = get(handle, &call.watch, &batch, &call.err);
    if (native_call_end(&call, status))
        result = status == EMLIO_OK ? native_columns(batch, self->field_count) : Py_NewRef(Py_None);
    if (status == EMLIO_OK)
        emlio_batch_free(batch);
    self->waiting = false;
    free_if_unused(self);
    return result;
}

static PyObject *loader_next(PyObject *object, PyObject *report)
{
    return wait_for_batch(object, report, emlio_loader_next);
}

static PyObject *loader_peek(PyObject *object, PyObject *report)
{
    return wait_for_batch(object, report, emlio_loader_peek);
}

static PyObject *none_or_raise(emlio_status status, const emlio_error *err)
{
    return status == EMLIO_OK ? Py_NewRef(Py_None) : native_raise(err);
}

static PyObject *loader_set_ranks(PyObject *object, PyObject *args)
{
    unsigned rank, world_size;
    emlio_loader *handle =
        PyArg_ParseTuple(args, "II", &rank, &world_size) ? idle_handle(object) : NULL;
    if (!handle)
        return NULL;
    emlio_error err;
    return none_or_raise(emlio_loader_set_ranks(handle, rank, world_size, &err), &err);
}

static PyObject *loader_end_pass(PyObject *object, PyObject *Py_UNUSED(args))
{
    emlio_loader *handle = idle_handle(object);
    if (!handle)
        return NULL;
    emlio_loader_end_pass(handle);
    return Py_NewRef(Py_None);
}

static PyObject *loader_set_epoch(PyObject *object, PyObject *args)
{
    unsigned long long epoch;
    emlio_loader *handle = PyArg_ParseTuple(args, "K", &epoch) ? idle_handle(object) : NULL;
    if (!handle)
        return NULL;
    emlio_loader_set_epoch(handle, epoch);
    return Py_NewRef(Py_None);
}

static PyObject *loader_set_monitor(PyObject *object, PyObject *args)
{
    PyObject *monitor;
    emlio_loader *handle =
        PyArg_ParseTuple(args, "O!", native_monitor_type, &monitor) ? idle_handle(object) : NULL;
    if (!handle)
        return NULL;
    emlio_loader_set_monitor(handle, native_monitor_handle(monitor));
    return Py_NewRef(Py_None);
}

static PyObject *loader_ready(PyObject *object, PyObject *Py_UNUSED(args))
{
    emlio_loader *handle = idle_handle(object);
    return handle ? PyBool_FromLong(emlio_loader_ready(handle)) : NULL;
}

/* False at the end of the pass. */
static PyObject *loader_skip(PyObject *object, PyObject *args)
{
    unsigned long long batches;
    emlio_loader *handle = PyArg_ParseTuple(args, "K", &batches) ? idle_handle(object) : NULL;
    if (!handle)
        return NULL;
    emlio_error err;
    emlio_status status = emlio_loader_skip(handle, batches, &err);
    if (status != EMLIO_OK && status != EMLIO_END)
        return native_raise(&err);
    return PyBool_FromLong(status == EMLIO_OK);
}

static PyObject *loader_tell(PyObject *object, PyObject *Py_UNUSED(args))
{
    emlio_loader *handle = idle_handle(object);
    if (!handle)
        return NULL;
    uint64_t epoch, position;
    emlio_error err;
    if (emlio_loader_tell(handle, &epoch, &position, &err) != EMLIO_OK)
        return native_raise(&err);
    return Py_BuildValue("KK", (unsigned long long)epoch, (unsigned long long)position);
}

static PyObject *loader_seek(PyObject *object, PyObject *args)
{
    unsigned long long epoch, position;
    emlio_loader *handle =
        PyArg_ParseTuple(args, "KK", &epoch, &position) ? idle_handle(object) : NULL;
    if (!handle)
        return NULL;
    emlio_error err;
    return none_or_raise(emlio_loader_seek(handle, epoch, position, &err), &err);
}

static PyObject *loader_load_state(PyObject *object, PyObject *args)
{
    const char *json;
    emlio_loader *handle = PyArg_ParseTuple(args, "s", &json) ? idle_handle(object) : NULL;
    if (!handle)
        return NULL;
    emlio_error err;
    return none_or_raise(emlio_loader_load_state(handle, json, &err), &err);
}

static PyObject *loader_length(PyObject *object, PyObject *Py_UNUSED(args))
{
    emlio_loader *handle = ((loader_object *)object)->handle;
    if (!handle)
        return native_refuse(closed_message);
    uint64_t batches, samples;
    emlio_error err;
    if (emlio_loader_length(handle, &batches, &samples, &err) != EMLIO_OK)
        return native_raise(&err);
    return Py_BuildValue("KK", (unsigned long long)batches, (unsigned long long)samples);
}

static PyObject *loader_position(PyObject *object, PyObject *Py_UNUSED(args))
{
    loader_object *self = (loader_object *)object;
    uint64_t epoch = self->last.epoch, step = self->last.step;
    if (self->handle)
        emlio_loader_position(self->handle, &epoch, &step);
    return Py_BuildValue("KK", (unsigned long long)epoch, (unsigned long long)step);
}

static PyObject *kept_text(const char *text)
{
    return text ? PyUnicode_FromString(text) : native_refuse(closed_message);
}

static PyObject *loader_save_state(PyObject *object, PyObject *Py_UNUSED(args))
{
    loader_object *self = (loader_object *)object;
    if (!self->handle)
        return kept_text(self->last.state);
    char *json;
    emlio_error err;
    emlio_status status = save_state(self, &json, &err);
    free_if_unused(self);
    return status == EMLIO_OK ? native_take_text(json) : native_raise(&err);
}

static PyObject *loader_stats(PyObject *object, PyObject *Py_UNUSED(args))
{
    loader_object *self = (loader_object *)object;
    if (!self->handle)
        return kept_text(self->last.stats);
    char *json;
    emlio_error err;
    emlio_status status = emlio_loader_stats(self->handle, &json, &err);
    return status == EMLIO_OK ? native_take_text(json) : native_raise(&err);
}

/* They come as the bytes of float64 values. */
static PyObject *loader_set_weights(PyObject *object, PyObject *args)
{
    const void *weights;
    Py_ssize_t size;
    emlio_loader *handle = idle_handle(object);
    if (!handle || !PyArg_ParseTuple(args, "y#", &weights, &size))
        return NULL;
    emlio_error err;
    if (emlio_loader_set_weights(handle, weights, (size_t)size / sizeof(double), &err) == EMLIO_OK)
        return Py_NewRef(Py_None);
    native_raise(&err);
    return NULL;
}

static PyObject *loader_cache_name(PyObject *object, PyObject *Py_UNUSED(args))
{
    emlio_loader *handle = idle_handle(object);
    if (!handle)
        return NULL;
    char name[EMLIO_CACHE_NAME_SIZE];
    emlio_error err;
    return emlio_loader_cache_name(handle, name, &err) == EMLIO_OK ? PyUnicode_FromString(name)
                                                                   : native_raise(&err);
}

static PyObject *loader_serve_cache(PyObject *object, PyObject *args)
{
    const char *listen, *secret, *address;
    emlio_loader *handle =
        PyArg_ParseTuple(args, "zz", &listen, &secret) ? idle_handle(object) : NULL;
    if (!handle)
        return NULL;
    emlio_error err;
    return emlio_loader_serve_cache(handle, listen, secret, &address, &err) == EMLIO_OK
               ? PyUnicode_FromString(address)
               : native_raise(&err);
}

/* It may be called during a wait. */
static PyObject *loader_set_peer(PyObject *object, PyObject *args)
{
    unsigned rank;
    const char *address;
    if (!PyArg_ParseTuple(args, "Is", &rank, &address))
        return NULL;
    emlio_loader *handle = ((loader_object *)object)->handle;
    if (!handle)
        return native_refuse(closed_message);
    emlio_error err;
    return none_or_raise(emlio_loader_set_peer(handle, rank, address, &err), &err);
}

static PyMethodDef methods[] = {
    {"cache_name", loader_cache_name, METH_NOARGS, NULL},
    {"serve_cache", loader_serve_cache, METH_VARARGS, NULL},
    {"set_peer", loader_set_peer, METH_VARARGS, NULL},
    {"set_weights", loader_set_weights, METH_VARARGS, NULL},
    {"next", loader_next, METH_O, NULL},
    {"peek", loader_peek, METH_O, NULL},
    {"set_ranks", loader_set_ranks, METH_VARARGS, NULL},
    {"end_pass", loader_end_pass, METH_NOARGS, NULL},
    {"set_epoch", loader_set_epoch, METH_VARARGS, NULL},
    {"set_monitor", loader_set_monitor, METH_VARARGS, NULL},
    {"ready", loader_ready, METH_NOARGS, NULL},
    {"skip", loader_skip, METH_VARARGS, NULL},
    {"tell", loader_tell, METH_NOARGS, NULL},
    {"seek", loader_seek, METH_VARARGS, NULL},
    {"load_state", loader_load_state, METH_VARARGS, NULL},
    {"length", loader_length, METH_NOARGS, NULL},
    {"position", loader_position, METH_NOARGS, NULL},
    {"save_state", loader_save_state, METH_NOARGS, NULL},
    {"stats", loader_stats, METH_NOARGS, NULL},
    {"close", loader_close, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, loader_new},
    {Py_tp_dealloc, loader_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec native_loader_spec = {
    .name = "emlio._native.Loader",
    .basicsize = sizeof(loader_object),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = slots,
};
