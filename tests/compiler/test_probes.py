"""The probes of the check on first use. tests/standin/first_use.py has devices that fail them."""

import pytest

import nbx
from nbx.compiler import probes
from nbx.targets.gpu.instructions import MMAS

ARCHITECTURES = {"sm_75": "cuda", "sm_90": "cuda", "gfx942": "rocm", "gfx1100": "rocm"}


def simulator(arch):
    return nbx.get_target(f"{ARCHITECTURES[arch]}-sim", arch=arch)


def test_every_feature_passes(gpu):
    target = nbx.get_target(gpu)
    for feature in probes.features(target.gpu):
        assert not probes.difference(target, feature.probe()), feature.name
    assert probes.machine(target) == target.gpu


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_each_instruction_is_probed_and_no_probe_needs_two_optional_features(arch):
    gpu, seen = simulator(arch).gpu, set()
    features = list(probes.features(gpu))
    optional = {name for feature in features for name in feature.instructions}
    for feature in features:
        used = probes.instructions_in(feature.probe().plan)
        assert used & optional == feature.instructions
        seen |= used
    assert seen == gpu.instructions


def test_each_matrix_instruction_belongs_to_an_architecture_that_is_probed_here():
    assert MMAS.keys() <= {x for arch in ARCHITECTURES for x in simulator(arch).gpu.instructions}
