"""What `fit` and `synthesize` do under a privacy budget. Nothing printed comes from the rows."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import xpc
from xpc._runtime.files import in_file
from xpc.cli.arguments import option
from xpc.cli.common import about, check_output, note, run_options
from xpc.cli.related import Relations
from xpc.cli.tables import ColumnTypes, Reader, find_column
from xpc.errors import InputError

_option = partial(option, panel="Differential privacy")


@dataclass(frozen=True)
class Guarantee:
    """The flags that ask for a private model."""

    epsilon: Annotated[float | None, _option("Learn a private model, with this budget.", "E")] = (
        None
    )
    delta: Annotated[float | None, _option("1e-9 by default.", "D")] = None
    domain: Annotated[Path | None, _option("Public ranges and values.", "FILE.json")] = None
    max_rows_per_entity: Annotated[int | None, _option("Chosen privately if not given.", "N")] = (
        None
    )

    def is_given(self) -> bool:
        if self.epsilon is None and self != Guarantee():
            raise InputError("--delta, --domain and --max-rows-per-entity need --epsilon")
        return self.epsilon is not None

    def learn(
        self,
        data: list[str],
        reader: Reader,
        types: ColumnTypes,
        relations: Relations,
        output: Path | None,
        jobs: int | None,
    ) -> Any:
        from xpc.formats.model_file import is_model_file
        from xpc.io.files.options import Options
        from xpc.io.files.raw import RawFiles
        from xpc.related.sqlite import is_database

        if relations != Relations(relations.entity) or not data or is_database(data[0]):
            raise InputError("--epsilon takes one table; of the flags for relations, only --entity")
        if is_model_file(data[0]):
            raise InputError(
                f"{data[0]} is a model, and --epsilon is for learning one from a table"
            )
        if types != ColumnTypes(ignore=types.ignore):
            raise InputError("with --epsilon, say what is known of the columns with --domain")
        files = RawFiles(data, Options(**vars(reader)))
        check_output(output, self.domain, *files.paths)
        files.leave_out([find_column(files, name) for name in types.ignore or ()])
        note(f"Taken as public column names: {', '.join(map(repr, files.labels))}")
        options = {name: value for name, value in vars(self).items() if value is not None}
        if self.domain:
            with in_file(self.domain):
                options["domain"] = {find_column(files, n): d for n, d in self._domain().items()}
        if relations.entity:
            options["entity"] = find_column(files, relations.entity)
        with about(*data):
            model = xpc.PrivateCircuit(**options, **run_options(jobs)).fit(files)
        note(f"Guarantee: {model.privacy_}")
        return model

    def _domain(self) -> dict[str, Any]:
        try:
            domain = json.loads(Path(str(self.domain)).read_bytes())
        except (ValueError, RecursionError) as error:
            raise InputError(f"this is not JSON: {error}") from None
        if not isinstance(domain, dict):
            raise InputError(
                'expected a form like {"age": {"min": 17, "max": 90}, "sex": ["F", "M"]}'
            )
        return domain
