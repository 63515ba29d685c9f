"""What the parts of summary.json are built from. Rates are fractions, and intervals are 95%."""

from pydantic import BaseModel, ConfigDict

Interval = tuple[float, float]


class Record(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, json_schema_serialization_defaults_required=True)


class Accuracy(Record):
    correct: int
    total: int
    accuracy: float
    interval: Interval


class Share(Record):
    count: int
    total: int
    rate: float
    interval: Interval
