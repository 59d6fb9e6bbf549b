import configparser
import json
import random
from pathlib import Path

import pytest
from ethosu.vela import vela
from ethosu.vela.architecture_features import ArchitectureFeatures
from ethosu.vela.errors import ConfigOptionError
from ethosu.vela.tensor import MemArea

from npuc.backend.vela.driver import run_vela
from npuc.config.loader import load_config
from npuc.errors import InputError
from npuc.formats.tflite.source import parse
from npuc.formats.tflite.writer import write_tflite
from npuc.limits import MAX_INI_BYTES
from npuc.targets import load_target, target_files
from npuc.targets.vela_ini import about_defaults
from tests.random_graphs import random_graph

(OWN,) = target_files("Arm/vela.ini::Ethos_U55_Deep_Embedded:Shared_Sram")
AREAS = {"sram": MemArea.Sram, "dram": MemArea.Dram, "flash": MemArea.OffChipFlash}
TEXT = """\
[System_Config.Slow]
core_clock=200e6
axi0_port=Sram
axi1_port=OffChipFlash
Sram_burst_length=32
OffChipFlash_clock_scale=0.25

[System_Config.Fast]
core_clock=400e6
inherit=System_Config.Slow

[Memory_Mode.Shared]
const_mem_area=Axi1
arena_cache_size=65536
"""


def pairs(path):
    ini = configparser.ConfigParser()
    ini.read(path)
    systems, modes = (
        [x.partition(".")[2] for x in ini.sections() if x.startswith(kind)] for kind in ("System", "Memory")
    )
    return [(system, mode) for system in systems for mode in modes]


def as_vela_reads(path, accelerator, system, mode):
    try:
        return ArchitectureFeatures([str(path)], accelerator, system, mode, 3, False, None)
    except ConfigOptionError:
        return None


def assert_read_as_vela_does(path, accelerator="ethos-u65-256"):
    for system, mode in pairs(path):
        spelling = f"{path}:{accelerator}:{system}:{mode}"
        if (theirs := as_vela_reads(path, accelerator, system, mode)) is None:
            with pytest.raises(InputError, match="Choose another pair"):
                load_target(spelling)
            continue
        ours = load_target(spelling)
        assert ours.clock_hz == theirs.core_clock
        assert (ours.fast is not None) == theirs.is_spilling_enabled()
        if theirs.arena_cache_size < theirs.max_address_offset:
            assert (ours.fast_bytes or ours.arena_bytes) == theirs.arena_cache_size
        places = {
            ours.arena: theirs.feature_map_storage_mem_area,
            ours.working_memory: theirs.fast_storage_mem_area,
        }
        assert all(AREAS[name] is area for name, area in places.items())
        for name, area in [*places.items(), (ours.constants, theirs.permanent_storage_mem_area)]:
            memory = ours.memories[name]
            assert memory.clock_scale == theirs.memory_clock_scales[area]
            assert memory.ports == theirs.memory_ports_used[area]
            assert memory.burst_bytes == theirs.memory_burst_length[area]
            assert [memory.read_latency, memory.write_latency] == theirs.memory_latency[area].tolist()


def test_every_pair_of_velas_own_file():
    assert_read_as_vela_does(OWN)


@pytest.mark.corpus
@pytest.mark.parametrize("name", ["ensemble_vela.ini", "himax_vela.ini"])
def test_every_pair_of_the_vendors_files(shared, name):
    assert_read_as_vela_does(shared / "field/boards" / name)


@pytest.mark.parametrize("seed", range(10))
def test_random_chains_of_inheritance(tmp_path, seed):
    dice, lines = random.Random(seed), []
    for index in range(3):
        keys = [f"core_clock={dice.randint(1, 9)}e8"] + [
            f"{area}_{key}={dice.randint(1, 4)}"
            for area in ("Sram", "Dram", "OffChipFlash")
            for key in ("clock_scale", "ports_used", "burst_length", "read_latency", "write_latency")
        ]
        ports = ["axi0_port=Sram", f"axi1_port={dice.choice(['Dram', 'OffChipFlash'])}"]
        own = [*dice.sample(keys, 6), *([f"inherit=System_Config.S{index - 1}"] if index else ports)]
        lines += [f"[System_Config.S{index}]", *dice.sample(own, len(own))]
        lines += [f"[Memory_Mode.M{index}]", f"inherit=Memory_Mode.M{index - 1}" if index else ""]
        lines += ["const_mem_area=Axi1", f"arena_mem_area=Axi{dice.randint(0, 1)}"][: 2 - (index == 2)]
    (tmp_path / "v.ini").write_text("\n".join(lines))
    assert_read_as_vela_does(tmp_path / "v.ini")


@pytest.mark.parametrize(
    ("accelerator", "system", "mode"),
    [
        ("ethos-u55-64", "Ethos_U55_Deep_Embedded", "Shared_Sram"),
        ("ethos-u55-256", "Ethos_U55_High_End_Embedded", "Sram_Only"),
        ("ethos-u65-512", "Ethos_U65_Mid_End", "Dedicated_Sram_256KB"),
        ("ethos-u85-256", "Ethos_U85_SYS_Flash_Low", "Shared_Sram"),
    ],
)
def test_vela_makes_the_same_code_from_the_target_as_from_its_file(tmp_path, accelerator, system, mode):
    model = tmp_path / "m.tflite"
    model.write_bytes(write_tflite(random_graph(3, kinds=("conv", "depthwise"))))
    options = ["--accelerator-config", accelerator, "--system-config", system, "--memory-mode", mode]
    assert vela.main([str(model), "--config", str(OWN), *options, "--output-dir", str(tmp_path)]) == 0
    target = load_target(f"{OWN}:{accelerator}:{system}:{mode}")
    files = (tmp_path / "m_vela.tflite").read_bytes(), run_vela(model.read_bytes(), target, "Performance")[0]
    theirs, ours = ([x.data for x in parse(file).tensors] for file in files)
    assert ours == theirs and any(ours)


def test_a_file_as_an_editor_saves_it_reads_the_same(tmp_path):
    clean, typed = tmp_path / "a.ini", tmp_path / "sub/A.INI"
    typed.parent.mkdir()
    clean.write_text(TEXT)
    text = TEXT.replace("=", " = ").replace("\nSram", "\n\tSRAM").replace("400e6", "400e6 ; MHz")
    typed.write_bytes(text.replace("Axi1", "axi1").replace("\n", " \r\n").encode("utf-16"))
    ours, theirs = load_target(f"{clean}:ethos-u55-64:Fast"), load_target(f"{typed}:Ethos-U55-64:fast")
    assert (ours.clock_hz, ours.arena_capacity, ours.memories["flash"].clock_scale) == (4e8, 65536, 0.25)
    words = {"description", "sources"}
    assert ours.model_dump(exclude=words) == theirs.model_dump(exclude=words)


def test_a_target_file_adds_to_a_vela_configuration(tmp_path):
    (tmp_path / "v.ini").write_text(TEXT)
    (tmp_path / "mine.yaml").write_text("base: v.ini:ethos-u55-32:Slow\nmemories: {flash: {bytes: 1MiB}}")
    target = load_target(tmp_path / "mine.yaml")
    assert (target.accelerator, target.constants_capacity) == ("ethos-u55-32", 2**20)


@pytest.mark.parametrize(
    ("text", "choice", "message"),
    [
        (TEXT, "", "give --system-config. Choose from: Slow, Fast"),
        (TEXT, "::Fats", "Did you mean 'Fast'"),
        (TEXT, ":u55:Fast", "such as ethos-u55-128"),
        (TEXT, ":ethos-u55-100:Fast", "one of 32, 64"),
        (TEXT, "::Fast::lots", "--arena-cache-size cannot be"),
        (TEXT.replace("0.25", "0,25"), "::Fast", "OffChipFlash_clock_scale cannot be '0,25'"),
        (TEXT.replace("inherit=System_Config.Slow", "inherit=Slow"), "::Fast", "which is missing"),
        (TEXT.replace("200e6", "1\ninherit=System_Config.Fast"), "::Fast", "inherits from itself"),
        (TEXT + TEXT, "::Fast", "already exists"),
        ("core_clock=1", "", "no section headers"),
        ("[Other]", "", "no section .System_Config.NAME"),
        (TEXT.replace("=OffChipFlash", "=Dram") + "arena_mem_area=Axi1", "::Fast", "read-only, as Arm's doc"),
        pytest.param(TEXT + ";" * MAX_INI_BYTES, "::Fast", "the limit is", id="large"),
    ],
)
def test_what_cannot_be_is_refused(tmp_path, text, choice, message):
    (tmp_path / "v.ini").write_text(text)
    with pytest.raises(InputError, match=message):
        load_target(f"{tmp_path / 'v.ini'}{choice}")


def test_the_options_are_velas(npuc_cli, samples):
    Path("v.ini").write_text(TEXT)
    build = ["compile", samples / "digits.tflite", "--set", "quantize.refine=off", "-o", "a.npu", "--json"]
    fast = ["--target", "v.ini", "--system-config", "Fast", "--memory-mode", "Shared"]
    report = json.loads(npuc_cli(*build, *fast, "--arena-cache-size", "32KiB").stdout)
    assert report["target"] == "ethos-u55-256-Fast-Shared" and report["gates"][0]["limit"] == 32768
    assert any("Give --accelerator-config" in warning for warning in report["warnings"])
    slow = npuc_cli("inspect", "a.npu", "--json", "--target", "v.ini", "--system-config", "Slow")
    assert json.loads(slow.stdout)["estimated_ms"] == pytest.approx(2 * report["estimated_ms"])
    assert "--target FILE.ini" in npuc_cli(*build, "--memory-mode", "Shared", status=2).stderr


def test_velas_own_file_never_stands_in_for_a_missing_one(tmp_path):
    choice = "::Ethos_U55_Deep_Embedded:Shared_Sram"
    with pytest.raises(InputError, match="does not exist"):
        load_target(f"{tmp_path}/Arm/vela.ini{choice}")
    (tmp_path / "npuc.yaml").write_text(f"target: Arm/vela.ini{choice}")
    assert target_files(load_config(tmp_path / "npuc.yaml", {}).only_target) == [OWN]
    (tmp_path / "Arm").mkdir()
    (tmp_path / "Arm/vela.ini").write_text(OWN.read_text())
    assert target_files(load_config(tmp_path / "npuc.yaml", {}).only_target) == [tmp_path / "Arm/vela.ini"]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (TEXT.replace("burst_length", "burst_lenght"), "has no effect. Did you mean 'sram_burst_length'?"),
        (TEXT.replace("core_clock", "; core_clock"), "a clock of 1 Hz"),
        (
            TEXT.replace("=OffChipFlash", "=Dram").replace("arena_cache_size=65536", "arena_mem_area=Axi1"),
            "Give --arena-cache-size",
        ),
    ],
)
def test_a_default_that_was_hardly_meant_draws_a_warning(tmp_path, text, warning):
    (tmp_path / "v.ini").write_text(text)
    (found,) = about_defaults(f"{tmp_path / 'v.ini'}:ethos-u65-256:Fast")
    assert warning in found


def test_velas_own_file_draws_no_warning():
    for system in dict(pairs(OWN)):
        assert not list(about_defaults(f"Arm/vela.ini:ethos-u65-256:{system}:Shared_Sram"))


def test_a_file_given_as_vela_takes_it_is_pointed_to_the_target(npuc_cli, samples):
    Path("v.ini").write_text(TEXT)
    for file in ("v.ini", "Arm/vela.ini"):
        error = npuc_cli("compile", samples / "digits.tflite", "--config", file, status=2).stderr
        assert f"--target {file}" in " ".join(error.split())
