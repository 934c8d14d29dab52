"""Train an snnTorch model, compile it, and prove the program on Brian2 and Lava."""

import snntorch as snn
import torch
from torch import Tensor, nn

import spikeport as sp


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fc1, self.lif1 = nn.Linear(20, 32), snn.Leaky(beta=0.9)
        self.fc2, self.lif2 = nn.Linear(32, 2), snn.Leaky(beta=0.9)

    def forward(self, inputs: Tensor) -> Tensor:
        mem1, mem2 = self.lif1.init_leaky(), self.lif2.init_leaky()
        outputs = []
        for frame in inputs.unbind(1):
            spk1, mem1 = self.lif1(self.fc1(frame), mem1)
            spk2, mem2 = self.lif2(self.fc2(spk1), mem2)
            outputs.append(spk2)
        return torch.stack(outputs, dim=1)


def batch(size: int) -> tuple[Tensor, Tensor]:
    """The class is the half of the channels that fires more."""
    labels = torch.randint(2, (size,))
    rates = 0.1 + 0.2 * (torch.arange(20) // 10 == labels[:, None, None])
    return (torch.rand(size, 25, 20) < rates).float(), labels


if __name__ == "__main__":
    torch.manual_seed(0)
    net = Net()
    optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
    for _ in range(40):
        inputs, labels = batch(32)
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(inputs).sum(1), labels).backward()
        optimizer.step()

    (calibration, _), (inputs, labels) = batch(100), batch(500)
    program = sp.quantize(sp.from_torch(net, calibration), calibration)
    print(f"Integer accuracy: {sp.simulate(program, inputs).accuracy(labels):.1%}")
    print(sp.verify(program, inputs, samples=3))
