import ast
import graphlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import grimp

from builders import run_tool

ROOT = Path(__file__).parents[1]
EXTENSION = ROOT / "BrainSegExtension"


def cmake_list(name, folder=EXTENSION):
    values = re.search(rf"set\({name}\s([^)]*)\)", (folder / "CMakeLists.txt").read_text())[1]
    return set(values.replace('"', "").split())


def files(folder, below):
    return {
        p.relative_to(below).as_posix()
        for p in folder.rglob("*")
        if p.is_file() and "__pycache__" not in p.parts
    }


STAND_IN_PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(BrainSeg NONE)
set(PROJECT_SOURCE_DIR "{root}")
set(Slicer_QTSCRIPTEDMODULES_LIB_DIR lib)
macro(slicerMacroBuildScriptedModule)
  cmake_parse_arguments(MY WITH_GENERIC_TESTS NAME "SCRIPTS;RESOURCES" ${{ARGN}})
  file(APPEND "${{CMAKE_BINARY_DIR}}/installed" "${{MY_SCRIPTS}};${{MY_RESOURCES}};")
endmacro()
add_subdirectory("{root}/BrainSegExtension" extension)
"""


def test_cmake_hands_slicer_exactly_the_files_on_disk(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(STAND_IN_PROJECT.format(root=ROOT.as_posix()))
    said = run_tool("cmake", "-S", tmp_path, "-B", tmp_path / "build")
    assert "Generating done" in said
    installed = set((tmp_path / "build/installed").read_text().split(";")) - {""}
    shared = files(EXTENSION / "brainseg", EXTENSION) | files(
        EXTENSION / "BrainSegSlicer", EXTENSION
    )
    assert installed == shared | {path.name for path in EXTENSION.glob("*.py")}
    resources = files(ROOT / "Resources", ROOT) - files(ROOT / "Resources/Screenshots", ROOT)
    copied = files(tmp_path / "build/lib", tmp_path / "build/lib")
    assert copied == resources - {"Resources/BrainSeg.json"}


def test_no_files_import_each_other_in_a_cycle():
    """Imports inside functions count, and so do those only for types."""
    graph = grimp.build_graph("brainseg", "BrainSegSlicer", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(graph.modules)
    assert len(list((EXTENSION / "brainseg").glob("*.py"))) <= 3


def test_only_the_tasks_know_a_tasks_key():
    for path in (EXTENSION / "brainseg").rglob("*.py"):
        compared = re.findall(r'task(?:\.key)? (?:[=!]=|(?:not )?in \()\s*"', path.read_text())
        assert not compared, path


def test_the_extension_wizard_can_find_each_module():
    for path in EXTENSION.glob("*.py"):
        classes = [
            node for node in ast.parse(path.read_text()).body if isinstance(node, ast.ClassDef)
        ]
        (module,) = [node for node in classes if node.name == path.stem]
        assert "ScriptedLoadableModule" in [base.id for base in module.bases]


def test_the_index_entry_matches_cmake():
    entry = json.loads((ROOT / "Resources/BrainSeg.json").read_text())
    assert set(entry["build_dependencies"]) == cmake_list("EXTENSION_DEPENDS", ROOT)
    assert {entry["category"]} == cmake_list("EXTENSION_CATEGORY", ROOT)


def imported_by(*modules):
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    return set(
        subprocess.check_output([sys.executable, "-c", code], text=True, cwd=EXTENSION).split()
    )


def test_each_part_imports_only_what_it_needs():
    assert not imported_by("brainseg.cli") & {"numpy", "torch", "SimpleITK"}
    assert not imported_by("brainseg.workflows.convert", "brainseg.workflows.segmenting") & {
        "torch"
    }
    assert "pydicom" not in imported_by("brainseg.workflows.segmenting")
    extras = {"matplotlib", "scipy", "highdicom", "pynetdicom", "nnunetv2", "monai"}
    assert not imported_by("brainseg.workflows.planning", "BrainSegSlicer.worker_jobs") & extras
    assert not imported_by(
        "brainseg.learning.training.fit", "brainseg.learning.training.recipes"
    ) & {"SimpleITK", "pydicom", "scipy"}


def test_bundled_files_are_small():
    assert max(path.stat().st_size for path in (EXTENSION / "brainseg").rglob("*")) < 8_000_000


def test_a_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(EXTENSION, source / EXTENSION.name)
    for name in ("pyproject.toml", "README.md", "LICENSE.txt"):
        shutil.copy(ROOT / name, source)
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--quiet"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path / "site", source],
        check=True,
    )
    shutil.rmtree(source)
    assert len(list(tmp_path.glob("site/brainseg/models/*/weights.safetensors"))) == 8
    code = "import brainseg.cli as c; print(c.__file__); c.main(['demo', '--out', 'demo'])"
    said = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path / "site", text=True)
    assert said.startswith(str(tmp_path)) and (tmp_path / "site/demo/rtstruct.dcm").exists()
