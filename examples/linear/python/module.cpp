#include <Python.h>
#include <linear.h>

#include <vector>

static int numbers(PyObject* sequence, void* into) {
  auto& values = *static_cast<std::vector<double>*>(into);
  for (Py_ssize_t index = 0, size = PySequence_Size(sequence); index < size && !PyErr_Occurred(); ++index) {
    PyObject* item = PySequence_GetItem(sequence, index);
    values.push_back(item ? PyFloat_AsDouble(item) : 0);
    Py_XDECREF(item);
  }
  return !PyErr_Occurred();
}

template <bool on_gpu>
static PyObject* dot(PyObject*, PyObject* args) {
  std::vector<double> a, b;
  if (!PyArg_ParseTuple(args, "O&O&", numbers, &a, numbers, &b)) return nullptr;
  if (a.size() != b.size()) return PyErr_Format(PyExc_ValueError, "the vectors differ in length");
  int count = static_cast<int>(a.size());
  double result = on_gpu ? 0 : linear_dot(a.data(), b.data(), count);
  if (on_gpu && linear_gpu_absolute_dot(a.data(), b.data(), count, &result)) {
    return PyErr_Format(PyExc_RuntimeError, "there is no GPU, or no cuBLAS");
  }
  return PyFloat_FromDouble(result);
}

static PyMethodDef methods[] = {
    {"dot", dot<false>, METH_VARARGS, nullptr},
    {"gpu_absolute_dot", dot<true>, METH_VARARGS, nullptr},
    {"cublas_major", [](PyObject*, PyObject*) { return PyLong_FromLong(linear_cublas_major()); }, METH_NOARGS, nullptr},
    {"version", [](PyObject*, PyObject*) { return PyUnicode_FromString(linear_version()); }, METH_NOARGS, nullptr},
    {},
};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_ext", nullptr, -1, methods};

PyMODINIT_FUNC PyInit__ext() { return PyModule_Create(&module); }
