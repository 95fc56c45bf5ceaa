"""Each method is a short recipe of stages. `register` adds one."""

from tfrec_debias.framework.problem import Problem
from tfrec_debias.methods.registry import register

__all__ = ["Problem", "register"]
