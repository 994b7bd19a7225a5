/* The module itself. python/emlio/_native.pyi gives the signatures. */
#include "native.h"

#include "base/clock.h"
#include "energy/monitor.h"
#include "loader/options.h"
#include "push/auth.h"

static PyObject *check_fields(PyObject *Py_UNUSED(module), PyObject *specs)
{
    native_fields fields;
    if (!native_fields_read(&fields, specs))
        return NULL;
    emlio_error err;
    emlio_status status = EMLIO_OK;
    for (size_t i = 0; i < fields.count && status == EMLIO_OK; i++)
        status = emlio_field_check(&fields.items[i], &err);
    native_fields_free(&fields);
    return status == EMLIO_OK ? Py_NewRef(Py_None) : native_raise(&err);
}

static PyObject *launcher_ranks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    uint32_t rank, world_size;
    const char *launcher;
    emlio_error err;
    if (emlio_launcher_ranks(&rank, &world_size, &launcher, &err) != EMLIO_OK)
        return native_raise(&err);
    return Py_BuildValue("IIz", rank, world_size, launcher);
}

/* The default of an option that is a count, or a time in seconds. */
static PyObject *option_default(PyObject *Py_UNUSED(module), PyObject *args)
{
    static const struct {
        const char *owner;
        const emlio_option *table;
    } tables[] = {{"dataset", emlio_dataset_option_table},
                  {"pipeline", emlio_pipeline_option_table},
                  {"receiver", emlio_receiver_option_table},
                  {"monitor", emlio_monitor_option_table}};
    const char *owner, *key;
    if (!PyArg_ParseTuple(args, "ss", &owner, &key))
        return NULL;
    for (size_t i = 0; i < EMLIO_COUNT(tables); i++) {
        for (const emlio_option *row = tables[i].table; row->type != EMLIO_OPTION_END; row++) {
            int64_t time;
            if (!row->initial || strcmp(tables[i].owner, owner) != 0 || strcmp(row->key, key) != 0)
                continue;
            if (row->type == EMLIO_OPTION_TIME &&
                emlio_parse_time(key, row->initial, &time, NULL) == EMLIO_OK)
                return PyFloat_FromDouble(emlio_seconds(time));
            return PyLong_FromString(row->initial, NULL, 10);
        }
    }
    return PyErr_Format(PyExc_KeyError, "the %s has no default for %s", owner, key);
}

static PyMethodDef functions[] = {
    {"check_fields", check_fields, METH_O, NULL},
    {"option_default", option_default, METH_VARARGS, NULL},
    {"launcher_ranks", launcher_ranks, METH_NOARGS, NULL},
    {"draw_sheet", native_draw_sheet, METH_VARARGS, NULL},
    {"write_sheet", native_write_sheet, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "emlio._native",
    .m_size = -1,
    .m_methods = functions,
};

/* Returns a reference that the module holds. */
static PyObject *add_type(PyObject *module, PyType_Spec *spec)
{
    PyObject *type = PyType_FromSpec(spec);
    if (!type)
        return NULL;
    int added = PyModule_AddType(module, (PyTypeObject *)type);
    Py_DECREF(type);
    return added < 0 ? NULL : type;
}

static bool fill(PyObject *module)
{
    native_dataset_type = Py_XNewRef(add_type(module, &native_dataset_spec));
    if (native_dataset_type)
        native_monitor_type = Py_XNewRef(add_type(module, &native_monitor_spec));
    return native_monitor_type && add_type(module, &native_loader_spec) &&
           add_type(module, &native_receiver_spec) && add_type(module, &native_account_spec) &&
           native_add_errors(module) == 0 &&
           PyModule_AddStringConstant(module, "VERSION", emlio_version()) == 0 &&
           PyModule_AddIntMacro(module, EMLIO_EVENT_WAITING) == 0 &&
           PyModule_AddIntMacro(module, EMLIO_EVENT_PROGRESS) == 0 &&
           PyModule_AddIntMacro(module, EMLIO_EVENT_WARNING) == 0;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    if (native_import_numpy() < 0)
        return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill(module))
        Py_CLEAR(module);
    return module;
}
