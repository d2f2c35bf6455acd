"""Device profiles: shipped, written by hand, and calibrated."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import saturant as st
from saturant.driver.devices import SHIPPED, load_profile, profile_document
from saturant.tools.bench.calibration import fit
from tests.tools.plans.programs import BUFFER


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_profile_names_its_sources(space, name):
    assert load_profile(name).sources
    assert space.extract(name).cost.unit == "seconds"


def test_a_profile_decides_between_storing_and_recomputing(space, tmp_path):
    for change, pool in [({"map_flops": 1e6}, 2 * BUFFER), ({"launch_seconds": 1}, 0)]:
        document = profile_document(replace(load_profile("a100"), **change))
        (path := tmp_path / f"{pool}.json").write_text(json.dumps(document))
        assert space.extract(path).summary.pool_bytes == pool


@pytest.mark.parametrize("change", [{"cores": 0}, {"map_flops": "fast"}, {"caches": 3}])
def test_a_bad_profile_names_the_field(tmp_path, change):
    document = profile_document(load_profile("a100")) | change
    (path := tmp_path / "device.json").write_text(json.dumps(document))
    with pytest.raises(st.OptionError, match=repr(*change)):
        load_profile(path)


def test_the_fit_finds_rates_that_several_probes_share():
    nominal = load_profile("a100")
    true = replace(nominal, product_flops=3e12, launch_seconds=9e-6)
    predict = {
        "product_flops": lambda x: 1e9 / x.product_flops + 4 * x.launch_seconds,
        "launch_seconds": lambda x: 1e8 / x.product_flops + 40 * x.launch_seconds,
    }
    found = fit(nominal, predict, {name: probe(true) for name, probe in predict.items()})
    assert (found.product_flops, found.launch_seconds) == pytest.approx((3e12, 9e-6))


@pytest.mark.slow
def test_calibrate_writes_a_profile_that_plans_take(saturant):
    assert "contractions" in saturant("calibrate", "--threads", "1", "-o", "here.json").out
    assert load_profile(Path("here.json")).cores == 1
    assert "here.json cost model" in saturant("plan", "shared.onnx", "--cost", "here.json").out


def test_only_a_cpu_is_calibrated(saturant):
    assert "only a CPU" in saturant("calibrate", "--target", "reference", status=2).err
