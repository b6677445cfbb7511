"""Multiplies matrices with wgmma, an instruction that exists only under the sm_90a target."""

from __future__ import annotations

from .libcuda import Cuda
from .verdicts import Skip, expect

THREADS = 128  # one warpgroup
# A (64x16) is all 2.0 and B (16x8) all 3.0, so each of a thread's four results is 96.
KERNEL = """
.version 8.0
.target sm_90a
.address_size 64
.visible .entry probe(.param .u64 words) {
    .shared .align 128 .b32 tile[256];
    .reg .b32 thread, base, slot, twos, threes, value, sum;
    .reg .b64 address, descriptor;
    .reg .f32 d0, d1, d2, d3;
    .reg .pred accumulate;
    mov.u32 thread, %tid.x;
    mov.u32 base, tile;
    mov.b32 twos, 0x40004000;
    mov.b32 threes, 0x42004200;
    mad.lo.u32 slot, thread, 8, base;
    st.shared.v2.b32 [slot], {threes, threes};
    fence.proxy.async;
    bar.sync 0;
    bfe.u32 base, base, 4, 14;
    cvt.u64.u32 descriptor, base;
    or.b64 descriptor, descriptor, 0x800080000;
    mov.f32 d0, 0f00000000; mov.f32 d1, 0f00000000; mov.f32 d2, 0f00000000; mov.f32 d3, 0f00000000;
    setp.eq.u32 accumulate, thread, thread;
    wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16
        {d0, d1, d2, d3}, {twos, twos, twos, twos}, descriptor, accumulate, 1, 1, 0;
    wgmma.commit_group.sync.aligned;
    wgmma.wait_group.sync.aligned 0;
    add.f32 d0, d0, d1; add.f32 d2, d2, d3; add.f32 d0, d0, d2;
    cvt.rni.u32.f32 sum, d0;
    ld.param.u64 address, [words];
    cvta.to.global.u64 address, address;
    mad.wide.u32 address, thread, 4, address;
    ld.global.u32 value, [address];
    add.u32 value, value, sum;
    st.global.u32 [address], value;
    ret;
}
"""


def main(devices: list[int]) -> dict[str, object]:
    cuda = Cuda()
    cuda.start()
    if cuda.number("cuDriverGetVersion") < 12000:
        raise Skip("sm_90a needs a driver for CUDA 12")
    for device in devices:
        cuda.use(device)
        expect(f"wgmma on GPU {device}", cuda.run_ptx(KERNEL, THREADS), [word + 4 * 96 for word in range(THREADS)])
        cuda.release(device)
    return {"detail": "a wgmma matrix product is exact"}
