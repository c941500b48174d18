"""Intel's crypto_mb gives the private join the bytes of libsodium.

Few test machines have AVX-512 IFMA, so src/join/x25519.c is linked with the real library into a
program that needs no operating system, and Bochs emulates a processor for it.
"""

import ctypes
import ctypes.util
import hashlib
import importlib
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT

bochscpu = pytest.importorskip("bochscpu", reason="it is installed only on x86-64")
cpu, memory = (importlib.import_module(f"bochscpu.{name}") for name in ("cpu", "memory"))
pytestmark = pytest.mark.slow

LANES = 8
DIVIDE_ERROR = 0
PAGE = 0x1000
CODE, DATA, STACK_END, TABLES = 0x400000, 0x600000, 0x680000, 0x700000
SCALAR, POINTS, PRODUCTS, THREAD = (DATA + PAGE * number for number in range(4))
SMALL_ORDER = [
    bytes(32),
    (1).to_bytes(32, "little"),
    bytes.fromhex("e0eb7a7c3b41b8ae1656e3faf19fc46ada098deb9c32b1fd866205165f49b800"),
    bytes.fromhex("5f9c95bca3508c24b1d0b1559c83ef5b04445cc4581c8e86d8224eddd09f1157"),
]
REFUSED, MULTIPLIED, NOT_CHOSEN, LEFT_TO_LIBSODIUM = range(4)
PROGRAM = f"""
#include "join/x25519.h"

/* A division by zero hands control back to the emulator. */
static void leave(long outcome)
{{
    __asm__ volatile("div %%ecx" : : "a"(outcome), "c"(0) : "memory");
}}

void crypto_scalarmult_curve25519(void)
{{
    leave({LEFT_TO_LIBSODIUM});
}}

void *memset(void *to, int byte, size_t size)
{{
    for (volatile char *at = to; size > 0; size--) {{
        *at++ = (char)byte;
    }}
    return to;
}}

__attribute__((section(".entry"))) void entry(uint8_t *scalar, curve_point *in, curve_point *out)
{{
    const x25519_accelerator found = x25519_find_accelerator();
    leave(found ? x25519_multiply(found, scalar, in, X25519_LANES, out) : {NOT_CHOSEN});
}}
"""


def build(directory):
    """Gives the program's bytes from CODE on. It has no libsodium, and never calls GMP."""
    source, linked, image = (directory / name for name in ("entry.c", "entry", "entry.bin"))
    source.write_text(PROGRAM)
    prefix = Path(sys.prefix)
    includes = [
        f"-I{path}"
        for path in (
            ROOT / "src",
            ROOT / "include",
            next(prefix.glob("include/**/crypto_mb/x25519.h")).parents[1],
        )
    ]
    compiling = ["-O2", "-D_GNU_SOURCE", "-DMUSTER_CRYPTO_MB", "-ffunction-sections", *includes]
    linking = (
        f"--gc-sections,--unresolved-symbols=ignore-all,-e,entry,--section-start=.entry={CODE:x}"
    )
    files = [source, ROOT / "src/join/x25519.c", prefix / "lib/libcrypto_mb.a"]
    placing = f"-Wl,-Ttext={CODE + PAGE:x},--build-id=none"
    words = ["cc", *compiling, "-static", "-nostdlib", f"-Wl,{linking}", placing, *files]
    subprocess.run([*words, "-o", linked], check=True)
    subprocess.run(["objcopy", "-O", "binary", "-R", ".note*", linked, image], check=True)
    return image.read_bytes()


def flat_segment(is_code):
    """A 64-bit code segment, or a data segment whose base holds the stack protector's word."""
    segment = bochscpu.Segment()
    segment.present, segment.limit = True, 0xFFFFFFFF
    segment.selector, segment.attr = (0x08, 0x209B) if is_code else (0x10, 0xC093)
    segment.base = 0 if is_code else THREAD
    return segment


@pytest.fixture(scope="module")
def multiply(tmp_path_factory):
    """Takes a scalar and eight points. Gives their products, or else what became of them."""
    session = bochscpu.Session()
    session.missing_page_handler = lambda address: pytest.fail(f"it used address {address:#x}")
    for address in [*range(CODE, STACK_END, PAGE), *range(TABLES, TABLES + 3 * PAGE, PAGE)]:
        memory.page_insert(address, memory.allocate_host_page())
    # Pages of 2 MiB map the first GiB to itself.
    levels = [[TABLES + PAGE | 3], [TABLES + 2 * PAGE | 3], [n << 21 | 0x83 for n in range(512)]]
    for level, entries in enumerate(levels):
        memory.phy_write(
            TABLES + level * PAGE, list(b"".join(e.to_bytes(8, "little") for e in entries))
        )
    image = build(tmp_path_factory.mktemp("crypto_mb"))
    for at in range(0, len(image), PAGE):
        memory.phy_write(CODE + at, list(image[at : at + PAGE]))

    def run(scalar, points):
        memory.phy_write(SCALAR, list(scalar))
        memory.phy_write(POINTS, list(b"".join(points)))
        state = bochscpu.State()
        cpu.set_long_mode(state)
        state.cr4 |= 1 << 9 | 1 << 18  # OSFXSR and OSXSAVE, as a kernel sets them.
        state.xcr0, state.mxcsr, state.cr3 = 0xE7, 0x1F80, TABLES
        state.cs = flat_segment(True)
        state.ds = state.es = state.ss = state.fs = state.gs = flat_segment(False)
        state.rip, state.rsp = CODE, STACK_END - 8
        state.rdi, state.rsi, state.rdx = SCALAR, POINTS, PRODUCTS
        session.cpu.state = state
        hook, raised = bochscpu.Hook(), []

        def stop(running, cpu_number, vector, error_code):
            raised.append(vector)
            running.stop()

        hook.exception = stop
        session.run([hook])
        assert raised[0] == DIVIDE_ERROR
        outcome = session.cpu.state.rax
        products = [bytes(memory.phy_read(PRODUCTS + 32 * lane, 32)) for lane in range(LANES)]
        return products if outcome == MULTIPLIED else outcome

    return run


def with_libsodium(scalar, point):
    product = ctypes.create_string_buffer(32)
    sodium = ctypes.CDLL(ctypes.util.find_library("sodium"))
    return product.raw if sodium.crypto_scalarmult_curve25519(product, scalar, point) == 0 else None


def coordinates(seed):
    """About half are on the twist, as those of a careless sender would be."""
    digests = (hashlib.sha256(bytes([seed, lane])).digest() for lane in range(LANES))
    return [digest[:31] + bytes([digest[31] & 0x7F]) for digest in digests]


@pytest.mark.parametrize(
    "scalar",
    [bytes(32), b"\xff" * 32, hashlib.sha256(b"any").digest()],
    ids=["zeros", "ones", "any"],
)
def test_products_are_those_of_libsodium_though_the_scalar_is_not_clamped(multiply, scalar):
    points = coordinates(scalar[0])
    assert multiply(scalar, points) == [with_libsodium(scalar, point) for point in points]


@pytest.mark.parametrize("lane", range(len(SMALL_ORDER)))
def test_a_point_of_small_order_is_refused_as_by_libsodium(multiply, lane):
    scalar, points = hashlib.sha256(b"any").digest(), coordinates(1)
    points[2 * lane + 1] = SMALL_ORDER[lane]
    assert with_libsodium(scalar, SMALL_ORDER[lane]) is None
    assert multiply(scalar, points) == REFUSED


@pytest.mark.parametrize("gap", [1, 7, 2**51, 2**190, 2**193])
def test_points_near_the_prime_get_no_wrong_product(multiply, gap):
    scalar, points = hashlib.sha256(b"any").digest(), coordinates(2)
    points[5] = (2**255 - 19 - gap).to_bytes(32, "little")
    wanted = [with_libsodium(scalar, point) for point in points]
    assert multiply(scalar, points) == (LEFT_TO_LIBSODIUM if gap < 2**192 else wanted)
