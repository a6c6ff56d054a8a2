import pytest

from coverlab.engine.simulator import Simulator


@pytest.fixture
def computed(monkeypatch):
    """The replicates of each method that get simulated."""
    counts, plans, start, play = {}, {}, Simulator.__init__, Simulator.run

    def remember(self, plan, *more):
        plans[self] = plan
        start(self, plan, *more)

    def count(self, first, stop, *more):
        for label in plans[self].methods:
            counts[label] = counts.get(label, 0) + stop - first
        return play(self, first, stop, *more)

    monkeypatch.setattr(Simulator, "__init__", remember)
    monkeypatch.setattr(Simulator, "run", count)
    return counts
