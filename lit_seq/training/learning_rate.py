"""Moved."""

from lit_seq.training.budget import BudgetScheduler as BudgetScheduler
from lit_seq.training.budget import LearningRate as LearningRate
from lit_seq.training.budget import scheduler_of as scheduler_of
