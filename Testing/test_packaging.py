import ast
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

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


def test_cmake_lists_exactly_the_files_on_disk():
    shared = files(EXTENSION / "brainseg", EXTENSION) | files(
        EXTENSION / "BrainSegSlicer", EXTENSION
    )
    scripts = {name for name in shared if name.endswith(".py")}
    resources = files(ROOT / "Resources", ROOT) - files(ROOT / "Resources/Screenshots", ROOT)
    assert cmake_list("MODULES") == {path.stem for path in EXTENSION.glob("*.py")}
    assert cmake_list("SHARED_SCRIPTS") == scripts
    assert cmake_list("SHARED_DATA") == shared - scripts
    assert cmake_list("TOP_LEVEL_RESOURCES") == resources - {"Resources/BrainSeg.json"}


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
    assert not imported_by("brainseg.convert", "brainseg.pipeline") & {"torch"}
    extras = {"matplotlib", "scipy", "highdicom", "pynetdicom", "nnunetv2", "monai"}
    assert not imported_by("brainseg.planning", "BrainSegSlicer.worker_jobs") & extras
    assert not imported_by("brainseg.training.fit") & {"SimpleITK", "pydicom", "scipy"}


def test_the_core_never_imports_slicer():
    for path in (EXTENSION / "brainseg").rglob("*.py"):
        assert not re.search(
            r"^\s*(from|import) (slicer|qt|vtk|BrainSegSlicer)", path.read_text(), re.M
        )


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
    assert len(list(tmp_path.glob("site/brainseg/models/*/weights.safetensors"))) == 4
    code = "import brainseg.cli as c; print(c.__file__); c.main(['demo', '--out', 'demo'])"
    said = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path / "site", text=True)
    assert said.startswith(str(tmp_path)) and (tmp_path / "site/demo/rtstruct.dcm").exists()
