"""Spares training again what the last method trained, as when it is the next one's teacher or base."""

from typing import Any

from tfrec_debias.config import MethodConfig, NetworkConfig
from tfrec_debias.fitting.problem import Problem
from tfrec_debias.methods.registry import learn


class Memory:
    """A `learn` for the problems of one table. It holds no more than two methods' models."""

    def __init__(self) -> None:
        self._earlier: dict[Any, Any] = {}
        self._lessons: dict[Any, Any] = {}

    def begin_method(self) -> None:
        self._earlier, self._lessons = self._lessons, {}

    def __call__(self, problem: Problem, options: MethodConfig) -> Any:
        if problem.first_member or not (isinstance(options, NetworkConfig) or options.name == "catboost"):
            return learn(problem, options)
        trainer = problem.bench.trainer
        records: list[dict[str, Any]] = [trainer.best_epochs, trainer.curves, problem.findings]
        key = (problem.observation, options.model_dump_json(), trainer.held_out.any())
        if key not in self._earlier:
            known = [set(record) for record in records]
            model = learn(problem, options)
            added = [{k: v for k, v in now.items() if k not in old} for now, old in zip(records, known, strict=True)]
            self._earlier[key] = model, added
        model, added = self._lessons[key] = self._earlier[key]
        for record, entries in zip(records, added, strict=True):
            record.update(entries)
        return model
