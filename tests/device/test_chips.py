import csv
from dataclasses import replace
from pathlib import Path

import pytest

from clgemm import ValidationError
from clgemm.device.chips import identify_cpu, identify_gpu, identify_nvidia
from clgemm.device.profiles import NAMED_PROFILES, named_profile


@pytest.mark.parametrize(
    ("family", "model", "names"),
    [
        ("midgard", "mali-t860", ["Mali-T860", "Mali-T860 MC4 (Panfrost)"]),
        ("bifrost", "mali-g52", ["Mali-G52 r1p0", "Mali-G52 r1 MC1 (Panfrost)", "Mali-G52 MC2"]),
        ("valhall", "mali-g610", ["Mali-G610 r0p0", "Mali-LODX r0p0", "Mali-G610 MC4 (Panfrost)"]),
        ("valhall", "mali-g715", ["Mali-G715-Immortalis MC11 r1p2", "Immortalis-G715"]),
        ("valhall", "mali-g1", ["Mali-G1-Ultra MC12"]),
        ("adreno6", "adreno-643", ["FD643", "Adreno 7c+ Gen 3", "QUALCOMM Adreno(TM) 643"]),
        ("adreno6", "adreno-702", ["FD702"]),
        ("adreno7", "adreno-740", ["FD740v3", "zink Vulkan 1.4(Turnip Adreno (TM) 740)"]),
        ("adreno7", "adreno-x1-85", ["Adreno X1-85", "Qualcomm(R) Adreno(TM) X1-85 GPU"]),
        ("adreno8", "adreno-830", ["Adreno (TM) 830v1", "QUALCOMM Adreno(TM) 830"]),
        ("powervr", "powervr-ge8320", ["PowerVR GE8320", "PowerVR Rogue GE8320"]),
        ("powervr", "powervr-bxe-4-32", ["PowerVR B-Series BXE-4-32"]),
        ("videocore", "videocore-vi", ["V3D 4.2", "V3D 4.2.14.0"]),
        ("videocore", "videocore-vii", ["V3D 7.1.7.0"]),
        ("unknown", "some-gpu-9", ["Some GPU 9", "../Some GPU 9 (LLVM 19.1, DRM 3.61)"]),
    ],
)
def test_every_name_of_a_gpu_gives_one_model(family, model, names):
    assert {identify_gpu(name) for name in names} == {(family, model)}


@pytest.mark.parametrize(
    ("name", "vendor", "family"),
    [
        ("Intel(R) Arc(TM) A770 Graphics", "Intel(R) Corporation", "intel"),
        ("Mesa Intel(R) Iris(R) Xe Graphics (TGL GT2)", "Intel", "intel"),
        ("gfx1100", "Advanced Micro Devices, Inc.", "amd"),
        ("AMD Radeon Graphics (radeonsi, renoir, ACO, DRM 3.54)", "AMD", "amd"),
        ("Apple M1 (G13G A0)", "Apple", "apple"),
    ],
)
def test_a_computers_gpu_is_known_by_its_maker(name, vendor, family):
    assert identify_gpu(name, vendor=vendor).family == family


with (Path(__file__).parents[1] / "data" / "clinfo.csv").open() as file:
    LISTINGS = list(csv.DictReader(file))


@pytest.mark.parametrize("listing", LISTINGS, ids=lambda listing: listing["name"])
def test_named_profiles_say_what_real_devices_report(listing):
    """A field that the source does not show is empty."""
    profile = named_profile(listing["name"])
    known = vars(profile) | {"max_image": profile.max_image[0]}
    reported = {
        key: value for key, value in listing.items() if value and key not in ("name", "source")
    }
    assert {key: str(known[key]) for key in reported} == reported


def test_adreno_is_found_in_the_version_string():
    found = identify_gpu("QUALCOMM Adreno(TM)", "OpenCL 2.0 Adreno(TM) 660")
    assert found == ("adreno6", "adreno-660")


def test_every_driver_of_a_cpu_gives_one_model():
    cpu = "13th Gen Intel(R) Core(TM) i7-1360P"
    names = [cpu, f"pthread-haswell-{cpu}", f"cpu-skylake-avx512-{cpu}", f"pthread-{cpu}"]
    assert {identify_cpu(name, 256).model for name in names} == {
        "13th-gen-intel-core-i7-1360p-256bit"
    }
    assert identify_cpu("cpu--cortex-a76", 128) == identify_cpu("pthread-cortex-a76", 128)


def test_nvidia_with_and_without_its_maker():
    assert identify_nvidia("GeForce GTX 1080") == identify_nvidia("NVIDIA GeForce GTX 1080")


def test_named_profiles_are_found_by_model_and_by_driver_name():
    assert all(named_profile(model) is profile for model, profile in NAMED_PROFILES.items())
    assert named_profile("Mali-LODX r0p0").model == "mali-g610"


@pytest.mark.parametrize("name", ["", "mali-g9999", "voodoo"])
def test_an_unknown_name_is_refused_with_the_list(name):
    with pytest.raises(ValidationError, match=r"mali-g610.*adreno-740"):
        named_profile(name)


@pytest.mark.parametrize(
    ("driver", "family"),
    [
        ("rusticl 22.3.6", "mesa"),
        ("ARM Platform 3.0", "vendor"),
        ("Portable Computing Language 3.1+debian", "pocl"),
    ],
)
def test_the_driver_decides_the_compilers_quirks(driver, family):
    profile = replace(named_profile("mali-g52"), driver=driver)
    assert profile.driver_family == family
    assert f"-DINLINES_LATE={family == 'mesa':d}" in profile.build_options.split()
    assert profile.quirks.emulates_dot == (family == "mesa")
    assert profile.quirks.flush_every and not profile.quirks.lends_host_memory
