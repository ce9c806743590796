"""A `qt` module over PySide that speaks PythonQt's dialect and rejects what PythonQt would."""

import sys
import types

from PySide6 import QtCore, QtGui, QtUiTools, QtWidgets

slot_errors = []


def wrap(value):
    if isinstance(value, list):
        return [wrap(item) for item in value]
    return Proxy(value) if isinstance(value, QtCore.QObject) else value


def unwrap(value):
    return value.__dict__["_target"] if isinstance(value, Proxy) else value


class Proxy:
    """Properties are attributes, not getters; unknown attributes and signatures raise."""

    def __init__(self, target):
        self.__dict__["_target"] = target

    def _property(self, name):
        meta = self._target.metaObject()
        index = meta.indexOfProperty("objectName" if name == "name" else name)
        return meta.property(index) if index >= 0 else None

    def __getattr__(self, name):
        if found := self._property(name):
            return wrap(found.read(self._target))
        method = getattr(self._target, name)
        if not callable(method) or isinstance(method, QtCore.SignalInstance):
            raise AttributeError(name)
        return lambda *arguments: wrap(method(*map(unwrap, arguments)))

    def __setattr__(self, name, value):
        found = self._property(name)
        if not (found and found.isWritable() and found.write(self._target, unwrap(value))):
            raise AttributeError(f"'{name}' is not a writable property that takes {value!r}")

    def connect(self, signature, slot):
        declared = getattr(self._target, "SIGNATURES", {}).get(signature, signature)
        if self._target.metaObject().indexOfSignal(declared) < 0:
            raise ValueError(f"{type(self._target).__name__} has no signal {signature}")
        if not isinstance(slot, types.FunctionType | types.MethodType):
            raise TypeError("Connect a function or a bound method")
        name, _, parameters = signature[:-1].partition("(")

        def call(*arguments):
            try:
                slot(*arguments)
            except Exception as error:  # Qt would only print it
                slot_errors.append(error)
                raise

        signal = getattr(self._target, name)
        signal.connect((lambda value: call(value)) if parameters else lambda: call())


class ProxyClass:
    def __init__(self, target):
        self._target = target

    def __call__(self, *arguments):
        return wrap(self._target(*map(unwrap, arguments)))

    def __getattr__(self, name):
        return getattr(self._target, name)


def install(custom_widgets):
    class QUiLoader(QtUiTools.QUiLoader):
        def createWidget(self, class_name, parent=None, name=""):
            if class_name not in custom_widgets:
                return super().createWidget(class_name, parent, name)
            widget = custom_widgets[class_name](parent)
            widget.setObjectName(name)
            return widget

    def find(name):
        for module in (QtCore, QtGui, QtWidgets):
            if name.startswith("Q") and hasattr(module, name):
                return ProxyClass(getattr(module, name))
        raise AttributeError(name)

    qt = types.ModuleType("qt")
    qt.__getattr__ = find
    qt.QUiLoader = ProxyClass(QUiLoader)
    sys.modules["qt"] = qt
    return qt
