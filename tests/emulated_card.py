"""A stand-in for NVIDIA's driver and a card, on the processor. It needs Linux and glibc.

coverlab calls it through ctypes, as it would the driver, and it refuses what the driver would. A tape is optimised for
the GPU as usual, and then compiled for the processor in place of PTX. A warp is 32 fibres, each of which runs alone up
to its next barrier. That is as far out of step as a GPU's threads may go, so a missing barrier changes the records.
"""

import ctypes
import hashlib
import pickle
import re
import threading
from pathlib import Path

import numpy as np
from llvmlite import binding as llvm

from coverlab_kernels.gpu import driver, ptx
from coverlab_kernels.gpu.driver import CardError, Device, Function, Side

INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, ILLEGAL_ADDRESS = 1, 2, 201, 700
_ERRORS = {
    INVALID_VALUE: b"invalid argument",
    OUT_OF_MEMORY: b"out of memory",
    INVALID_CONTEXT: b"invalid device context",
    ILLEGAL_ADDRESS: b"an illegal memory access was encountered",
}
_WITHOUT_A_CONTEXT = ("cuInit", "cuGetErrorString", "cuDriverGetVersion", "cuDevice", "cuCtxSetCurrent")
_RUBBISH, _MARGIN, _CONTEXT = 0x5A, 4096, 0xC0
_DYNAMIC_BYTES = 2**18
_FIBRE_BYTES = 8192  # for a ucontext_t or a jmp_buf

# Fibre 32 is the caller. A fibre is first entered by its context, and then by longjmp, which makes no system call.
_WARP = f"""
@contexts = global [33 x [{_FIBRE_BYTES} x i8]] zeroinitializer, align 64
@jumps = internal global [33 x [{_FIBRE_BYTES} x i8]] zeroinitializer, align 64
@begun = global [33 x i64] zeroinitializer
@current = global i64 0
@ended = global i64 0
@block = global i64 0
@trapped = global i64 0
@offers = internal global [32 x i32] zeroinitializer
declare i32 @_setjmp(ptr) returns_twice
declare void @_longjmp(ptr, i32) noreturn
declare i32 @setcontext(ptr)

define void @pass(i64 %next) noinline {{
  %me = load volatile i64, ptr @current
  %mine = getelementptr [{_FIBRE_BYTES} x i8], ptr @jumps, i64 %me
  %have = getelementptr i64, ptr @begun, i64 %me
  store volatile i64 1, ptr %have
  store volatile i64 %next, ptr @current
  %back = call i32 @_setjmp(ptr %mine) returns_twice
  switch i32 %back, label %resume [i32 0, label %leave]
leave:
  %has = getelementptr i64, ptr @begun, i64 %next
  %begun = load volatile i64, ptr %has
  switch i64 %begun, label %jump [i64 0, label %begin]
jump:
  %theirs = getelementptr [{_FIBRE_BYTES} x i8], ptr @jumps, i64 %next
  call void @_longjmp(ptr %theirs, i32 1)
  unreachable
begin:
  %context = getelementptr [{_FIBRE_BYTES} x i8], ptr @contexts, i64 %next
  call i32 @setcontext(ptr %context)
  unreachable
resume:
  ret void
}}

define void @end() {{
  %ended = load volatile i64, ptr @ended
  %more = add i64 %ended, 1
  store volatile i64 %more, ptr @ended
  %me = load volatile i64, ptr @current
  %next = add i64 %me, 1
  call void @pass(i64 %next)
  call void @host.trap()  ; another thread is waiting at a barrier for this one
  unreachable
}}

define void @host.trap() {{
  store volatile i64 1, ptr @trapped
  call void @pass(i64 32)
  unreachable
}}

define i32 @host.read.ptx.sreg.tid.x() {{
  %me = load i64, ptr @current
  %short = trunc i64 %me to i32
  ret i32 %short
}}

define i32 @host.read.ptx.sreg.ctaid.x() {{
  %block = load i32, ptr @block
  ret i32 %block
}}

define void @host.bar.warp.sync(i32 %members) {{
  %me = load volatile i64, ptr @current
  %after = add i64 %me, 1
  %next = and i64 %after, 31
  call void @pass(i64 %next)
  ret void
}}

define void @offer(i32 %mine) {{
  call void @host.bar.warp.sync(i32 -1)
  %me = load volatile i64, ptr @current
  %cell = getelementptr i32, ptr @offers, i64 %me
  store i32 %mine, ptr %cell
  call void @host.bar.warp.sync(i32 -1)
  ret void
}}

define i1 @host.vote.any.sync(i32 %members, i1 %mine) {{
  %word = zext i1 %mine to i32
  call void @offer(i32 %word)
  %all = load <32 x i32>, ptr @offers, align 4
  %some = call i32 @llvm.vector.reduce.or.v32i32(<32 x i32> %all)
  %any = trunc i32 %some to i1
  ret i1 %any
}}

define i32 @host.shfl.sync.idx.i32(i32 %members, i32 %mine, i32 %from, i32 %last) {{
  call void @offer(i32 %mine)
  %thread = and i32 %from, %last
  %cell = getelementptr i32, ptr @offers, i32 %thread
  %theirs = load i32, ptr %cell
  ret i32 %theirs
}}
"""


def _for_the_processor(text):
    """The optimised text without what is NVIDIA's alone, and a fibre that calls its entry."""
    text = re.sub(r"^target .*$|ptx_kernel | noalias(?= .*%image)", "", text, flags=re.MULTILINE)
    text = re.sub(r'"target-(cpu|features)"="[^"]*"', "", text).replace('"=l,0"', '"=r,0"')
    text = text.replace("@llvm.nvvm.", "@host.").replace("@llvm.trap", "@host.trap").replace("@__nv_", "@")
    text = re.sub(
        r"^@dynamic = external .*",
        f"@dynamic = addrspace(3) global [{_DYNAMIC_BYTES} x i8] undef, align 16",
        text,
        flags=re.M,
    )
    kinds = re.findall(r"(?:^|, )(i64|ptr)\b", re.search(r"^define .*@entry\((.*)\)", text, re.MULTILINE)[1])
    loads = [f"%a{k} = load {kind}, ptr getelementptr (i64, ptr @arguments, i64 {k})" for k, kind in enumerate(kinds)]
    call = f"call void @entry({', '.join(f'{kind} %a{k}' for k, kind in enumerate(kinds))})"
    fibre = ["define void @fibre() {", *loads, call, "call void @end()", "ret void", "}"]
    declared = [f"declare void @entry({', '.join(kinds)})", f"@arguments = global [{len(kinds)} x i64] zeroinitializer"]
    return text, "\n".join([_WARP, *declared, *fibre]), len(kinds)


def _static_bytes(text):
    return sum(8 * int(count) for count in re.findall(r"internal .*addrspace\(3\) global \[(\d+) x i64\]", text))


def _machine():
    features = llvm.get_host_cpu_features().flatten()
    return llvm.Target.from_default_triple().create_target_machine(llvm.get_host_cpu_name(), features, opt=0, jit=True)


class Assembler:
    """Where the extra is installed, each tape also goes through NVIDIA's assembler, which must accept it."""

    real = ptx.Assembler

    def __init__(self):
        try:
            self._real = self.real()
        except CardError:
            self._real = None
        self.version = hashlib.sha256(Path(__file__).read_bytes()).hexdigest(), self._real and self._real.version

    def machine_code(self, texts, capability):
        llvm.initialize_native_asmparser()
        with ptx.optimised(texts) as (module, target, context):
            text, warp, arguments = _for_the_processor(optimised := str(module))
            assert re.findall(r"^define .*?@(?!called)(\w+)\S*\(", optimised, re.MULTILINE) == ["entry"]
            if self._real:
                listing = self._real.ptx(module, target, context)
                assert self._real.assembled(listing, capability).startswith(b"\x7fELF")
                # The assembler may fuse a product and a sum that do not say how they are rounded.
                assert not re.search(rb"\b(add|sub|mul|div|sqrt)\.(ftz\.)?f64", listing)
            with llvm.parse_assembly(text, context) as tape, llvm.parse_assembly(warp, context) as fibres:
                objects = [_machine().emit_object(one) for one in (tape, fibres)]
        content = pickle.dumps((objects, arguments, _static_bytes(optimised)))
        return len(content).to_bytes(8, "little") + content


class _Refused(Exception):
    pass


def _require(condition, code=INVALID_VALUE):
    if not condition:
        raise _Refused(code)


class _Module:
    def __init__(self, image):
        size = ctypes.c_uint64.from_address(image).value
        objects, self.arguments, self.static_bytes = pickle.loads(ctypes.string_at(image + 8, size))
        self.dynamic_bytes = 0
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        for code in objects:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def _variable(self, name, count=1, kind=ctypes.c_uint64):
        address = self._engine.get_global_value_address(name)
        return np.ctypeslib.as_array((kind * count).from_address(address)) if address else np.zeros(0, kind)

    def play(self, blocks, dynamic_bytes, arguments):
        """The last block goes first, since no order is promised."""
        libc, stacks = ctypes.CDLL(None), np.empty((32, 2**22), np.uint8)
        contexts = self._variable("contexts", 33 * _FIBRE_BYTES // 8).reshape(33, -1)
        dynamic = self._variable("dynamic", _DYNAMIC_BYTES, ctypes.c_uint8)
        begun, current, ended, block = self._variable("begun", 33), *map(self._variable, ("current", "ended", "block"))
        fibre, start = (self._engine.get_function_address(name) for name in ("fibre", "pass"))
        self._variable("arguments", self.arguments)[:] = arguments
        for number in reversed(range(blocks)):
            begun[:], current[0], ended[0], block[0], dynamic[:] = 0, 32, 0, number, _RUBBISH
            for context, stack in zip(contexts, stacks, strict=False):
                libc.getcontext(pointer := ctypes.c_void_p(context.ctypes.data))
                context[1:5] = 0, stack.ctypes.data, 0, stack.size  # uc_link and uc_stack
                libc.makecontext(pointer, ctypes.c_void_p(fibre), 0)
            ctypes.CFUNCTYPE(None, ctypes.c_int64)(start)(0)
            _require(ended[0] == 32 and not self._variable("trapped")[0], ILLEGAL_ADDRESS)
            _require((dynamic[dynamic_bytes:] == _RUBBISH).all(), ILLEGAL_ADDRESS)


class EmulatedCard:
    """It has an H100's shared memory, and one multiprocessor. Set `after_launch` to spoil something."""

    def __init__(self, memory=2**28, version=13_000, capability=(9, 0), shared=233_472):
        self.attributes = {
            Device.MULTIPROCESSOR_COUNT: 1,
            Device.COMPUTE_CAPABILITY_MAJOR: capability[0],
            Device.COMPUTE_CAPABILITY_MINOR: capability[1],
            Device.MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: shared,
            Device.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: shared - 1024,
        }
        self.memory, self.version = memory, version
        self.allocations, self.modules = {}, {}
        self.launches, self.fetched_bytes, self.fault, self.exceptions = [], 0, 0, []
        self.after_launch = lambda arguments: None
        self._lock, self._thread, self._is_started = threading.RLock(), threading.local(), False
        for name, arguments in driver.CALLS.items():
            setattr(self, name, ctypes.CFUNCTYPE(ctypes.c_int, *arguments)(self._guarded(name)))

    def install(self, monkeypatch):
        monkeypatch.setattr(driver, "library", lambda: self)
        monkeypatch.setattr(ptx, "Assembler", Assembler)
        return self

    def _guarded(self, name):
        function = getattr(self, f"_{name.removesuffix('_v2')}")

        def call(*arguments):
            try:
                with self._lock:
                    _require(self._is_started or name in ("cuInit", "cuGetErrorString"))
                    if not name.startswith(_WITHOUT_A_CONTEXT):
                        _require(getattr(self._thread, "context", None) == _CONTEXT, INVALID_CONTEXT)
                        _require(not self.fault, self.fault)
                    launched = function(*arguments)
                if launched:
                    self.after_launch(launched)
            except _Refused as refusal:
                return refusal.args[0]
            except Exception as error:  # ctypes would only print it
                self.exceptions.append(error)
                return INVALID_VALUE
            return 0

        return call

    def bytes_at(self, address, size=None):
        """Those of one allocation, by default to its end."""
        for start, whole in list(self.allocations.items()):
            usable = whole[_MARGIN:-_MARGIN]
            if start <= address and address + (size or 1) <= start + len(usable):
                return usable[address - start :][:size]
        raise _Refused(INVALID_VALUE)

    def _cuInit(self, flags):
        _require(flags == 0)
        self._is_started = True

    def _cuGetErrorString(self, code, text):
        text[0] = _ERRORS[code]

    def _cuDriverGetVersion(self, version):
        version[0] = self.version

    def _cuDeviceGet(self, device, ordinal):
        device[0] = ordinal

    def _cuDeviceGetName(self, text, size, device):
        ctypes.memmove(text, b"emulated card\0", min(size, 14))

    def _cuDeviceGetAttribute(self, value, which, device):
        value[0] = self.attributes[which]

    def _cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = _CONTEXT

    def _cuCtxSetCurrent(self, context):
        self._thread.context = context

    def _cuCtxSynchronize(self):
        """A launch's fault shows only here, or in a later call."""

    def _free(self):
        return self.memory - sum(len(whole) - 2 * _MARGIN for whole in list(self.allocations.values()))

    def _cuMemGetInfo(self, free, total):
        free[0], total[0] = self._free(), self.memory

    def _cuMemAlloc(self, address, size):
        _require(size > 0)
        _require(size <= self._free(), OUT_OF_MEMORY)
        raw = np.full(size + 2 * _MARGIN + 256, _RUBBISH, np.uint8)
        whole = raw[-raw.ctypes.data % 256 :][: size + 2 * _MARGIN]
        address[0] = whole.ctypes.data + _MARGIN
        self.allocations[address[0]] = whole

    def _cuMemFree(self, address):
        del self.allocations[address]

    def _cuMemcpyHtoD(self, to, source, size):
        ctypes.memmove(self.bytes_at(to, size).ctypes.data, source, size)

    def _cuMemcpyDtoH(self, to, source, size):
        ctypes.memmove(to, self.bytes_at(source, size).ctypes.data, size)
        self.fetched_bytes += size

    def _cuMemcpy2D(self, pointer):
        copy = pointer[0]
        _require((copy.srcMemoryType, copy.dstMemoryType) == (Side.DEVICE, Side.HOST))
        _require(copy.WidthInBytes <= min(copy.srcPitch, copy.dstPitch) and copy.srcPitch < 2**31)
        _require(copy.srcXInBytes == copy.srcY == copy.dstXInBytes == copy.dstY == 0)
        for row in range(copy.Height):
            self._cuMemcpyDtoH(
                copy.dstHost + row * copy.dstPitch, copy.srcDevice + row * copy.srcPitch, copy.WidthInBytes
            )

    def _cuMemsetD32(self, address, value, count):
        self.bytes_at(address, 4 * count).view(np.uint32)[:] = value

    def _cuModuleLoadData(self, handle, image):
        module = _Module(image)
        _require(module.static_bytes <= 48 * 1024)
        self.modules[id(module)], handle[0] = module, id(module)

    def _cuModuleUnload(self, handle):
        del self.modules[handle]

    def _cuModuleGetFunction(self, function, handle, name):
        _require(name == b"entry" and handle in self.modules)
        function[0] = handle

    def _cuFuncSetAttribute(self, function, which, value):
        module = self.modules[function]
        if which == Function.MAX_DYNAMIC_SHARED_SIZE_BYTES:
            _require(0 <= value <= self.attributes[Device.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] - module.static_bytes)
            module.dynamic_bytes = value
        else:
            _require(which == Function.PREFERRED_SHARED_MEMORY_CARVEOUT and 0 <= value <= 100)

    def _cuLaunchKernel(self, function, blocks, *rest):
        *shape, dynamic_bytes, stream, pointers, extra = rest
        module = self.modules[function]
        _require(blocks > 0 and shape == [1, 1, 32, 1, 1] and not stream and not extra)
        _require(dynamic_bytes <= module.dynamic_bytes)
        arguments = [ctypes.c_uint64.from_address(pointers[k]).value for k in range(module.arguments)]
        _require(all(address in self.allocations for address in arguments[2:]))
        image = self.bytes_at(arguments[2]).copy()
        self.launches.append({"turns": arguments[0], "warps": blocks, "dynamic_bytes": dynamic_bytes})
        try:
            module.play(blocks, dynamic_bytes, arguments)
            _require(np.array_equal(image, self.bytes_at(arguments[2])), ILLEGAL_ADDRESS)  # all warps read it
            for whole in map(self.allocations.get, arguments[2:]):
                _require((whole[:_MARGIN] == _RUBBISH).all() and (whole[-_MARGIN:] == _RUBBISH).all(), ILLEGAL_ADDRESS)
        except _Refused as refusal:
            self.fault = refusal.args[0]
        return arguments
