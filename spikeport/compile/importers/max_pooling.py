"""Max pooling of real values: a port for each place in the window, and the largest of them."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from spikeport.compile.importers.circuit import Signal
from spikeport.graph import (
    Convolution,
    FloatNeurons,
    GeneralPopulation,
    Network,
    Projection,
    linear,
)
from spikeport.neurons.arithmetic import FLOAT
from spikeport.neurons.definition import MAX_COUNT, MAX_PORTS, Neuron, Sends, bias
from spikeport.neurons.symbols import Listing, Value, clip, maximum, where
from spikeport.support.errors import ModelError

_NAME = "max_pool"


def max_pool(
    name: str, signal: Signal, windows: Convolution, shape: tuple[int, ...], of_counts: bool
) -> tuple[GeneralPopulation, dict[int, Signal]]:
    """Neurons that send each window's largest value, and what each of their ports gets."""
    places = list(np.ndindex(windows.values.shape[2:]))
    if len(places) >= MAX_PORTS:
        raise ModelError(
            f"it takes the maximum of {len(places)} real values, and a neuron has under "
            f"{MAX_PORTS} ports.\nPool in several smaller steps, which gives the same result."
        )
    listing, drives, parameters = Listing(integer=False), {}, {}
    ports = tuple(f"place_{number}" for number in range(len(places)))
    values, is_inside = [], []
    for number, (port, place) in enumerate(zip(ports, places, strict=True)):
        kernel = np.zeros_like(windows.values)
        kernel[..., *place] = 1
        picking = replace(windows, values=kernel)
        drives[number], parameters[bias(port)] = signal.through(picking, shape), np.zeros(())
        values.append(listing.read(port) + listing.read(bias(port)))
        is_inside.append(linear.apply(picking, np.ones(signal.size)))

    # Padding must never win. Every window has a place that is not padding.
    largest, has_value = values[0], is_inside[0]
    for port, value, inside in zip(ports[1:], values[1:], is_inside[1:], strict=True):
        if not has_value.all():
            parameters[f"{port}_has_rival"] = has_value
            largest = where(listing.read(f"{port}_has_rival"), largest, value)
        if not inside.all():
            parameters[f"{port}_is_inside"] = inside
            value = where(listing.read(f"{port}_is_inside"), value, largest)
        largest, has_value = maximum(largest, value), np.maximum(has_value, inside)
    operations, (message,) = listing.pruned(
        [clip((largest + 0.5) // 1, 0, MAX_COUNT) if of_counts else largest]
    )
    sends: Sends = "counts" if of_counts else "values"
    neuron = Neuron(_NAME, ports, (), tuple(parameters), operations, (), message, sends)
    return GeneralPopulation(name, shape, neuron, parameters), drives


def with_pools_fused(network: Network) -> Network:
    """Neurons that are alone in taking a pool's values, one each, take over its ports."""
    for pool in network.populations:
        leaving = [each for each in network.projections if each.source == pool.name]
        if pool.neuron.name != _NAME or not pool.graded or pool.name == network.output:
            continue
        if len(leaving) == 1 and not leaving[0].delay:
            gain = linear.channel_gain(leaving[0].weights, (pool.size,))
            taken = network.population(leaving[0].target).neuron.names
            if gain is not None and set(taken).isdisjoint(pool.neuron.names):
                network = _fused(network, leaving[0], gain)
    return network


def _fused(network: Network, link: Projection, gain: np.ndarray) -> Network:
    pool, taker = network.population(link.source), network.population(link.target)
    others = [each for each in network.projections if each is not link]
    fed = {taker.neuron.ports[each.port] for each in others if each.target == taker.name}
    kept = tuple(port for port in taker.neuron.ports if port in fed)
    population = _behind(pool, taker, link.port, gain, kept)

    def rewired(each: Projection) -> Projection:
        if each.target not in (pool.name, taker.name):
            return each
        port = network.population(each.target).neuron.ports[each.port]
        return replace(each, target=taker.name, port=population.neuron.ports.index(port))

    populations = (population if x is taker else x for x in network.populations if x is not pool)
    return replace(network, populations=tuple(populations), projections=tuple(map(rewired, others)))


def _behind(
    pool: FloatNeurons, taker: FloatNeurons, port: int, gain: np.ndarray, kept: tuple[str, ...]
) -> GeneralPopulation:
    """`kept` are those of the taker's ports that something else feeds."""
    listing, neuron = Listing(integer=False), taker.neuron
    rules: dict[str, Callable[..., Value]] = {
        kind: functools.partial(listing.record, kind) for kind in FLOAT
    }
    rules["constant"] = listing.value
    parameters = {**taker.parameters, **pool.parameters}
    given: dict[str, Value] = {x: listing.read(x) for x in (*pool.neuron.names, *neuron.names)}
    given |= {name: listing.value(0) for name in neuron.ports if name not in kept}

    pooled, _ = pool.neuron.step(rules, given)
    if np.any(gain != 1):
        parameters["pool_gain"], pooled = gain, pooled * listing.read("pool_gain")
    name = neuron.ports[port]
    given[name] = given[name] + pooled if name in kept else pooled
    sent, states = neuron.step(rules, given)
    operations, (*updates, message) = listing.pruned([*states.values(), sent])
    fused = replace(
        neuron,
        name=f"pooling_{neuron.name}",
        ports=pool.neuron.ports + kept,
        parameters=tuple(parameters),
        operations=operations,
        updates=tuple(updates),
        message=message,
        defaults=(),
    )
    return GeneralPopulation(taker.name, taker.shape, fused, parameters)
