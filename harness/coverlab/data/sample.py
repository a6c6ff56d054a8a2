"""The data of a tile of replicates, as the analyses on a tape see it."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from coverlab.data.batch import Batch
from coverlab.data.callbacks import Callbacks
from coverlab.data.clusters import Clusters
from coverlab.data.evaluation import Evaluation
from coverlab.data.frame import Frame
from coverlab.data.generator import Generated
from coverlab.data.process import Process
from coverlab.data.rows import Rows
from coverlab.expressions.budget import CompileBudget
from coverlab.expressions.graph import Node, evaluate
from coverlab.expressions.program import Program
from coverlab_kernels.random import streams
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import intervals


class Sample:
    """Analyses ask for columns and add steps to `tape`; `finish` puts the draws in front of them.

    With an eager tape there is one data set, whose columns are fixed but for the draws of the analyst's steps.
    """

    def __init__(self, process: Process, tape: Tape, tiles: int = 1, fuses: bool = True) -> None:
        """`tiles` is how many one play may run. Unless it `fuses`, the user's expressions compile nothing new."""
        self.process, self.tape, self.n, self.tiles = process, tape, process.n, tiles
        self._fuses = fuses
        self.replicates = tape.values(tiles, dtype=np.uint64)
        """Their numbers. A GPU plays all the tiles at once, and the processor counts on in the first."""
        self.replicate = self.replicates[:1]
        self.tile = np.zeros(1, np.int64)
        self.batch, self.callbacks = Batch(0, 1), Callbacks()
        """The replicates that are being played, and the steps that run Python on them."""
        self._generated: Generated | None = None
        self.suppliers: list[Callable[[Tape], Mapping[Node, Tile]]] = []
        """Each adds steps that come before the draws, and gives the columns of some inputs among the variables."""
        self.collected: list[Tile] = []
        """Where `collect` keeps its values."""
        self._wanted: list[tuple[Node, Tile]] = []
        self._views: dict[Clusters, Sample] = {}
        self._stream_keys: list[tuple[tuple[object, ...], np.ndarray]] = []

    @cached_property
    def frame(self) -> Frame:
        rows = Rows(self.tape, self.n, self.process.clusters, observed=self.process.observed)
        return Evaluation(self, rows, fuses=self._fuses).frame

    def clustered_by(self, clusters: Clusters | None) -> "Sample":
        """For a method that has clusters of its own: the same data, with an evaluation of their own."""
        if clusters is None:
            return self
        if clusters not in self._views:
            self._views[clusters] = view = copy.copy(self)
            view.process = replace(self.process, clusters=clusters)
            view.frame = Evaluation(self, replace(self.frame.rows, clusters=clusters), fuses=self._fuses).frame
        return self._views[clusters]

    def columns(self, nodes: Sequence[Node], scratch: int | None = None) -> Tile:
        """Columns [len(nodes), n]. From position `scratch` on they may be changed, so fixed ones are written anew."""
        tile = self.tape.columns(len(nodes), self.n)
        for k, node in enumerate(nodes):
            changes = scratch is not None and k >= scratch and not self.tape.eager
            if node.random and self.tape.eager:
                Program(self.tape, self.n, start_stream=self.stream).write([(node, tile[k])])
            elif node.random or changes:
                self._wanted.append((node, tile[k]))
            else:
                tile[k] = np.reshape(evaluate([node])[0], (-1, 1))
        return tile

    def stream(self, *purpose: object, tape: Tape | None = None) -> Tile:
        """A random stream of its own for this purpose, started for each replicate."""
        stream = self.tape.values(streams.STATE, dtype=np.uint64)
        self._stream_keys.append((purpose, words := streams.stream_key(*self.process.key, *purpose)))
        (tape or self.tape).call(streams.seed, stream, words, self.replicate)
        return stream

    def use_streams_of(self, process: Process) -> None:
        """Make the tape play another process, which differs only in its key. The user's code is not told."""
        self.process = process
        for purpose, words in self._stream_keys:
            words[:] = streams.stream_key(*process.key, *purpose)

    def collect(self, values: Tile) -> Callable[[Batch], np.ndarray]:
        """Keep values [i, j] as they are at this point of the tape. The function gives them as [i, j, replicate]."""
        kept = self.tape.values(*values.shape[:2], self.tiles)
        self.collected.append(kept)
        self.tape.call(intervals.record, values, self.tile, kept)
        return lambda batch: np.asarray(kept).reshape(*values.shape[:2], -1)[..., : batch.count]

    def finish(self) -> Tape:
        """The whole tape for one tile."""
        main, inputs = self.tape.body(), {}
        if self.process.generator:
            self._generated = Generated(self.process, main, self.tile, self.tiles)
            inputs = self._generated.columns
        for supply in self.suppliers:
            inputs = {**inputs, **supply(main)}
        start_stream = partial(self.stream, tape=main)
        budget = None if self._fuses else CompileBudget(0)
        program = Program(main, self.n, inputs, start_stream("data"), budget, start_stream)
        program.write(self._wanted, self.process.variables.values())
        main.extend(self.tape)
        main.call(streams.advance, self.replicate, main.width)
        return main

    def play(self, main: Tape, batch: Batch) -> None:
        self.batch = batch
        if self._generated:
            self._generated.fill(batch)
        self.replicate[0] = np.arange(batch.first, batch.first + main.width)
        main.play(-(-batch.count // main.width), self.tile)
        self.callbacks.check()
