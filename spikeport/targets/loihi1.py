"""Intel's first Loihi. It has Loihi 2's LIF and timing, but no other neuron and only spikes."""

from spikeport.graph.target import Costs, Target

LOIHI1_PRICES = Costs(
    "loihi1",
    "Davies et al. 2018, simulated before silicon and quoted second-hand",
    ac_pj=23.6,
    update_pj=81.0,
)
LOIHI1 = Target(
    "loihi1",
    "published limits, quoted second-hand",
    cores_per_chip=128,
    neurons_per_core=1024,
    axons_in_per_core=4096,
    axons_out_per_core=4096,
    graded_spikes=False,
    microcode=False,
    prices=LOIHI1_PRICES,
)
