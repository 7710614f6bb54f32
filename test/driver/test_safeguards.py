"""What keeps a command from losing a file, misreading a word, or changing device in silence."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import kiln

ROOT = Path(__file__).parents[2]
SOURCE = """from helper import twice

@kernel
def k(x: f32[4], y: Out[f32[4]], causal: const = False, flag: bool = False, bare: const = 0):
    for _ in grid(1):
        assert x[0] < 2, "too large"
        y[:] = twice(x[:])
        print(1 if causal else 0, 1 if flag else 0, 1 if bare else 0)
"""


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.tile").write_text(SOURCE)
    Path("helper.tile").write_text("def twice(x):\n    return 2 * x\n")


def command(*words, status=0, **variables):
    environment = os.environ | variables
    done = subprocess.run([ROOT / "build/bin/kiln", *words], capture_output=True, env=environment)
    text = (done.stdout + done.stderr).decode()
    assert done.returncode == status, text
    return text


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "words",
    [
        "build k.tile -o k.tile",
        "build k.tile -o old/../helper.tile",
        "build k.tile -o soft.c",
        "build k.tile -o hard",
        "build k.tile -o k.tuned.json",
        "build k.tile --emit c -o soft",
        "explain k.tile -o helper.tile",
        "run k.tile --out k.tile",
        "run k.tile --in in.safetensors --out ./in.safetensors",
        "bench old/results.json --out old",
        "bench old/results.json --out new/../old",
        "bench k.tile --out linked",
        "bench k.tile --trace helper.tile",
        "bench old/results.json --trace old/results.json",
        "bench k.tile --out new --trace new/results.md",
        "compare old old --out linked",
        "build k.tile --emit c -o api.c",
        "build k.tile --emit c -o api.h",
        "build k.tile --emit c -o main",
        "build k.tile --emit c -o main.h",
    ],
)
def test_no_input_or_file_of_the_users_is_overwritten(words):
    save_file({"x": torch.ones(4)}, "in.safetensors")
    for name, text in ("k.tuned.json", "[]"), ("api.h", "// mine\n"), ("main.c", "int main;\n"):
        Path(name).write_text(text)
    for folder in "old", "linked":
        Path(folder).mkdir()
    shutil.copy(ROOT / "test/released/Inputs/results.json", "old")
    Path("soft.c").symlink_to("k.tile")
    Path("hard").hardlink_to("k.tile")
    Path("linked/results.md").symlink_to("../helper.tile")
    Path("linked/comparison.md").symlink_to("../old/results.json")
    before = contents()
    assert "cannot write" in command(*words.split(), status=1)
    assert contents() == before


def test_a_driver_does_not_overwrite_itself():
    Path("bench.py").write_text(text := "from kiln import bench\nbench.main('none', [])\n")
    done = subprocess.run([sys.executable, "bench.py", "--json", "bench.py"], capture_output=True)
    assert b"cannot write bench.py" in done.stderr
    assert Path("bench.py").read_text() == text


def test_a_command_replaces_what_it_wrote():
    command("build", "k.tile", "--emit", "c", "-o", "api")
    header = Path("api.h")
    header.write_bytes(b"\xef\xbb\xbf" + header.read_bytes().replace(b"\n", b"\r\n"))
    command("build", "k.tile", "--emit", "c", "-o", "api", "--name", "again")
    assert "again_launch" in header.read_text()
    for _ in range(2):
        command("bench", "k.tile", "--quick", "--trace", "trace.json")


@pytest.mark.parametrize(
    ("definition", "shown"),
    [
        ("causal=FALSE", "0 0 0"),
        ("causal=No", "0 0 0"),
        ("causal='false'", "0 0 0"),
        ("causal=ON", "1 0 0"),
        ("flag=yes", "0 1 0"),
        ("bare=fAlSe", "0 0 0"),
        ("bare=TRUE", "0 0 1"),
    ],
)
def test_a_word_for_a_bool_is_read_as_one(definition, shown):
    assert command("run", "k.tile", "--device=interp", "-D", definition).startswith(shown)


def test_other_words_for_a_bool_are_refused():
    assert "must be True or False" in command("run", "k.tile", "-Dcausal=Flase", status=1)
    assert "would count as true" in command("run", "k.tile", "-Dbare=off", status=1)
    for variable in "KILN_CAPTURE", "KILN_LOG_FILE", "KILN_CACHE_DIR":
        assert f"{variable} takes a path" in command("run", "k.tile", status=1, **{variable: "OFF"})


def test_words_for_a_bool_from_python(capfd):
    k = kiln.load("k.tile", device="interp").k
    k(torch.ones(4), causal="False", flag="TRUE")
    assert capfd.readouterr().out == "0 1 0\n"
    with pytest.raises(kiln.Error, match="'causal' must be True or False"):
        k(torch.ones(4), causal="maybe")


@pytest.mark.parametrize("name", ['5" disk', 'a\\"b\\', "two\nlines\r\t", "café ??/ */"], ids=repr)
def test_a_path_stays_text(name):
    Path(name).mkdir(parents=True)
    source = shutil.copy("k.tile", name)
    shutil.copy("helper.tile", name)
    tools = f"{ROOT / 'build/tools'}:{os.environ['PATH']}"
    if shutil.which("ptxas", path=tools):
        command("build", source, "--emit", "cubin", "-o", "k.cubin", PATH=tools)
    if compiler := shutil.which("cc"):
        command("build", source, "--emit", "c", "-o", "k.c")
        include = f"-I{ROOT / 'build/include'}"
        subprocess.run(
            [compiler, "-std=c99", "-Werror", "-fsyntax-only", include, "k.c"], check=True
        )
    # The simulator takes this path from the PTX.
    Path(source).write_text("@kernel\ndef k(y: Out[i64[1]]):\n for i in grid(2):\n  y[0] = i\n")
    assert f"{source}:4:3: error: race" in command("run", source, "--device=sim", status=1)


@pytest.mark.parametrize("caches", ["", "relative"])
def test_a_cache_home_that_is_not_absolute_is_ignored(tmp_path, caches):
    home = tmp_path / "home"
    command("run", "k.tile", KILN_CACHE_DIR="", XDG_CACHE_HOME=caches, HOME=str(home))
    assert {path.name for path in tmp_path.iterdir()} == {"k.tile", "helper.tile", "home"}
    assert list(home.glob(".cache/kiln/kernels/llvmcache-*"))


def test_stale_temporary_files_leave_the_cache():
    folder = Path("cache/kernels")
    folder.mkdir(parents=True)
    stale, fresh, other = (folder / name for name in (".kiln-0123", ".kiln-4567", "notes"))
    for path in stale, fresh, other:
        path.touch()
    for path in stale, other:
        os.utime(path, (1e9, 1e9))
    command("run", "k.tile", KILN_CACHE_DIR="cache")
    assert [path.exists() for path in (stale, fresh, other)] == [False, True, True]


MOCK_DRIVER = ROOT / "build/test/runtime/libcuda.so.1"


@pytest.mark.skipif(not MOCK_DRIVER.exists(), reason="needs the mock driver of a full build")
@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ({"MOCK_CUDA_VERSION": "12080"}, "CUDA 12.8, but Kiln needs CUDA 13.0 (driver R580)"),
        ({"MOCK_CAPABILITY": "75"}, "compute capability 7.5, but Kiln needs 8.0"),
    ],
)
def test_an_old_driver_or_card_is_named(variables, reason):
    variables = variables | {"LD_LIBRARY_PATH": str(MOCK_DRIVER.parent)}
    text = command("run", "k.tile", **variables)
    assert "k ran on sim" in text
    assert reason in text
    assert reason in command("run", "k.tile", "--device=gpu", status=1, **variables)
