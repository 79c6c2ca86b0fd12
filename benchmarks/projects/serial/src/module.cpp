#include <Python.h>

static PyModuleDef module = {PyModuleDef_HEAD_INIT, "bench_serial", nullptr, -1, nullptr};
PyMODINIT_FUNC PyInit_bench_serial() { return PyModule_Create(&module); }
