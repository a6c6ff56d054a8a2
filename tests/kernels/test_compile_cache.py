import _thread
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import coverlab_kernels
from coverlab.population import sobol
from coverlab_kernels.runtime import cache, native
from coverlab_kernels.runtime.snapshot import Snapshot
from coverlab_kernels.runtime.tape import Tape
from coverlab_kernels.simd.jit import kernel
from coverlab_kernels.simd.types import Counter
from waiting import wait_for_the_queue

CALLEE = "from coverlab_kernels.simd.jit import inline\n@inline\ndef number():\n    return {}\n"
CALLER = """
from coverlab_kernels.inner.callee import number
from coverlab_kernels.simd.jit import kernel
from coverlab_kernels.simd.types import Counter
@kernel
def fill(out: Counter):
    out[0] = number()
"""
SEVEN = """
from coverlab_kernels.simd.jit import kernel
from coverlab_kernels.simd.types import Counter
@kernel
def step(out: Counter):
    out[0] = 7
"""
USE = """
import numpy as np
from coverlab_kernels.caller import fill
from coverlab_kernels.runtime.tape import Tape
Tape(eager=True).call(fill, out := np.zeros(1, np.int64))
print(out[0], "compiled" if fill.signatures else "loaded")
"""
DAMAGES = {
    "emptied": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "zeroed in the middle": lambda data: data[:100] + bytes(50) + data[150:],
    "lengthened": lambda data: data + b"\0",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    wait_for_the_queue()
    monkeypatch.setenv("COVERLAB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def output(script, site):
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run([sys.executable, "-c", script], cwd=site, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_an_upgrade_under_a_live_process_and_a_move(tmp_path, folder):
    package = shutil.copytree(Path(coverlab_kernels.__file__).parent, tmp_path / "site" / "coverlab_kernels")
    (package / "inner").mkdir()
    (package / "inner" / "__init__.py").touch()
    (package / "inner" / "callee.py").write_text(CALLEE.format(1))
    (package / "caller.py").write_text(CALLER)
    # The new file has the size and the time of the old, which would pass Python's own check of its bytecode.
    upgrade = f"""
import coverlab_kernels, os, pathlib
path = pathlib.Path("coverlab_kernels/inner/callee.py")
before = path.stat()
path.write_text({CALLEE.format(2)!r})
os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
"""
    assert output(upgrade + USE, package.parent) == "1 compiled"
    assert output(USE, package.parent) == "2 compiled"
    assert output(USE, package.parent.rename(tmp_path / "moved")) == "2 loaded"


def test_a_module_that_came_with_an_upgrade_is_not_mixed_in(tmp_path):
    (tmp_path / "old.py").touch()
    snapshot = Snapshot(package := tmp_path)
    (tmp_path / "new.py").touch()
    assert snapshot.find_spec(f"{package.name}.old", None)
    with pytest.raises(ModuleNotFoundError):
        snapshot.find_spec(f"{package.name}.new", None)


def test_damaged_machine_code_is_compiled_again(folder, monkeypatch):
    for damage in DAMAGES.values():
        monkeypatch.setattr(native, "_addresses", {})
        Tape(eager=True).call(SEVEN, out := np.zeros(1, np.int64))
        assert out[0] == 7
        (entry,) = folder.iterdir()
        entry.write_bytes(damage(entry.read_bytes()))


def test_kernels_of_one_name_from_elsewhere_keep_their_own_code(folder):
    for number in (1, 2):

        def make(number):
            @kernel
            def fill(out: Counter):
                out[0] = number

            return fill

        Tape(eager=True).call(make(number), out := np.zeros(1, np.int64))
        assert out[0] == number


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("numba.__version__", "0.1"),
        ("llvmlite.binding.llvm_version_info", (1, 0, 0)),
        ("numba.core.config.CPU_NAME", "another"),
        ("numba.core.config.BOUNDSCHECK", 1),
    ],
)
def test_machine_code_depends_on_the_processor_and_the_compiler(monkeypatch, name, other):
    before = repr(native.toolchain())
    monkeypatch.setattr(name, other)
    assert repr(native.toolchain()) != before


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_sobol_scores_are_made_again(folder, damage):
    expected = stats.norm.ppf(stats.qmc.Sobol(3, bits=32, rng=5).random_base2(6).T + 2.0**-33)
    sobol._remembered.__wrapped__(3, 6)
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(DAMAGES[damage](whole))
    np.testing.assert_array_equal(sobol._remembered.__wrapped__(3, 6)[..., 5], expected)
    assert entry.read_bytes() == whole


def test_one_entry_cannot_pass_for_another(folder):
    cache.cached("a", 1, lambda: b"one")
    cache.cached("b", 2, lambda: b"two")
    shutil.copy(*sorted(folder.iterdir()))
    assert cache.cached("b", 2, lambda: b"two") == b"two"


@pytest.mark.parametrize("variables", [["COVERLAB_CACHE"], ["HOME", "XDG_CACHE_HOME"]])
def test_a_cache_that_cannot_be_written(tmp_path, monkeypatch, variables):
    (tmp_path / "file").touch()
    monkeypatch.delenv("COVERLAB_CACHE", raising=False)
    for variable in variables:
        monkeypatch.setenv(variable, str(tmp_path / "file" / "under"))
    assert cache.cached("a", 1, lambda: b"one") == b"one"


def test_a_read_only_cache_is_read(folder, monkeypatch):
    def refuse(*args, **keywords):
        raise PermissionError

    cache.cached("a", 1, lambda: b"one")
    for name in ("os.utime", "pathlib.Path.write_bytes", "pathlib.Path.unlink"):
        monkeypatch.setattr(name, refuse)
    assert cache.cached("a", 1, pytest.fail) == b"one"
    assert cache.cached("a", 2, lambda: b"two") == b"two"


def test_a_process_that_is_stuck_on_an_entry_holds_up_no_other(folder):
    assert cache.cached("a", 1, lambda: cache.cached("a", 1, lambda: b"one")) == b"one"


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch):
    for age, label in enumerate("abcd"):
        cache.cached(label, 1, lambda: bytes(1000))
        os.utime(next(folder.glob(f"{label}-*")), (0, 10**6 - age))
    (folder / "notes.txt").write_bytes(bytes(5000))
    cache.cached("d", 1, pytest.fail)
    monkeypatch.setattr(cache, "MOST_BYTES", 2500)
    cache._prune.cache_clear()  # as in a new process
    cache.cached("e", 1, lambda: b"")
    assert sorted(path.name[0] for path in folder.iterdir()) == ["a", "d", "e", "n"]


def test_ctrl_c_does_not_wait_for_the_compiler(folder, monkeypatch):
    release = threading.Event()

    def stuck(*variant):
        assert threading.current_thread() is not threading.main_thread()
        _thread.interrupt_main()
        release.wait()

    monkeypatch.setattr(native, "_compile", stuck)
    with pytest.raises(KeyboardInterrupt):
        Tape(eager=True).call(SEVEN + "# never finished", np.zeros(1, np.int64))
    release.set()
