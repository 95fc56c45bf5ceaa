"""ASIPS (Saito, SIGIR 2020): where two SNIPS teachers agree, their rate is a naive student's label."""

from dataclasses import replace
from functools import partial

import tensorflow as tf

from tfrec_debias.config.options import ASIPSConfig
from tfrec_debias.fitting.fitter import unit_mean
from tfrec_debias.fitting.initializers import continued
from tfrec_debias.fitting.problem import Ensemble, Problem
from tfrec_debias.fitting.team import in_team, learners_of
from tfrec_debias.losses import risks
from tfrec_debias.methods.weighting import naive_stage, snips_stage
from tfrec_debias.training.stage import Batch, Terms


def asips(problem: Problem, options: ASIPSConfig) -> Ensemble:
    """The first teacher's own rate is the label, so only the second teacher and the student have more to learn."""
    first, second = problem.fit(snips_stage(problem, options), options.model_copy(update={"members": 2})).members
    weight = unit_mean(problem.observation.population_weight, problem.population)
    objective = partial(agreement_losses, agreement=options.agreement)
    stage = problem.stage("asips", problem.population, objective, weight=weight, taught=problem.rates(first))
    members = []
    for naive, student in problem.fit_each(naive_stage(problem), options):
        # Its labels are the teacher's, which are regularised already.
        final = replace(continued(in_team(stage, learners=2), [student, second]), pace=0.5)
        undecayed = replace(naive, overrides={**naive.overrides, "weight_decay": 0.0})
        members.append(learners_of(problem.fit_like(undecayed, final))[0])
    return Ensemble(members)


def agreement_losses(outputs: tf.Tensor, batch: Batch, agreement: float) -> Terms:
    student, second = tf.unstack(outputs, axis=1)
    weight = batch["weight"] * tf.cast(tf.abs(tf.sigmoid(second) - batch["taught"]) <= agreement, tf.float32)
    return {
        "student": risks.weighted_mean(risks.cross_entropy(student, batch["taught"]), weight),
        "teacher": risks.weighted_mean(risks.cross_entropy(second, batch["taught"]), weight),
    }
