"""Runs a problem on the simulator in two ways, which differ in all that the hardware leaves open."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ckgen.errors import CkgenError
from ckgen.simulator import Counts, Simulator, Variation

Results = Mapping[str, np.ndarray]

_CAUSES = {
    Variation.MASKED_LANES: "a masked-off lane, which {masked_read} is the first to read",
    Variation.REGISTERS: "a register that nothing wrote",
    Variation.SHARED_MEMORY: "LDS that nothing wrote",
    Variation.ORDER: "the order of waves",
}


@dataclass(frozen=True)
class Attempt:
    """What one run of a plan left."""

    results: Results
    fault: str | None = None  # It went outside its tensors, or could not run.

    def agrees_with(self, other: "Attempt") -> bool:
        if self.fault or other.fault:
            return bool(self.fault and other.fault)
        return all(self.results[name].tobytes() == other.results[name].tobytes() for name in self.results)


def first_fault(
    simulator: Simulator, attempt: Callable[[], Attempt], first_wrong: Callable[[Results], str | None]
) -> str | None:
    """Both ways must give the same bits. If they do not, one variation at a time finds the cause."""

    def under(variations: Variation) -> Attempt:
        simulator.variations = variations
        try:
            return attempt()
        except CkgenError as error:
            return Attempt({}, str(error))
        finally:
            simulator.variations = Variation(0)

    simulator.counts = counts = Counts()
    plain = under(Variation(0))
    varied = under(~Variation(0))
    fault = plain.fault or first_wrong(plain.results)
    if plain.agrees_with(varied):
        return fault
    causes = [cause for variation, cause in _CAUSES.items() if not plain.agrees_with(under(variation))]
    named = (
        ", and on ".join(causes).format(masked_read=counts.masked_read) or "several things that are left open"
    )
    effect = fault or varied.fault or first_wrong(varied.results) or "two runs give different bits"
    return f"its result depends on {named}: {effect}"
