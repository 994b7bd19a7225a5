/* The module itself. python/emlio/_native.pyi gives the signatures. */
#include "native.h"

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

static PyMethodDef functions[] = {
    {"check_fields", check_fields, METH_O, NULL},
    {"launcher_ranks", launcher_ranks, METH_NOARGS, NULL},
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
