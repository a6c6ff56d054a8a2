"""Some network file systems have no locks."""

import errno
import os
import sqlite3
from contextlib import closing

import pytest

import coverlab
from folders import MEANS, assert_same

fcntl = pytest.importorskip("fcntl")


def refuse_locks(monkeypatch, code):
    def flock(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP], ids=errno.errorcode.get)
def test_a_run_goes_on_without_one_and_says_so(run, tmp_path, monkeypatch, capsys, code):
    clean = run(MEANS, replicates=80)
    refuse_locks(monkeypatch, code)
    coverlab.run(MEANS, tmp_path / "out")
    (tmp_path / "out/.lock").touch()  # as a killed run leaves it
    assert_same(coverlab.run(MEANS, tmp_path / "out", replicates=80), clean)
    assert capsys.readouterr().err.count("has no locks") == 2


def test_any_other_failure_to_lock_stops_it(tmp_path, monkeypatch):
    refuse_locks(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match="the run stopped"):
        coverlab.run(MEANS, tmp_path)


def test_the_ledger_needs_no_lock_of_its_own(tmp_path, computed):
    coverlab.run(MEANS | {"keep": "none"}, tmp_path)
    computed.clear()
    with closing(sqlite3.connect(tmp_path / "state/ledger.sqlite")) as db:
        db.execute("begin exclusive")
        assert coverlab.run(MEANS | {"keep": "none", "description": "new"}, tmp_path).finished and not computed
