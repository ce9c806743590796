# Runs each module's self-test inside Slicer, under ctest.
foreach(module ${BRAINSEG_MODULES})
  slicer_add_python_unittest(SCRIPT ${CMAKE_SOURCE_DIR}/BrainSegExtension/${module}.py)
endforeach()
