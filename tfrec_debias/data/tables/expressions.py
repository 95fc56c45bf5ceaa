"""The SQL of `derive` and `blocked`: expressions over one row, which can reach no file or network."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import duckdb
import pyarrow as pa

from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.files.sources import connect
from tfrec_debias.errors import InputError, first_line

_AS_SQL = {
    Kind.CATEGORY: "nullif({}, '')",
    Kind.LIST: "list_filter(string_split({}, ','), lambda entry: entry <> '')",
    Kind.NUMBER: "{}::DOUBLE",
    Kind.INTEGER: "{}",
    Kind.FLAG: "{}",
    Kind.TIME: "to_timestamp({})",
}


@cache
def _database(time_zone: str) -> duckdb.DuckDBPyConnection:
    database = connect(enable_external_access=False, autoload_known_extensions=False)
    database.execute("SET GLOBAL TimeZone = ?", [time_zone])
    database.execute("SET lock_configuration = true")
    return database


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def as_written(name: str) -> str:
    """Returns a column's name as people write it in SQL, with quotes only if it needs them."""
    return str(duckdb.SQLExpression(quote(name)))


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(child)


def _is_lambda(node: Any) -> bool:
    return isinstance(node, dict) and node.get("class") == "LAMBDA"


def _references(tree: Any) -> list[str]:
    return [node["column_names"][0] for node in _nodes(tree) if node.get("class") == "COLUMN_REF"]


def _columns(tree: Any, variables: frozenset[str] = frozenset()) -> Iterator[str]:
    """Yields the names that no lambda binds. Outside a list function, an arrow reads JSON and is no lambda."""
    if isinstance(tree, dict) and tree.get("class") == "COLUMN_REF":
        if (name := tree["column_names"][0]).lower() not in variables:
            yield name
    elif isinstance(tree, dict) and (function := _lambda_of(tree)):
        yield from _columns([each for each in _arguments(tree) if each is not function], variables)
        yield from _columns(function["expr"], variables | {name.lower() for name in _references(function["lhs"])})
    else:
        for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
            yield from _columns(child, variables)


def _arguments(node: dict[str, Any]) -> list[Any]:
    return [argument["expression"] for argument in node.get("arguments", [])]


def _lambda_of(node: dict[str, Any]) -> Any:
    if not re.search("apply|filter|reduce|transform", node.get("function_name", "")):
        return None
    return next(filter(_is_lambda, _arguments(node)[1:]), None)


class ExpressionError(InputError):
    """DuckDB cannot compute an expression, perhaps because it sees a column in the wrong kind."""


class Expression:
    """One SQL expression. `setting` says where it was written, for messages."""

    def __init__(self, sql: str, setting: str, time_zone: str) -> None:
        self._setting, self._time_zone = setting, time_zone
        try:
            self._sql = str(duckdb.SQLExpression(sql))
        except duckdb.Error as error:
            raise InputError(
                f'{self._error(error)}. Write a column whose name has spaces or signs as "Unit price".'
            ) from None
        with _database(time_zone).cursor() as cursor:
            [(tree,)] = cursor.execute("SELECT json_serialize_sql(?)", [f"SELECT {self._sql}"]).fetchall()
        nodes = list(_nodes(json.loads(tree)))
        # Tables are read batch by batch, so anything that looks past its row would be wrong.
        if any(node.get("class") in ("SUBQUERY", "WINDOW", "STAR") for node in nodes):
            raise InputError(f"{setting} may use only its own row. Move windows and subqueries to a side table.")
        self.columns: list[str] = list(dict.fromkeys(_columns(nodes[0])))
        self.variables = set(_references(nodes[0])).difference(self.columns)
        looped = (_arguments(node)[0] for node in nodes if _lambda_of(node))
        self.lists = {node["column_names"][0] for node in looped if node.get("class") == "COLUMN_REF"}

    def evaluate(self, columns: Mapping[str, pa.Array], kinds: Mapping[str, Kind], rows: int) -> pa.Array:
        table = pa.table([pa.nulls(rows, pa.bool_()), *columns.values()], names=list(map(str, range(len(columns) + 1))))
        inputs = [
            f"{_AS_SQL[kinds[name]].format(f'#{position}')} AS {quote(name)}"
            for position, name in enumerate(columns, start=2)
        ]
        query = f"SELECT {self._sql} FROM (SELECT {', '.join(inputs) or '#1'} FROM batch) WHERE true"
        try:
            with _database(self._time_zone).cursor() as cursor:
                result = cursor.register("batch", table).sql(query).to_arrow_table()
        except duckdb.Error as error:
            raise self._error(error) from None
        if len(result) != rows:
            raise InputError(f"{self._setting} must give one value for each row. Move aggregates to a side table.")
        return result.column(0).combine_chunks()

    def _error(self, error: Exception) -> ExpressionError:
        return ExpressionError(f"{self._setting} cannot be computed: {first_line(error)}")
