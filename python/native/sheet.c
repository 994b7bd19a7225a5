/* Contact sheets. _show.py turns a batch into the cells that these functions take. */
#include "native.h"

#include "dataset/source_options.h"
#include "show/sheet.h"
#include "show/sheet_file.h"

static bool succeeded(emlio_status status, const emlio_error *err)
{
    if (status != EMLIO_OK)
        native_raise(err);
    return status == EMLIO_OK;
}

static bool add_image(emlio_sheet *sheet, PyObject *tuple)
{
    emlio_annotated_image image = {0};
    const char *pixels, *mask, *boxes, *labels, *crowds;
    Py_ssize_t pixels_size, mask_size, boxes_size, labels_size, crowds_size;
    long long side, fill;
    PyObject *classes;
    if (!PyArg_ParseTuple(tuple, "Liiy#y#Ly#y#y#O", &side, &image.height, &image.width, &pixels,
                          &pixels_size, &mask, &mask_size, &fill, &boxes, &boxes_size, &labels,
                          &labels_size, &crowds, &crowds_size, &classes))
        return false;
    Py_ssize_t area = (Py_ssize_t)image.height * image.width;
    if (image.height < 1 || image.width < 1 || pixels_size != area * 3 ||
        (mask_size > 0 && mask_size != area * 8) || boxes_size != 2 * labels_size ||
        crowds_size != labels_size)
        return native_refuse("the arrays of an image on a sheet do not match");
    const char **names = native_strings(classes);
    if (!names)
        return false;
    image.pixels = (const void *)pixels;
    image.mask = mask_size > 0 ? (const void *)mask : NULL;
    image.mask_fill = fill;
    image.box_count = (size_t)labels_size / sizeof(int64_t);
    image.boxes = (const void *)boxes;
    image.box_labels = (const void *)labels;
    image.box_crowds = (const void *)crowds;
    image.box_classes = (emlio_names){(size_t)PyTuple_Size(classes), names};
    emlio_error err;
    emlio_status status = emlio_sheet_add_image(sheet, &image, side, &err);
    PyMem_Free(names);
    return succeeded(status, &err);
}

static bool add_cell(emlio_sheet *sheet, PyObject *cell)
{
    PyObject *images, *caption;
    emlio_error err;
    if (!PyArg_ParseTuple(cell, "O!O", &PyTuple_Type, &images, &caption) ||
        !succeeded(emlio_sheet_add_cell(sheet, &err), &err))
        return false;
    for (Py_ssize_t i = 0; i < PyTuple_Size(images); i++)
        if (!add_image(sheet, PyTuple_GetItem(images, i)))
            return false;
    const char **lines = native_strings(caption);
    bool added = lines != NULL;
    for (size_t i = 0; added && lines[i]; i++)
        added = succeeded(emlio_sheet_add_caption(sheet, lines[i], &err), &err);
    PyMem_Free(lines);
    return added;
}

/* The cells come from an iterator, so that only one at a time is held at its full size. */
static bool add_cells(emlio_sheet *sheet, PyObject *iterator)
{
    for (PyObject *cell; (cell = PyIter_Next(iterator));) {
        bool added = add_cell(sheet, cell);
        Py_DECREF(cell);
        if (!added)
            return false;
    }
    return !PyErr_Occurred();
}

static PyObject *encode(const emlio_sheet *sheet, size_t columns)
{
    emlio_bytes png = {0};
    emlio_error err;
    PyThreadState *thread = PyEval_SaveThread();
    emlio_status status = emlio_sheet_encode(sheet, columns, &png, &err);
    PyEval_RestoreThread(thread);
    PyObject *file = status == EMLIO_OK
                         ? PyBytes_FromStringAndSize((char *)png.data, (Py_ssize_t)png.size)
                         : native_raise(&err);
    emlio_bytes_free(&png);
    return file;
}

PyObject *native_draw_sheet(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *cells;
    Py_ssize_t columns;
    if (!PyArg_ParseTuple(args, "On", &cells, &columns))
        return NULL;
    if (!PyIter_Check(cells))
        return native_refuse("the cells of a sheet must be an iterator");
    emlio_sheet *sheet = emlio_sheet_new();
    if (!sheet)
        return PyErr_NoMemory();
    PyObject *file = add_cells(sheet, cells) ? encode(sheet, (size_t)columns) : NULL;
    emlio_sheet_free(sheet);
    return file;
}

PyObject *native_write_sheet(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *path, *png;
    Py_ssize_t size;
    PyObject *tuple;
    if (!PyArg_ParseTuple(args, "yy#O", &path, &png, &size, &tuple))
        return NULL;
    const char **sources = native_strings(tuple);
    if (!sources)
        return NULL;
    emlio_error err;
    PyThreadState *thread = PyEval_SaveThread();
    emlio_status status = emlio_sources_check_outside(sources, "a sheet", path, &err);
    if (status == EMLIO_OK)
        status =
            emlio_sheet_file_write(path, (emlio_span){(const uint8_t *)png, (size_t)size}, &err);
    PyEval_RestoreThread(thread);
    PyMem_Free(sources);
    return status == EMLIO_OK ? Py_NewRef(Py_None) : native_raise(&err);
}
