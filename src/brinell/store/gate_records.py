"""What a run stores about its gate. None of it changes what is measured."""

from pydantic import BaseModel


class GateHeader(BaseModel):
    pass
