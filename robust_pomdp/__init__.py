"""Small policies with proved worst-case values under model uncertainty.

Names are imported when first used, so that the command starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from robust_pomdp.api import evaluate as evaluate
    from robust_pomdp.api import solve as solve
    from robust_pomdp.formats.load import load as load
    from robust_pomdp.learning.learn import learn as learn

_EXPORTS = {
    "api": ("solve", "evaluate"),
    "deploy": ("simulate", "simplify", "closed_loop"),
    "exporting": ("export",),
    "formats.examples": ("copy_examples",),
    "formats.load": ("load", "save"),
    "formats.policies": ("load_policy", "save_policy"),
    "formats.properties": ("read_objectives",),
    "learning.criteria": ("Criterion",),
    "learning.environment": ("ModelEnv",),
    "learning.learn": ("learn",),
    "learning.settings": ("AgentSettings",),
    "learning.train": ("train",),
    "model.errors": ("InputError",),
    "model.family": ("Family",),
    "model.matrices": ("from_arrays",),
    "model.model": ("Model",),
    "model.parametric": ("family_from",),
    "model.successors": ("from_successors",),
    "model.widen": ("widen", "with_balls", "with_convex_sets", "centre"),
    "policies.controller": ("Controller",),
    "policies.state_policy": ("StatePolicy",),
    "policies.tabulation": ("tabulate",),
    "report.analysis": ("Analysis",),
    "report.drawing": ("draw_policy", "save_drawing"),
    "report.info": ("describe",),
    "report.page": ("report_html", "save_report"),
    "report.plots": (
        "plot_actions",
        "plot_convergence",
        "plot_costs",
        "plot_data_needs",
        "plot_holes",
        "plot_members",
        "plot_values",
        "plot_widths",
    ),
    "solvers.controller.settings": ("SolverSettings",),
    "solvers.result": ("Result",),
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
