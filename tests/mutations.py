"""Damage a good file at random, for the fuzzer."""

import copy
import io
import json
import re
import zipfile

import h5py
import numpy as np
import onnx
import torch

from spikeport.support.hdf5 import read_tree, write_tree

ODD = [
    0,
    -1,
    1,
    2,
    3,
    63,
    4096,
    2**31,
    2**63 - 1,
    -(2**40),
    0.5,
    1e30,
    -1e300,
    np.nan,
    np.inf,
    "",
    "x",
    "input",
    [],
    [0],
    [3, 2**20],
    True,
]
TOKENS = [
    "",
    "nan",
    "-",
    "1e999",
    '"',
    "\n",
    ",",
    ";",
    "\0",
    "9" * 30,
    "[",
    "=",
    "-1",
    "0",
    "µ",
    "1,5",
    "[[x]]",
]


def _pick(rng, options):
    return options[rng.integers(len(options))]


def _changed_value(rng, value):
    if not isinstance(value, np.ndarray) or not value.size or rng.random() < 0.3:
        return copy.copy(_pick(rng, ODD))
    if value.dtype.kind == "U":
        value = np.arange(value.size)
    odd = _pick(rng, ODD[:15])
    return _pick(
        rng,
        [
            lambda: value.T,
            lambda: value[None],
            lambda: value.ravel()[1:],
            lambda: value[::-1],
            lambda: value.astype(_pick(rng, [float, np.int8, complex, bool])),
            *[
                lambda: np.where(
                    np.arange(value.size).reshape(value.shape) == rng.integers(value.size),
                    odd,
                    value,
                )
            ]
            * 3,
        ],
    )()


def _change_tree(rng, tree):
    places, open_branches = [], [tree]
    while open_branches:
        branch = open_branches.pop()
        for key in list(branch) if isinstance(branch, dict) else range(len(branch)):
            places.append((branch, key))
            open_branches += [branch[key]] * isinstance(branch[key], dict | list)
    branch, key = _pick(rng, places)
    if rng.random() < 0.12:
        del branch[key]
    elif rng.random() < 0.15:
        other, other_key = _pick(rng, places)
        branch[key] = copy.deepcopy(other[other_key])
    else:
        branch[key] = _changed_value(rng, branch[key])
    return tree


def _change_archive(rng, contents):
    with zipfile.ZipFile(io.BytesIO(contents)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    if "manifest.json" in members and rng.random() < 0.7:
        members["manifest.json"] = json.dumps(
            _change_tree(rng, json.loads(members["manifest.json"]))
        )
    else:
        name, file = _pick(rng, [each for each in members if each.endswith(".npy")]), io.BytesIO()
        np.save(file, _changed_value(rng, np.load(io.BytesIO(members[name]))))
        members[name] = file.getvalue()
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return file.getvalue()


def write_mutant(rng, path, contents):
    """Two times in three the container stays whole, so that the mutation reaches our own checks."""
    path.write_bytes(contents)
    if rng.random() < 1 / 3 or path.suffix in (".bin", ".npy", ".parquet", ".safetensors"):
        changed = np.frombuffer(contents, np.uint8).copy()
        places = np.flatnonzero(changed) if rng.random() < 0.5 else np.arange(changed.size)
        count = rng.integers(1, 6)
        changed[rng.choice(places, count)] = rng.integers(256, size=count)
        path.write_bytes(
            changed[: rng.integers(changed.size) if rng.random() < 0.15 else None].tobytes()
        )
    elif path.suffix in (".spk", ".npz"):
        path.write_bytes(_change_archive(rng, contents))
    elif path.suffix == ".pt":
        torch.save(_change_tree(rng, {"all": torch.load(path)}).get("all"), path)
    elif path.suffix == ".onnx":
        model = onnx.load_from_string(contents)
        ours = model.metadata_props[0]
        ours.value = json.dumps(_change_tree(rng, json.loads(ours.value)))
        path.write_bytes(model.SerializeToString())
    elif h5py.is_hdf5(path):
        try:
            write_tree(path, _change_tree(rng, read_tree(path)))
        except (TypeError, ValueError):
            write_mutant(rng, path, contents)  # HDF5 cannot hold that value
    elif path.suffix == ".sigmf-meta":
        path.write_text(json.dumps(_change_tree(rng, json.loads(contents))))
    else:
        parts = re.split(r"([^\w.])", contents.decode())
        for place in rng.integers(len(parts), size=rng.integers(1, 4)):
            parts[place] = _pick(rng, [*TOKENS, *map(str, ODD), *parts[:20]])
        path.write_text("".join(parts), "utf-8")
