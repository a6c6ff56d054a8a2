"""Whatever is damaged or lost is made again, with the same bits, and nothing good is thrown away."""

import os
import random
import shutil
from contextlib import suppress

import pytest

import coverlab
from coverlab import InputError
from coverlab.engine.tally import Tally
from coverlab.store import disk
from folders import BOOTSTRAP, MEANS, assert_same, contents
from helpers import LINE

EIGHT = LINE | {"replicates": 1100, "grid": {"a": list(range(8))}}
SELECTION = {
    "study": "selection",
    "n": 20,
    "replicates": 200,
    "grid": {"a": [1, 2]},
    "data": LINE["data"],
    "candidates": {"subsets": "y ~ x + I(x^2)"},
    "criteria": ["aic", "bic"],
    "risk": True,
}


def zero(path, rng):
    content = bytearray(path.read_bytes())
    start = rng.choice([k for k, byte in enumerate(content) if byte])
    stop = min(len(content), start + rng.choice([1, 64, 32768]))
    content[start:stop] = bytes(stop - start)
    path.write_bytes(content)


def truncate(path, rng):
    os.truncate(path, rng.randrange(path.stat().st_size - 1))


def empty(path, rng):
    path.write_bytes(b"")


def delete(path, rng):
    path.unlink()


DAMAGES = (zero, truncate, empty, delete)


def parts(folder):
    return sorted((folder / "replicates").glob("*.parquet"))


@pytest.mark.long
@pytest.mark.parametrize("name", ["coverage", "selection"])
def test_random_damage_gives_the_same_bits_back(run, tmp_path, name):
    (tmp_path / "own.py").write_text("def own(data):\n    return data['y'][0], 1.0\n")
    methods = ["hc3", BOOTSTRAP, {"python": f"{tmp_path}/own.py:own"}]
    coverage = LINE | {"replicates": 60, "keep": 8, "grid": {"a": [1, 2]}, "methods": methods, "compare_to": "hc3"}
    study, rng = coverage if name == "coverage" else SELECTION, random.Random(14)
    clean, longer = run(study, 1), run(study, 1, replicates=study["replicates"] + 9)
    files = sorted(contents(clean.path))
    kinds = sorted({file.split("/")[0] for file in files})
    for turn in range(8 * len(kinds)):
        out = shutil.copytree(clean.path, tmp_path / f"damaged{turn}")
        victim = rng.choice([file for file in files if file.startswith(kinds[turn // 8])])
        DAMAGES[turn % 4](out / victim, rng)
        with suppress(InputError):  # it opens whole or not at all
            assert_same(coverlab.load(out), clean)
        if turn % 8 < 4:
            assert_same(coverlab.run(study, out, 1), clean)
            assert (
                victim.startswith(("state", "manifest")) or (out / victim).read_bytes() == contents(clean.path)[victim]
            )
        else:
            assert_same(coverlab.run(study, out, 1, study["replicates"] + 9), longer)


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_bad_part_is_noticed_and_it_alone_is_made_again(run, tmp_path, computed, damage):
    clean, out = run(EIGHT), coverlab.run(EIGHT, tmp_path / "out").path
    damage(parts(out)[3], random.Random(1))
    with pytest.raises(InputError, match=r"s000003.*missing or damaged.*'run'"):
        coverlab.load(out).replicates()
    computed.clear()
    assert_same(coverlab.run(EIGHT, out), clean)
    assert computed == {"fisher": 1100, "hc3": 1100}


@pytest.mark.parametrize("damage", [truncate, empty, delete])
@pytest.mark.parametrize(
    "victims",
    [
        ["state/ledger.sqlite"],
        ["manifest.json"],
        ["summary.parquet"],
        ["state/ledger.sqlite", "manifest.json", "summary.parquet", "scenarios.parquet"],
    ],
)
def test_the_rest_is_made_again_from_the_parts(run, tmp_path, computed, victims, damage):
    clean, out = run(EIGHT), coverlab.run(EIGHT, tmp_path / "out").path
    before = contents(out / "replicates")
    for victim in victims:
        damage(out / victim, random.Random(1))
    with pytest.raises(InputError, match=r"another experiment|manifest is lost"):
        coverlab.run(EIGHT | {"seed": 2}, out)
    computed.clear()
    assert_same(coverlab.run(EIGHT, out), clean)
    assert not computed and contents(out / "replicates") == before


def test_records_may_be_deleted_to_free_the_disk(run, tmp_path, computed):
    clean, out = run(EIGHT), coverlab.run(EIGHT, tmp_path / "out").path
    shutil.rmtree(out / "replicates")
    assert coverlab.load(out).table() == clean.table()
    computed.clear()
    assert coverlab.run(EIGHT | {"keep": "none"}, out).summary.equals(clean.summary) and not computed
    assert_same(coverlab.run(EIGHT, out), clean)


@pytest.mark.long
@pytest.mark.parametrize(
    ("edit", "orders"),
    [
        ({"seed": 8}, {"overwrite": True}),
        ({"methods": ["fisher", BOOTSTRAP | {"resamples": 39}]}, {"redo": "boot"}),
        ({"methods": ["fisher"]}, {"drop": "boot"}),
        ({"methods": [{"name": "plain", "se": "fisher"}, BOOTSTRAP], "level": [0.8, 0.95], "replicates": 80}, {}),
    ],
    ids=["overwrite", "redo", "drop", "edit"],
)
def test_a_kill_before_any_change_to_a_file(run, tmp_path, monkeypatch, edit, orders):
    """A copy of the folder at that moment is what the kill would leave. It has the old results or is unfinished."""
    study = MEANS | {"methods": ["fisher", BOOTSTRAP]}
    old, new, out, copies = run(study), run(study | edit), coverlab.run(study, tmp_path / "out").path, []

    def after_a_copy(action):
        def act(*paths):
            copies.append(tmp_path / f"killed{len(copies)}")
            with suppress(shutil.Error):  # the ledger's thread removes a file of its own meanwhile
                shutil.copytree(out, copies[-1])
            action(*paths)

        return act

    with monkeypatch.context() as patch:
        patch.setattr(disk, "move", after_a_copy(disk.move))
        patch.setattr(disk, "remove", after_a_copy(disk.remove))
        coverlab.run(study | edit, out, 1, **orders)
    assert len(copies) >= 8
    for copy in copies:
        if coverlab.load(copy).finished:
            assert_same(coverlab.load(copy), old)
        assert_same(coverlab.run(study | edit, copy, **orders), new)


def test_repeating_an_interrupted_overwrite_carries_on(run, tmp_path, monkeypatch, computed):
    clean, out, absorb = run(EIGHT), coverlab.run(MEANS, tmp_path / "out").path, Tally.absorb

    def interrupted(job, *args):
        if job.account.number == 6:
            raise KeyboardInterrupt
        absorb(job, *args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Tally, "absorb", interrupted)
        coverlab.run(EIGHT, out, 1, overwrite=True)
    computed.clear()
    assert_same(coverlab.run(EIGHT, out, 1, overwrite=True), clean)
    assert computed["hc3"] <= 2 * 1100
    computed.clear()
    coverlab.run(EIGHT, out, 1, overwrite=True)
    assert computed["hc3"] == 8 * 1100


def test_every_file_is_on_the_disk_before_the_manifest_says_finished(tmp_path, monkeypatch):
    flushed, fsync = [], os.fsync
    monkeypatch.setattr(
        os, "fsync", lambda descriptor: (fsync(descriptor), flushed.append(os.fstat(descriptor).st_ino))
    )
    out = coverlab.run(MEANS, tmp_path / "out").path
    last = len(flushed) - 1 - flushed[::-1].index((out / "manifest.json").stat().st_ino)
    files = [*parts(out), out / "replicates", out / "summary.parquet", out / "scenarios.parquet"]
    assert {file.stat().st_ino for file in files} <= set(flushed[:last])
