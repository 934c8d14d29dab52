# `make demo` and `make test` each set up all that they need.
PYTHON ?= python3
# Unmodified Lava needs Python 3.10. Without one, the tests that use it are skipped.
PYTHON_310 ?= $(shell for python in python3.10 $$HOME/.pyenv/versions/3.10*/bin/python; do \
	$$python -c '' 2>/dev/null && echo $$python && break; done)
BIN = .venv/bin
PIP = $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint benchmarks stock-lava models full-size

demo: .venv/.runtime
	$(BIN)/spikeport demo

test: lint stock-lava
	$(BIN)/pytest -q -n 2 --dist loadgroup

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/.dev
	$(PIP) --no-warn-conflicts --editable '.[peers]'
	$(BIN)/python -m benchmarks

.venv/.runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable '.[all]'
	touch $@

# The frameworks declare packages that they do not need here, torchvision among them.
.venv/.dev: .venv/.runtime
	$(PIP) --no-warn-conflicts --editable '.[dev]'
	$(PIP) --no-deps norse nirtorch sinabs spikingjelly neurobench
	$(PIP) --no-deps --ignore-requires-python lava-dl
	rm -rf .venv/lib/python*/site-packages/tests  # lava-dl's own, which would hide ours
	touch $@

stock-lava: $(if $(PYTHON_310),.venv-lava/.ready)

.venv-lava/.ready:
	$(PYTHON_310) -m venv .venv-lava
	.venv-lava/bin/pip install --quiet lava-nc==0.10.0 h5py==3.12.1
	.venv-lava/bin/pip install --quiet --no-deps lava-dl==0.6.0
	touch $@

# The shipped models, each from the command that made it.
PULSE_MODELS = $(addprefix spikeport/pulses/models/,default.spk paper.spk tiny.spk interleaved.spk)

models: .venv/.runtime
	$(foreach model,$(PULSE_MODELS),$(BIN)/spikeport pulses train \
		--recipe $(basename $(notdir $(model))) -o $(model) &&) true
	$(BIN)/spikeport waveforms train -o spikeport/cnn_edge/models/default.onnx
	$(BIN)/spikeport waveforms train --architecture iifnet56 --width 0.125 --size 64 \
		--preset narrow --steps 2000 -o spikeport/cnn_edge/models/iifnet-slim.onnx

# The paper's full size, for a GPU. If it is cut short, run it again and it goes on.
full-size: build/iifnet56.txt build/resnet50.txt

build/%.onnx: | .venv/.runtime
	$(BIN)/spikeport waveforms train --architecture $* --preset aligned --steps 6000 -o $@

build/%.txt: build/%.onnx
	$(BIN)/python -m benchmarks.waveforms $< > $@.part && mv $@.part $@ && cat $@

.SECONDARY:
