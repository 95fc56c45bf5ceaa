"""ASIPS (Saito, SIGIR 2020): where two SNIPS teachers agree, their rate is a naive student's label."""

from dataclasses import replace
from functools import partial

import tensorflow as tf

from tfrec_debias.config.options import ASIPSConfig
from tfrec_debias.framework.ensemble import Ensemble
from tfrec_debias.framework.initializers import continued
from tfrec_debias.framework.problem import Problem
from tfrec_debias.framework.team import in_team
from tfrec_debias.losses import risks
from tfrec_debias.methods.weighting import naive_stage, snips_stage
from tfrec_debias.training.data import unit_mean
from tfrec_debias.training.stage import Batch, Logits, Terms


def asips(problem: Problem, options: ASIPSConfig) -> Ensemble:
    """The first teacher's own rate is the label, so only the second teacher and the student have more to learn."""
    first, second = problem.fit(snips_stage(problem, options), options.model_copy(update={"members": 2})).members
    weight = unit_mean(problem.propensities.population_weight, problem.population)
    objective = partial(agreement_losses, agreement=options.agreement)
    stage = problem.stage("asips", problem.population, objective, weight=weight, taught=problem.predicted(first))
    members = []
    for naive, student in problem.fit_each(naive_stage(problem), options):
        # Its labels are the teacher's, which are regularised already.
        final = replace(continued(in_team(stage, "teacher"), [student, second]), learning_rate_scale=0.5)
        undecayed = replace(naive, overrides={**naive.overrides, "weight_decay": 0.0})
        members.append(problem.fit_next(undecayed, final))
    return Ensemble(members)


def agreement_losses(outputs: Logits, batch: Batch, agreement: float) -> Terms:
    student, second = outputs["rate"], outputs["teacher"]
    weight = batch["weight"] * tf.cast(tf.abs(tf.sigmoid(second) - batch["taught"]) <= agreement, tf.float32)
    return {
        "student": risks.weighted_mean(risks.cross_entropy(student, batch["taught"]), weight),
        "teacher": risks.weighted_mean(risks.cross_entropy(second, batch["taught"]), weight),
    }
