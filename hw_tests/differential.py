"""A long run of random programs on all three back ends: python -m hw_tests.differential [COUNT]"""

import sys
import warnings

import spikeport as sp
from hw_tests.random_neurons import random_integer_case
from hw_tests.random_programs import random_case

FIRST_SEED = 100_000  # apart from the seeds of the test suite


def main(count):
    warnings.simplefilter("ignore", sp.SpikeportWarning)
    values = mismatches = 0
    for number in range(1, count + 1):
        # Only "anything" has every feature, so it gets two thirds of the turns.
        flavour = ["stock", "anything", "anything", "overflow", "anything", "anything"][number % 6]
        case = random_case(FIRST_SEED + number, flavour, samples=2, steps=20)
        if number % 5 == 0:
            flavour, case = "a random step", random_integer_case(FIRST_SEED + number)
        verification = sp.verify(*case)
        values += verification.comparisons[0].values
        mismatches += not verification.ok
        if not verification.ok:
            print(f"Seed {FIRST_SEED + number}, {flavour}: {verification}")
        if number % 50 == 0 or number == count:
            print(f"{number:,} programs, {values:,} values, {mismatches} differ", flush=True)
    return mismatches


if __name__ == "__main__":
    sys.exit(bool(main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)))
