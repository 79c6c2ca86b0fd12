#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <layered_core.h>

static PyObject *axpy(PyObject *module, PyObject *arguments) {
  float a;
  Py_buffer x, y;
  int on_gpu;
  if (!PyArg_ParseTuple(arguments, "fy*w*p", &a, &x, &y, &on_gpu)) return NULL;

  int same_length = x.len == y.len;
  const char *error = same_length ? layered_axpy(a, x.buf, y.buf, x.len / sizeof(float), on_gpu)
                                  : "x and y differ in length";
  PyBuffer_Release(&x);
  PyBuffer_Release(&y);
  if (error) {
    PyErr_SetString(same_length ? PyExc_RuntimeError : PyExc_ValueError, error);
    return NULL;
  }
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"axpy", axpy, METH_VARARGS, "axpy(a, x, y, on_gpu): add a * x to y, both arrays of floats."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_binding", NULL, 0, methods};

PyMODINIT_FUNC PyInit__binding(void) { return PyModuleDef_Init(&definition); }
