# Every file is found by its place, so a new one needs no line here.
file(GLOB MODULES CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py)
list(TRANSFORM MODULES REPLACE "\\.py$" "")

file(GLOB_RECURSE SHARED_SCRIPTS CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  brainseg/*.py BrainSegSlicer/*.py)

file(GLOB_RECURSE SHARED_DATA CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  brainseg/models/* brainseg/samples/* brainseg/py.typed)

file(GLOB TOP_LEVEL_RESOURCES CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  ${PROJECT_SOURCE_DIR}/Resources/*.term.json
  ${PROJECT_SOURCE_DIR}/Resources/Icons/*
  ${PROJECT_SOURCE_DIR}/Resources/UI/*)

# The macro below takes only files under this folder, but installs all that its destination holds.
foreach(file ${TOP_LEVEL_RESOURCES})
  configure_file(
    ${PROJECT_SOURCE_DIR}/${file}
    ${CMAKE_BINARY_DIR}/${Slicer_QTSCRIPTEDMODULES_LIB_DIR}/${file}
    COPYONLY
    )
endforeach()

slicerMacroBuildScriptedModule(
  NAME BrainSegShared
  SCRIPTS ${SHARED_SCRIPTS}
  RESOURCES ${SHARED_DATA}
  )

foreach(module ${MODULES})
  slicerMacroBuildScriptedModule(NAME ${module} SCRIPTS ${module}.py WITH_GENERIC_TESTS)
endforeach()

set(BRAINSEG_MODULES ${MODULES} PARENT_SCOPE)
