/* _native.Account: the CPU time of loading that is done outside the library, by Python code, by
 * worker processes and by other libraries' threads. Any thread may use it. */
#include "native.h"

#include "base/clock.h"
#include "base/cpu_account.h"

typedef struct account_object {
    PyObject base;
    emlio_cpu_account account;
} account_object;

static emlio_cpu_account *account_of(PyObject *self)
{
    return &((account_object *)self)->account;
}

static void account_dealloc(PyObject *self)
{
    emlio_cpu_account_release(account_of(self));
    native_free_object(self);
}

static PyObject *account_call(PyObject *self, PyObject *function)
{
    /* A thread that the library starts meanwhile may outlive this account. */
    emlio_cpu_scope visit = emlio_cpu_account_enter(emlio_cpu_account_general());
    PyObject *result = PyObject_CallNoArgs(function);
    visit.account = account_of(self);
    emlio_cpu_account_leave(&visit);
    return result;
}

static PyObject *account_adopt_process(PyObject *self, PyObject *args)
{
    int pid;
    if (!PyArg_ParseTuple(args, "i", &pid))
        return NULL;
    return emlio_cpu_account_adopt_process(account_of(self), pid) ? Py_NewRef(Py_None)
                                                                  : PyErr_NoMemory();
}

static PyObject *account_adopt_threads(PyObject *self, PyObject *args)
{
    const char *prefix;
    if (!PyArg_ParseTuple(args, "s", &prefix))
        return NULL;
    return emlio_cpu_account_adopt_threads(account_of(self), prefix) ? Py_NewRef(Py_None)
                                                                     : PyErr_NoMemory();
}

static PyObject *account_update(PyObject *self, PyObject *Py_UNUSED(args))
{
    return PyFloat_FromDouble(emlio_seconds(emlio_cpu_account_time(account_of(self))));
}

static PyMethodDef methods[] = {
    {"call", account_call, METH_O, NULL},
    {"adopt_process", account_adopt_process, METH_VARARGS, NULL},
    {"adopt_threads", account_adopt_threads, METH_VARARGS, NULL},
    {"update", account_update, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, PyType_GenericNew},
    {Py_tp_dealloc, account_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec native_account_spec = {
    .name = "emlio._native.Account",
    .basicsize = sizeof(account_object),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = slots,
};
