#include <Python.h>

const char* axpy(float a, const float* x, float* y, size_t count);

static PyObject* call_axpy(PyObject*, PyObject* arguments) {
  float a;
  Py_buffer x, y;
  if (!PyArg_ParseTuple(arguments, "fy*w*", &a, &x, &y)) return nullptr;
  const char* error = x.len != y.len
                          ? "x and y differ in length"
                          : axpy(a, (const float*)x.buf, (float*)y.buf, x.len / sizeof(float));
  PyBuffer_Release(&x);
  PyBuffer_Release(&y);
  if (error) return PyErr_Format(PyExc_RuntimeError, "%s", error);
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"axpy", call_axpy, METH_VARARGS, "y = a * x + y"}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "hip_axpy", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_hip_axpy() { return PyModule_Create(&module); }
