set(MODULES
  ResectionCavity
  VestibularSchwannoma
  )

set(SHARED_SCRIPTS
  BrainSegSlicer/__init__.py
  BrainSegSlicer/dependencies.py
  BrainSegSlicer/logic.py
  BrainSegSlicer/messages.py
  BrainSegSlicer/module.py
  BrainSegSlicer/panel.py
  BrainSegSlicer/resources.py
  BrainSegSlicer/result_view.py
  BrainSegSlicer/segments.py
  BrainSegSlicer/selftest.py
  BrainSegSlicer/slicer_rt.py
  BrainSegSlicer/views.py
  BrainSegSlicer/volumes.py
  BrainSegSlicer/worker.py
  BrainSegSlicer/worker_jobs.py
  BrainSegSlicer/worker_main.py
  brainseg/__init__.py
  brainseg/__main__.py
  brainseg/align/__init__.py
  brainseg/align/anatomy.py
  brainseg/align/grids.py
  brainseg/align/head.py
  brainseg/align/rigid.py
  brainseg/align/sequences.py
  brainseg/atlas.py
  brainseg/cli.py
  brainseg/convert.py
  brainseg/demo.py
  brainseg/errors.py
  brainseg/evaluation/__init__.py
  brainseg/evaluation/overlap.py
  brainseg/evaluation/simulated_cavities.py
  brainseg/evaluation/simulated_schwannomas.py
  brainseg/evaluation/variations.py
  brainseg/limits.py
  brainseg/networks/__init__.py
  brainseg/networks/card.py
  brainseg/networks/inputs.py
  brainseg/networks/model.py
  brainseg/networks/unet.py
  brainseg/pipeline.py
  brainseg/predict/__init__.py
  brainseg/predict/contrast.py
  brainseg/predict/device.py
  brainseg/predict/glioma.py
  brainseg/predict/job.py
  brainseg/predict/schwannoma.py
  brainseg/progress.py
  brainseg/read/__init__.py
  brainseg/read/dicom_folder.py
  brainseg/read/dicom_series.py
  brainseg/read/image_file.py
  brainseg/read/rtstruct.py
  brainseg/read/scan.py
  brainseg/read/sequences.py
  brainseg/result.py
  brainseg/simulation/__init__.py
  brainseg/simulation/brains.py
  brainseg/simulation/canvas.py
  brainseg/simulation/cavity.py
  brainseg/simulation/chance.py
  brainseg/simulation/heads.py
  brainseg/simulation/scanner.py
  brainseg/simulation/schwannoma.py
  brainseg/simulation/tissues.py
  brainseg/simulation/whole_head.py
  brainseg/structures/__init__.py
  brainseg/structures/contours.py
  brainseg/structures/masks.py
  brainseg/structures/review.py
  brainseg/tasks.py
  brainseg/training/__init__.py
  brainseg/training/fit.py
  brainseg/training/label_schemes.py
  brainseg/training/pack.py
  brainseg/training/prepare.py
  brainseg/training/prepare_glioma.py
  brainseg/training/recipes/__init__.py
  brainseg/training/recipes/anatomy.py
  brainseg/training/recipes/glioma.py
  brainseg/training/recipes/recipe.py
  brainseg/training/recipes/schwannoma.py
  brainseg/write/__init__.py
  brainseg/write/atomic.py
  brainseg/write/dicom_object.py
  brainseg/write/dicom_series.py
  brainseg/write/folder.py
  brainseg/write/images.py
  brainseg/write/names.py
  brainseg/write/result_files.py
  brainseg/write/rtstruct.py
  brainseg/write/training_case.py
  )

set(SHARED_DATA
  brainseg/models/anatomy/model.json
  brainseg/models/anatomy/weights.safetensors
  brainseg/models/schwannoma/model.json
  brainseg/models/schwannoma/weights.safetensors
  brainseg/py.typed
  brainseg/samples/simulated-cavity-flair.nrrd
  brainseg/samples/simulated-cavity-t1.nrrd
  brainseg/samples/simulated-cavity-t1c.nrrd
  brainseg/samples/simulated-cavity-t2.nrrd
  brainseg/samples/simulated-cavity-truth.nrrd
  brainseg/samples/simulated-vs-t1c.nrrd
  brainseg/samples/simulated-vs-truth.nrrd
  )

set(TOP_LEVEL_RESOURCES
  Resources/BrainSeg.term.json
  Resources/Icons/BrainSeg.png
  Resources/Icons/ResectionCavity.png
  Resources/Icons/VestibularSchwannoma.png
  Resources/UI/BrainSegPanel.ui
  )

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
