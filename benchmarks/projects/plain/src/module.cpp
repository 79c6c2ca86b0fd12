#include <Python.h>

#include <exception>

#include "statistics.h"

template <double (*statistic)(const Numbers&)>
static PyObject* call(PyObject*, PyObject* list) {
  if (!PyList_Check(list) || !PyList_Size(list)) {
    return PyErr_Format(PyExc_TypeError, "expected a list with numbers in it");
  }
  Numbers numbers;
  for (Py_ssize_t index = 0; index < PyList_Size(list); ++index) {
    numbers.push_back(PyFloat_AsDouble(PyList_GetItem(list, index)));
    if (PyErr_Occurred()) return nullptr;
  }
  try {
    return PyFloat_FromDouble(statistic(numbers));
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
}

static PyMethodDef methods[] = {
    {"fullest_bin", call<fullest_bin>, METH_O, nullptr},
    {"largest_running_sum", call<largest_running_sum>, METH_O, nullptr},
    {"median", call<median>, METH_O, nullptr},
    {"sum_of_positive", call<sum_of_positive>, METH_O, nullptr},
    {},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", nullptr, 0, methods};

PyMODINIT_FUNC PyInit__native() { return PyModule_Create(&definition); }
