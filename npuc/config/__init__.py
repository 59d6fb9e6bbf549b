"""Every setting of a build, and how the settings are loaded."""

from npuc.config.root import PATH_KEYS, Budgets, Config
from npuc.config.sections import Calibrate, Check, Gates, LayerRule, Schedule

__all__ = ["PATH_KEYS", "Budgets", "Calibrate", "Check", "Config", "Gates", "LayerRule", "Schedule"]
