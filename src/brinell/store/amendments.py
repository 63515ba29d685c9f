"""What brinell report was last given. It lies beside the store, so that a later report cannot undo a failed gate."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from brinell.config import Exposure
from brinell.config.gate import LimitOptions
from brinell.errors import InputError
from brinell.store.gate_records import Baseline
from brinell.store.risk_records import Costs
from brinell.store.writing import replace_file

AMENDMENTS_NAME = "report-options.json"


class Amendments(BaseModel):
    """Each that is set replaces the run's own."""

    costs: Costs | None = None
    exposure: Exposure | None = None
    floor: float | None = None
    severe_limit: float | None = None
    limits: LimitOptions = LimitOptions()
    baseline: Baseline | None = None

    @property
    def gate_options(self) -> set[str]:
        return self.limits.model_fields_set | ({"baseline"} if self.baseline else set())


def read_amendments(folder: Path) -> Amendments:
    file = folder / AMENDMENTS_NAME
    try:
        return Amendments.model_validate_json(file.read_bytes()) if file.is_file() else Amendments()
    except ValidationError:
        raise InputError(f"{file} is damaged: delete it, and give report its options again.") from None


def write_amendments(folder: Path, amendments: Amendments) -> None:
    if amendments.model_fields_set:
        replace_file(folder / AMENDMENTS_NAME, amendments.model_dump_json(exclude_unset=True))
    else:
        (folder / AMENDMENTS_NAME).unlink(missing_ok=True)
