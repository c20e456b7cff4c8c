from benchmarks.mesa.listings import READERS

VALHALL = """shader: MESA_SHADER_KERNEL
   FMA.f32 r9, r1, r2, r9^
   LOAD.i128.slot0 @r4:r5:r6:r7, r0, offset:0
   FMA.v2f16 r8, r4, r5, r8^

   FMA.v2f16 r9, r6, r7, r9^
   BRANCHZ.eq 0x0, offset:-4
   FMA.f32 r9, r1, r2, r9^
   BRANCHZ.eq 0x0, offset:-2
   BRANCHZ.eq 0x0, offset:-8
MESA_SHADER_KERNEL shader: 8 instrs, 1 threads, 3 loops, 2:3 spills:fills
"""
IR3 = """Native code for one
MESA: info: stp.u32 p[r0.x], r1.x, 1
Native code for another
MESA: info: mad.f32 r0.x, r1.x, r2.x, r0.x
MESA: info: l1:
MESA: info: ldg.u16 hr4.x, g[r0.z], 4
MESA: info: isam.1d (f32)(xyzw)r5.x, r1.x, s#0, t#0
MESA: info: (sy)(rpt3)mad.f32 r8.x, r4.x, (r)r5.x, (r)r8.x
MESA: info: (nop2) cmps.s.lt p0.y, r1.y, 4
MESA: info: br p0.y, #l1
MESA: info: ; CL prog: 0 half, 9 full
MESA: info: ; CL prog: 6 max_waves, 1 double_threadsize
"""


def test_the_hot_loop_is_the_innermost_with_the_most_products():
    report = READERS["panfrost"](VALHALL)
    assert (report.spills, report.occupancy, report.share) == (5, (1, 2), 2 / 4)
    assert (report.sizes("load"), report.sizes("multiply-add")) == ({128: 1}, {2: 2})


def test_adrenos_repeats_and_nops_count_as_issued():
    report = READERS["freedreno"](IR3)
    assert (report.registers, report.spills, report.occupancy[0]) == (36, 0, 768)
    assert (report.share, report.sizes("load")) == (4 / 10, {64: 1, 128: 1})


def _intel(lanes, spills):
    return f"""Native code for unnamed compute shader
SIMD{lanes} shader: 4 instructions. 1 loops. {spills}:{spills} spills:fills
LABEL1:
mad({lanes})          g9<1>F        g63<8,8,1>F
add({lanes})          g8<1>D        g8<8,8,1>D
while({lanes})        JIP:  LABEL1
"""


def test_intel_runs_the_widest_simd_that_does_not_spill():
    report = READERS["iris"](f"NIR (final form)\n{_intel(8, 0)}{_intel(16, 0)}{_intel(32, 7)}")
    assert (report.occupancy[0], report.registers, report.spills) == (16, 32, 0)
    assert report.share == 1 / 3
