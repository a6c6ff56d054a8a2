"""What is assumed of NVIDIA's driver, against the header that comes with the extra."""

import re
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from importlib import metadata

import pytest

from coverlab_kernels.gpu import driver

HANDLES = ("CUcontext", "CUmodule", "CUfunction", "CUstream", "CUarray")
ENUMS = ("CUresult", "CUdevice_attribute", "CUfunction_attribute")
TYPES = {
    **dict.fromkeys(("int", "CUdevice", *ENUMS), c_int),
    **dict.fromkeys(("unsigned int", "CUmemorytype"), c_uint),
    **dict.fromkeys((*HANDLES, "void*", "const void*", "char*"), c_void_p),
    **{"size_t": c_size_t, "CUdeviceptr": c_uint64, "const char*": c_char_p, "const CUDA_MEMCPY2D": driver.Copy},
}


@pytest.fixture(scope="module")
def header():
    try:
        (file,) = (file for file in metadata.files("nvidia-cuda-runtime") if file.name == "cuda.h")
    except metadata.PackageNotFoundError:
        pytest.skip("the 'cuda' extra is not installed")
    return re.sub(r"/\*.*?\*/", "", file.locate().read_text(errors="replace"), flags=re.DOTALL)


def declared(text):
    """A name and its type, from a declaration such as `const char **name`."""
    kind, name = re.fullmatch(r"\s*(.*?)\s*(\w+)\s*", text).groups()
    kind = kind.replace(" *", "*")
    return name, TYPES[kind] if kind in TYPES else POINTER(TYPES[kind.removesuffix("*")])


@pytest.mark.parametrize("symbol", driver.CALLS)
def test_a_call_has_its_symbol_and_types(header, symbol):
    name = symbol.removesuffix("_v2")
    renamed = re.search(rf"#define {name} +(?:\w+\()?(\w+)", header)
    assert symbol == (renamed[1] if renamed else name)
    arguments = re.search(rf"CUresult CUDAAPI {name}\((.*?)\);", header, re.DOTALL)[1]
    assert driver.CALLS[symbol] == tuple(declared(each)[1] for each in arguments.split(",") if each != "void")


def test_a_copy_has_its_fields(header):
    fields = re.search(r"typedef struct CUDA_MEMCPY2D_st {(.*?);\s*} CUDA_MEMCPY2D_v2;", header, re.DOTALL)[1]
    assert driver.Copy._fields_ == tuple(map(declared, fields.split(";")))


def test_constants_have_their_values(header):
    prefixes = {
        driver.Device: "CU_DEVICE_ATTRIBUTE",
        driver.Function: "CU_FUNC_ATTRIBUTE",
        driver.Side: "CU_MEMORYTYPE",
    }
    for constants, prefix in prefixes.items():
        for constant in constants:
            assert int(re.search(rf"{prefix}_{constant.name} += (\w+)", header)[1], 0) == constant
