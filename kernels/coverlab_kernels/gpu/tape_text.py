"""A whole tape as one CUDA kernel, in LLVM's text. A thread block is one warp, which plays turn after turn.

Sizes, strides and numbers are constants. Steps are inlined, but for those of a rare branch, which would take most of
the time to compile. The kernel's arguments are the number of turns, the number of warps, the layout's image, the warps'
own memory, and each sliding buffer.
"""

import ctypes
import re
import struct
from collections.abc import Sequence

import numpy as np

from coverlab_kernels.gpu.layout import Buffer, Layout, Place, function_of
from coverlab_kernels.gpu.ptx import ENTRY
from coverlab_kernels.gpu.warp import THREADS
from coverlab_kernels.runtime.buffers import Tile
from coverlab_kernels.runtime.step import Step

_BARRIER = "call void @warp.barrier()"
_PRIMITIVES = """
@dynamic = external addrspace(3) global [0 x i8], align 16

define i64 @warp.thread() alwaysinline {
  %thread = call range(i32 0, 32) i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %wide = zext i32 %thread to i64
  ret i64 %wide
}

define void @warp.barrier() alwaysinline convergent {
  call void @llvm.nvvm.bar.warp.sync(i32 -1)
  ret void
}

define i1 @warp.any(i1 %mine) alwaysinline convergent {
  %any = call i1 @llvm.nvvm.vote.any.sync(i32 -1, i1 %mine)
  ret i1 %any
}

define i64 @warp.shuffle(i64 %mine, i64 %from) alwaysinline convergent {
  %thread = trunc i64 %from to i32
  %halves = bitcast i64 %mine to <2 x i32>
  %low = extractelement <2 x i32> %halves, i32 0
  %high = extractelement <2 x i32> %halves, i32 1
  %their.low = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 %low, i32 %thread, i32 31)
  %their.high = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 %high, i32 %thread, i32 31)
  %half = insertelement <2 x i32> poison, i32 %their.low, i32 0
  %both = insertelement <2 x i32> %half, i32 %their.high, i32 1
  %theirs = bitcast <2 x i32> %both to i64
  ret i64 %theirs
}

define void @warp.copy(ptr %to, ptr %from, i64 %bytes) alwaysinline {
start:
  %thread = call i64 @warp.thread()
  %first = mul i64 %thread, 8
  br label %test
test:
  %i = phi i64 [%first, %start], [%next, %copy]
  %more = icmp ult i64 %i, %bytes
  br i1 %more, label %copy, label %done
copy:
  %source = getelementptr i8, ptr %from, i64 %i
  %target = getelementptr i8, ptr %to, i64 %i
  %word = load i64, ptr %source
  store i64 %word, ptr %target
  %next = add i64 %i, 256
  br label %test, !llvm.loop !0
done:
  ret void
}
!0 = distinct !{!0, !{!"llvm.loop.unroll.disable"}}
"""


def texts_of(layout: Layout) -> list[str]:
    """The kernels', and at last the entry's."""
    writer = _Writer(layout)
    writer.tape("tape", layout.steps)
    entry = writer.entry()
    return [*writer.kernels.values(), "\n".join([_PRIMITIVES, *writer.top, entry])]


class _Writer:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._numbers = {buffer: k for k, buffer in enumerate(layout.buffers)}
        self.kernels: dict[str, str] = {}
        self.top: list[str] = []
        """What lies outside the entry."""

    def tape(self, name: str, steps: Sequence[Step]) -> None:
        """A function of a table that has a pointer for each buffer."""
        lines = [f"define void @{name}(ptr %table) alwaysinline convergent {{", _BARRIER]
        for k, step in enumerate(steps):
            lines += self._step(f"{name}.s{k}", step)
        self.top += [*lines, "ret void", "}"]

    def _step(self, name: str, step: Step) -> list[str]:
        function, lines, words = function_of(step), list[str](), list[str]()
        plays_tapes = any(isinstance(argument, tuple) for argument in step.arguments.values())
        is_called = not plays_tapes and self._layout.plays[step] < 1
        callee = name if plays_tapes else f"{'called' if is_called else 'inlined'}.{function.digest}"
        for place, argument in enumerate(step.arguments.values()):
            if isinstance(argument, tuple):
                self.tape(f"{name}.{place}", argument)
                words += ["ptr %table", f"i64 {len(argument)}", f"i64 {place}"]
            elif isinstance(argument, np.ndarray):
                pointer, rank = "null", argument.ndim - isinstance(argument, Tile)
                if place in function.used:
                    lines += self._view(pointer := f"%{name}.{place}", argument)
                words += [f"ptr {pointer}", *(f"i64 {n}" for n in (*argument.shape[:rank], *argument.strides[:rank]))]
            elif isinstance(argument, float):
                words.append(f"double 0x{struct.pack('>d', argument).hex()}")
            elif argument is not None:
                words.append(f"i64 {int(argument)}")
        if callee not in self.kernels:
            text = function.text.replace("alwaysinline", "noinline") if is_called else function.text
            self.kernels[callee] = re.sub(r"@tape\.(\d+)", rf"@{name}.\1", text).replace("@step(", f"@{callee}(")
            self.top.append(f"declare void @{callee}({', '.join(word.split()[0] for word in words)})")
        call = [f"call void @{callee}({', '.join(words)})"]
        return lines + (_on_one_thread(name, call) if self._counts_for_all(step) else call)

    def _view(self, name: str, array: np.ndarray) -> list[str]:
        buffer = self._layout.buffer_of(array)
        offset = array.ctypes.data - buffer.address if array.size else 0
        return [
            f"{name}.entry = getelementptr ptr, ptr %table, i64 {self._numbers[buffer]}",
            f"{name}.buffer = load ptr, ptr {name}.entry",
            f"{name} = getelementptr i8, ptr {name}.buffer, i64 {offset}",
        ]

    def _counts_for_all(self, step: Step) -> bool:
        """Whether it has no lanes and writes to memory that the threads share, as a histogram does."""
        arguments = list(step.arguments.values())
        if any(isinstance(argument, Tile | tuple) for argument in arguments):
            return False
        written = (arguments[place] for place in function_of(step).written)
        return any(self._layout.buffer_of(array).slide for array in written if isinstance(array, np.ndarray))

    def entry(self) -> str:
        layout = self._layout
        start, turn = list[str](), list[str]()
        for k, buffer in enumerate(layout.buffers):
            start.append(f"%first{k} = getelementptr i8, ptr %image, i64 {buffer.first}")
            pointer = self._prepare(k, buffer, start, turn)
            turn += [f"%entry{k} = getelementptr ptr, ptr %table, i64 {k}", f"store ptr {pointer}, ptr %entry{k}"]
        sliding = "".join(f", ptr align 16 %sliding{k}" for k, buffer in enumerate(layout.buffers) if buffer.slide)
        arguments = f"i64 %turns, i64 %warps, ptr noalias readonly align 16 %image, ptr align 16 %own{sliding}"
        own_bytes, start_lines, turn_lines = layout.bytes[Place.OWN], "\n".join(start), "\n".join(turn)
        return f"""
define ptx_kernel void @{ENTRY}({arguments}) convergent "nvvm.reqntid"="{THREADS}" "nvvm.minctasm"="{layout.warps}" {{
start:
  %table = alloca [{len(layout.buffers)} x ptr]
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %warp = zext i32 %block to i64
  %before = mul i64 %warp, {own_bytes}
  %home = getelementptr i8, ptr %own, i64 %before
  {start_lines}
  br label %test
test:
  %turn = phi i64 [%warp, %start], [%next, %play]
  %more = icmp ult i64 %turn, %turns
  br i1 %more, label %play, label %done
play:
  ; Hidden from LLVM, which would otherwise work out every address before the loop and keep it in a register.
  %hidden = call i64 asm sideeffect "", "=l,0"(i64 %before)
  %mine = getelementptr i8, ptr %own, i64 %hidden
  {turn_lines}
  call void @tape(ptr %table)
  %next = add i64 %turn, %warps
  br label %test
done:
  ret void
}}"""

    def _prepare(self, k: int, buffer: Buffer, start: list[str], turn: list[str]) -> str:
        """Add the lines that a buffer needs at the start and in each turn. Returns the pointer to it."""
        kind, pointer = f"[{buffer.size // 8} x i64]", f"%buffer{k}"
        match buffer.place:
            case Place.COMMON:
                return f"%first{k}"
            case Place.CONSTANT:
                words = (ctypes.c_int64 * (buffer.size // 8)).from_address(buffer.address)
                self.top.append(
                    f"@b{k} = internal addrspace(4) constant {kind} [{', '.join(f'i64 {n}' for n in words)}]"
                )
                return f"addrspacecast (ptr addrspace(4) @b{k} to ptr)"
            case Place.SLIDING:
                turn.append(f"%slid{k} = mul i64 %turn, {buffer.slide}")
                turn.append(f"{pointer} = getelementptr i8, ptr %sliding{k}, i64 %slid{k}")
                return pointer
            case Place.THREAD:
                start.append(f"{pointer} = alloca {kind}")
                copy = f"ptr align 8 {pointer}, ptr align 8 %first{k}, i64 {buffer.size}, i1 false"
                start.append(f"call void @llvm.memcpy.p0.p0.i64({copy})")
                return pointer
            case Place.OWN:
                start.append(f"{(copy := f'%copy{k}')} = getelementptr i8, ptr %home, i64 {buffer.offset}")
                turn.append(f"{pointer} = getelementptr i8, ptr %mine, i64 {buffer.offset}")
            case Place.STATIC:
                self.top.append(f"@b{k} = internal addrspace(3) global {kind} undef, align 16")
                copy = pointer = f"addrspacecast (ptr addrspace(3) @b{k} to ptr)"
            case Place.DYNAMIC:
                within = f"getelementptr (i8, ptr addrspace(3) @dynamic, i32 {buffer.offset})"
                copy = pointer = f"addrspacecast (ptr addrspace(3) {within} to ptr)"
        start.append(f"call void @warp.copy(ptr {copy}, ptr %first{k}, i64 {buffer.size})")
        return pointer


def _on_one_thread(name: str, lines: list[str]) -> list[str]:
    return [
        f"%{name}.thread = call i64 @warp.thread()",
        f"switch i64 %{name}.thread, label %{name}.all [i64 0, label %{name}.one]",
        *(f"{name}.one:", *lines, f"br label %{name}.all", f"{name}.all:", _BARRIER),
    ]
