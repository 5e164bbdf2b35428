import analysis.errors

from . import experiments as experiments
from . import tasks as tasks
from . import truth as truth
from .experiments import export as export
from .experiments import open_dataset as open_dataset
from .experiments import sweep as sweep
from .fireboss.planner import Fireboss as Fireboss
from .report.comparison import compare_datasets as compare_datasets
from .report.replay import save_replay as save_replay
from .report.sweep_report import summarize_sweep as summarize_sweep
from .report.sweep_report import write_report as write_report
from .report.timeseries import write_series_key as write_series_key
from .studies.benchmark import benchmark as benchmark
from .studies.explanation import explain as explain
from .studies.papers import run_study as run_study
from .studies.recovery_analysis import explain_dependencies as explain_dependencies
from .tasks import list_suite as list_suite
from .tasks import load_task as load_task
from .trial import load_scenario as load_scenario
from .trial import run_trial as run_trial
from .trial.plugins import load_plugin as load_plugin
from .trial.plugins import register_failure as register_failure
from .trial.plugins import register_measure as register_measure
from .trial.plugins import register_plan as register_plan
from .trial.plugins import register_plan_policy as register_plan_policy
from .trial.plugins import register_planner as register_planner
from .trial.plugins import register_recovery as register_recovery
from .trial.plugins import register_recovery_policy as register_recovery_policy
from .trial.runner import simulate as simulate
from .truth import draw_data as draw_data
from .truth import measure_key as measure_key
from .truth import total_effects as total_effects
from .truth import write_answer_key as write_answer_key
from .truth.timeseries import draw_series as draw_series
from .truth.timeseries_key import measure_series_key as measure_series_key
from .world.rothermel import surface_spread as surface_spread
from .world.wildfire import burn as burn

InputError = analysis.errors.InputError
__version__: str
