"""Older .spk manifests, as the current version would have written them."""

from typing import Any

from spikeport.support.schema import entry

_PUBLISHED = "published limits, quoted second-hand"
_LOIHI2 = {
    "cores_per_chip": 128,
    "neurons_per_chip": 2**20,
    "synapses_per_chip": 120_000_000,
    "neurons_per_core": 8192,
    "bytes_per_core": 192 * 1024,
}
_ONLY_STOCK = {"graded_spikes": False, "microcode": False}

# Version 1 stored only a target's name. This is what each name stood for.
_VERSION_1_TARGETS: dict[str, dict[str, Any]] = {
    "loihi2": _LOIHI2,
    "loihi1": _ONLY_STOCK
    | {"cores_per_chip": 128, "neurons_per_core": 1024}
    | {"axons_in_per_core": 4096, "axons_out_per_core": 4096},
    "netx": _LOIHI2 | _ONLY_STOCK | {"weight_exponents": False, "netx_file": True},
}


def from_version_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Its program. The fields that it lacks default to what it meant, such as a summing readout."""
    program: dict[str, Any] = entry(manifest, "program", dict) | {"kind": "program"}
    metadata = entry(entry(program, "metadata", dict, {}), "value", dict, {})
    name = entry(entry(metadata, "quantization", dict, {}), "target", str, "")
    if name in _VERSION_1_TARGETS:
        target = {"kind": "target", "name": name, "source": _PUBLISHED}
        program["target"] = target | _VERSION_1_TARGETS[name]
    return program
